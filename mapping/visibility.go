package mapping

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// VisibleGPUs says which GPUs a host's ranks see, and how those are named to them. [Plan.Environ] turns it into variables.
type VisibleGPUs struct {
	Vendor  topology.Vendor // whose variables are set; empty leaves them alone
	GPUs    []GPU           // what every rank sees, under VisibilityNode
	Idle    []GPU           // what they see after those; see Policy.ShowIdleGPUs
	Numbers map[int]int     // by GPU.Index, the driver's number for each GPU that is not named by its UUID
	Nested  []string        // inherited variables that count within ROCR_VISIBLE_DEVICES
}

// setVisibleGPUs decides which GPUs each rank sees, and with that the number of its device.
func setVisibleGPUs(j *job, hosts []*jobHost, plan *Plan) error {
	unchanged := &VisibleGPUs{}
	for _, h := range hosts {
		host := &plan.Hosts[h.index]
		host.VisibleGPUs, host.gpusToDeclare = unchanged, h.usable.gpusToDeclare
		hides := len(h.usable.gpus) > 0 || h.GPUs == hostfile.None || h.usable.hidden
		if h.usable.vendor != "" && hides {
			host.VisibleGPUs = &VisibleGPUs{Vendor: h.usable.vendor}
		} else if j.policy.Visibility == VisibilityNode {
			host.VisibleGPUs = &VisibleGPUs{}
		}
		for _, name := range []string{hipVisible, cudaVisible, openCLVisible} {
			if host.VisibleGPUs.Vendor == topology.AMD && h.sets(name) {
				host.VisibleGPUs.Nested = append(host.VisibleGPUs.Nested, name)
			}
		}
		if j.policy.Torch && j.policy.Visibility == VisibilityNode {
			host.VisibleGPUs.addForTorch(h, plan.Ranks)
		}
		for _, rank := range h.ranks {
			if err := host.VisibleGPUs.addRank(j, h, rank, &plan.Ranks[rank]); err != nil {
				return err
			}
		}
		if j.policy.ShowIdleGPUs {
			host.VisibleGPUs.addIdle(j, h)
		}
		if j.policy.GPUIDs == GPUIDsAuto && host.VisibleGPUs.Vendor == topology.NVIDIA {
			host.VisibleGPUs.numberAllIfSafe(h.Machine)
		}
	}
	return nil
}

// addForTorch lists every rank's first GPU before any second one, so that cuda:LOCAL_RANK is a rank's own.
func (v *VisibleGPUs) addForTorch(h *jobHost, ranks []Rank) {
	for nth, more := 0, true; more; nth++ {
		more = false
		for _, rank := range h.ranks {
			if gpus := ranks[rank].GPUs; nth < len(gpus) {
				v.add(gpus[nth : nth+1])
				more = true
			}
		}
	}
}

// addIdle lists the idle GPUs. It lists none if the user has said which or how many GPUs ranks are to have, or if ranks
// that share GPUs find theirs by counting the list.
func (v *VisibleGPUs) addIdle(j *job, h *jobHost) {
	isSettled := j.policy.GPUsPerRank > 0 || j.policy.GPUShare || j.pins != nil || len(h.gpuOrder()) > 0
	if isSettled || len(v.GPUs) == 0 || v.Vendor == "" {
		return
	}
	for _, g := range h.usable.gpus {
		if slices.Contains(v.GPUs, g) || h.isHeldByOthers(g) || whyNumberIsUnsafe(h.Machine, h.Machine.GPUs[g.Index]) != "" {
			continue
		}
		v.Idle = append(v.Idle, g)
		if j.policy.GPUIDs == GPUIDsIndex || !g.hasUUID() {
			v.number(g)
		}
	}
}

// isHeldByOthers reports whether others use, have claimed or wait for a GPU, however lightly and whatever the policy.
func (n Node) isHeldByOthers(g GPU) bool {
	return slices.ContainsFunc(n.InUse(), func(other Claim) bool { return slices.Contains(other.GPUs, g.Index) })
}

// HideTakenGPUs shortens Idle to the GPUs that are still idle and healthy, for a plan that is used again.
func (v *VisibleGPUs) HideTakenGPUs(now Node) {
	if len(v.Idle) == 0 { // hosts may share such a value
		return
	}
	v.Idle = slices.DeleteFunc(v.Idle, func(g GPU) bool {
		if g.Index >= len(now.Machine.GPUs) {
			return true
		}
		found := now.Machine.GPUs[g.Index]
		return found.UUID != g.UUID || found.Fault != "" || whyNumberIsUnsafe(now.Machine, found) != "" || now.isHeldByOthers(g)
	})
}

// addRank makes a rank's GPUs visible and sets its Device. It returns an error if the rank could not use them that way.
func (v *VisibleGPUs) addRank(j *job, h *jobHost, rank int, r *Rank) error {
	if len(r.GPUs) == 0 {
		r.Device = -1
		return nil
	}
	seen := r.GPUs
	r.Device = 0
	if j.policy.Visibility == VisibilityNode {
		r.Device, seen = v.add(r.GPUs), v.GPUs
	}
	switch {
	case !j.policy.Torch || j.policy.VirtualLocalRank || r.Device == r.LocalRank:
	case j.policy.Visibility == VisibilityNode && len(r.GPUs) == 1 && r.Device == r.LocalRank%len(seen):
		// CUDA refuses a list that names a card twice.
		if r.LocalRank == len(seen) {
			j.notes.add(h, "ranks share GPUs, so the program must select cuda:(LOCAL_RANK % torch.cuda.device_count())")
		}
	default:
		return fmt.Errorf("--torch: rank %d on %s has local rank %d but device %d, so cuda:LOCAL_RANK would not be its GPU; "+
			"give each rank one GPU of its own, with --gpu-visibility node", rank, h.Host, r.LocalRank, r.Device)
	}
	if h.Machine == nil || h.usable.declaredOnly {
		return nil
	}
	for _, g := range r.GPUs {
		if reason := whyHidden(h.Machine, g, seen); reason != "" {
			return fmt.Errorf("rank %d on %s would not see all its GPUs: %s; "+
				"give each rank one, with --gpu-visibility own and without --torch", rank, h.Host, reason)
		}
		if j.policy.GPUIDs == GPUIDsIndex {
			if reason := whyNumberIsUnsafe(h.Machine, h.Machine.GPUs[g.Index]); reason != "" {
				return fmt.Errorf("--gpu-ids index: a number could name the wrong GPU on %s, as %s; use --gpu-ids uuid", h.Host, reason)
			}
		}
		if v.Vendor != "" && (j.policy.GPUIDs == GPUIDsIndex || !g.hasUUID()) {
			v.number(g)
		}
	}
	return nil
}

// add lists those of gpus that are not listed yet, and returns the position of gpus[0].
func (v *VisibleGPUs) add(gpus []GPU) int {
	for _, g := range gpus {
		if !slices.Contains(v.GPUs, g) {
			v.GPUs = append(v.GPUs, g)
		}
	}
	return slices.Index(v.GPUs, gpus[0])
}

// number makes the variables name a GPU by its number.
func (v *VisibleGPUs) number(g GPU) {
	if v.Numbers == nil {
		v.Numbers = map[int]int{}
	}
	v.Numbers[g.Index] = g.ordinal
}

// numberAllIfSafe names the listed GPUs by number, unless one of the numbers could name another GPU.
func (v *VisibleGPUs) numberAllIfSafe(m *topology.Machine) {
	if slices.ContainsFunc(v.GPUs, func(g GPU) bool { return whyNumberIsUnsafe(m, m.GPUs[g.Index]) != "" }) {
		return
	}
	for _, g := range v.GPUs {
		v.number(g)
	}
}

// manySlicesDriver is the first release of NVIDIA's driver that shows a process more than one MIG slice.
const manySlicesDriver = 570

// whyHidden says why CUDA would not show one process both g and the rest of seen, or returns "".
func whyHidden(m *topology.Machine, g GPU, seen []GPU) string {
	for _, other := range seen {
		a, b := &m.GPUs[other.Index], &m.GPUs[g.Index]
		if a == b || !a.MIG && !b.MIG {
			continue
		}
		major, _, _ := strings.Cut(m.DriverVersion, ".")
		release, err := strconv.Atoi(major)
		instance, _, _ := strings.Cut(a.DriverID, "/")
		switch {
		case a.MIG != b.MIG:
			return fmt.Sprintf("of GPUs %d and %d one is a MIG slice, beside which CUDA shows no whole card", other.Index, g.Index)
		case err == nil && release < manySlicesDriver:
			return fmt.Sprintf("its driver %s shows a process only one MIG slice (R%d shows more)", m.DriverVersion, manySlicesDriver)
		case a.CardUUID == b.CardUUID && strings.HasPrefix(b.DriverID, instance+"/"):
			return fmt.Sprintf("GPUs %d and %d are parts of one MIG GPU instance, of which CUDA shows one", other.Index, g.Index)
		}
	}
	return ""
}

// whyNumberIsUnsafe says why g's number might select another GPU, or returns "" if it cannot.
func whyNumberIsUnsafe(m *topology.Machine, g topology.GPU) string {
	for _, other := range m.GPUs {
		switch {
		case other.Vendor != g.Vendor:
		case other.MIG:
			return fmt.Sprintf("GPU %d is a MIG slice, which has none", other.Index)
		case other.ComputeMode == topology.ComputeProhibited: // CUDA counts it like any other
		case other.Fault != "" && other.Ordinal < g.Ordinal:
			return fmt.Sprintf("the driver may or may not count GPU %d (%s)", other.Index, other.Fault)
		}
	}
	return ""
}

// Environ returns a rank's GORUN_* and GPU visibility variables, as NAME=VALUE.
// GORUN_DEVICE is empty for a rank with no GPU, or with one that was taken on trust.
func (p *Plan) Environ(rank int) []string {
	r := &p.Ranks[rank]
	host := &p.Hosts[r.Host]
	visible, device := host.VisibleGPUs, ""
	if r.Device >= 0 && visible.Vendor != "" {
		device = strconv.Itoa(r.Device)
	}
	env := []string{
		"GORUN_RANK=" + strconv.Itoa(rank),
		"GORUN_SIZE=" + strconv.Itoa(len(p.Ranks)),
		"GORUN_LOCAL_RANK=" + strconv.Itoa(r.LocalRank),
		"GORUN_LOCAL_SIZE=" + strconv.Itoa(len(host.Ranks)),
		"GORUN_NODE_RANK=" + strconv.Itoa(host.NodeRank),
		"GORUN_HOST=" + host.Name,
		"GORUN_GPUS=" + text.Join(r.GPUs, ",", GPU.indexText),
		"GORUN_DEVICE=" + device,
		"GORUN_NIC=" + r.NIC,
	}
	seen := r.GPUs
	if p.Visibility == VisibilityNode && len(r.GPUs) > 0 {
		seen = append(slices.Clip(visible.GPUs), visible.Idle...)
	}
	return append(env, visible.variables(seen)...)
}

// variables returns the variables that make a process see exactly the given GPUs, in that order.
func (v *VisibleGPUs) variables(seen []GPU) []string {
	switch v.Vendor {
	case topology.NVIDIA:
		env := []string{cudaVisible + "=" + text.Join(seen, ",", v.selector)}
		if len(v.Numbers) > 0 {
			env = append(env, deviceOrder+"="+pciOrder)
		}
		return env
	case topology.AMD:
		env := []string{rocrVisible + "=" + text.Join(seen, ",", v.selector)}
		all := make([]int, len(seen))
		for i := range all {
			all[i] = i
		}
		for _, name := range v.Nested {
			env = append(env, name+"="+text.Join(all, ",", strconv.Itoa))
		}
		return env
	}
	return nil
}

// selector returns the name of a GPU in a visibility variable: its number or its UUID.
func (v *VisibleGPUs) selector(g GPU) string {
	if number, numbered := v.Numbers[g.Index]; numbered {
		return strconv.Itoa(number)
	}
	return g.UUID
}

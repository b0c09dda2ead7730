package mapping

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// GPUIDs says how the visibility variables name GPUs.
type GPUIDs string

// The ways to name GPUs.
const (
	// GPUIDsAuto is GPUIDsUUID, except under VisibilityNode without Torch, where it gives numbers on each host on which
	// they are safe. MPICH reads the list as numbers, and would take every UUID in it for GPU 0.
	GPUIDsAuto  GPUIDs = "auto"
	GPUIDsUUID  GPUIDs = "uuid"  // by UUID, where a GPU has one
	GPUIDsIndex GPUIDs = "index" // by number, for programs that read the variables themselves
)

// A View says how a host's ranks are shown their GPUs. [Plan.Environ] turns it into variables.
type View struct {
	Vendor  topology.Vendor // whose variables are set; empty leaves them alone
	GPUs    []GPU           // what every rank sees, under VisibilityNode
	Numbers map[int]int     // by GPU.Index, the driver's number for each GPU that is not named by its UUID
	Nested  []string        // inherited variables that count within ROCR_VISIBLE_DEVICES
}

// showGPUs settles what each rank sees, and so the number of its device.
func (p *planner) showGPUs() error {
	p.plan.Visibility, p.plan.GPUIDs = p.policy.Visibility, p.policy.GPUIDs
	untouched := &View{}
	for _, h := range p.withRanks {
		host := &p.plan.Hosts[h.index]
		host.View, host.declarable = untouched, h.usable.declarable
		if hides := h.usable.vendor != "" && (len(h.usable.gpus) > 0 || h.GPUs == hostfile.None || h.usable.hidden); hides {
			host.View = &View{Vendor: h.usable.vendor}
		} else if p.policy.Visibility == VisibilityNode {
			host.View = &View{}
		}
		for _, name := range []string{hipVisible, cudaVisible, openCLVisible} {
			if host.View.Vendor == topology.AMD && h.sets(name) {
				host.View.Nested = append(host.View.Nested, name)
			}
		}
		if p.policy.Torch && p.policy.Visibility == VisibilityNode {
			p.listForTorch(h, host.View)
		}
		for _, rank := range h.ranks {
			if err := p.showToRank(h, host.View, rank); err != nil {
				return err
			}
		}
		if p.policy.GPUIDs == GPUIDsAuto && host.View.Vendor == topology.NVIDIA {
			host.View.numberAllIfSafe(h.Machine)
		}
	}
	return nil
}

// listForTorch lists every rank's first GPU before any second one, so that cuda:LOCAL_RANK is a rank's own.
func (p *planner) listForTorch(h *jobHost, view *View) {
	for nth, more := 0, true; more; nth++ {
		more = false
		for _, rank := range h.ranks {
			if gpus := p.plan.Ranks[rank].GPUs; nth < len(gpus) {
				view.add(gpus[nth : nth+1])
				more = true
			}
		}
	}
}

func (p *planner) showToRank(h *jobHost, view *View, rank int) error {
	r := &p.plan.Ranks[rank]
	if len(r.GPUs) == 0 {
		r.Device = -1
		return nil
	}
	seen := r.GPUs
	r.Device = 0
	if p.policy.Visibility == VisibilityNode {
		r.Device, seen = view.add(r.GPUs), view.GPUs
	}
	switch {
	case !p.policy.Torch || r.Device == r.LocalRank:
	case p.policy.Visibility == VisibilityNode && len(r.GPUs) == 1 && r.Device == r.LocalRank%len(seen):
		// CUDA refuses a list that names a card twice.
		if r.LocalRank == len(seen) {
			p.notes.add(h, "ranks share GPUs, so the program must select cuda:(LOCAL_RANK % torch.cuda.device_count())")
		}
	default:
		return fmt.Errorf("--torch: rank %d on %s has local rank %d but device %d, so cuda:LOCAL_RANK would not be its GPU; "+
			"give each rank one GPU of its own, with --gpu-visibility node", rank, h.Host, r.LocalRank, r.Device)
	}
	if h.Machine == nil || h.usable.invented {
		return nil
	}
	for _, g := range r.GPUs {
		if reason := hiddenBeside(h.Machine, g, seen); reason != "" {
			return fmt.Errorf("rank %d on %s would not see all its GPUs: %s; give each rank one, with --gpu-visibility own and without --torch", rank, h.Host, reason)
		}
		if p.policy.GPUIDs == GPUIDsIndex {
			if reason := unsafeNumber(h.Machine, h.Machine.GPUs[g.Index]); reason != "" {
				return fmt.Errorf("--gpu-ids index: a number could name the wrong GPU on %s, as %s; use --gpu-ids uuid", h.Host, reason)
			}
		}
		if view.Vendor != "" && (p.policy.GPUIDs == GPUIDsIndex || !g.hasUUID()) {
			view.number(g)
		}
	}
	return nil
}

// add lists those of gpus that are new, and returns the place of the first.
func (v *View) add(gpus []GPU) int {
	for _, g := range gpus {
		if !slices.Contains(v.GPUs, g) {
			v.GPUs = append(v.GPUs, g)
		}
	}
	return slices.Index(v.GPUs, gpus[0])
}

func (v *View) number(g GPU) {
	if v.Numbers == nil {
		v.Numbers = map[int]int{}
	}
	v.Numbers[g.Index] = g.ordinal
}

// numberAllIfSafe names the listed GPUs by number, unless one of the numbers could name another GPU.
func (v *View) numberAllIfSafe(m *topology.Machine) {
	if slices.ContainsFunc(v.GPUs, func(g GPU) bool { return unsafeNumber(m, m.GPUs[g.Index]) != "" }) {
		return
	}
	for _, g := range v.GPUs {
		v.number(g)
	}
}

// manySlicesDriver is the first release of NVIDIA's driver that shows a process more than one MIG slice.
const manySlicesDriver = 570

// hiddenBeside says why CUDA would not show one process both g and the rest of seen, or returns "".
func hiddenBeside(m *topology.Machine, g GPU, seen []GPU) string {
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

// unsafeNumber says why the driver might count to another GPU than g, or returns "".
func unsafeNumber(m *topology.Machine, g topology.GPU) string {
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

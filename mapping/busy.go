package mapping

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// GPUBusy says what to do about GPUs that others are using or have claimed.
type GPUBusy string

// The choices. [Place] cannot wait, so to it GPUBusyWait means GPUBusyRefuse.
const (
	// GPUBusyAuto, the default, takes idle GPUs first, and then, with a warning, those that hold only small idle
	// contexts. It refuses any other.
	GPUBusyAuto   GPUBusy = "auto"
	GPUBusyAvoid  GPUBusy = "avoid"  // take idle ones first, and warn of any other
	GPUBusyRefuse GPUBusy = "refuse" // take only idle ones
	GPUBusyWait   GPUBusy = "wait"
	GPUBusyIgnore GPUBusy = "ignore" // plan as on idle hosts
)

// ErrGPUsBusy is in the error of a job that would have a plan if others were not using its GPUs.
var ErrGPUsBusy = errors.New("GPUs that the job needs are in use")

// A Claim is what one job holds on one host.
type Claim struct {
	Holder string          `json:"holder"`
	GPUs   []int           `json:"gpus,omitempty"` // indexes
	CPUs   topology.CPUSet `json:"cpus"`
	// Borrowed are further CPUs that the job's ranks run on until another job claims them.
	Borrowed topology.CPUSet `json:"-"`
}

// String returns a line such as "GPU 0-1, CPUs 0-7: alice's gorun (pid 4242)".
func (c Claim) String() string {
	var parts []string
	if len(c.GPUs) > 0 {
		parts = append(parts, "GPU "+numberList(c.GPUs))
	}
	if !c.CPUs.IsEmpty() {
		parts = append(parts, "CPUs "+c.CPUs.String())
	}
	return strings.Join(parts, ", ") + ": " + c.Holder
}

// InUse returns all that others hold on the host: its claims, and then each GPU that is busy.
func (n Node) InUse() []Claim {
	held := slices.Clone(n.Claims)
	for index, use := range n.Use {
		if use.Busy {
			held = append(held, Claim{Holder: use.String(), GPUs: []int{index}})
		}
	}
	return held
}

// Claim returns what the job is to hold on the host, so that other jobs keep off it. It has no Holder.
func (h *Host) Claim() Claim {
	if h.sharing == nil {
		return Claim{}
	}
	return h.sharing.claim
}

// hostClaim is what another job holds, and where.
type hostClaim struct {
	Host string `json:"host"`
	Port int    `json:"port,omitempty"`
	Claim
}

func (p *Plan) inUse() []hostClaim {
	var list []hostClaim
	for i := range p.Hosts {
		if h := &p.Hosts[i]; h.sharing != nil {
			for _, other := range h.sharing.others {
				list = append(list, hostClaim{h.Name, h.Port, other})
			}
		}
	}
	return list
}

// hostSharing is how the job and others divide a host.
type hostSharing struct {
	claim  Claim
	others []Claim
}

func (p *planner) sharingOf(h *jobHost) *hostSharing {
	host := &p.plan.Hosts[h.index]
	if host.sharing == nil {
		host.sharing = &hostSharing{}
	}
	return host.sharing
}

// What each kind of use adds to a GPU's load.
const (
	loadLight     = 1
	loadWorking   = 2
	loadClaimed   = 4       // a job that has only just started will soon make it busy
	loadExclusive = 1 << 20 // its compute mode would not let a second process in
)

// weighGPUs notes how much each of a host's GPUs is wanted by others.
func (p *planner) weighGPUs(h *jobHost) {
	others := h.InUse()
	if len(others) == 0 {
		return
	}
	p.sharingOf(h).others = others
	if invented := h.Trusted && p.declaredGPUs(h) > 0; invented || p.policy.GPUBusy == GPUBusyIgnore || p.policy.NoGPU {
		return
	}
	h.load = map[int]int{}
	if p.acceptLight {
		h.acceptedLoad = loadLight
	}
	for index, use := range h.Use {
		// The driver goes on reporting the work of the job's own ranks for a while after they have ended.
		switch {
		case !use.Busy || slices.Contains(h.formerGPUs, index):
		case use.Light:
			h.load[index] += loadLight
		default:
			h.load[index] += loadWorking
		}
	}
	for _, claim := range h.Claims {
		for _, index := range claim.GPUs {
			h.load[index] += loadClaimed
		}
	}
	for index := range h.load {
		if p.admitsOneProcess(h, index) {
			h.load[index] += loadExclusive
		}
	}
}

// admitsOneProcess reports whether a GPU is in exclusive mode, with no MPS server through which to share it.
// A job that names an MPS directory is taken to start the server itself.
func (p *planner) admitsOneProcess(h *jobHost, index int) bool {
	if h.Machine == nil || index >= len(h.Machine.GPUs) || h.Machine.GPUs[index].ComputeMode != topology.ComputeExclusive {
		return false
	}
	namesMPS := slices.ContainsFunc(h.selections, func(s *selection) bool { return s.env[mpsDirectory] != "" })
	return !namesMPS && (index >= len(h.Use) || !h.Use[index].MPS)
}

// hasLightUse reports whether any of the hosts has a GPU that holds only small idle contexts.
func (p *planner) hasLightUse() bool {
	return slices.ContainsFunc(p.contacts, func(h *jobHost) bool {
		return slices.ContainsFunc(h.Use, func(use topology.Use) bool { return use.Light })
	})
}

func (h *jobHost) isBusy(g GPU) bool { return h.load[g.Index] > h.acceptedLoad }

// lighter orders GPUs from the idle to the most wanted.
func (h *jobHost) lighter(a, b GPU) int {
	memory := func(g GPU) int64 {
		if h.load[g.Index] > 0 && g.Index < len(h.Use) {
			return h.Use[g.Index].MemoryUsed
		}
		return 0
	}
	return cmp.Or(cmp.Compare(h.load[a.Index], h.load[b.Index]), cmp.Compare(memory(a), memory(b)))
}

// idleFirst returns the idle GPUs of order and, if they are fewer than need, the least wanted others.
func (h *jobHost) idleFirst(order []int, need int) []int {
	order = slices.Clone(order)
	slices.SortStableFunc(order, func(a, b int) int { return h.lighter(h.usable.gpus[a], h.usable.gpus[b]) })
	if busy := slices.IndexFunc(order, func(place int) bool { return h.isBusy(h.usable.gpus[place]) }); busy >= 0 {
		return order[:max(busy, need)]
	}
	return order
}

// idleGPUs counts off hosts' idle GPUs, which several names may reach. It holds those that are spoken for.
type idleGPUs map[gpuIdentity]bool

// take sets aside idle GPUs of a host for up to n ranks, and returns for how many.
func (taken idleGPUs) take(h *jobHost, n int, policy Policy) int {
	each := policy.gpusPerRank()
	var idle []gpuIdentity
	for _, g := range h.usable.gpus {
		listed := len(h.gpuOrder()) == 0 || slices.ContainsFunc(h.gpuOrder(), func(ref gpuRef) bool { return ref.names(g) })
		if id := h.identify(g); listed && !h.isBusy(g) && !taken[id] {
			idle = append(idle, id)
		}
	}
	if policy.GPUShare && len(idle) >= each {
		return n
	}
	n = min(n, len(idle)/each)
	for _, id := range idle[:n*each] {
		taken[id] = true
	}
	return n
}

// avoidBusyHosts distributes the ranks again, so that those for which a host has no idle GPU go to one that has.
// It returns nil where that changes nothing or does not fit, and then the hosts' counts are to be made afresh.
func (p *planner) avoidBusyHosts() []rankPlace {
	capacities := make([]int, len(p.contacts))
	for i, h := range p.contacts {
		capacities[i] = h.capacity
	}
	for i, slots := range p.idleSlots() {
		p.contacts[i].capacity = slots
	}
	places, _ := p.distribute(p.policy.PerUnit > 0 && p.oversubscribes())
	for i, h := range p.contacts {
		h.capacity = capacities[i]
	}
	return places
}

// idleSlots returns slots for each contact that just hold the ranks as they are distributed, on idle GPUs if possible.
func (p *planner) idleSlots() []int {
	slots, taken, homeless := make([]int, len(p.contacts)), idleGPUs{}, 0
	whole := p.policy.PerUnit > 0 // a host then takes all its ranks, or none
	for i, h := range p.contacts {
		if slots[i] = h.used; len(h.usable.gpus) > 0 {
			slots[i] = max(taken.take(h, h.used, p.policy), h.pinned)
		}
		if whole && slots[i] < h.used {
			slots[i] = 0
		}
		homeless += h.used - slots[i]
	}
	for i, h := range p.contacts {
		room := h.capacity - slots[i]
		if whole {
			room = min(room, h.quota-slots[i])
		}
		room = max(min(room, homeless), 0)
		if more := taken.take(h, room, p.policy); more == room || !whole {
			slots[i], homeless = slots[i]+more, homeless-more
		}
	}
	for i, h := range p.contacts {
		back := max(min(h.used-slots[i], homeless), 0)
		if slots[i], homeless = slots[i]+back, homeless-back; whole && slots[i] > 0 {
			slots[i] = h.capacity
		}
	}
	return slots
}

// claimGPUs lists the GPUs that the job is to hold, and refuses or warns of those that others use.
func (p *planner) claimGPUs() error {
	var refused, shared []string
	for _, h := range p.withRanks {
		if h.usable.vendor == "" {
			continue
		}
		var gpus []int
		for _, rank := range h.ranks {
			gpus = append(gpus, gpuIndexes(p.plan.Ranks[rank].GPUs)...)
		}
		slices.Sort(gpus)
		gpus = slices.Compact(gpus)
		p.sharingOf(h).claim.GPUs = gpus
		for _, other := range p.sharingOf(h).others {
			other.CPUs = topology.CPUSet{}
			other.GPUs = slices.DeleteFunc(slices.Clone(other.GPUs), func(index int) bool { return h.load[index] == 0 || !slices.Contains(gpus, index) })
			if len(other.GPUs) == 0 {
				continue
			}
			load := 0
			for _, index := range other.GPUs {
				load = max(load, h.load[index])
			}
			line := fmt.Sprintf("%s: %s", h.Host, other)
			switch {
			case load >= loadExclusive:
				refused = append(refused, line+"; in compute mode EXCLUSIVE_PROCESS, it cannot be shared without MPS")
			case load <= h.acceptedLoad || p.policy.GPUBusy == GPUBusyAvoid:
				shared = append(shared, line)
			default:
				refused = append(refused, line)
			}
		}
	}
	if refused != nil {
		return fmt.Errorf("%w%s%s", ErrGPUsBusy, indentedList(refused), p.busyRemedy())
	}
	if shared != nil {
		p.jobNotes = append(p.jobNotes, "ranks get GPUs that are in use, which --gpu-busy wait or refuse would prevent"+indentedList(shared))
	}
	return nil
}

// indentedList puts the first few lines after a colon.
func indentedList(lines []string) string {
	const shown = 8
	if len(lines) > shown {
		lines = append(lines[:shown:shown], fmt.Sprintf("and %d more", len(lines)-shown))
	}
	return ":\n  " + strings.Join(lines, "\n  ")
}

// busyRemedy returns the last line of a refusal, which counts the idle GPUs. A job that waits needs none.
func (p *planner) busyRemedy() string {
	if p.policy.GPUBusy == GPUBusyWait {
		return ""
	}
	idle := map[gpuIdentity]bool{}
	for _, h := range p.contacts {
		for _, g := range h.usable.gpus {
			if h.load[g.Index] == 0 {
				idle[h.identify(g)] = true
			}
		}
	}
	remedy := "wait for them with --gpu-busy wait"
	if len(idle) >= p.policy.gpusPerRank() {
		remedy = "ask for fewer ranks with -n, or " + remedy
	}
	if p.policy.GPUBusy != GPUBusyAvoid {
		remedy += "; --gpu-busy avoid shares them"
	}
	return fmt.Sprintf("\n  the job's hosts have %s; %s", plural(len(idle), "idle GPU"), remedy)
}

package mapping

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A gpuLoad says how much others want a GPU. It is the sum of the constants below that apply.
type gpuLoad int32

const (
	loadIdle      gpuLoad = 0
	loadLight     gpuLoad = 1 // it holds only small idle contexts
	loadWorking   gpuLoad = 2
	loadClaimed   gpuLoad = 4       // another job has claimed it, and will make it busy even if it has only just started
	loadReserved  gpuLoad = 1 << 10 // it is kept for a job that waits, which taking it would delay
	loadExclusive gpuLoad = 1 << 20 // it is in use, and its compute mode does not admit a second process
)

// measureLoad sets the load of each of a host's GPUs that others use or have claimed.
func (s *surveyor) measureLoad(h *jobHost) {
	declaredOnly := h.Trusted && s.job.declaredGPUs(h) > 0
	if len(h.InUse()) == 0 || declaredOnly || s.job.policy.GPUBusy == GPUBusyIgnore || s.job.policy.NoGPU {
		return
	}
	h.load = map[int]gpuLoad{}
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
			if claim.Reserved {
				h.load[index] += loadReserved
			} else {
				h.load[index] += loadClaimed
			}
		}
	}
	for index := range h.load {
		if h.admitsOneProcess(index) {
			h.load[index] += loadExclusive
		}
	}
}

// admitsOneProcess reports whether a GPU is in exclusive mode, with no MPS server through which to share it.
// A job that names an MPS directory is taken to start the server itself.
func (h *jobHost) admitsOneProcess(index int) bool {
	if h.Machine == nil || index >= len(h.Machine.GPUs) || h.Machine.GPUs[index].ComputeMode != topology.ComputeExclusive {
		return false
	}
	namesMPS := slices.ContainsFunc(h.selections, func(s *selection) bool { return s.env[mpsDirectory] != "" })
	return !namesMPS && (index >= len(h.Use) || !h.Use[index].MPS)
}

// hasLightUse reports whether the node has a GPU that holds only small idle contexts.
func (n Node) hasLightUse() bool {
	return slices.ContainsFunc(n.Use, func(use topology.Use) bool { return use.Light })
}

func (h *jobHost) isBusy(g GPU) bool { return h.load[g.Index] > h.acceptedLoad }

// compareLoad sorts GPUs from the idle ones to the most loaded.
func (h *jobHost) compareLoad(a, b GPU) int {
	memory := func(g GPU) int64 {
		if h.load[g.Index] > 0 && g.Index < len(h.Use) {
			return h.Use[g.Index].MemoryUsed
		}
		return 0
	}
	return cmp.Or(cmp.Compare(h.load[a.Index], h.load[b.Index]), cmp.Compare(memory(a), memory(b)))
}

// idleFirst returns the positions in order whose GPUs are idle. If those are fewer than need, it adds the least loaded others.
func (h *jobHost) idleFirst(order []int, need int) []int {
	order = slices.Clone(order)
	slices.SortStableFunc(order, func(a, b int) int { return h.compareLoad(h.usable.gpus[a], h.usable.gpus[b]) })
	if busy := slices.IndexFunc(order, func(position int) bool { return h.isBusy(h.usable.gpus[position]) }); busy >= 0 {
		return order[:max(busy, need)]
	}
	return order
}

package mapping

import (
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// claimedCPUs returns those of a pool's CPUs that other jobs have claimed.
func (b *binder) claimedCPUs(pool []*jobHost) (claimed topology.CPUSet) {
	if b.job.policy.GPUBusy == GPUBusyIgnore {
		return claimed
	}
	for _, h := range pool {
		for _, claim := range h.Claims {
			claimed = claimed.Union(claim.CPUs)
		}
	}
	return claimed.Intersect(pool[0].Machine.CPUs)
}

// claimCPUs records the CPUs that the job is to hold. Under BindAuto a rank claims only its GPUs' share of the cores
// near them. It borrows the rest, unless the host is crowded, which means that other jobs have claimed CPUs there.
func (b *binder) claimCPUs(h *jobHost, mode BindTo, crowded bool) {
	claim := b.planned[h.index].ownClaim()
	ranksOn := map[int]int{}
	for _, rank := range h.ranks {
		for _, g := range b.ranks[rank].GPUs {
			ranksOn[g.Index]++
		}
	}
	for _, rank := range h.ranks {
		r, pin := &b.ranks[rank], b.job.pins.of(rank)
		own := r.CPUs
		switch {
		case pin.bindsCPUs(), mode == BindCore, mode == BindHWThread:
		case mode != BindAuto:
			continue
		case len(r.GPUs) > 0 && !h.usable.declaredOnly && len(ranksOn) < len(h.Machine.UsableGPUs()):
			own = firstCores(h.Machine, r.CPUs, coreShare(h.Machine, r.GPUs)/ranksOn[r.GPUs[0].Index])
		}
		if crowded {
			r.CPUs = own
		}
		claim.CPUs, claim.Borrowed = claim.CPUs.Union(own), claim.Borrowed.Union(r.CPUs.Minus(own))
	}
}

// coreShare returns the number of cores that the given GPUs would get if every GPU of the machine had a rank.
func coreShare(m *topology.Machine, gpus []GPU) (share int) {
	for _, g := range gpus {
		near, cores, competitors := m.GPUs[g.Index].CPUs, 0, 0
		for _, core := range m.Cores {
			if near.IsEmpty() || core.CPUs.Overlaps(near) {
				cores++
			}
		}
		for _, other := range m.GPUs {
			if other.Fault == "" && (near.IsEmpty() || other.CPUs.Overlaps(near)) {
				competitors++
			}
		}
		share += cores / max(competitors, 1)
	}
	return share
}

// firstCores returns up to n of the cores of cpus, and at least one.
func firstCores(m *topology.Machine, cpus topology.CPUSet, n int) (first topology.CPUSet) {
	for _, core := range m.Cores {
		if core.CPUs.Overlaps(cpus) {
			first = first.Union(core.CPUs)
			n--
			if n <= 0 {
				break
			}
		}
	}
	return first
}

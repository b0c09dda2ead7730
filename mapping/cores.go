package mapping

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// An affinityGroup holds the ranks that are near the same CPUs.
type affinityGroup struct {
	near       topology.CPUSet
	ranks      []*Rank
	candidates []int // the cores near it that it has not tried to take yet
	cores      []int // the cores that it has taken
}

// divideCores gives each rank a number of whole cores, near it where there are enough. With shareRest, the cores
// that are then left near some rank are shared out too. There must be enough cores in all.
func divideCores(cores []topology.Core, sockets []topology.CPUSet, requests []bindRequest, each int, shareRest bool) {
	within := func(cpus topology.CPUSet) (found []int) {
		for i, c := range cores {
			if cpus.IsEmpty() || c.CPUs.Overlaps(cpus) {
				found = append(found, i)
			}
		}
		return found
	}
	var groups []*affinityGroup
	for _, w := range requests {
		i := slices.IndexFunc(groups, func(g *affinityGroup) bool { return g.near.Equal(w.near) })
		if i < 0 {
			i, groups = len(groups), append(groups, &affinityGroup{near: w.near, candidates: within(w.near)})
		}
		groups[i].ranks = append(groups[i].ranks, w.rank)
	}
	// The groups' CPUs nest, as a cache does in a NUMA node, so the narrowest chooses first,
	// and a wider one begins with the cores that the narrower ones cannot use.
	slices.SortStableFunc(groups, func(a, b *affinityGroup) int { return cmp.Compare(len(a.candidates), len(b.candidates)) })

	taken, competitors := make([]bool, len(cores)), make([]int, len(cores))
	for _, g := range groups {
		slices.SortStableFunc(g.candidates, func(a, b int) int { return cmp.Compare(competitors[a], competitors[b]) })
		for _, core := range g.candidates {
			competitors[core]++
		}
		g.candidates = g.take(g.candidates, len(g.ranks)*each, taken)
	}
	// A group that is still short takes cores of its own socket, and then any.
	for _, g := range groups {
		for _, socket := range sockets {
			if len(g.cores) < len(g.ranks)*each && socket.Overlaps(g.near) {
				g.take(within(socket), len(g.ranks)*each, taken)
			}
		}
	}
	for _, g := range groups {
		if len(g.cores) < len(g.ranks)*each {
			g.take(within(topology.CPUSet{}), len(g.ranks)*each, taken)
		}
	}
	for shareRest {
		shareRest = false
		for _, g := range groups {
			g.candidates = g.take(g.candidates, len(g.cores)+len(g.ranks), taken)
			shareRest = shareRest || len(g.candidates) > 0
		}
	}
	for _, g := range groups {
		g.split(cores)
	}
}

// take moves free cores to g from the front of a list until it has want, and returns the rest of the list.
func (g *affinityGroup) take(from []int, want int, taken []bool) []int {
	for ; len(from) > 0 && len(g.cores) < want; from = from[1:] {
		if core := from[0]; !taken[core] {
			taken[core], g.cores = true, append(g.cores, core)
		}
	}
	return from
}

// split hands the cores out in runs, so that a rank's cores share caches. The first ranks get any extra one.
func (g *affinityGroup) split(cores []topology.Core) {
	rest := g.cores
	for i, r := range g.ranks {
		left := len(g.ranks) - i
		n := (len(rest) + left - 1) / left
		for _, core := range rest[:n] {
			r.CPUs = r.CPUs.Union(cores[core].CPUs)
		}
		rest = rest[n:]
	}
}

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
	claim := b.plan.Hosts[h.index].ownClaim()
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

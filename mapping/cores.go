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

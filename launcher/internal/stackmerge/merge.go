// Package stackmerge merges the stacks of a job's ranks, and finds those that hold the others up. It does no I/O.
package stackmerge

import (
	"cmp"
	"slices"
)

// A Result is where a job's ranks were at one moment.
type Result struct {
	ranks          []*rankStack // in the order given
	groups         []group      // the ranks that hold others up, and then the rarest first
	blockingGroups int          // how many groups hold others up
}

// A group is ranks in the same place.
type group []*rankStack

// Merge makes a View.
func Merge(ranks []Rank) Result {
	var v Result
	known := waitCache{}
	for _, r := range ranks {
		v.ranks = append(v.ranks, known.analyse(r))
	}
	v.groups = groupBy(v.ranks, func(p *rankStack) string { return p.key })
	v.inferGPUWaits()
	holds := v.blockerTest()
	var behind, rest []group
	for _, g := range v.groups {
		if holds(g) {
			behind = append(behind, g)
		} else {
			rest = append(rest, g)
		}
	}
	v.groups, v.blockingGroups = append(behind, rest...), len(behind)
	return v
}

// groupBy returns the rarest first.
func groupBy(places []*rankStack, key func(*rankStack) string) []group {
	var groups []group
	index := map[string]int{}
	for _, p := range places {
		k := key(p)
		if _, ok := index[k]; !ok {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], p)
	}
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Compare(len(a), len(b)) })
	return groups
}

// inferGPUWaits allows for NCCL, whose calls return at once: a rank then waits at whatever line next needs the GPU.
func (v *Result) inferGPUWaits() {
	if len(v.groups) < 2 {
		return
	}
	most := v.groups[len(v.groups)-1]
	first := most[0]
	if frame, placed := first.mainFrame(); placed && first.HasGPU && first.condition == hasStack && first.wait.kind == notWaiting &&
		first.delegate == nil && !first.asleep && isPython(frame) && 4*len(most) >= 3*len(v.ranks) {
		for _, p := range most {
			p.wait = wait{kind: maybeWaiting, call: describeBriefly(frame)}
		}
	}
}

func (p *rankStack) waits() bool { return p.wait.kind != notWaiting || p.condition == gaveUp }

// blockerTest returns the test for a group that others wait for. The plainest evidence that any group offers decides.
func (v *Result) blockerTest() func(group) bool {
	nobody := func(group) bool { return false }
	if !slices.ContainsFunc(v.ranks, func(p *rankStack) bool { return p.waits() || p.condition == stopped }) {
		return nobody
	}
	for _, test := range []func(group) bool{
		func(g group) bool { return g[0].condition >= noAnswer },
		func(g group) bool { return g[0].condition == hasStack && !g[0].waits() },
		func(g group) bool { return g[0].condition == noStack },
		func(g group) bool { return g[0].condition == exited },
	} {
		if slices.ContainsFunc(v.groups, test) {
			return test
		}
	}
	// All wait. Those that wait in another place than most have taken a wrong turn.
	if len(v.groups) < 2 || 2*len(v.groups[len(v.groups)-1]) <= len(v.ranks) {
		return nobody
	}
	most := v.groups[len(v.groups)-1][0]
	return func(g group) bool { return g[0].key != most.key && g[0].condition == hasStack }
}

func (v Result) blockers() []*rankStack { return slices.Concat(v.groups[:v.blockingGroups]...) }

// Behind returns the numbers of the ranks that the others seem to wait for, in order.
func (v Result) Behind() []int { return slices.Sorted(slices.Values(rankNumbers(v.blockers()))) }

// Culprit returns the rank to blame, if there is enough reason: those that hold the others up are on one host and
// are not most of the job.
func (v Result) Culprit() (rank int, ok bool) {
	holders := v.blockers()
	if len(holders) == 0 || 2*len(holders) > len(v.ranks) || len(hostsOf(holders)) > 1 {
		return -1, false
	}
	return holders[0].Number, true
}

// StaysBehind reports whether a rank held the others up in an earlier view too.
func (v Result) StaysBehind(rank int, earlier Result) bool {
	return slices.Contains(v.Behind(), rank) && slices.Contains(earlier.Behind(), rank)
}

// WaitsIn returns the call in which the rank at an index waits for other ranks or its GPU, or "".
func (v Result) WaitsIn(index int) string { return v.ranks[index].wait.call }

func rankNumbers(places []*rankStack) []int {
	ranks := make([]int, len(places))
	for i, p := range places {
		ranks[i] = p.Number
	}
	return ranks
}

func hostsOf(places []*rankStack) []string {
	var hosts []string
	listed := map[string]bool{}
	for _, p := range places {
		if !listed[p.Host] {
			listed[p.Host], hosts = true, append(hosts, p.Host)
		}
	}
	return hosts
}

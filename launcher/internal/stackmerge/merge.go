// Package stackmerge merges the stacks of a job's ranks, and finds those that hold the others up. It does no I/O.
package stackmerge

import (
	"cmp"
	"slices"
)

// A Result says where the ranks of a job were at one moment, and which of them hold the others up.
type Result struct {
	ranks          []*rankStack // in the order given
	groups         []group      // those that hold the others up come first, and then the smallest
	blockingGroups int          // how many of the groups hold the others up
}

// A group holds ranks that are in the same place.
type group []*rankStack

// Merge analyses the stacks that one inspection has found.
func Merge(ranks []Rank) Result {
	var res Result
	cache := waitCache{}
	for _, rank := range ranks {
		res.ranks = append(res.ranks, cache.analyse(rank))
	}
	res.groups = groupBy(res.ranks, func(r *rankStack) string { return r.key })
	res.inferGPUWaits()
	isBlocker := res.blockerTest()
	var behind, rest []group
	for _, g := range res.groups {
		if isBlocker(g) {
			behind = append(behind, g)
		} else {
			rest = append(rest, g)
		}
	}
	res.groups, res.blockingGroups = append(behind, rest...), len(behind)
	return res
}

// groupBy groups the ranks that have equal keys, and returns the smallest group first.
func groupBy(ranks []*rankStack, key func(*rankStack) string) []group {
	var groups []group
	index := map[string]int{}
	for _, r := range ranks {
		k := key(r)
		if _, ok := index[k]; !ok {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], r)
	}
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Compare(len(a), len(b)) })
	return groups
}

// inferGPUWaits marks the ranks that probably wait for NCCL. NCCL's calls return at once, so a rank waits later, at whichever
// line next needs the GPU. If three quarters of the ranks are running on the same Python line, that is taken to be the line.
func (res *Result) inferGPUWaits() {
	if len(res.groups) < 2 {
		return
	}
	largest := res.groups[len(res.groups)-1]
	first := largest[0]
	frame, hasFrame := first.mainFrame()
	seemsBusy := first.condition == hasStack && first.wait.kind == notWaiting && first.delegate == nil && !first.asleep
	if seemsBusy && first.HasGPU && hasFrame && isPython(frame) && 4*len(largest) >= 3*len(res.ranks) {
		for _, r := range largest {
			r.wait = wait{kind: maybeWaiting, call: describeBriefly(frame)}
		}
	}
}

func (r *rankStack) waits() bool { return r.wait.kind != notWaiting || r.condition == gaveUp }

// blockerTest returns a function that reports whether the other ranks wait for a group. It tries the kinds of evidence from the
// strongest to the weakest, and chooses the first that fits any group.
func (res *Result) blockerTest() func(group) bool {
	nobody := func(group) bool { return false }
	if !slices.ContainsFunc(res.ranks, func(r *rankStack) bool { return r.waits() || r.Diverged || r.condition == stopped }) {
		return nobody
	}
	for _, test := range []func(group) bool{
		func(g group) bool { return g[0].condition == noAnswer || g[0].condition == stopped },
		func(g group) bool { return g[0].Diverged },
		func(g group) bool { return g[0].condition == hasStack && !g[0].waits() },
		func(g group) bool { return g[0].condition == noStack },
		func(g group) bool { return g[0].condition == exited },
	} {
		if slices.ContainsFunc(res.groups, test) {
			return test
		}
	}
	// Every rank waits. If a majority waits in one place, the others have probably skipped a collective or made an extra one.
	largest := res.groups[len(res.groups)-1]
	if 2*len(largest) > len(res.ranks) {
		return func(g group) bool { return g[0].key != largest[0].key && g[0].condition == hasStack }
	}
	// Otherwise, those in a barrier have probably left a loop that the others are still in.
	inBarrier := func(r *rankStack) bool { return r.wait.isBarrier() }
	if slices.ContainsFunc(res.ranks, func(r *rankStack) bool { return r.condition == hasStack && !inBarrier(r) }) {
		return func(g group) bool { return inBarrier(g[0]) }
	}
	return nobody
}

func (res Result) blockers() []*rankStack { return slices.Concat(res.groups[:res.blockingGroups]...) }

// Behind returns the numbers of the ranks that the others seem to wait for, in order.
func (res Result) Behind() []int { return slices.Sorted(slices.Values(rankNumbers(res.blockers()))) }

// Culprit returns the rank to blame. There is one only if the ranks that hold the others up share a host and are at most half
// of the job.
func (res Result) Culprit() (rank int, ok bool) {
	blockers := res.blockers()
	if len(blockers) == 0 || 2*len(blockers) > len(res.ranks) || len(hostsOf(blockers)) > 1 {
		return -1, false
	}
	return blockers[0].Number, true
}

// StaysBehind reports whether a rank holds the others up in both this result and an earlier one. One that waits in another
// place than they do needs only this result, since in the earlier one they may have been about to report their errors.
func (res Result) StaysBehind(rank int, earlier Result) bool {
	return slices.ContainsFunc(res.blockers(), func(r *rankStack) bool {
		return r.Number == rank && (r.waits() || r.Diverged || slices.Contains(earlier.Behind(), rank))
	})
}

// SomeRankWaits reports whether any rank waits for others or for its GPU.
func (res Result) SomeRankWaits() bool { return slices.ContainsFunc(res.ranks, (*rankStack).waits) }

// WaitsIn returns the call in which a rank waits for other ranks or for its GPU, or "". The index is its position in the
// argument of Merge.
func (res Result) WaitsIn(index int) string { return res.ranks[index].wait.call }

func rankNumbers(ranks []*rankStack) []int {
	numbers := make([]int, len(ranks))
	for i, r := range ranks {
		numbers[i] = r.Number
	}
	return numbers
}

func hostsOf(ranks []*rankStack) []string {
	var hosts []string
	listed := map[string]bool{}
	for _, r := range ranks {
		if !listed[r.Host] {
			listed[r.Host], hosts = true, append(hosts, r.Host)
		}
	}
	return hosts
}

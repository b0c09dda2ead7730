// Package stackmerge merges the stacks of a job's ranks, and finds those that hold the others up. It does no I/O.
package stackmerge

import (
	"cmp"
	"slices"
)

// A View is where a job's ranks were at one moment.
type View struct {
	places []*place // in the order given
	groups []group  // the ranks that hold others up, and then the rarest first
	behind int      // how many groups hold others up
}

// A group is ranks in the same place.
type group []*place

// Merge makes a View.
func Merge(ranks []Rank) View {
	var v View
	known := recogniser{}
	for _, r := range ranks {
		v.places = append(v.places, known.locate(r))
	}
	v.groups = groupBy(v.places, func(p *place) string { return p.key })
	v.guessAtGPUWaits()
	holds := v.holdsUp()
	var behind, rest []group
	for _, g := range v.groups {
		if holds(g) {
			behind = append(behind, g)
		} else {
			rest = append(rest, g)
		}
	}
	v.groups, v.behind = append(behind, rest...), len(behind)
	return v
}

// groupBy returns the rarest first.
func groupBy(places []*place, key func(*place) string) []group {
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

// guessAtGPUWaits allows for NCCL, whose calls return at once: a rank then waits at whatever line next needs the GPU.
func (v *View) guessAtGPUWaits() {
	if len(v.groups) < 2 {
		return
	}
	most := v.groups[len(v.groups)-1]
	first := most[0]
	if frame, placed := first.site(); placed && first.HasGPU && first.standing == seen && first.wait.kind == working &&
		first.helper == nil && !first.asleep && isPython(frame) && 4*len(most) >= 3*len(v.places) {
		for _, p := range most {
			p.wait = wait{kind: perhaps, call: brief(frame)}
		}
	}
}

func (p *place) waits() bool { return p.wait.kind != working || p.standing == gaveUp }

// holdsUp returns the test for a group that others wait for. The plainest evidence that any group offers decides.
func (v *View) holdsUp() func(group) bool {
	nobody := func(group) bool { return false }
	if !slices.ContainsFunc(v.places, func(p *place) bool { return p.waits() || p.standing == stopped }) {
		return nobody
	}
	for _, test := range []func(group) bool{
		func(g group) bool { return g[0].standing >= silent },
		func(g group) bool { return g[0].standing == seen && !g[0].waits() },
		func(g group) bool { return g[0].standing == unknown },
		func(g group) bool { return g[0].standing == exited },
	} {
		if slices.ContainsFunc(v.groups, test) {
			return test
		}
	}
	// All wait. Those that wait in another place than most have taken a wrong turn.
	if len(v.groups) < 2 || 2*len(v.groups[len(v.groups)-1]) <= len(v.places) {
		return nobody
	}
	most := v.groups[len(v.groups)-1][0]
	return func(g group) bool { return g[0].key != most.key && g[0].standing == seen }
}

func (v View) holders() []*place { return slices.Concat(v.groups[:v.behind]...) }

// Behind returns the numbers of the ranks that the others seem to wait for, in order.
func (v View) Behind() []int { return slices.Sorted(slices.Values(numbers(v.holders()))) }

// Culprit returns the rank to blame, if there is enough reason: those that hold the others up are on one host and
// are not most of the job.
func (v View) Culprit() (rank int, ok bool) {
	holders := v.holders()
	if len(holders) == 0 || 2*len(holders) > len(v.places) || len(hostsOf(holders)) > 1 {
		return -1, false
	}
	return holders[0].Number, true
}

// Stays reports whether a rank held the others up in an earlier view too.
func (v View) Stays(rank int, earlier View) bool {
	return slices.Contains(v.Behind(), rank) && slices.Contains(earlier.Behind(), rank)
}

// WaitsIn returns the call in which the rank at an index waits for other ranks or its GPU, or "".
func (v View) WaitsIn(index int) string { return v.places[index].wait.call }

func numbers(places []*place) []int {
	ranks := make([]int, len(places))
	for i, p := range places {
		ranks[i] = p.Number
	}
	return ranks
}

func hostsOf(places []*place) []string {
	var hosts []string
	listed := map[string]bool{}
	for _, p := range places {
		if !listed[p.Host] {
			listed[p.Host], hosts = true, append(hosts, p.Host)
		}
	}
	return hosts
}

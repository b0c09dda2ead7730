// Package tracemerge compares the collectives that PyTorch's ranks have recorded, and finds the first on which they disagree.
// It does no I/O.
//
// Ranks may rightly call one collective from different lines, and some collectives with different sizes. So the search starts
// from something that is certain, which is a collective whose calls do not fit together or that a rank has not made. It then
// looks further back for the place where a rank's calls fell out of step with the others' (shift.go).
package tracemerge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// maxFindings is how many groups are reported on. One stuck rank soon holds up all of them.
	maxFindings = 2
	// maxAfterMismatch is how many more collectives all ranks may call after one that does not fit, under gloo. If their records
	// go on for longer, then those were wrongly lined up.
	maxAfterMismatch = 32
)

// A Result is what the ranks' records show.
type Result struct {
	findings []finding // disagreements first
	silent   []int     // the ranks that gave no records
	noHook   []int     // those of them that have nothing to answer with
}

// A kind says what is wrong with a collective.
type kind int

const (
	skipped   kind = iota // some ranks made their next call in its place
	reordered             // some ranks swapped it with the next
	mismatched
	missing // some ranks have not called it, which they may still do
)

// A finding is the first collective of a group on which its ranks differ.
type finding struct {
	kind    kind
	group   *wire.TracedGroup
	number  int
	sides   []side // the largest first
	culprit []int  // the ranks that seem to be wrong, or that are missing
}

// A side holds ranks that made the same call.
type side struct {
	ranks []int
	call  *wire.TracedCall
}

// A history is one rank's collectives in one group.
type history struct {
	rank int
	*wire.TracedGroup
}

// end returns the number of the next collective that the rank would call.
func (h history) end() int { return h.First + len(h.Order) }

// at returns the call with a number, or nil if there is no record of it.
func (h history) at(number int) *wire.TracedCall {
	if number < h.First || number >= h.end() {
		return nil
	}
	return &h.Calls[h.Order[number-h.First]]
}

// Compare takes the trace of each rank, in the order of their numbers.
func Compare(traces []wire.Trace) Result {
	var res Result
	for rank, trace := range traces {
		if !trace.Answered {
			res.silent = append(res.silent, rank)
		}
		if trace.NoHook {
			res.noHook = append(res.noHook, rank)
		}
	}
	groups := historiesByGroup(traces)
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		if f, found := examine(groups[key], traces); found {
			res.findings = append(res.findings, f)
		}
	}
	slices.SortStableFunc(res.findings, func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(len(a.culprit), len(b.culprit)))
	})
	res.findings = res.findings[:min(len(res.findings), maxFindings)]
	return res
}

// historiesByGroup tells groups apart by their first member too, because the parts of a split group can have one name.
func historiesByGroup(traces []wire.Trace) map[string][]history {
	type member struct {
		name string
		rank int
	}
	firstMember := map[member]int{} // a rank that has destroyed its groups does not know their members
	for rank, trace := range traces {
		for _, g := range trace.Groups {
			if _, listed := firstMember[member{g.Name, rank}]; !listed {
				for _, other := range g.Members {
					firstMember[member{g.Name, other}] = g.Members[0]
				}
			}
		}
	}
	groups := map[string][]history{}
	for rank, trace := range traces {
		for i, g := range trace.Groups {
			key := fmt.Sprintln(g.Name, g.Backend, g.Earlier, firstMember[member{g.Name, rank}])
			groups[key] = append(groups[key], history{rank, &trace.Groups[i]})
		}
	}
	return groups
}

// examine compares the histories of one group.
func examine(histories []history, traces []wire.Trace) (f finding, found bool) {
	start, end := 0, histories[0].end() // all ranks have a record of the collectives from start up to end
	for _, h := range histories {
		if len(h.Order) == 0 {
			return f, false
		}
		start, end = max(start, h.First), min(end, h.end())
	}
	f = finding{kind: mismatched, group: slices.MaxFunc(histories, func(a, b history) int { return len(a.Members) - len(b.Members) }).TracedGroup}
	f.number = firstMismatch(histories, start, end)
	switch {
	case f.number == end:
		f.kind, f.culprit = missing, missingRanks(histories, f.group.Members, traces, end)
		if len(f.culprit) == 0 {
			return f, false
		}
	case end-f.number > maxAfterMismatch && slices.ContainsFunc(histories, func(h history) bool { return h.Estimated }):
		return f, false
	}
	if earlier, found := findShift(histories, start, f.number); found {
		f.kind, f.number, f.culprit = earlier.kind, earlier.number, earlier.culprit
	}
	if f.kind == missing && !slices.ContainsFunc(histories, func(h history) bool { return h.end() > end }) {
		f.number-- // the ranks that are missing have no record of this group at all
	}
	f.sides = sidesAt(histories, f.number)
	if f.kind == mismatched {
		f.culprit = oddRanks(histories, f.number)
	}
	return f, true
}

// firstMismatch returns the number of the first collective whose calls cannot fit together, or end.
func firstMismatch(histories []history, start, end int) int {
	for number := start; number < end; number++ {
		first := histories[0].at(number)
		if slices.ContainsFunc(histories[1:], func(h history) bool { return !fit(first, h.at(number)) }) {
			return number
		}
	}
	return end
}

// equalInputs lists the operations whose inputs must be equally large on all ranks.
var equalInputs = []string{
	"all_reduce", "allreduce_coalesced", "broadcast", "reduce", "gather", "all_gather", "_all_gather_base",
	"all_gather_into_tensor_coalesced", "reduce_scatter", "_reduce_scatter_base", "reduce_scatter_tensor_coalesced",
}

// fit reports whether two calls can be parts of one collective.
func fit(a, b *wire.TracedCall) bool {
	sameSize := func(x, y wire.Tensor) bool { return x.Type == y.Type && elements(x) == elements(y) }
	return a.Operation == b.Operation && (slices.EqualFunc(a.Inputs, b.Inputs, sameSize) || !slices.Contains(equalInputs, a.Operation))
}

func elements(t wire.Tensor) int {
	count := 1
	for _, size := range t.Shape {
		count *= size
	}
	return count
}

// missingRanks returns the members of a group for which another is waiting. end is the first collective that not all of the
// histories have.
func missingRanks(histories []history, members []int, traces []wire.Trace, end int) (ranks []int) {
	hasHistory := map[int]bool{}
	for _, h := range histories {
		hasHistory[h.rank] = true
		if h.end() == end {
			ranks = append(ranks, h.rank)
		}
	}
	waiting := func(h history) bool { return h.Pending && h.end() > end }
	if len(ranks) == len(histories) {
		ranks, waiting = nil, func(h history) bool { return h.Pending }
	}
	for _, rank := range members {
		if !hasHistory[rank] && rank >= 0 && rank < len(traces) && traces[rank].Answered && !traces[rank].Moving {
			ranks = append(ranks, rank)
		}
	}
	if !slices.ContainsFunc(histories, waiting) {
		return nil
	}
	return slices.Sorted(slices.Values(ranks))
}

// partition puts the ranks that have a record of a collective into sides of like calls, and returns the largest side first.
func partition(histories []history, number int, alike func(a, b *wire.TracedCall) bool) (sides []side) {
	for _, h := range histories {
		call := h.at(number)
		if call == nil {
			continue
		}
		i := slices.IndexFunc(sides, func(s side) bool { return alike(s.call, call) })
		if i < 0 {
			i, sides = len(sides), append(sides, side{call: call})
		}
		sides[i].ranks = append(sides[i].ranks, h.rank)
	}
	slices.SortStableFunc(sides, func(a, b side) int { return len(b.ranks) - len(a.ranks) })
	return sides
}

func sidesAt(histories []history, number int) []side {
	return partition(histories, number, func(a, b *wire.TracedCall) bool { return fit(a, b) && sameLine(a, b) })
}

// oddRanks returns the ranks whose calls do not fit the majority's. Of two equal halves it takes one that is in a barrier,
// as that has probably left a loop early. Otherwise it returns nil.
func oddRanks(histories []history, number int) (ranks []int) {
	sides := partition(histories, number, fit)
	if 2*len(sides[0].ranks) <= len(histories) {
		if i := slices.IndexFunc(sides, func(s side) bool { return s.call.Operation == "barrier" }); i >= 0 && len(sides) == 2 {
			return sides[i].ranks
		}
		return nil
	}
	for _, s := range sides[1:] {
		ranks = append(ranks, s.ranks...)
	}
	return ranks
}

// Found reports whether the records show why ranks are waiting.
func (res Result) Found() bool { return len(res.findings) > 0 }

// Disagree reports whether the ranks made different calls, which no hardware can cause.
func (res Result) Disagree() bool { return res.Found() && res.findings[0].kind != missing }

// Culprits returns the ranks that seem to have made a wrong call.
func (res Result) Culprits() []int {
	if !res.Disagree() {
		return nil
	}
	return res.findings[0].culprit
}

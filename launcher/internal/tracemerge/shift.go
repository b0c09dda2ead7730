package tracemerge

import (
	"path"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// maxSkipped is the most collectives in a row that a rank is thought to have skipped.
	maxSkipped = 8
	// shiftEvidence is how many of a rank's calls must bear out that it has skipped some, if it made so many before the hang.
	shiftEvidence = 8
)

// rooted lists the operations that programs often call from one line on the root, and from another on the other ranks.
var rooted = []string{"broadcast", "reduce", "gather", "scatter"}

// findShift looks for a collective before the one numbered stop that some ranks skipped or swapped, and that went through
// all the same because their next call happened to fit.
func findShift(histories []history, start, stop int) (first finding, found bool) {
	reference := histories[0]
	if sides := partition(histories, stop, fit); len(sides) > 0 {
		reference = histories[slices.IndexFunc(histories, func(h history) bool { return h.rank == sides[0].ranks[0] })]
	}
	for number := start; number < stop; number++ {
		call := reference.at(number)
		if slices.Contains(rooted, call.Operation) {
			continue
		}
		for _, h := range histories {
			if sameLine(call, h.at(number)) || areBranches(reference, h, number) {
				continue
			}
			// In a short loop either rank may seem to have skipped a call, but only the one that did stays in step to the end.
			byThis, byReference := inStepAfterSkip(h, reference, number, stop), inStepAfterSkip(reference, h, number, stop)
			switch {
			case byReference > byThis:
				return finding{kind: skipped, number: number, culprit: ranksLike(reference, histories, number)}, true
			case byThis > 0:
				return finding{kind: skipped, number: number, culprit: ranksLike(h, histories, number)}, true
			case number+1 < stop && sameLine(call, h.at(number+1)) && sameLine(reference.at(number+1), h.at(number)):
				return finding{kind: reordered, number: number, culprit: minority(sidesAt(histories, number))}, true
			}
		}
	}
	return finding{}, false
}

// areBranches reports whether two ranks' differing calls lead to the same third one, as the branches of an if do.
func areBranches(a, b history, number int) bool {
	next := a.at(number + 1)
	return next != nil && b.at(number+1) != nil && sameLine(next, b.at(number+1)) &&
		!sameLine(next, a.at(number)) && !sameLine(next, b.at(number))
}

// inStepAfterSkip supposes that one rank skipped some calls at a collective, and returns how many of its calls from there on
// are those that another rank made a little later. It returns 0 if they are too few to bear that out.
func inStepAfterSkip(ahead, other history, number, stop int) int {
	for count := 1; count <= maxSkipped && other.at(number+count) != nil; count++ {
		if !sameLine(ahead.at(number), other.at(number+count)) {
			continue
		}
		next, last := number+1, min(stop+1, ahead.end(), other.end()-count)
		for next < last && corresponds(ahead, other, ahead.at(next), other.at(next+count)) {
			next++
		}
		if next == last || next-number >= shiftEvidence {
			return next - number
		}
	}
	return 0
}

// corresponds reports whether two ranks' calls may be meant as one collective.
func corresponds(a, b history, ofA, ofB *wire.TracedCall) bool {
	uses := func(h history, call *wire.TracedCall) bool {
		return slices.ContainsFunc(h.Calls, func(own wire.TracedCall) bool { return sameLine(&own, call) })
	}
	return fit(ofA, ofB) && (sameLine(ofA, ofB) || slices.Contains(rooted, ofA.Operation) || !uses(a, ofB) && !uses(b, ofA))
}

// sameLine ignores directories, which may differ between hosts.
func sameLine(a, b *wire.TracedCall) bool {
	return a.Operation == b.Operation && slices.EqualFunc(a.Callers, b.Callers, func(x, y stack.Frame) bool {
		return x.Line == y.Line && (x.File == y.File || path.Base(x.File) == path.Base(y.File))
	})
}

func ranksLike(model history, histories []history, number int) (ranks []int) {
	for _, h := range histories {
		if sameLine(model.at(number), h.at(number)) {
			ranks = append(ranks, h.rank)
		}
	}
	return ranks
}

func minority(sides []side) []int {
	if last := sides[len(sides)-1]; len(last.ranks) < len(sides[0].ranks) {
		return last.ranks
	}
	return nil
}

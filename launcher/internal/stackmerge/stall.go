package stackmerge

import (
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// SeemsStalled reports whether the job would count as stalled if its ranks stayed where they are. It is false if all ranks
// compute, or all spin in the same call, because a healthy job can have such stacks at every inspection.
func (res Result) SeemsStalled() bool {
	waiting, collectives, spinning := 0, map[string]bool{}, false
	for _, r := range res.ranks {
		if r.waits() {
			waiting++
			spinning = spinning || !r.asleep || r.sleepsBetweenPolls()
		}
		if r.wait.kind == collectiveWait {
			collectives[r.wait.call] = true
		}
	}
	switch {
	case waiting == 0 || len(res.ranks) == 1:
		return false
	case waiting < len(res.ranks): // A master that waits for messages from its workers has not stalled.
		return len(collectives) > 0 || 2*waiting >= len(res.ranks)
	}
	return len(collectives) > 1 || !spinning && slices.ContainsFunc(res.ranks, func(r *rankStack) bool { return r.wait.kind > maybeWaiting })
}

// sleepsBetweenPolls reports whether the rank may be in NCCL's barrier, which wakes up regularly even when nothing happens.
func (r *rankStack) sleepsBetweenPolls() bool {
	return r.HasGPU && strings.Contains(r.wait.call, "barrier")
}

// NoProgressSince reports whether nothing shows that the job has advanced since an earlier result for the same ranks.
func (res Result) NoProgressSince(earlier Result) bool {
	if len(res.ranks) != len(earlier.ranks) {
		return false
	}
	sleptThrough, moved, waitCallers := false, false, res.callersOfWaits()
	for i, r := range res.ranks {
		before := earlier.ranks[i]
		switch {
		case !r.waits() && !before.waits():
			moved = moved || r.hasAdvancedFrom(before, waitCallers)
		case r.key != before.key:
			return false
		case !r.asleep || !before.asleep || r.sleepsBetweenPolls(): // Its count of wake-ups says nothing about progress.
		case r.Report.Wakeups != before.Report.Wakeups:
			return false
		case r.wait.kind > maybeWaiting:
			sleptThrough = true
		}
	}
	// A rank that has slept through proves a stall. One that spins may have left its call and come back,
	// so without that proof the ranks that do not wait must have stood still.
	return sleptThrough || !moved
}

// callersOfWaits returns the names of all functions on the stacks of the ranks that wait.
func (res Result) callersOfWaits() map[string]bool {
	callers := map[string]bool{}
	for _, g := range res.groups {
		if g[0].waits() {
			for _, f := range g[0].frames {
				callers[f.Function] = true
			}
		}
	}
	return callers
}

// hasAdvancedFrom reports whether a rank that does not wait has made progress. Moving to another line of the same function does
// not count, because an endless loop does that too. It does count in one of waitCallers, such as the program's main loop.
func (r *rankStack) hasAdvancedFrom(before *rankStack, waitCallers map[string]bool) bool {
	now, _ := r.mainFrame()
	then, _ := before.mainFrame()
	return now.Function != then.Function || now.Line != then.Line && waitCallers[now.Function] ||
		!slices.Equal(r.userCallers(), before.userCallers())
}

// userCallers returns the callers of the main thread's innermost frame of user code.
func (r *rankStack) userCallers() []stack.Frame {
	if i := slices.IndexFunc(r.frames, isUserCode); i >= 0 {
		return r.frames[i+1:]
	}
	return nil
}

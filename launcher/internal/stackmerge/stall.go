package stackmerge

import (
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// SeemsStalled reports whether the job would count as stalled if its ranks stayed where they are. It is false if a rank compiles,
// if all compute, or if all spin in the same call, because a healthy job can have such stacks at every inspection.
func (res Result) SeemsStalled() bool {
	waiting, collectives, spinning, mayCompute := 0, map[string]bool{}, false, false
	for _, r := range res.ranks {
		if r.waits() {
			waiting++
			spinning = spinning || !r.asleep
		}
		if r.wait.kind == collectiveWait {
			collectives[r.wait.call] = true
		}
		mayCompute = mayCompute || r.wait.kind == maybeWaiting
	}
	switch {
	case waiting == 0 || len(res.ranks) == 1 || res.compiles():
		return false
	case waiting < len(res.ranks): // A master that waits for messages from its workers has not stalled.
		return len(collectives) > 0 || 2*waiting >= len(res.ranks)
	case len(collectives) > 1 || len(collectives) == 1 && mayCompute: // as when one rank of DDP has run out of batches
		return true
	}
	return !spinning && slices.ContainsFunc(res.ranks, func(r *rankStack) bool { return r.wait.kind > maybeWaiting })
}

// MayHideStall reports whether some rank has a collective that has not completed, even if the stacks show no stall. NCCL's ranks
// may all wait on one line after they have disagreed, as they do for a long kernel. Only their records can tell which it is.
func (res Result) MayHideStall() bool {
	return !res.compiles() && slices.ContainsFunc(res.ranks, func(r *rankStack) bool { return r.Report.Trace.Pending })
}

func (res Result) compiles() bool {
	return slices.ContainsFunc(res.groups, func(g group) bool { return slices.ContainsFunc(g[0].frames, isCompiler) })
}

// NoProgressSince reports whether nothing shows that the job has advanced since an earlier result for the same ranks. A job
// that has written output meanwhile is presumed healthy, so then every main thread must have stood perfectly still.
func (res Result) NoProgressSince(earlier Result, wroteOutput bool) bool {
	if len(res.ranks) != len(earlier.ranks) {
		return false
	}
	// Ranks that wait while one of them evaluates a model have not stalled either, for as long as that one does anything.
	anyMoveCounts := wroteOutput || !res.SeemsStalled() ||
		!slices.ContainsFunc(res.ranks, func(r *rankStack) bool { return r.waits() && !r.wait.mayAwaitOneRank() })
	sleptThrough, moved, waitCallers := false, false, res.callersOfWaits()
	for i, r := range res.ranks {
		before := earlier.ranks[i]
		switch {
		case r.hasIssuedSince(before), anyMoveCounts && r.hasRunSince(before):
			return false
		case !r.waits() && !before.waits():
			moved = moved || r.hasAdvancedFrom(before, waitCallers)
		case r.key != before.key, r.wait.kind != messageWait && r.hasRunSince(before): // A wait for a message may be a loop that polls.
			return false
		case r.Report.Wakeups == before.Report.Wakeups:
			sleptThrough = sleptThrough || r.asleep && before.asleep && r.wait.kind > maybeWaiting
		case r.mayWakeWhileWaiting(before) && len(res.groups) > 1:
		default:
			return false
		}
	}
	// A rank that has slept through proves a stall. One that spins may have left its call and come back,
	// so without that proof the ranks that do not wait must have stood still.
	return sleptThrough || !moved
}

func (r *rankStack) hasIssuedSince(before *rankStack) bool {
	now, then := r.Report.Trace, before.Report.Trace
	return now.Answered && then.Answered && now.Issued != then.Issued
}

// hasRunSince reports whether the rank's main thread has certainly run Python code, or written to a file.
func (r *rankStack) hasRunSince(before *rankStack) bool {
	return r.key != before.key || r.Report.Written != before.Report.Written || r.variables() != before.variables()
}

// variables returns the checksum of the delegate if there is one, because a main thread wakes to check on its workers.
func (r *rankStack) variables() uint32 {
	if r.delegate != nil {
		return r.delegate.variables
	}
	return MainThread(r.Report.Program).Variables
}

// mayWakeWhileWaiting reports whether the rank's count of wake-ups says nothing about progress. MPI may sleep now and then as
// it spins, and NCCL's barrier sleeps between polls in some versions of PyTorch. A wait for the GPU hardly ever sleeps, while
// each backward pass does.
func (r *rankStack) mayWakeWhileWaiting(before *rankStack) bool {
	const strayWakeups = 4 // allowed for between two inspections
	spins := !r.asleep || !before.asleep
	return spins && (r.wait.kind > maybeWaiting || r.Report.Wakeups-before.Report.Wakeups <= strayWakeups) || r.HasGPU && r.wait.isBarrier()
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

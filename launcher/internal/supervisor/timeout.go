package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// reinspectionDelay is the pause between the two inspections of a timeoutDiagnosis. One is not enough: a rank that has just
// timed out, and has not yet printed its error, looks like a rank that was never waiting.
const reinspectionDelay = time.Second

// A timeoutDiagnosis finds the rank to blame when another has timed out on its peers. It keeps the remaining ranks alive
// for a moment and reads their stacks twice. If one rank holds the others up both times, that is the culprit. Ranks that
// have given up count as waiting where their tracebacks say, so there may be a culprit even if all have timed out together.
type timeoutDiagnosis struct {
	job     *Supervisor
	attempt *attempt
	started bool
	reason  string          // for stopping the attempt
	first   *event.Snapshot // set between the two inspections
}

// applies reports whether a failure starts or joins the diagnosis, and so must not stop the attempt yet.
func (d *timeoutDiagnosis) applies(f blame.Failure) bool {
	return f.GaveUp && !d.attempt.stopper.started && (d.started || d.attempt.failures.Empty())
}

// start runs the diagnosis, and then stops the attempt for the given reason. Only the first call counts.
func (d *timeoutDiagnosis) start(reason string) {
	if d.started {
		return
	}
	d.started, d.reason = true, reason
	a := d.attempt
	a.inspector.inspect(fullInspection, func(first event.Snapshot) {
		d.first = &first
		raised, found := d.findException(first)
		switch {
		case found:
			a.failures.Add(raised)
			a.stopper.stop(raised.Headline())
		case len(first.Stacks.Behind()) == 0 && !first.Collectives.Found():
			a.stopper.stop(reason)
		case a.allExited():
			d.reinspect()
		default:
			d.job.after(reinspectionDelay, d.reinspect)
		}
	})
}

// findException returns the failure of a rank that an exception has ended, if another has lost its connection to it.
// Such a rank may take long to exit, and would otherwise count as one that gorun has ended.
func (d *timeoutDiagnosis) findException(snapshot event.Snapshot) (_ blame.Failure, found bool) {
	if d.attempt.failures.RootCause().PeerError != wire.PeerDisconnected {
		return blame.Failure{}, false
	}
	for rank, state := range snapshot.Ranks {
		if output := state.Report.Raised; output != nil {
			if f := blame.Raised(d.job.now, *d.attempt.rank(rank), *output); f.HasOwnException() {
				return f, true
			}
		}
	}
	return blame.Failure{}, false
}

// reinspect makes the second inspection, unless the first is still under way or the second has begun.
func (d *timeoutDiagnosis) reinspect() {
	a, first := d.attempt, d.first
	if first == nil || a.stopper.started {
		return
	}
	d.first = nil
	a.inspector.inspect(fullInspection, func(second event.Snapshot) {
		d.compare(*first, second)
		a.stopper.stop(d.reason)
	})
}

// compare shows the stacks and records the culprit, provided that some rank timed out and did not just lose a connection.
func (d *timeoutDiagnosis) compare(first, second event.Snapshot) {
	a := d.attempt
	timedOut := a.failures.Any(func(f blame.Failure) bool { return f.GaveUp && f.PeerError == wire.PeerTimedOut }) || someRankTimedOut(second)
	if a.stopper.started || !timedOut {
		return
	}
	d.job.emit(second)
	a.evidence.callsDiffer = second.Collectives.Disagree()
	if number, ok := second.Stacks.Culprit(); ok && second.Stacks.StaysBehind(number, *first.Stacks) {
		a.failures.TimeoutCulprit = &blame.Culprit{Rank: a.rank(number), Evidence: second.Stacks.Sentence()}
	}
}

func someRankTimedOut(snapshot event.Snapshot) bool {
	return slices.ContainsFunc(snapshot.Ranks, func(r event.RankState) bool { return r.Report.PeerError == wire.PeerTimedOut })
}

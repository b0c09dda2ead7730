package supervisor

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/stall"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A silenceWatcher polls the hosts on behalf of a stall.Silence, and acts on what it finds: it fails the attempt at
// --hang-timeout, and warns of Python ranks that have stalled.
type silenceWatcher struct {
	job     *Supervisor
	attempt *attempt
	stall.Silence
	stalled []event.RankState // where the ranks were at the warning, for as long as that stall lasts
}

func (w *silenceWatcher) start() {
	w.HangTimeout, w.StallWarning = w.job.config.HangTimeout, w.job.config.StallWarning
	if interval := w.PollInterval(); interval > 0 {
		w.job.after(interval, w.poll)
	}
}

func (w *silenceWatcher) poll() {
	a := w.attempt
	if a.stopper.started || a.interrupted || a.timeout.started {
		return
	}
	if w.TimedOut() {
		err := fmt.Errorf("no rank has written output for the --hang-timeout of %v", w.HangTimeout)
		hang := blame.New(w.job.now, event.Hang, wire.StatusTimeout, err)
		hang.Collective = false
		a.failAfterInspection(hang)
		return
	}
	w.Advance()
	switch {
	case a.promptedWithin(w.PollInterval()):
		w.ForgetStall()
		w.stalled = nil
	case slices.ContainsFunc(a.steps, func(s *step) bool { return s.library.InUse() }):
		// The stalls of Go ranks are found from their status pages instead.
	default:
		w.inspectIfDue()
	}
	for _, s := range a.steps {
		s.broadcast(wire.QueryActivity{})
	}
	w.job.after(w.PollInterval(), w.poll)
}

func (w *silenceWatcher) inspectIfDue() {
	due := w.StartInspection()
	if !due {
		return
	}
	w.attempt.inspector.inspect(wire.Inspect{Stacks: stack.PythonOnly, Trace: wire.TraceCounts}, func(snapshot event.Snapshot) {
		warn := w.Inspected(snapshot.Stacks)
		// Ranks move when they time out, and that is just when the blame needs to know where they had been.
		if !w.Stalled() && !w.attempt.timeout.started && !someRankTimedOut(snapshot) {
			w.stalled = nil
		}
		if warn {
			w.warn(snapshot.Stacks.SeemsStalled())
		}
	})
}

// warn inspects the ranks again, with native frames, since only those show that a rank waits for its GPU on an ordinary line.
// If the stacks did not show a stall by themselves, the ranks' records must.
func (w *silenceWatcher) warn(shownByStacks bool) {
	a := w.attempt
	a.inspector.inspect(wire.Inspect{Stacks: stack.Full, Trace: wire.TraceRecords}, func(snapshot event.Snapshot) {
		if a.stopper.started || a.timeout.started || !shownByStacks && !snapshot.Collectives.Found() {
			return
		}
		w.stalled = snapshot.Ranks
		w.job.emit(event.Stalled{For: w.StallWarning, Waits: snapshot.Stacks.Sentence(), Collectives: snapshot.Collectives.Lines(true)})
	})
}

// reportAtStall returns a rank's report from the warning of the present stall, or nil.
func (w *silenceWatcher) reportAtStall(rank int) *wire.RankReport {
	if rank >= len(w.stalled) {
		return nil
	}
	return &w.stalled[rank].Report
}

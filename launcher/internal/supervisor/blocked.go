package supervisor

import (
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// signalDelay gives the ranks time to get their signal before they are first inspected.
	signalDelay = 500 * time.Millisecond
	// blockedFor is how long every rank must have left its signal unhandled, and done no work, before gorun stops waiting for
	// them. It lets a collective among the surviving ranks finish, and their library notice that a peer has died.
	blockedFor = 3 * time.Second
)

// watchForBlockedRanks cuts the grace short once no remaining rank can act on the signal to end. It must be true of
// them all, because a rank that still runs may join the others' call, after which their handlers run. The pause
// doubles each time, so that ranks which are saving are seldom inspected.
func (s *stopper) watchForBlockedRanks(pause time.Duration) {
	inspectAfter := func(wait time.Duration, request wire.Inspect, test func(event.Snapshot, int) bool, then func(event.Snapshot)) {
		s.job.after(wait, func() {
			if s.attempt.hosts.allReached(processesGone) {
				return
			}
			s.attempt.inspector.inspect(request, func(snapshot event.Snapshot) {
				switch {
				case s.attempt.hosts.allReached(processesGone):
				case s.holdsForAllLeft(snapshot, test):
					then(snapshot)
				default:
					s.watchForBlockedRanks(2 * pause)
				}
			})
		})
	}
	cheap, thorough := wire.Inspect{Stacks: stack.PythonOnly}, wire.Inspect{Stacks: stack.Full, Work: true}
	hasSignal := func(snapshot event.Snapshot, rank int) bool { return snapshot.Ranks[rank].Report.Program.SignalPending }
	seemsBlocked := func(snapshot event.Snapshot, rank int) bool { return snapshot.Stacks.SeemsBlocked(rank, s.grace()) }
	inspectAfter(pause, cheap, hasSignal, func(event.Snapshot) {
		inspectAfter(0, thorough, seemsBlocked, func(first event.Snapshot) {
			isBlocked := func(snapshot event.Snapshot, rank int) bool {
				return snapshot.Stacks.CannotActOnSignal(rank, *first.Stacks, s.grace())
			}
			inspectAfter(blockedFor, thorough, isBlocked, func(event.Snapshot) { s.broadcast(wire.Stop{KillBlocked: true}) })
		})
	})
}

// holdsForAllLeft reports whether some ranks are still there, and all of them pass a test. It is false if any of the job's
// processes may be out of sight, on a lost host or as an orphan. Such a process may hold a dead rank's connections, and so end
// the others' wait when it exits.
func (s *stopper) holdsForAllLeft(snapshot event.Snapshot, test func(event.Snapshot, int) bool) (holds bool) {
	for rank, state := range snapshot.Ranks {
		h := s.attempt.hosts.byNumber[s.attempt.rank(rank).On.Number]
		exited := state.Report.State != "" && state.Report.PID == 0
		switch {
		case h.lost || state.Report.HostHasOrphans:
			return false
		case exited || h.phase >= processesGone:
		case test(snapshot, rank):
			holds = true
		default:
			return false
		}
	}
	return holds
}

// grace returns how long the ranks may take to end.
func (s *stopper) grace() time.Duration {
	if s.job.preemption.inGrace() {
		return max(s.job.config.Grace, s.job.preemption.graceLeft())
	}
	return s.job.config.Grace
}

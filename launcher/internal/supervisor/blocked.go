package supervisor

import (
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// blockedFor is how long every rank must have left its signal unhandled before gorun stops waiting for them. It lets
// a barrier among the surviving ranks finish, and MPI notice that a peer has died.
const blockedFor = time.Second

// watchForBlockedRanks cuts the grace short once no remaining rank can act on the signal to end. It must be true of
// them all, because a rank that still runs may join the others' call, after which their handlers run. The pause
// doubles each time, so that ranks which are saving are seldom inspected.
func (s *stopper) watchForBlockedRanks(pause time.Duration) {
	inspectAfter := func(wait time.Duration, depth stack.Depth, test func(event.Snapshot, int) bool, then func()) {
		s.job.after(wait, func() {
			if s.attempt.hosts.allReached(processesGone) {
				return
			}
			s.attempt.inspector.inspect(wire.Inspect{Stacks: depth}, func(snapshot event.Snapshot) {
				switch {
				case s.attempt.hosts.allReached(processesGone):
				case s.holdsForAllLeft(snapshot, test):
					then()
				default:
					s.watchForBlockedRanks(2 * pause)
				}
			})
		})
	}
	hasSignal := func(snapshot event.Snapshot, rank int) bool { return snapshot.Ranks[rank].Report.Program.SignalPending }
	isBlocked := func(snapshot event.Snapshot, rank int) bool { return snapshot.Stacks.CannotActOnSignal(rank) }
	inspectAfter(pause, stack.PythonOnly, hasSignal, func() {
		inspectAfter(blockedFor, stack.Full, isBlocked, func() { s.broadcast(wire.Stop{KillBlocked: true}) })
	})
}

// holdsForAllLeft reports whether some ranks are still there, and all of them pass a test.
func (s *stopper) holdsForAllLeft(snapshot event.Snapshot, test func(event.Snapshot, int) bool) (holds bool) {
	for rank, state := range snapshot.Ranks {
		h := s.attempt.hosts.byNumber[s.attempt.rank(rank).On.Number]
		exited := state.Report.State != "" && state.Report.PID == 0
		switch {
		case exited || h.phase >= processesGone:
		case test(snapshot, rank):
			holds = true
		default:
			return false
		}
	}
	return holds
}

package supervisor

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// mpiUse holds a rank that called MPI_Init, and one that exited without; each is -1 until there is one.
type mpiUse struct {
	user, stranger int
	hosts          []*host // where some rank has called it
}

// checkMPIUse ends a job whose MPI ranks wait in MPI_Init for one that has gone.
func (s *step) checkMPIUse() {
	switch {
	case s.mpi.stranger < 0 || s.attempt.stopped:
	case s.mpi.user >= 0:
		s.failForLeaving(s.mpi.stranger, "MPI_Init", s.rank(s.mpi.user).String())
	case s.spawn != nil && !s.spawn.request.Detached:
		s.failForLeaving(s.mpi.stranger, "MPI_Init", s.spawn.parent.step.rank(s.spawn.parent.rank).String())
	}
}

// checkAwaited ends a job whose Go ranks wait for the address of one that has gone.
func (s *step) checkAwaited(rank int) {
	if rank < 0 || rank >= len(s.exited) || !s.exited[rank] || s.attempt.stopped {
		return
	}
	if asker := s.directory.asker(rank); asker != nil {
		s.failForLeaving(rank, "Init", "a rank on "+asker.label)
	}
}

func (s *step) failForLeaving(rank int, call, waiter string) {
	s.attempt.fail(s.rankFailure(rank, event.Hang, wire.StatusFailed,
		fmt.Sprintf("exited without calling %s, while %s waits for it; every rank must join the job", call, waiter)))
}

// diagnose acts on the last round of status pages, and asks for the next.
func (s *step) diagnose() {
	s.checkVerdict()
	if s.attempt.stopped && !s.attempt.isSaving() {
		return
	}
	if patience := s.job.config.StallWarning; patience > 0 && !s.attempt.stopped {
		if waits := s.watch.stall(s.job.now, patience); waits != "" {
			s.job.tell(event.Stalled{For: patience, Waits: waits})
		}
	}
	poll := wire.PollStatus{Round: s.watch.nextRound()}
	for _, h := range s.hosts {
		s.send(h, poll)
	}
	s.job.after(status.PollInterval, s.diagnose)
}

func (s *step) checkVerdict() {
	switch verdict := s.watch.verdict(); {
	case verdict == "":
	case !s.attempt.stopped:
		s.attempt.fail(s.attempt.failure(event.Hang, wire.StatusFailed, errors.New(verdict)))
	case s.attempt.isSaving(): // the job keeps the cause that it has
		s.job.tell(event.DeadlockWhileEnding{Verdict: verdict})
		s.attempt.breakUp(verdict)
	}
}

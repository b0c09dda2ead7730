package supervisor

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// mpiUse records how a step's ranks have used MPI_Init, which returns only once all of them have called it.
type mpiUse struct {
	calledInit  int     // a rank that has called it, or -1
	skippedInit int     // a rank that exited without calling it, or -1
	hosts       []*host // those on which some rank has called it
}

// checkMPIInit fails the attempt if MPI ranks are waiting for a rank that has exited without calling MPI_Init.
func (s *step) checkMPIInit() {
	switch {
	case s.mpi.skippedInit < 0 || s.attempt.stopper.started:
	case s.mpi.calledInit >= 0:
		s.failForNotJoining(s.mpi.skippedInit, "MPI_Init", s.rank(s.mpi.calledInit).String())
	case s.spawn != nil && !s.spawn.Detached:
		s.failForNotJoining(s.mpi.skippedInit, "MPI_Init", s.spawn.parent.String())
	}
}

// checkLibraryInit fails the attempt if this rank has exited, and Go ranks are waiting for its address.
func (s *step) checkLibraryInit(rank int) {
	if rank < 0 || rank >= len(s.exited) || !s.exited[rank] || s.attempt.stopper.started {
		return
	}
	for wanted, askers := range s.askers {
		if wanted.Rank == rank {
			s.failForNotJoining(rank, "Init", "a rank on "+askers[0].Label)
			return
		}
	}
}

func (s *step) failForNotJoining(rank int, call, waiter string) {
	what := fmt.Sprintf("exited without calling %s, while %s waits for it; every rank must join the job", call, waiter)
	s.attempt.fail(blame.RankFailed(s.job.now, s.rank(rank), event.Hang, wire.StatusFailed, what))
}

// pollLibrary acts on the last round of the Go ranks' status pages, and asks for the next.
func (s *step) pollLibrary() {
	s.checkLibraryVerdict()
	stopper := &s.attempt.stopper
	if stopper.started && !stopper.ranksAreSaving() {
		return
	}
	if limit := s.job.config.StallWarning; limit > 0 && !stopper.started && !s.attempt.promptedWithin(limit) {
		if waits := s.library.Stall(s.job.now, limit); waits != "" {
			s.job.emit(event.Stalled{For: limit, Waits: waits})
		}
	}
	s.broadcast(wire.PollStatus{Round: s.library.NextRound()})
	s.job.after(status.PollInterval, s.pollLibrary)
}

// checkLibraryVerdict fails the attempt if the Go ranks are deadlocked, or disagree about a call.
func (s *step) checkLibraryVerdict() {
	verdict, stopper := s.library.Verdict(), &s.attempt.stopper
	switch {
	case verdict == "":
	case !stopper.started:
		s.attempt.fail(blame.New(s.job.now, event.Hang, wire.StatusFailed, errors.New(verdict)))
	case stopper.ranksAreSaving(): // the job is ending already, and keeps the cause that it has
		s.job.emit(event.DeadlockWhileEnding{Verdict: verdict})
		stopper.abortCollectives(verdict)
	}
}

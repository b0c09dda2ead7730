package supervisor

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// A step is the ranks of one plan: a world of their own, with ranks from 0.
type step struct {
	id      int
	job     *Supervisor
	attempt *attempt
	plan    *mapping.Plan
	hosts   []*host // by node rank
	place   map[*host]int
	layout  []byte

	spawn     *spawn // the request for it; nil for an attempt's first
	firstRank int    // the number by which users know its rank 0

	exited   []bool
	unexited int

	mpi       mpiUse
	directory directory
	watch     *watch
}

func newStep(t *attempt, id int, plan *mapping.Plan, hosts []*host) *step {
	s := &step{
		id:       id,
		job:      t.job,
		attempt:  t,
		plan:     plan,
		hosts:    hosts,
		place:    map[*host]int{},
		exited:   make([]bool, len(plan.Ranks)),
		unexited: len(plan.Ranks),
		mpi:      mpiUse{user: -1, stranger: -1},
	}
	for i, h := range hosts {
		s.place[h] = i
	}
	s.directory.send = s.send
	labels := make([]string, len(plan.Ranks))
	for rank := range labels {
		labels[rank] = s.hostOf(rank).label
	}
	s.watch = newWatch(labels)
	return s
}

func (s *step) hostOf(rank int) *host { return s.hosts[s.plan.Hosts[s.plan.Ranks[rank].Host].NodeRank] }

func (s *step) rank(number int) event.Rank {
	planned := s.plan.Ranks[number]
	rank := event.Rank{Number: s.firstRank + number, Host: s.hostOf(number).label, GPUs: planned.GPUs}
	if s.spawn != nil {
		rank.Program = fmt.Sprintf("spawned as rank %d of %s", number, s.spawn.request.Commands[planned.Program].Args[0])
	} else if programs := s.job.config.Programs; len(programs) > 1 {
		rank.Program = programs[planned.Program]
	}
	return rank
}

func (s *step) send(h *host, message wire.ToAgent) {
	s.job.do(Send{Host: h.number, Step: s.id, Message: message})
}

func (s *step) hear(h *host, message wire.ToLauncher) {
	switch m := message.(type) {
	case wire.Exit:
		s.exit(m)
	case wire.RankSuspended:
		s.job.tell(event.RankSuspended{Rank: s.rank(m.Rank), PID: m.PID, Signal: m.Signal})
	case wire.Abort:
		s.abort(h, m)
	case wire.UsesMPI:
		s.mpi.user, s.mpi.hosts = m.Rank, append(s.mpi.hosts, h)
		s.checkMPIUse()
	case wire.RDMAAdvice:
		s.job.advise(m.Text)
	case wire.Contact:
		s.directory.publish(m)
	case wire.Lookup:
		s.directory.lookUp(h, m)
		s.checkAwaited(m.Rank)
	case wire.Wireup:
		if err := s.attempt.hub.Deliver(h.place, m.Data); err != nil {
			f := s.attempt.failure(event.NotStarted, wire.StatusFailed, fmt.Errorf("MPI start-up failed on %s: %w", h.label, err))
			f.final, f.own = true, true
			s.attempt.fail(f)
		}
	case wire.Spawn:
		s.requestSpawn(m)
	case wire.StatusPages:
		if first := s.watch.observe(m, s.job.now); first {
			s.job.after(status.PollInterval, s.diagnose)
		}
	case wire.Inspection:
		s.attempt.reported(s, h, m)
	case wire.Activity:
		s.attempt.silence.hear(m)
	}
}

func (s *step) exit(exit wire.Exit) {
	if exit.Failed() {
		s.attempt.failAlone(s.exitFailure(exit))
	}
	s.left(exit.Rank, exit.UsedMPI)
	s.attempt.endIfAllExited()
}

func (s *step) abort(h *host, abort wire.Abort) {
	f := s.abortFailure(h, abort)
	if !abort.Alone {
		s.attempt.fail(f)
		return
	}
	s.attempt.failAlone(f)
	if abort.Final { // it never started, so no Exit will come
		s.left(abort.Rank, false)
		s.attempt.endIfAllExited()
	} else {
		s.watch.exited(abort.Rank)
	}
}

// left notes that a rank is no more, and ends an attempt in which others wait for it to join.
func (s *step) left(rank int, usedMPI bool) {
	if s.exited[rank] {
		return
	}
	s.exited[rank] = true
	s.unexited--
	s.watch.exited(rank)
	if !usedMPI {
		s.mpi.stranger = rank
		s.checkMPIUse()
	}
	s.checkAwaited(rank)
	if s.spawn != nil {
		s.attempt.vacate()
	}
}

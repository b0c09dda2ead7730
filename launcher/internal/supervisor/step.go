package supervisor

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/stall"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// A step is the ranks of one plan. They form a world of their own, and the step's methods number them from 0.
type step struct {
	id      int
	job     *Supervisor
	attempt *attempt
	plan    *mapping.Plan
	hosts   []*host // by node rank
	layout  []byte  // as in wire.Start

	spawn     *spawnRequest // nil for an attempt's first step
	firstRank int           // the number by which users know its rank 0

	exited  []bool // by rank
	running int    // how many ranks have not exited

	mpi     mpiUse
	library *stall.Library
	prompts prompts

	// A Go rank's address is passed to the hosts that ask for it, and to no others.
	addresses map[wire.Lookup]wire.Contact // those that have been published
	askers    map[wire.Lookup][]*host      // the hosts that wait for the others
}

func newStep(a *attempt, prepared Prepared, hosts []*host, request *spawnRequest) *step {
	size := len(prepared.Plan.Ranks)
	s := &step{
		id:        a.job.steps,
		job:       a.job,
		attempt:   a,
		plan:      prepared.Plan,
		hosts:     hosts,
		layout:    prepared.Starts[0].Layout,
		spawn:     request,
		firstRank: a.size(),
		exited:    make([]bool, size),
		running:   size,
		mpi:       mpiUse{calledInit: -1, skippedInit: -1},
		addresses: map[wire.Lookup]wire.Contact{},
		askers:    map[wire.Lookup][]*host{},
	}
	labels := make([]string, size)
	for rank := range labels {
		labels[rank] = s.hostOf(rank).Label
	}
	s.library = stall.NewLibrary(labels)
	return s
}

func (s *step) hostOf(rank int) *host { return s.hosts[s.plan.Hosts[s.plan.Ranks[rank].Host].NodeRank] }

// rank returns one of the step's ranks as users know it.
func (s *step) rank(number int) blame.Rank {
	planned, h := s.plan.Ranks[number], s.hostOf(number)
	rank := event.Rank{Number: s.firstRank + number, Host: h.Label, GPUs: planned.GPUs}
	if s.spawn != nil {
		rank.Program = fmt.Sprintf("spawned as rank %d of %s", number, s.spawn.Commands[planned.Program].Args[0])
	} else if programs := s.job.config.Programs; len(programs) > 1 {
		rank.Program = programs[planned.Program]
	}
	return blame.Rank{Rank: rank, On: h.Host}
}

func (s *step) send(h *host, message wire.ToAgent) {
	s.job.do(Send{Host: h.Number, Step: s.id, Message: message})
}

func (s *step) broadcast(message wire.ToAgent) {
	for _, h := range s.hosts {
		s.send(h, message)
	}
}

// receive handles an agent's message about this step.
func (s *step) receive(h *host, message wire.ToLauncher) {
	switch m := message.(type) {
	case wire.Exit:
		s.exit(m)
	case wire.RankSuspended:
		s.job.emit(event.RankSuspended{Rank: s.rank(m.Rank).Rank, PID: m.PID, Signal: m.Signal})
	case wire.ConnectUnanswered:
		s.job.emit(event.ConnectUnanswered{Rank: s.rank(m.Rank).Rank, Port: m.Port})
	case wire.StoreRefused:
		s.job.emit(event.StoreRefused{User: m.User})
	case wire.Abort:
		s.abort(h, m)
	case wire.CleanStart:
		s.attempt.cleanStarts.add(s.rank(m.Rank), m)
	case wire.UsesMPI:
		s.mpi.calledInit, s.mpi.hosts = m.Rank, append(s.mpi.hosts, h)
		s.checkMPIInit()
	case wire.RDMAAdvice:
		if !s.job.advisedRDMA {
			s.job.advisedRDMA = true
			s.job.emit(event.RDMAAdvice{Words: m.Text})
		}
	case wire.Contact:
		s.publishAddress(m)
	case wire.Lookup:
		s.lookUpAddress(h, m)
	case wire.Wireup:
		if err := s.attempt.hub.Deliver(h.index, m.Data); err != nil {
			f := blame.New(s.job.now, event.NotStarted, wire.StatusFailed, fmt.Errorf("MPI start-up failed on %s: %w", h.Label, err))
			f.Final, f.Independent = true, true
			s.attempt.fail(f)
		}
	case wire.Spawn:
		s.attempt.spawner.enqueue(&spawnRequest{Spawn: m, parent: s.rank(m.Rank)})
	case wire.StatusPages:
		if !s.library.InUse() {
			s.job.after(status.PollInterval, s.pollLibrary)
		}
		s.library.Observe(m, s.job.now)
	case wire.Inspection:
		s.attempt.inspector.receive(s, h, m)
	case wire.Activity:
		s.attempt.silence.Observe(m.Wrote || s.attempt.promptedWithin(0))
	case wire.Prompt:
		s.notePrompt(m)
	}
}

func (s *step) publishAddress(address wire.Contact) {
	key := wire.Lookup{Generation: address.Generation, Rank: address.Rank}
	s.addresses[key] = address
	for _, h := range s.askers[key] {
		s.send(h, address)
	}
	delete(s.askers, key)
}

func (s *step) lookUpAddress(asker *host, key wire.Lookup) {
	if address, published := s.addresses[key]; published {
		s.send(asker, address)
		return
	}
	s.askers[key] = append(s.askers[key], asker)
	s.checkLibraryInit(key.Rank)
}

func (s *step) exit(exit wire.Exit) {
	s.attempt.stopper.agentHasStopped = exit.EndsAttempt
	if exit.Failed() {
		s.attempt.failUnlessKeepGoing(blame.Exited(s.job.now, s.rank(exit.Rank), exit))
	}
	s.markExited(exit.Rank, exit.UsedMPI)
	s.attempt.stopIfAllExited()
}

func (s *step) abort(h *host, abort wire.Abort) {
	var rank *blame.Rank
	if abort.Rank >= 0 {
		rank = new(s.rank(abort.Rank))
	}
	f := blame.Aborted(s.job.now, h.Host, rank, abort)
	if !abort.Alone {
		s.attempt.fail(f)
		return
	}
	s.attempt.failUnlessKeepGoing(f)
	if abort.Final { // the rank never started, so no Exit will come
		s.markExited(abort.Rank, false)
		s.attempt.stopIfAllExited()
	} else {
		s.library.RankExited(abort.Rank)
	}
}

// markExited records that a rank is gone, and fails the attempt if others are waiting for that rank to join them.
func (s *step) markExited(rank int, usedMPI bool) {
	if s.exited[rank] {
		return
	}
	s.exited[rank] = true
	s.running--
	s.library.RankExited(rank)
	if !usedMPI {
		s.mpi.skippedInit = rank
		s.checkMPIInit()
	}
	s.checkLibraryInit(rank)
	if s.spawn != nil {
		s.attempt.spawner.slotFreed()
	}
}

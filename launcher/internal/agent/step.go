package agent

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/cleanenv"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/goranks"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/stdio"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/tracer"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A step is this host's ranks of one plan, and the servers through which they find the others.
type step struct {
	id         int
	job        *job
	attempt    *attempt
	host       *host
	layout     mpi.Layout
	ranks      []*rank
	byID       map[int]*rank
	wireup     *wireup.Server
	tracer     *tracer.Tracer // nil without --trace-collectives
	goRanks    *goranks.Server
	cleanEnv   *cleanenv.Watcher // nil if every rank may do without its variables
	input      *stdio.Input
	inputPipe  string                          // its name in /proc, once the rank that reads the input has been forked
	windowSize atomic.Pointer[wire.WindowSize] // nil unless it differs from that in the job's Setup
	activity   stdio.Activity
	usesMPI    sync.Once // sends UsesMPI

	exits            int  // how many have been sent; it belongs to the attempt's goroutine
	watchesExitOrder bool // there are enough descriptors for a pidfd for each rank
}

// newStep starts a step's servers, but not its ranks. The caller holds t.mu.
func newStep(t *attempt, id int, start wire.Start) (*step, error) {
	layout, err := mpi.Unpack(start.Layout, start.Self)
	if err != nil {
		return nil, err
	}
	s := &step{id: id, job: t.job, attempt: t, layout: layout, byID: map[int]*rank{}, input: stdio.NewInput()}
	s.host = t.job.host.Load().forStep(start, layout)
	for _, planned := range start.Ranks {
		r := &rank{Rank: planned, step: s, goRank: goranks.Rank{ID: planned.ID}}
		s.ranks, s.byID[r.ID] = append(s.ranks, r), r
	}
	s.describe(start)
	s.watchesExitOrder = s.descriptorsNeeded()+uint64(len(s.ranks)) <= descriptorLimit()
	if err := s.startTracing(); err != nil {
		return nil, err
	}
	if err := s.serveGoRanks(start); err != nil {
		return nil, err
	}
	if start.Spawned != nil {
		t.closeEndedSpawns()
	}
	s.wireup, err = t.serveMPI(s, start.Spawned)
	return s, err
}

func (s *step) serveGoRanks(start wire.Start) (err error) {
	config := goranks.Config{
		Conn:     s.job.conn,
		Step:     s.id,
		Address:  s.job.agent.scratch.Socket(s.id),
		Describe: func() *bootstrap.Job { return s.describeToGoRanks(start) },
		Abort:    s.abort,
		IsRunning: func(rank int) bool {
			pid := s.byID[rank].pid.Load()
			return pid != 0 && !proctree.Dying(int(pid))
		},
	}
	for _, r := range s.ranks {
		config.Ranks = append(config.Ranks, &r.goRank)
	}
	if s.job.setup.Profile && s.layout.World == 0 { // --profile leaves out spawned ranks
		config.Recording, err = goranks.NewRecording(s.id, config.Ranks, len(s.layout.HostOf))
		if err != nil {
			return fmt.Errorf("making room for --profile: %w", err)
		}
		s.job.recording.Swap(config.Recording).Close()
	}
	s.goRanks, err = goranks.Listen(config)
	if err != nil {
		return fmt.Errorf("opening the ranks' socket: %w", err)
	}
	return nil
}

func (s *step) describeToGoRanks(start wire.Start) *bootstrap.Job {
	job := &bootstrap.Job{
		Hosts:          s.layout.Hosts,
		HostOf:         s.layout.HostOf,
		Secret:         start.Secret,
		Fabric:         start.Fabric,
		Oversubscribed: start.Oversubscribed,
		SilenceTimeout: s.job.setup.HeartbeatTimeout,
		Interfaces:     s.job.setup.Interfaces,
	}
	if len(job.Hosts) > 1 {
		job.Addresses, _ = hostnet.Addresses(job.Interfaces) // if this fails, each rank tries, and reports why it cannot
	}
	if start.Route {
		job.Machine = s.host.json
		if start.Machine != nil {
			job.Machine = start.Machine
		}
		for _, r := range s.ranks {
			job.GPUs = append(job.GPUs, r.GPUs[0].Position)
		}
	}
	return job
}

// describe adds to the layout what only this host knows.
func (s *step) describe(start wire.Start) {
	s.layout.Ports, s.layout.Crowded, s.layout.Rendezvous = s.job.setup.Ports, start.Oversubscribed, start.Rendezvous
	s.layout.Interfaces, s.layout.Bindings = s.host.interfaces, map[int]mpi.Binding{}
	for _, p := range s.host.programs {
		s.layout.Programs = append(s.layout.Programs, mpi.Program{Args: p.Asked.Args, Dir: p.Dir, Getenv: p.Env.Get})
	}
	for _, r := range s.ranks {
		if len(r.CPUs) > 0 {
			cpus := topology.NewCPUSet(r.CPUs...)
			s.layout.Bindings[r.ID] = mpi.Binding{CPUs: cpus.String(), Locality: locality(s.host.machine, cpus)}
		}
	}
	if start.Spawned != nil {
		s.layout.Values = start.Spawned.Values
	}
}

func (s *step) send(message wire.ToLauncher) {
	s.job.conn.Post(wire.Envelope[wire.ToLauncher]{Step: s.id, Message: message})
}

// sendExit lets a success wait for those of the host's other ranks, which mostly follow at once.
func (s *step) sendExit(exit wire.Exit) {
	s.exits++
	isLast := s.exits == len(s.ranks)
	exit.EndsAttempt = isLast && s.needsNoStop()
	isUrgent := exit.Failed() || isLast || s.layout.World > 0 // a spawn may be waiting for the slot
	if isUrgent && !exit.EndsAttempt {
		s.send(exit)
		return
	}
	s.job.conn.PostWithNext(wire.Envelope[wire.ToLauncher]{Step: s.id, Message: exit})
	if exit.EndsAttempt {
		s.attempt.requestStop(wire.Stop{})
	}
}

// handle acts on a message from the launcher, without blocking.
func (s *step) handle(message wire.ToAgent) {
	switch m := message.(type) {
	case wire.Inspect:
		go s.inspect(m)
	case wire.QueryActivity:
		activity := s.activity.Take()
		if !activity.Wrote { // a rank that waits for input must not be taken for hung
			s.queryPrompts()
		}
		s.send(activity)
	case wire.QueryPrompts:
		s.offerInput()
	case wire.Keys:
		s.typeKeys(m)
	case wire.WindowSize:
		s.windowSize.Store(&m)
		s.resizeTerminals()
	case wire.PollStatus:
		s.goRanks.SendPages(m.Round)
	case wire.Input:
		s.input.Add(m.Data, m.End)
	case wire.Contact:
		s.goRanks.AddContact(m)
	}
}

// abort asks the launcher to end the job. Any goroutine may call it.
func (s *step) abort(abort wire.Abort) {
	if isClosed(s.attempt.stop.requested) {
		return
	}
	s.attempt.noteFailure()
	if r := s.byID[abort.Rank]; r != nil {
		abort.ErrorOutput = r.errorOutput()
	}
	s.send(abort)
}

// close releases the servers once the ranks are gone.
func (s *step) close() {
	s.input.Close()
	s.goRanks.Close()
	s.wireup.Close()
	if s.cleanEnv != nil {
		s.cleanEnv.Close()
	}
}

package agent

import (
	"fmt"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A step is this host's ranks of one plan, and the servers through which they find the others.
type step struct {
	id       int
	agent    *agent
	attempt  *attempt
	host     *host
	layout   wireup.Layout
	ranks    []*rank
	byID     map[int]*rank
	ordered  bool // there are descriptors to spare for the order of exits
	wireup   *wireup.Server
	members  *members
	input    *input
	usesMPI  sync.Once
	activity activity

	recording *recording // nil without --profile
}

func newStep(t *attempt, id int, start wire.Start) (*step, error) {
	layout, err := layoutOf(start)
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	layout.Ports = t.agent.setup.Ports
	s := &step{id: id, agent: t.agent, attempt: t, host: t.agent.hostFor(start, layout), layout: layout, byID: map[int]*rank{}, input: newInput()}
	for local, planned := range start.Ranks {
		r := &rank{Rank: planned, step: s, local: local}
		s.ranks, s.byID[r.ID] = append(s.ranks, r), r
	}
	s.describe(start)
	s.ordered = s.descriptorsNeeded()+uint64(len(s.ranks)) <= descriptorLimit()
	if s.recording, err = s.record(); err != nil {
		return nil, fmt.Errorf("making room for --profile: %w", err)
	}
	if s.members, err = listenForMembers(s, start); err != nil {
		return nil, fmt.Errorf("opening the ranks' socket: %w", err)
	}
	if s.wireup, err = t.serveMPI(s, start.Spawned); err != nil {
		return nil, err
	}
	return s, nil
}

// describe adds to the layout what only this host knows.
func (s *step) describe(start wire.Start) {
	s.layout.Interfaces, s.layout.Bindings = s.host.interfaces, map[int]wireup.Binding{}
	for _, p := range s.host.programs {
		s.layout.Programs = append(s.layout.Programs, wireup.Program{Args: p.args, Dir: p.dir, Getenv: p.env.Get})
	}
	for _, r := range s.ranks {
		if len(r.CPUs) > 0 {
			cpus := topology.NewCPUSet(r.CPUs...)
			s.layout.Bindings[r.ID] = wireup.Binding{CPUs: cpus.String(), Locality: locality(s.host.topology, cpus)}
		}
	}
	if start.Spawned != nil {
		s.layout.Values = start.Spawned.Values
	}
}

func layoutOf(start wire.Start) (wireup.Layout, error) {
	whole, err := wire.UnpackLayout(start.Layout)
	hostOf, programOf := whole.Ranks()
	return wireup.Layout{
		Job:          whole.Job,
		Mode:         whole.MPI,
		Hosts:        whole.Hosts,
		HostOf:       hostOf,
		ProgramOf:    programOf,
		Self:         start.Self,
		Crowded:      start.Oversubscribed,
		Universe:     whole.Universe,
		StepPosition: whole.StepPosition,
		Attempt:      whole.Attempt,
		MaxRestarts:  whole.MaxRestarts,
		Meeting:      (*wireup.Meeting)(start.Rendezvous),
	}, err
}

func (s *step) send(message wire.ToLauncher) {
	s.agent.conn.Post(wire.Envelope[wire.ToLauncher]{Step: s.id, Message: message})
}

// handle acts on a message from the launcher, without blocking.
func (s *step) handle(message wire.ToAgent) {
	switch m := message.(type) {
	case wire.Inspect:
		go s.inspect(m)
	case wire.QueryActivity:
		s.send(s.activity.take())
	case wire.PollStatus:
		s.members.sendPages(m.Round)
	case wire.Input:
		s.input.add(m.Data, m.End)
	case wire.Contact:
		s.members.found(m)
	}
}

// abort asks the launcher to end the job. Any goroutine may call it.
func (s *step) abort(abort wire.Abort) {
	if isClosed(s.attempt.stopped) {
		return
	}
	s.attempt.noteFailure()
	if r := s.byID[abort.Rank]; r != nil {
		abort.ErrorOutput = r.lastWords()
	}
	s.send(abort)
}

// close releases the servers once the ranks are gone.
func (s *step) close() {
	s.input.add(nil, true)
	s.recording.end()
	s.members.close()
	s.wireup.Close()
}

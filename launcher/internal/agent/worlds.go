package agent

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// serveMPI adds a step to what the attempt's MPI servers know, and starts them for the first.
func (t *attempt) serveMPI(s *step, spawned *wire.Spawned) (_ *wireup.Server, err error) {
	if t.wireup == nil {
		if t.wireup, err = wireup.NewHost(s.layout, mpiAgent{s}); err != nil {
			return nil, err
		}
	}
	if spawned != nil {
		t.closeEndedSpawns()
		for _, packed := range spawned.Earlier {
			if err := t.introduce(packed); err != nil {
				return nil, err
			}
		}
		defer t.wireup.Welcome(s.layout.World, spawned.Hosts, spawned.Answers)
	}
	return t.wireup.Serve(s.layout, mpiAgent{s})
}

// closeEndedSpawns closes the socket of each spawned step whose ranks have all exited, since a job may spawn any number
// of workers in turn. The caller holds t.mu.
func (t *attempt) closeEndedSpawns() {
	isRunning := func(r *rank) bool { return r.exit.Load() == nil }
	for _, s := range t.steps {
		if s.layout.World > 0 && !slices.ContainsFunc(s.ranks, isRunning) {
			_ = s.members.listener.Close()
		}
	}
}

// introduce tells the MPI servers of a step that has no rank here.
func (t *attempt) introduce(packed []byte) error {
	layout, err := layoutOf(wire.Start{Layout: packed, Self: -1})
	if err != nil {
		return fmt.Errorf("reading the plan: %w", err)
	}
	return t.wireup.Introduce(layout)
}

// welcome takes the Start of a step that was spawned on other hosts.
func (t *attempt) welcome(start wire.Start) error {
	layout, err := layoutOf(start)
	if err == nil {
		err = t.wireup.Introduce(layout)
	}
	if err == nil {
		t.wireup.Welcome(layout.World, start.Spawned.Hosts, start.Spawned.Answers)
	}
	return err
}

// hostFor returns the host with the programs of a step: a spawn's, those that came with its start, or else the job's.
func (a *agent) hostFor(start wire.Start, layout wireup.Layout) *host {
	h := *a.host.Load()
	switch {
	case start.Spawned != nil:
		h.programs = nil
		for _, p := range start.Spawned.Programs {
			h.programs = append(h.programs, a.resolveIn(p, h.staged))
		}
	case start.Programs != nil:
		h.programs = make([]program, slices.Max(layout.ProgramOf)+1)
		for index, p := range start.Programs {
			h.programs[index] = a.resolveIn(p, h.staged)
		}
	}
	return &h
}

// RequestSpawn completes the commands with what they inherit from the rank's program. It leaves out what holds only on this host.
func (m mpiAgent) RequestSpawn(request wire.Spawn) {
	r := m.step.byID[request.Rank]
	if r == nil {
		return
	}
	parent, given := m.step.host.programs[r.Program], *r.env.Load()
	for i := range request.Commands {
		command := &request.Commands[i]
		// Open MPI 4 passes on its caller's settings, among which are gorun's.
		command.Env = slices.DeleteFunc(command.Env, func(entry string) bool {
			name, _, _ := strings.Cut(entry, "=")
			return given[name] == entry
		})
		command.Env = slices.Concat(parent.asked.Env, command.Env)
		if command.Dir != "" && !filepath.IsAbs(command.Dir) {
			command.Dir = filepath.Join(parent.dir, command.Dir)
		}
		if command.Dir == "" || sameFile(command.Dir, parent.dir) {
			command.Dir = parent.asked.Dir
		}
		if command.Args[0] == parent.args[0] {
			command.Staged = parent.asked.Staged
		}
		if path, err := code.Find(command.Args[0], cmp.Or(command.Dir, parent.dir), command.Path); command.Path != "" && err == nil {
			command.Args[0] = path
		}
	}
	m.step.send(request)
}

func sameFile(a, b string) bool {
	a, errA := filepath.EvalSymlinks(a)
	b, errB := filepath.EvalSymlinks(b)
	return errA == nil && errB == nil && a == b
}

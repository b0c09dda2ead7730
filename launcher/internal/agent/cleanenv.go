package agent

import (
	"github.com/gorun-hpc/gorun/launcher/internal/agent/cleanenv"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// watchForCleanEnv prepares to notice the ranks whose wrappers drop their variables. It leaves out spawned ranks.
// The caller holds t.mu, and has yet to start the ranks.
func (t *attempt) watchForCleanEnv(s *step) {
	if s.layout.World > 0 {
		return
	}
	var watched []*cleanenv.Rank
	for _, r := range s.ranks {
		needs := s.librariesAtRisk(r)
		if needs == 0 {
			continue
		}
		program := &s.host.programs[r.Program]
		r.cleanEnv = &cleanenv.Rank{
			Needs:     needs,
			Command:   program.Command,
			Scripted:  program.CleanStart,
			PID:       func() int { return int(r.pid.Load()) },
			HasJoined: func() bool { return r.usedMPI.Load() || r.goRank.HasJoined.Load() },
			Report: func(start wire.CleanStart) {
				start.Rank = r.ID
				s.send(start)
			},
		}
		watched = append(watched, r.cleanEnv)
	}
	if watched != nil {
		port := 0
		if s.layout.Rendezvous != nil {
			port = s.layout.Rendezvous.Port
		}
		s.cleanEnv = cleanenv.NewWatcher(watched, port)
		t.later = append(t.later, s.startWatchingForCleanEnv)
	}
}

// startWatchingForCleanEnv first excuses each rank from the variables that it was never given, as for a GPU taken on trust.
func (s *step) startWatchingForCleanEnv() {
	for _, r := range s.ranks {
		if env := r.env.Load(); env != nil && r.cleanEnv != nil {
			r.cleanEnv.Needs &= environ.LibrariesServed(func(name string) bool { return env.Get(name) != "" })
		}
	}
	s.cleanEnv.Start()
}

// librariesAtRisk returns those that would go wrong in a rank without its variables.
func (s *step) librariesAtRisk(r *rank) environ.Libraries {
	hasPeers := len(s.layout.HostOf) > 1
	var atRisk environ.Libraries
	if hasPeers {
		atRisk = environ.MPI | environ.Torch
	}
	if len(r.GPUs) > 0 && !s.seesEveryGPU(r) {
		atRisk |= environ.CUDA
	}
	return atRisk & s.host.resolver.GuardedLibraries()
}

// seesEveryGPU reports whether a rank's variables hide none of its host's GPUs. A PyTorch rank sees those of its peers too.
func (s *step) seesEveryGPU(r *rank) bool {
	owners := []*rank{r}
	if s.host.resolver.Setup.Torch {
		owners = s.ranks
	}
	visible := map[int]bool{}
	for _, owner := range owners {
		for _, gpu := range owner.GPUs {
			visible[gpu.Position] = true
		}
	}
	return len(visible) >= len(s.host.machine.GPUs)
}

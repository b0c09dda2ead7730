package agent

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/programs"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/storage"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/schedgpus"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
	"github.com/gorun-hpc/gorun/mapping"
)

// A host is what the agent has found out for a job before any rank starts.
type host struct {
	description
	interfaces []string // the names of those that ranks' libraries are to use
	resolver   programs.Resolver
	programs   []programs.Program
}

// prepare answers Setup.
func (j *job) prepare() {
	ready := &wire.Ready{
		BootID:     code.BootID(),
		Quota:      j.agent.quota,
		RDMA:       len(hostnet.ActiveRDMAPorts()) > 0,
		Visibility: map[string]string{},
		Keepers:    keepers(),
	}
	for _, name := range schedgpus.Variables {
		if value, ok := os.LookupEnv(name); ok {
			ready.Visibility[name] = value
		}
	}
	maps.Copy(ready.Visibility, mapping.GPUVariables(os.Environ()))
	ready.Problem = j.prepareHost(ready)
	j.conn.Send(*ready)
	j.agent.oomKills.recent() // while the launcher plans, so that the ranks need not wait for it
}

// prepareHost reads the hardware, stages files and finds the programs. It fills in ready as far as it gets.
func (j *job) prepareHost(ready *wire.Ready) wire.Problem {
	setup := j.setup
	described, err := j.agent.hardware.describe(j)
	if err != nil {
		return wire.Problem{Status: wire.StatusHost, Text: "cannot read the hardware: " + err.Error()}
	}
	ready.Machine, ready.Findings = described.json, described.findings
	if setup.WantAddresses || len(setup.Interfaces) > 0 {
		ready.Addresses, err = hostnet.Addresses(setup.Interfaces)
		if err != nil {
			return wire.Problem{Status: wire.StatusUsage, Text: err.Error()}
		}
	}
	go j.agent.holdOwnFile()
	staged, problem := storage.Stager{Setup: setup, Scratch: j.agent.scratch, Receiver: j.files}.Stage()
	if problem.Status != 0 {
		return problem
	}
	if staged != nil {
		ready.WorkDir, ready.Replaced = staged.Path(), staged.Replaced
	}

	j.share.ReportIdle = setup.ViewOnly
	ready.Usage = j.share.SetMachine(setup, described.machine) // after the slow parts, so that it is fresh
	h := &host{description: described, resolver: programs.Resolver{Setup: setup, Staged: staged}}
	if setup.ExportInterfaces {
		h.interfaces = interfaceNames(ready.Addresses)
	}
	for _, p := range setup.Programs {
		resolved := h.resolver.Resolve(p)
		h.programs = append(h.programs, resolved)
		ready.Programs = append(ready.Programs, resolved.Problem)
		ready.WithPeers = append(ready.WithPeers, resolved.ProblemWithPeers())
	}
	if dir, missing := h.resolver.DefaultDir(); missing {
		ready.Warning = fmt.Sprintf("there is no directory %s, so ranks start in %s", setup.Dir, dir)
	}
	j.host.Store(h)
	if len(setup.Programs) > 0 {
		ready.Code = h.resolver.Examine(setup.Programs, setup.WithModules)
	}
	return wire.Problem{}
}

// rediscover reads the hardware, which a failure may have changed, for the launcher and for the next ranks.
func (j *job) rediscover() wire.Rediscovered {
	described, err := j.agent.hardware.discover(j)
	if err != nil {
		return wire.Rediscovered{Problem: err.Error()}
	}
	h := *j.host.Load()
	h.description = described
	j.host.Store(&h)
	return wire.Rediscovered{Machine: described.json, Findings: described.findings, Usage: j.share.SetMachine(j.setup, described.machine)}
}

// forStep returns the host with the programs of a step: a spawn's, those that came with its Start, or else the job's.
func (h host) forStep(start wire.Start, layout mpi.Layout) *host {
	switch {
	case start.Spawned != nil:
		h.programs = nil
		for _, p := range start.Spawned.Programs {
			h.programs = append(h.programs, h.resolver.Resolve(p))
		}
	case start.Programs != nil:
		h.programs = make([]programs.Program, slices.Max(layout.ProgramOf)+1)
		for index, p := range start.Programs {
			h.programs[index] = h.resolver.Resolve(p)
		}
	}
	return &h
}

// interfaceNames returns the names of the addresses' interfaces. It leaves out loopback if there is any other, because
// Open MPI would try to reach other hosts by it.
func interfaceNames(addresses []hostnet.Address) (names []string) {
	hasOther := slices.ContainsFunc(addresses, func(a hostnet.Address) bool { return !a.Prefix.Addr().IsLoopback() })
	for _, a := range addresses {
		if !slices.Contains(names, a.Interface) && (!hasOther || !a.Prefix.Addr().IsLoopback()) {
			names = append(names, a.Interface)
		}
	}
	return names
}

// keepers identifies this agent and its guard.
var keepers = sync.OnceValue(func() (ids []wire.ProcessID) {
	for _, pid := range []int{os.Getpid(), os.Getppid()} {
		if p, ok := proctree.Read(pid); ok {
			ids = append(ids, wire.ProcessID{PID: pid, StartTime: p.StartTime})
		}
	}
	return ids
})

func anyAlive(ids []wire.ProcessID) wire.Alive {
	isAlive := func(id wire.ProcessID) bool { return proctree.Process{PID: id.PID, StartTime: id.StartTime}.Alive() }
	return wire.Alive{Any: slices.ContainsFunc(ids, isAlive)}
}

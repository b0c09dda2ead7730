package agent

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// serveMPI adds a step to what the attempt's PMI and PMIx servers know, and starts them for the first.
func (t *attempt) serveMPI(s *step, spawned *wire.Spawned) (_ *wireup.Server, err error) {
	if t.mpi == nil {
		t.mpi, err = wireup.NewHost(s.layout, mpiAgent{s})
		if err != nil {
			return nil, err
		}
	}
	if spawned != nil {
		for _, packed := range spawned.Earlier {
			if _, err := t.mpi.Introduce(packed); err != nil {
				return nil, err
			}
		}
		defer t.mpi.Welcome(s.layout.World, spawned.Hosts, spawned.Answers)
	}
	return t.mpi.Serve(s.layout, mpiAgent{s})
}

// mpiAgent implements mpi.Agent for a step.
type mpiAgent struct{ step *step }

func (m mpiAgent) Joined(rank int) {
	if r := m.step.byID[rank]; r != nil {
		r.usedMPI.Store(true)
		m.step.job.usedMPI.Store(true)
		r.owesFinalize.Store(true)
		m.step.usesMPI.Do(func() { m.step.send(wire.UsesMPI{Rank: rank}) })
	}
}

func (m mpiAgent) Left(rank int) {
	if r := m.step.byID[rank]; r != nil {
		r.owesFinalize.Store(false)
	}
}

func (m mpiAgent) Abort(rank, status int, message string) {
	m.step.abort(wire.Abort{Rank: rank, Status: status, Text: message, Final: rank < 0})
}

func (m mpiAgent) Send(message []byte) { m.step.send(wire.Wireup{Data: message}) }

func (m mpiAgent) Processes() []int { return descendantIDs(proctree.Scan()) }

func (m mpiAgent) TempDir() (string, error) { return m.step.job.agent.scratch.TempDir() }

func (m mpiAgent) SharedMemoryPath() string { return m.step.job.agent.scratch.SharedMemoryPath() }

func (m mpiAgent) ConnectUnanswered(rank int, port string) {
	if m.step.byID[rank] != nil {
		m.step.send(wire.ConnectUnanswered{Rank: rank, Port: port})
	}
}

func (m mpiAgent) Print(rank int, text string) {
	if r := m.step.byID[rank]; r != nil {
		if stderr := r.stderr.Load(); stderr != nil {
			stderr.Insert(text)
		}
	}
}

// Spawn completes the commands with what they inherit from the rank's program. It leaves out what holds only on this host.
func (m mpiAgent) Spawn(request wire.Spawn, started func(world int)) {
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
		command.Env = slices.Concat(parent.Asked.Env, command.Env)
		if command.Dir != "" && !filepath.IsAbs(command.Dir) {
			command.Dir = filepath.Join(parent.Dir, command.Dir)
		}
		if command.Dir == "" || sameFile(command.Dir, parent.Dir) {
			command.Dir = parent.Asked.Dir
		}
		if command.Args[0] == parent.Asked.Args[0] {
			command.Staged = parent.Asked.Staged
		}
		if path, err := code.Find(command.Args[0], cmp.Or(command.Dir, parent.Dir), command.Path); command.Path != "" && err == nil {
			command.Args[0] = path
		}
	}
	request.ID = m.step.attempt.mpi.AwaitSpawn(started)
	m.step.send(request)
}

func sameFile(a, b string) bool {
	a, errA := filepath.EvalSymlinks(a)
	b, errB := filepath.EvalSymlinks(b)
	return errA == nil && errB == nil && a == b
}

// locality lists the parts of a machine that some CPUs are in, as in "NM0:SK0:L30:CR0,1:HT0-3".
// Open MPI compares these to tell which ranks share a socket or a cache.
func locality(m *topology.Machine, cpus topology.CPUSet) string {
	kinds, parts := []string{"NM", "SK", "L3", "L2", "L1", "CR"}, map[string][]topology.CPUSet{}
	for _, node := range m.NUMANodes {
		parts["NM"] = append(parts["NM"], node.CPUs)
	}
	for _, socket := range m.Packages {
		parts["SK"] = append(parts["SK"], socket.CPUs)
	}
	for _, cache := range m.Caches {
		kind := "L" + strconv.Itoa(cache.Level)
		parts[kind] = append(parts[kind], cache.CPUs)
	}
	for _, core := range m.Cores {
		parts["CR"] = append(parts["CR"], core.CPUs)
	}
	var fields []string
	for _, kind := range kinds {
		var touched []int
		for i, part := range parts[kind] {
			if part.Overlaps(cpus) {
				touched = append(touched, i)
			}
		}
		if touched != nil {
			fields = append(fields, kind+topology.NewCPUSet(touched...).String())
		}
	}
	return strings.Join(append(fields, "HT"+cpus.String()), ":")
}

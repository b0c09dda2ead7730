package launcher

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A launch turns a placement into what each agent is told.
type launch struct {
	job         *Job
	out         *output.Mux
	placement   placement
	active      []*pool.Host
	attempt     int
	meetingPort int // free on rank 0's host
	name        string
	slots       int
	lineage     wire.StepPosition
	programs    []wire.Program // the job's
	beside      *mapping.Plan  // the ranks that a spawn joins
}

func (l *launch) layout() *wire.Layout {
	plan := l.placement.plan
	layout := &wire.Layout{Job: l.name, MPI: l.job.MPI, Attempt: l.attempt, MaxRestarts: l.job.MaxRestarts}
	layout.Universe, layout.StepPosition = l.slots, l.lineage
	for _, h := range l.active {
		layout.Hosts = append(layout.Hosts, h.Name)
	}
	for rest := plan.Ranks; len(rest) > 0; {
		first, n := rest[0], 1
		for n < len(rest) && rest[n].Host == first.Host && rest[n].Program == first.Program {
			n++
		}
		layout.Place(first.Program, plan.Hosts[first.Host].NodeRank, n)
		rest = rest[n:]
	}
	return layout
}

func (l *launch) step() (step supervisor.Prepared, err error) {
	step = supervisor.Prepared{Plan: l.placement.plan, Starts: make([]wire.Start, len(l.active))}
	packed := l.layout().Pack()
	var described []byte
	if l.job.Topology != nil {
		if described, err = json.Marshal(l.job.Topology); err != nil {
			return step, err
		}
	}
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // never fails

	fabric := bootstrap.Fabric{Network: l.job.Network}
	for _, h := range l.active {
		fabric.AddHost(h.Name, h.Description().RDMA)
	}
	var meetings []wire.Rendezvous
	if l.job.meets() {
		meetings = l.meetings()
	}
	loads := l.kernelLoads()
	for i, h := range l.placement.hosts {
		step.Hosts = append(step.Hosts, h.Number)
		self := step.Plan.Hosts[i].NodeRank
		if self < 0 {
			continue
		}
		ranks, load := l.placement.plan.Hosts[i].Ranks, loads[h.Description().BootID]
		start := wire.Start{
			Layout:         packed,
			Self:           self,
			Oversubscribed: load.ranks > load.cpus.Len() || len(ranks) > h.Description().Quota,
			Secret:         secret,
			Fabric:         fabric,
			Route:          len(ranks) > 2 && !slices.ContainsFunc(ranks, l.lacksKnownGPU),
			Machine:        described,
		}
		if meetings != nil {
			start.Rendezvous = &meetings[self]
		}
		share := max(min(load.cpus.Len()/load.ranks, h.Description().Quota/len(ranks)), 1)
		hostDefaults := peerAccessDefaults(step.Plan, ranks, h.Description().Machine)
		for _, id := range ranks {
			rank := l.rankToStart(id, h, share)
			rank.Defaults = append(rank.Defaults, hostDefaults...)
			start.Ranks = append(start.Ranks, rank)
		}
		start.Programs = l.unsentPrograms(start.Ranks)
		step.Starts[self] = start
	}
	return step, nil
}

// unsentPrograms returns the programs of a host's ranks, if the job has too many for every host to have been sent them all.
func (l *launch) unsentPrograms(ranks []wire.Rank) map[int]wire.Program {
	if len(l.programs) <= wire.MaxSetupPrograms || l.beside != nil { // a spawn brings its own
		return nil
	}
	programs := map[int]wire.Program{}
	for _, rank := range ranks {
		programs[rank.Program] = l.programs[rank.Program]
	}
	return programs
}

func (l *launch) lacksKnownGPU(rank int) bool {
	gpus := l.placement.plan.Ranks[rank].GPUs
	return len(gpus) == 0 || gpus[0].PCI == ""
}

// A kernelLoad is how many ranks one machine has, under all its names, and the CPUs that they may use.
type kernelLoad struct {
	ranks int
	cpus  topology.CPUSet
}

func (l *launch) kernelLoads() map[string]kernelLoad {
	loads := map[string]kernelLoad{}
	for _, rank := range l.placement.plan.Ranks {
		h := l.placement.hosts[rank.Host]
		cpus := l.binding(rank)
		if cpus.IsEmpty() {
			cpus = h.Description().Machine.CPUs
		}
		load := loads[h.Description().BootID]
		loads[h.Description().BootID] = kernelLoad{load.ranks + 1, load.cpus.Union(cpus)}
	}
	if l.beside == nil {
		return loads
	}
	kernels := map[string]string{}
	for _, h := range l.placement.hosts {
		kernels[h.String()] = h.Description().BootID
	}
	for _, rank := range l.beside.Ranks {
		kernel := kernels[l.beside.Hosts[rank.Host].String()]
		loads[kernel] = kernelLoad{loads[kernel].ranks + 1, loads[kernel].cpus.Union(l.binding(rank))}
	}
	return loads
}

// binding returns the CPUs that a rank is really bound to. Those of a described machine are not there.
func (l *launch) binding(rank mapping.Rank) topology.CPUSet {
	if l.job.Topology != nil {
		return topology.CPUSet{}
	}
	return rank.CPUs
}

// rankToStart describes a rank to its agent. share is a rank's fair number of the machine's CPUs.
func (l *launch) rankToStart(id int, h *pool.Host, share int) wire.Rank {
	planned := l.placement.plan.Ranks[id]
	rank := wire.Rank{
		ID:      id,
		Program: planned.Program,
		Env:     l.placement.plan.Environ(id),
		Stdin:   l.job.Stdin != nil && id == l.job.StdinRank,
	}
	for _, gpu := range planned.GPUs {
		rank.GPUs = append(rank.GPUs, wire.GPU{Position: gpu.Index, UUID: gpu.UUID})
	}
	cpus := h.Description().Machine.CPUs
	if bound := l.binding(planned); !bound.IsEmpty() {
		cpus, rank.CPUs, rank.NUMA = bound, bound.IDs(), planned.NUMA
		share = withinQuota(l.shareOf(bound, planned.Host), h.Description(), len(l.placement.plan.Hosts[planned.Host].Ranks))
	}
	// OpenMP code gains little from a core's second thread.
	cores := max(share*coresIn(h.Description().Machine, cpus)/max(cpus.Len(), 1), 1)
	rank.Defaults = []string{"GOMAXPROCS=" + strconv.Itoa(share), "OMP_NUM_THREADS=" + strconv.Itoa(cores)}
	if l.job.JAX && len(planned.GPUs) > 0 {
		rank.Defaults = append(rank.Defaults, jaxDevices(l.placement.plan, planned))
	}
	return rank
}

// shareOf divides CPUs among the ranks of a host that are bound to them, as several are to one socket.
func (l *launch) shareOf(cpus topology.CPUSet, host int) int {
	sharers := 0
	for _, rank := range l.placement.plan.Hosts[host].Ranks {
		if l.placement.plan.Ranks[rank].CPUs.Equal(cpus) {
			sharers++
		}
	}
	return max(cpus.Len()/sharers, 1)
}

// withinQuota cuts a rank's share of CPUs down to its part of a host's quota, as a pod may see every core and be paid for few.
func withinQuota(share int, host *pool.Description, ranks int) int {
	if host.Quota >= host.Machine.CPUs.Len() {
		return share
	}
	return min(share, max(host.Quota/ranks, 1))
}

func coresIn(machine *topology.Machine, cpus topology.CPUSet) int {
	cores := 0
	for _, core := range machine.Cores {
		if core.CPUs.Overlaps(cpus) {
			cores++
		}
	}
	return cores
}

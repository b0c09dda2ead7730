package prepare

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A startBuilder turns a placement into the Start message for each agent.
type startBuilder struct {
	placement
	job            *Job
	emit           event.Sink
	attempt        int
	rendezvousPort wire.Port // free on rank 0's host
	name           string
	slots          int
	position       wire.StepPosition
	programs       []wire.Program // the job's
	running        *mapping.Plan  // the ranks that a spawn joins
}

func (b *startBuilder) layout() *wire.Layout {
	layout := &wire.Layout{Job: b.name, MPI: b.job.MPI, Attempt: b.attempt, MaxRestarts: b.job.MaxRestarts}
	layout.Universe, layout.StepPosition = b.slots, b.position
	for _, h := range b.active {
		layout.Hosts = append(layout.Hosts, h.Name)
	}
	for rest := b.plan.Ranks; len(rest) > 0; {
		first, n := rest[0], 1
		for n < len(rest) && rest[n].Host == first.Host && rest[n].Program == first.Program {
			n++
		}
		layout.Place(first.Program, b.plan.Hosts[first.Host].NodeRank, n)
		rest = rest[n:]
	}
	return layout
}

func (b *startBuilder) build() (prepared supervisor.Prepared, err error) {
	prepared = supervisor.Prepared{Plan: b.plan, Starts: make([]wire.Start, len(b.active))}
	packed := b.layout().Pack()
	var described []byte
	if b.job.Topology != nil {
		described, err = json.Marshal(b.job.Topology)
		if err != nil {
			return prepared, err
		}
	}
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // never fails

	fabric := bootstrap.Fabric{Network: b.job.Network}
	for _, h := range b.active {
		fabric.AddHost(h.Name, h.Description().RDMA)
	}
	var rendezvous []wire.Rendezvous
	if b.job.needsRendezvous() {
		rendezvous = b.rendezvous()
	}
	loads := b.machineLoads()
	for i, h := range b.hosts {
		prepared.Hosts = append(prepared.Hosts, h.Number)
		self := b.plan.Hosts[i].NodeRank
		if self < 0 {
			continue
		}
		ranks, load := b.plan.Hosts[i].Ranks, loads[h.Description().BootID]
		start := wire.Start{
			Layout:         packed,
			Self:           self,
			Oversubscribed: load.ranks > load.cpus.Len() || len(ranks) > h.Description().Quota,
			Secret:         secret,
			Fabric:         fabric,
			Route:          len(ranks) > 2 && !slices.ContainsFunc(ranks, b.lacksKnownGPU),
			Machine:        described,
			OffLimitGPUs:   b.offLimitGPUs(&b.plan.Hosts[i], h.Description().Machine),
		}
		for _, gpu := range b.plan.Hosts[i].VisibleGPUs.Idle {
			start.ShownGPUs = append(start.ShownGPUs, gpu.Index)
		}
		if rendezvous != nil {
			start.Rendezvous = &rendezvous[self]
		}
		share := max(min(load.cpus.Len()/load.ranks, h.Description().Quota/len(ranks)), 1)
		hostDefaults := peerAccessDefaults(b.plan, ranks, h.Description().Machine)
		for _, id := range ranks {
			rank := b.rankToStart(id, h, share)
			rank.Defaults = append(rank.Defaults, hostDefaults...)
			start.Ranks = append(start.Ranks, rank)
		}
		start.Programs = b.unsentPrograms(start.Ranks)
		prepared.Starts[self] = start
	}
	return prepared, nil
}

// unsentPrograms returns the programs of a host's ranks, if the job has too many for every host to have been sent them all.
func (b *startBuilder) unsentPrograms(ranks []wire.Rank) map[int]wire.Program {
	if len(b.programs) <= wire.MaxSetupPrograms || b.running != nil { // a spawn brings its own
		return nil
	}
	programs := map[int]wire.Program{}
	for _, rank := range ranks {
		programs[rank.Program] = b.programs[rank.Program]
	}
	return programs
}

func (b *startBuilder) lacksKnownGPU(rank int) bool {
	gpus := b.plan.Ranks[rank].GPUs
	return len(gpus) == 0 || gpus[0].PCI == ""
}

// A machineLoad is how many ranks one machine has, under all its names, and the CPUs that they may use.
type machineLoad struct {
	ranks int
	cpus  topology.CPUSet
}

func (b *startBuilder) machineLoads() map[string]machineLoad {
	loads := map[string]machineLoad{}
	for _, rank := range b.plan.Ranks {
		h := b.hosts[rank.Host]
		cpus := b.binding(rank)
		if cpus.IsEmpty() {
			cpus = h.Description().Machine.CPUs
		}
		load := loads[h.Description().BootID]
		loads[h.Description().BootID] = machineLoad{load.ranks + 1, load.cpus.Union(cpus)}
	}
	if b.running == nil {
		return loads
	}
	bootIDs := map[string]string{}
	for _, h := range b.hosts {
		bootIDs[h.String()] = h.Description().BootID
	}
	for _, rank := range b.running.Ranks {
		machine := bootIDs[b.running.Hosts[rank.Host].String()]
		loads[machine] = machineLoad{loads[machine].ranks + 1, loads[machine].cpus.Union(b.binding(rank))}
	}
	return loads
}

// binding returns the CPUs that a rank is really bound to. Those of a described machine are not there.
func (b *startBuilder) binding(rank mapping.Rank) topology.CPUSet {
	if b.job.Topology != nil {
		return topology.CPUSet{}
	}
	return rank.CPUs
}

// rankToStart describes a rank to its agent. share is a rank's fair number of the machine's CPUs.
func (b *startBuilder) rankToStart(id int, h *pool.Host, share int) wire.Rank {
	planned := b.plan.Ranks[id]
	rank := wire.Rank{
		ID:      id,
		Program: planned.Program,
		Env:     b.plan.Environ(id),
		Stdin:   b.job.Stdin != nil && id == b.job.StdinRank,
	}
	for _, gpu := range planned.GPUs {
		rank.GPUs = append(rank.GPUs, wire.GPU{Position: gpu.Index, UUID: gpu.UUID})
	}
	cpus := h.Description().Machine.CPUs
	if bound := b.binding(planned); !bound.IsEmpty() {
		cpus, rank.CPUs, rank.NUMA = bound, bound.IDs(), planned.NUMA
		share = withinQuota(b.shareOf(bound, planned.Host), h.Description(), len(b.plan.Hosts[planned.Host].Ranks))
	}
	// OpenMP code gains little from a core's second thread.
	cores := max(share*coresIn(h.Description().Machine, cpus)/max(cpus.Len(), 1), 1)
	rank.Defaults = []string{"GOMAXPROCS=" + strconv.Itoa(share), "OMP_NUM_THREADS=" + strconv.Itoa(cores)}
	if len(planned.GPUs) > 0 && b.plan.Visibility == mapping.VisibilityOwn && !b.job.Torchrun {
		rank.Defaults = append(rank.Defaults, "NCCL_TESTS_DEVICE=0") // nccl-tests would otherwise select the local rank
	}
	if b.job.JAX && len(planned.GPUs) > 0 {
		rank.Defaults = append(rank.Defaults, jaxDevices(b.plan, planned))
	}
	return rank
}

// shareOf divides CPUs among the ranks of a host that are bound to them, as several are to one socket.
func (b *startBuilder) shareOf(cpus topology.CPUSet, host int) int {
	sharers := 0
	for _, rank := range b.plan.Hosts[host].Ranks {
		if b.plan.Ranks[rank].CPUs.Equal(cpus) {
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

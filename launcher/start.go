package launcher

import (
	"crypto/rand"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// start tells every agent to start its ranks. torchPort is free on rank 0's host.
func (t *attempt) start(torchPort int) error {
	layout := wireup.Layout{
		Job:         "gorun-" + rand.Text()[:12],
		Mode:        wireup.Mode(t.job.MPI),
		Attempt:     t.number,
		MaxRestarts: t.job.MaxRestarts,
	}
	for _, h := range t.active {
		layout.Hosts = append(layout.Hosts, h.Name)
	}
	for _, rank := range t.plan.Ranks {
		layout.HostOf = append(layout.HostOf, t.hosts[rank.Host].index)
		layout.ProgramOf = append(layout.ProgramOf, rank.Program)
	}
	packed, err := wire.PackLayout(layout)
	if err != nil {
		return err
	}
	var described []byte
	if t.job.Topology != nil {
		if described, err = json.Marshal(t.job.Topology); err != nil {
			return err
		}
	}
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // never fails

	loads := t.kernelLoads()
	for i, h := range t.hosts {
		if h.index < 0 {
			continue
		}
		ranks, load := t.plan.Hosts[i].Ranks, loads[h.ready.Kernel]
		start := &wire.Start{
			Layout:  packed,
			Self:    h.index,
			Crowded: load.ranks > load.cpus.Len() || len(ranks) > h.ready.Quota,
			Secret:  secret,
			Route:   len(ranks) > 2 && !slices.ContainsFunc(ranks, t.lacksKnownGPU),
			Machine: described,
		}
		if t.job.Torch {
			start.Torch = t.torch(h, torchPort)
		}
		share := max(min(load.cpus.Len()/load.ranks, h.ready.Quota/len(ranks)), 1)
		for _, rank := range ranks {
			start.Ranks = append(start.Ranks, t.rankToStart(rank, h, share))
		}
		h.send(wire.Down{Start: start})
	}
	return nil
}

func (s *session) lacksKnownGPU(rank int) bool {
	gpus := s.plan.Ranks[rank].GPUs
	return len(gpus) == 0 || gpus[0].PCI == ""
}

// A kernelLoad is how many ranks one machine has, under all its names, and the CPUs that they may use.
type kernelLoad struct {
	ranks int
	cpus  topology.CPUSet
}

func (s *session) kernelLoads() map[string]kernelLoad {
	loads := map[string]kernelLoad{}
	for _, rank := range s.plan.Ranks {
		h := s.hosts[rank.Host]
		cpus := s.binding(rank)
		if cpus.IsEmpty() {
			cpus = h.machine.CPUs
		}
		load := loads[h.ready.Kernel]
		loads[h.ready.Kernel] = kernelLoad{load.ranks + 1, load.cpus.Union(cpus)}
	}
	return loads
}

// binding returns the CPUs that a rank is really bound to. Those of a described machine are not there.
func (s *session) binding(rank mapping.Rank) topology.CPUSet {
	if s.job.Topology != nil {
		return topology.CPUSet{}
	}
	return rank.CPUs
}

// rankToStart describes a rank to its agent. share is a rank's fair number of the machine's CPUs.
func (s *session) rankToStart(id int, h *host, share int) wire.Rank {
	planned := s.plan.Ranks[id]
	rank := wire.Rank{
		ID:      id,
		Program: planned.Program,
		Env:     s.plan.Environ(id),
		Stdin:   s.job.Stdin != nil && id == s.job.StdinRank,
	}
	for _, gpu := range planned.GPUs {
		rank.GPUs = append(rank.GPUs, wire.GPU{Position: gpu.Index, UUID: gpu.UUID})
	}
	cpus := h.machine.CPUs
	if bound := s.binding(planned); !bound.IsEmpty() {
		cpus, rank.CPUs, rank.NUMA = bound, bound.IDs(), planned.NUMA
		share = s.shareOf(bound, planned.Host)
	}
	// OpenMP code gains little from a core's second thread.
	cores := max(share*coresIn(h.machine, cpus)/max(cpus.Len(), 1), 1)
	rank.Defaults = []string{"GOMAXPROCS=" + strconv.Itoa(share), "OMP_NUM_THREADS=" + strconv.Itoa(cores)}
	return rank
}

// shareOf divides CPUs among the ranks of a host that are bound to them, as several are to one socket.
func (s *session) shareOf(cpus topology.CPUSet, host int) int {
	sharers := 0
	for _, rank := range s.plan.Hosts[host].Ranks {
		if s.plan.Ranks[rank].CPUs.Equal(cpus) {
			sharers++
		}
	}
	return max(cpus.Len()/sharers, 1)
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

// torch chooses where PyTorch's ranks meet, by address: a host's own name often resolves to loopback.
func (t *attempt) torch(h *host, port int) *wireup.Torch {
	if len(t.active) == 1 {
		return &wireup.Torch{Address: "127.0.0.1", Port: port}
	}
	torch := &wireup.Torch{Address: t.active[0].Name, Port: port}
	first, second := t.active[0].ready.Addresses, t.active[1].ready.Addresses
	if len(first) == 0 || len(h.ready.Addresses) == 0 {
		return torch
	}
	master := netif.Candidates(second, first)[0]
	torch.Address, torch.Interface = master.Prefix.Addr().String(), master.Interface
	if h.index != 0 {
		torch.Interface = netif.Candidates([]netif.Address{master}, h.ready.Addresses)[0].Interface
	}
	return torch
}

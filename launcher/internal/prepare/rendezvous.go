package prepare

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// needsRendezvous says whether the ranks find each other at a port of rank 0, as PyTorch's and JAX's do.
func (j Job) needsRendezvous() bool { return j.Placement.Policy.Torch || j.JAX }

// freePort asks rank 0's host for a port at which the ranks can meet.
func (p *Placer) freePort(h *pool.Host) (wire.Port, error) {
	port, err := pool.Ask[wire.Port](p.ctx, h, wire.FindPort{})
	switch {
	case err != nil:
		return port, hostset.Lost(p.ctx, h, err)
	case port.Problem == "":
		return port, nil
	case p.job.HasSpares():
		h.Reject(port.Problem) // the next plan does without it
		return port, hostset.Lost(p.ctx, h, errors.New(port.Problem))
	}
	failure := event.Failf(wire.StatusUsage, "the ranks cannot meet on %v: %s", h, port.Problem)
	failure.Host = h.Name
	return port, failure
}

// rendezvous returns, for each host that has ranks, the address and port of rank 0 and the host's own interface that
// leads there. It gives rank 0's host by name only if it knows no address, because a host's own name often resolves to loopback.
func (b *startBuilder) rendezvous() []wire.Rendezvous {
	common := wire.Rendezvous{JAX: b.job.JAX, Address: "127.0.0.1", Port: b.rendezvousPort.Number, AgentStore: b.rendezvousPort.AgentStore}
	common.Torchrun = b.job.Torchrun
	if len(b.active) == 1 {
		return []wire.Rendezvous{common}
	}
	common.Address = b.active[0].Name
	addresses := make([][]hostnet.Address, len(b.active))
	for i, h := range b.active {
		addresses[i] = h.Description().Addresses
	}
	if len(addresses[0]) == 0 {
		return slices.Repeat([]wire.Rendezvous{common}, len(b.active))
	}
	master := hostnet.BestForAll(addresses[1:], addresses[0])
	common.Address = master.Prefix.Addr().String()
	byHost := slices.Repeat([]wire.Rendezvous{common}, len(b.active))
	for i, h := range b.active {
		switch {
		case i == 0:
			byHost[i].Interface = master.Interface
		case len(addresses[i]) > 0:
			byHost[i].Interface = hostnet.Candidates([]hostnet.Address{master}, addresses[i])[0].Interface
		}
		b.emit(event.RendezvousChosen{Host: h.String(), Address: common.Address, Port: common.Port, Interface: byHost[i].Interface})
	}
	return byHost
}

// jaxDevices names a rank's GPUs among those that it sees. Left alone, JAX takes the one at its local rank.
func jaxDevices(plan *mapping.Plan, rank mapping.Rank) string {
	numbers := make([]string, len(rank.GPUs))
	for i, gpu := range rank.GPUs {
		numbers[i] = strconv.Itoa(i)
		if plan.Visibility == mapping.VisibilityNode {
			numbers[i] = strconv.Itoa(slices.Index(plan.Hosts[rank.Host].VisibleGPUs.GPUs, gpu))
		}
	}
	return "JAX_LOCAL_DEVICE_IDS=" + strings.Join(numbers, ",")
}

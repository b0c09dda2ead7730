package launcher

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// meets says whether the ranks find each other at a port of rank 0, as PyTorch's and JAX's do.
func (j *Job) meets() bool { return j.Placement.Policy.Torch || j.JAX }

// meetings returns where the ranks meet, for each host that has some. It goes by address, as a host's own name
// often resolves to loopback.
func (l *launch) meetings() []wire.Rendezvous {
	common := wire.Rendezvous{JAX: l.job.JAX, Address: "127.0.0.1", Port: l.meetingPort}
	if len(l.active) == 1 {
		return []wire.Rendezvous{common}
	}
	common.Address = l.active[0].Name
	addresses := make([][]netif.Address, len(l.active))
	for i, h := range l.active {
		addresses[i] = h.Description().Addresses
	}
	if len(addresses[0]) == 0 {
		return slices.Repeat([]wire.Rendezvous{common}, len(l.active))
	}
	master := netif.ForAll(addresses[1:], addresses[0])
	common.Address = master.Prefix.Addr().String()
	meetings := slices.Repeat([]wire.Rendezvous{common}, len(l.active))
	for i, h := range l.active {
		switch {
		case i == 0:
			meetings[i].Interface = master.Interface
		case len(addresses[i]) > 0:
			meetings[i].Interface = netif.Candidates([]netif.Address{master}, addresses[i])[0].Interface
		}
		l.out.Verbosef("%v: ranks meet at %s, port %d, through %s", h, common.Address, common.Port, meetings[i].Interface)
	}
	return meetings
}

// jaxDevices names a rank's GPUs among those that it sees. Left alone, JAX takes the one at its local rank.
func jaxDevices(plan *mapping.Plan, rank mapping.Rank) string {
	numbers := make([]string, len(rank.GPUs))
	for i, gpu := range rank.GPUs {
		numbers[i] = strconv.Itoa(i)
		if plan.Visibility == mapping.VisibilityNode {
			numbers[i] = strconv.Itoa(slices.Index(plan.Hosts[rank.Host].View.GPUs, gpu))
		}
	}
	return "JAX_LOCAL_DEVICE_IDS=" + strings.Join(numbers, ",")
}

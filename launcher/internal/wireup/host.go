package wireup

import (
	"fmt"
	"strconv"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/pmix"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// A Host is what the worlds of one attempt share on one host.
type Host struct {
	name  string
	agent mpi.Agent
	port  *exchange.Port
	pmix  *pmix.Server // nil unless offered

	mu     sync.Mutex
	spawns []func(world int) // what to call when each spawn request has been carried out, at its ID minus one
}

// NewHost returns a Host that knows no world yet. The layout and the agent are those of its first ranks.
func NewHost(layout mpi.Layout, agent mpi.Agent) (*Host, error) {
	h := &Host{name: layout.Hosts[layout.Self], agent: agent}
	h.port = exchange.NewPort(layout.AttemptName(), agent.Send, exchange.Handlers{
		Serve:    func(world, rank int, reply func([]byte)) { h.pmix.Serve(world, rank, reply) },
		Conflict: h.conflict,
	})
	if !layout.MPI.Offers(option.MPIPMIx) {
		return h, nil
	}
	var err error
	h.pmix, err = pmix.Listen(layout, agent, h.port)
	return h, err
}

// Introduce makes known a world that has no rank here, as the ranks that are here may connect to it. It takes the packed
// layout, and returns the world's number.
func (h *Host) Introduce(packed []byte) (world int, err error) {
	layout, err := mpi.Unpack(packed, -1)
	if err == nil && h.pmix != nil {
		err = h.pmix.Add(layout, nil)
	}
	return layout.World, err
}

// AwaitSpawn returns the ID for a spawn request. Welcome calls started once that request has been carried out.
func (h *Host) AwaitSpawn(started func(world int)) (id int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.spawns = append(h.spawns, started)
	return len(h.spawns)
}

// Welcome tells the Hub that this host knows a spawned world. Once the given number of hosts have done so,
// the spawn request with the ID is answered. An ID of 0 means that the request came from another host.
func (h *Host) Welcome(world, hosts, id int) {
	h.port.Gather("welcome "+strconv.Itoa(world), hosts, nil, func([]byte, uint64) {
		if id == 0 {
			return
		}
		h.mu.Lock()
		started := h.spawns[id-1]
		h.mu.Unlock()
		started(world)
	})
}

// Deliver acts on a message from the Hub, and never blocks.
func (h *Host) Deliver(message []byte) {
	if err := h.port.Deliver(message); err != nil {
		h.agent.Abort(-1, 1, err.Error())
	}
}

func (h *Host) conflict(rank, protocol string) {
	h.agent.Abort(-1, 1, fmt.Sprintf("the job mixes MPI libraries: %s joined by %s and a rank on %s did not "+
		"(MPICH uses PMI-1, Open MPI uses PMIx); build every program with one MPI, and load the same one on every host",
		rank, protocol, h.name))
}

// Close releases everything once the ranks are gone. Another Host may follow in this process.
func (h *Host) Close() {
	if h.pmix != nil {
		h.pmix.Close()
	}
}

package wireup

import (
	"fmt"
	"strconv"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/pmix"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// A Host is what the worlds of one attempt share on one host.
type Host struct {
	name  string
	agent Agent
	port  *exchange.Port
	pmix  *pmix.Server // nil unless offered

	mu     sync.Mutex
	spawns []func(world int) // what to call when each spawn request has been carried out, at its ID minus one
}

// NewHost returns a Host that knows no world yet. The layout and the agent are those of its first ranks.
func NewHost(layout Layout, agent Agent) (*Host, error) {
	h := &Host{name: layout.Hosts[layout.Self], agent: agent}
	attempt := fmt.Sprintf("%s%s-%d", namePrefix, layout.Job, layout.Attempt)
	h.port = exchange.NewPort(attempt, agent.Send, exchange.Handlers{
		Serve:    func(world, rank int, reply func([]byte)) { h.pmix.Serve(world, rank, reply) },
		Conflict: h.conflict,
	})
	if !layout.Mode.Offers(option.MPIPMIx) {
		return h, nil
	}
	self := pmix.Host{Name: attempt, Self: layout.Self, Ports: layout.Ports}
	if layout.Places != nil {
		self.Self = layout.Places[layout.Self]
	}
	if layout.Meeting != nil {
		self.RendezvousPort = uint16(layout.Meeting.Port)
	}
	var err error
	h.pmix, err = pmix.Listen(self, agent, h.port)
	return h, err
}

// Introduce makes known a world that has no rank here, as the ranks that are here may connect to it.
func (h *Host) Introduce(layout Layout) error { return h.add(layout, nil) }

func (h *Host) add(layout Layout, agent pmix.Agent) error {
	if h.pmix == nil {
		return nil
	}
	job := pmix.Job{
		World:     layout.World,
		Hosts:     layout.Hosts,
		Places:    layout.Places,
		HostOf:    layout.HostOf,
		ProgramOf: layout.ProgramOf,
		Self:      layout.Self,
		Universe:  layout.Universe,
		Agent:     agent,
		Bindings:  layout.Bindings,
	}
	for _, program := range layout.Programs {
		job.Commands = append(job.Commands, program.Args)
	}
	return h.pmix.Add(job)
}

func (h *Host) awaitSpawn(started func(world int)) (id int) {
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

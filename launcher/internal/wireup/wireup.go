// Package wireup lets unchanged MPI and PyTorch programs find the other ranks of their job.
//
// Each agent runs a Host, and in it a Server for each world that has ranks there. They offer PMI-1 for MPICH and PMIx for Open MPI.
// The launcher runs a Hub, through which Hosts reach each other. Until a rank connects, a Server holds only idle
// sockets. Start reading at NewHost and Host.Serve. The ranks' variables are in environment.go.
package wireup

import (
	"fmt"
	"os"
	"sync"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/pmi1"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/pmix"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// Descriptor is the number under which a rank must inherit the file from Prepare.
// Shell scripts use 3 to 9, as in exec 3>&1, and shells themselves use the first few from 10.
const Descriptor = 19

// namePrefix starts the name by which MPI libraries know a job.
const namePrefix = "gorun-"

// A Layout describes a world to one host. A world is the ranks of one MPI_COMM_WORLD: those that an attempt began with, or a spawn.
type Layout struct {
	Job               string // unique among running jobs; letters, digits and dashes
	Mode              option.MPI
	Hosts             []string          // those that have ranks, as the user wrote them; names may repeat
	HostOf, ProgramOf []int             // by rank
	Self              int               // this host's index into Hosts, or -1
	Crowded           bool              // ranks outnumber this machine's CPUs
	Ports             hostnet.PortRange // where the servers may listen

	Universe int // the job's slots
	wire.StepPosition

	Programs   []Program
	Values     map[string]string // what the parent put in the PMI-1 store
	Bindings   map[int]Binding   // of this host's bound ranks
	Interfaces []string          // the names of those that --iface chose

	Attempt, MaxRestarts int      // the first attempt is 0
	Meeting              *Meeting // nil without --torch or --jax
}

// A Binding says where a rank is bound.
type Binding = pmix.Binding

// A Program is a command as it runs on this host.
type Program struct {
	Args   []string
	Dir    string
	Getenv func(name string) string
}

// Name is what Sweep needs to know of the world.
func (l Layout) Name() string {
	if l.World == 0 {
		return l.Job
	}
	return fmt.Sprintf("%s-%d", l.Job, l.World)
}

// A Meeting says where the ranks of a PyTorch or JAX job find each other.
type Meeting struct {
	JAX       bool
	Address   string // of rank 0's host
	Port      int    // free there
	Interface string // this host's toward Address; empty in a job of one host
}

// An Agent runs a Server's ranks. Any goroutine may call it, and no call blocks for long.
type Agent interface {
	// Joined and Left bracket each MPI program that a rank runs. Left returns before the rank can exit.
	Joined(rank int)
	Left(rank int)
	// Abort ends the job with a status from 0 to 255. The message continues "rank 3 on node1 ...",
	// unless rank is -1, which is for a fault of the server itself.
	Abort(rank, status int, message string)
	// Print adds whole lines to a rank's stderr.
	Print(rank int, text string)
	// Send passes a message to the launcher's Hub, in order.
	Send(message []byte)
	// Processes returns the ids of the ranks and their descendants.
	Processes() []int
	// TempDir creates the job's private directory on this host, which goes when the job does.
	TempDir() (string, error)
	// SharedMemoryPath returns a path under /dev/shm that the Server may create, and that goes likewise.
	SharedMemoryPath() string
	// RequestSpawn asks the launcher for more ranks. It starts them, or ends the job.
	RequestSpawn(request wire.Spawn)
}

// A Server serves one world's ranks on one host.
type Server struct {
	host      *Host
	layout    Layout
	pmi       *pmi1.Server // nil unless offered
	localRank map[int]int

	set, defaults []string // the variables that are the same for every rank

	mu       sync.Mutex
	joined   map[int]bool    // the ranks that have ever joined
	declared map[string]bool // the protocols that this host has reported to the Hub
}

// Serve returns a Server that is ready to Prepare ranks.
func (h *Host) Serve(layout Layout, agent Agent) (*Server, error) {
	s := &Server{host: h, layout: layout, localRank: map[int]int{}, joined: map[int]bool{}, declared: map[string]bool{}}
	for rank, host := range layout.HostOf {
		if host == layout.Self {
			s.localRank[rank] = len(s.localRank)
		}
	}
	if err := h.add(layout, adapter{agent, s, "PMIx"}); err != nil {
		return nil, err
	}
	if layout.Mode.Offers(option.MPIPMI) {
		job := pmi1.Job{
			Name:      namePrefix + layout.Name(),
			HostOf:    layout.HostOf,
			ProgramOf: layout.ProgramOf,
			Hosts:     len(layout.Hosts),
			LocalSize: len(s.localRank),
			Universe:  layout.Universe,
			Values:    layout.Values,
		}
		s.pmi = pmi1.NewServer(job, adapter{agent, s, "PMI-1"}, h.port)
	}
	s.set, s.defaults = s.hostVariables()
	return s, nil
}

// Prepare returns a rank's variables: set overrides its environment, and defaults apply where the user set nothing.
// A file that is not nil becomes the rank's Descriptor, and the caller then closes it. Calls may be concurrent.
func (s *Server) Prepare(rank int) (set, defaults []string, file *os.File, err error) {
	if s.pmi != nil {
		if file, err = s.pmi.Connect(rank); err != nil {
			return nil, nil, nil, err
		}
	}
	return s.rankVariables(rank), s.defaults, file, nil
}

// Close releases everything once the ranks are gone.
func (s *Server) Close() {
	if s.pmi != nil {
		s.pmi.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.joined) > 0 {
		Sweep(s.layout.Name())
	}
}

// Sweep removes what a job's killed MPI ranks leave outside the Agent's directories.
// Close does so too; Sweep is for whoever cleans up after an agent that was killed.
func Sweep(job string) { pmi1.RemoveSegments(namePrefix + job) }

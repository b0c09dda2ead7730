// Package mpi holds what the PMI-1 and PMIx servers both need: the Layout of a world, the Agent that runs its ranks,
// and a way to load the C libraries that those ranks use.
package mpi

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// namePrefix starts the name by which MPI libraries know a job.
const namePrefix = "gorun-"

// A Layout describes a world to one host. A world is the ranks of one MPI_COMM_WORLD: those that an attempt began with, or a spawn.
type Layout struct {
	wire.Layout
	HostOf, ProgramOf []int // by rank
	Self              int   // this host's index into Hosts, or -1

	// These are for a world that has ranks here.
	Crowded    bool              // ranks outnumber this machine's CPUs
	Ports      hostnet.PortRange // where the servers may listen
	Programs   []Program
	Values     map[string]string // what the parent put in the PMI-1 store
	Bindings   map[int]Binding   // of this host's bound ranks
	Interfaces []string          // the names of those that --iface chose
	Rendezvous *wire.Rendezvous  // nil without --torch or --jax
}

// A Program is a command as it runs on this host.
type Program struct {
	Args   []string
	Dir    string
	Getenv func(name string) string
}

// A Binding says where a rank is bound.
type Binding struct {
	CPUs     string // a list such as "0-7,64-71"
	Locality string // the parts of the machine that hold those CPUs, in hwloc's terms
}

// Unpack reads a packed wire.Layout for the host with the index self.
func Unpack(packed []byte, self int) (Layout, error) {
	whole, err := wire.UnpackLayout(packed)
	if err != nil {
		return Layout{}, fmt.Errorf("reading the plan: %w", err)
	}
	hostOf, programOf := whole.Ranks()
	return Layout{Layout: whole, HostOf: hostOf, ProgramOf: programOf, Self: self}, nil
}

// Name returns the name by which PMI-1 knows the world.
func (l Layout) Name() string {
	if l.World == 0 {
		return namePrefix + l.Job
	}
	return fmt.Sprintf("%s%s-%d", namePrefix, l.Job, l.World)
}

// AttemptName returns a name that all the worlds of one attempt share.
func (l Layout) AttemptName() string { return fmt.Sprintf("%s%s-%d", namePrefix, l.Job, l.Attempt) }

// HubNumber returns the Hub's number for one of Hosts.
func (l Layout) HubNumber(host int) int {
	if l.Places == nil {
		return host
	}
	return l.Places[host]
}

// LocalRanks returns this host's ranks, in order.
func (l Layout) LocalRanks() (ranks []int) {
	for rank, host := range l.HostOf {
		if host == l.Self {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// An Agent runs the ranks of a world. Any goroutine may call it, and no call blocks for long.
type Agent interface {
	// Joined and Left bracket each MPI program that a rank runs. Left returns before the rank can exit.
	Joined(rank int)
	Left(rank int)
	// Abort ends the job with a status from 0 to 255. The message continues "rank 3 on node1 ...",
	// unless rank is -1, which is for a fault of the server itself.
	Abort(rank, status int, message string)
	// Print adds whole lines to a rank's stderr.
	Print(rank int, text string)
	// ConnectUnanswered reports that a rank has waited long for another to accept its connection to an MPI port.
	ConnectUnanswered(rank int, port string)
	// Send passes a message to the launcher's Hub, in order.
	Send(message []byte)
	// Processes returns the ids of the ranks and their descendants.
	Processes() []int
	// TempDir creates the job's private directory on this host, which goes when the job does.
	TempDir() (string, error)
	// SharedMemoryPath returns a path under /dev/shm that a server may create, and that goes likewise.
	SharedMemoryPath() string
	// Spawn asks the launcher for more ranks. It ends the job, or calls started once every host knows their world.
	Spawn(request wire.Spawn, started func(world int))
}

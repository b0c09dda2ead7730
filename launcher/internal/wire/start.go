package wire

import "github.com/gorun-hpc/gorun/internal/bootstrap"

// Start begins the envelope's step. The step joins the host's attempt, or begins a new one if the last has ended.
type Start struct {
	Layout         []byte `wire:"bulk"` // a packed Layout, the same bytes for every host
	Self           int    // this host's index into Layout.Hosts, or -1 if it has no rank
	Oversubscribed bool   // ranks outnumber this machine's CPUs
	Rendezvous     *Rendezvous
	Secret         []byte
	Fabric         bootstrap.Fabric
	Route          bool   // ranks are to be told the machine
	Machine        []byte // a description that stands in for the discovered one
	Ranks          []Rank
	Spawned        *Spawned
	// OffLimitGPUs are the positions of the GPUs on which a process of the job ends it, if someone else was there first.
	OffLimitGPUs []int
	// ShownGPUs are the positions of the idle GPUs that the ranks see besides their own, as under torchrun's flags.
	ShownGPUs []int
	// Programs holds those of Ranks, by index, in a job of more than MaxSetupPrograms.
	Programs map[int]Program
}

// A Rendezvous says where the ranks of a PyTorch or JAX job find each other.
type Rendezvous struct {
	JAX       bool
	Torchrun  bool
	Address   string // of rank 0's host
	Port      int    // free there
	Interface string // this host's toward Address; empty in a job of one host
	// AgentStore says that PyTorch's store is served by the agent of rank 0's host, and not by rank 0.
	AgentStore bool
}

// A Rank is one process to start.
type Rank struct {
	ID       int
	Program  int
	Env      []string
	Defaults []string // apply where the user set nothing
	CPUs     []int
	NUMA     []int
	GPUs     []GPU
	Stdin    bool
}

// A GPU is one of a rank's GPUs.
type GPU struct {
	Position int // in the host's topology.Machine
	UUID     string
}

// Wireup passes between an attempt's MPI servers and their hub, in both directions.
type Wireup struct {
	Data []byte `wire:"bulk"`
}

// UsesMPI names the first rank of a host to initialise MPI.
type UsesMPI struct{ Rank int }

// StoreRefused names the first other user whose connection PyTorch's store has refused.
type StoreRefused struct{ User int }

// ConnectUnanswered reports a rank that has waited long in MPI_Comm_connect.
type ConnectUnanswered struct {
	Rank int
	Port string
}

package option

import (
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// A PortRange holds the ports from Low to High. The zero value allows any.
type PortRange = hostnet.PortRange

// A Method is a way to start agents.
type Method string

// The methods.
const (
	MethodAuto    Method = "auto"    // Slurm in an allocation; else whichever of the others the site allows
	MethodSSH     Method = "ssh"     // the built-in client
	MethodOpenSSH Method = "openssh" // the system's client
	MethodSlurm   Method = "slurm"   // srun
	MethodLocal   Method = "local"   // every host's agent on this machine, as a rehearsal

	MethodPBS        Method = "pbs"     // pbs_tmrsh
	MethodLSF        Method = "lsf"     // blaunch
	MethodGridEngine Method = "sge"     // qrsh -inherit
	MethodKubectl    Method = "kubectl" // kubectl exec
)

// A Network carries Go ranks' messages between hosts.
type Network = bootstrap.Network

// The choices of network.
const (
	NetworkAuto = bootstrap.NetworkAuto // UCX if the program has it and every host has a live RDMA device
	NetworkTCP  = bootstrap.NetworkTCP
	NetworkUCX  = bootstrap.NetworkUCX
)

// MPI names the protocols by which MPI programs find each other.
type MPI string

// The choices of protocol.
const (
	MPIAuto MPI = "auto" // both
	MPIPMI  MPI = "pmi"  // MPICH and its family
	MPIPMIx MPI = "pmix" // Open MPI
	MPINone MPI = "none"
)

// Offers reports whether ranks get a protocol, which is MPIPMI or MPIPMIx.
func (m MPI) Offers(protocol MPI) bool { return m == "" || m == MPIAuto || m == protocol }

// Leftovers is a rule for processes that ranks start and do not wait for.
type Leftovers string

// The rules.
const (
	LeftoversAuto Leftovers = "auto" // the job waits for those that hold the ranks' output, and the others go on
	LeftoversEnd  Leftovers = "end"
	LeftoversWait Leftovers = "wait" // the job lasts until they have exited
	LeftoversKeep Leftovers = "keep" // they go on, with their standard output and error closed
)

// LetsThemRun reports whether such processes may outlive the ranks for as long as they like.
func (l Leftovers) LetsThemRun() bool {
	return l == LeftoversAuto || l == LeftoversWait || l == LeftoversKeep
}

// Show is how much of a plan is printed.
type Show int

// The amounts.
const (
	ShowSummary Show = iota // a line a host, if the job has GPUs
	ShowRanks               // a line a rank
	ShowNothing
)

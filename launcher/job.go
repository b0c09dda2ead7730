// Package launcher carries out a job: it starts an agent on each host, plans the ranks on what the
// agents find, starts them, and supervises them until nothing is left.
//
// A program that uses this package serves as its own agent, so its main must begin with [ServeIfAgent].
package launcher

import (
	"cmp"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Defaults for a Job's zero durations.
const (
	DefaultConnectTimeout   = 30 * time.Second
	DefaultGrace            = 10 * time.Second
	DefaultHeartbeatTimeout = 30 * time.Second
	DefaultStallWarning     = time.Minute
)

// A Job says what to run, and where. Only Programs and Placement are needed.
type Job struct {
	// Programs holds what to run for each of Placement's programs.
	Programs []Program
	// Placement asks for hosts, ranks, GPUs and CPUs. An empty ThisHost is filled in.
	Placement mapping.Request
	// Topology, if set, describes every host in place of discovery. It needs Offline or MethodLocal.
	Topology *topology.Machine
	// Offline makes Plan contact no host.
	Offline bool
	// MeasureBandwidth makes Check also time every link of every host.
	MeasureBandwidth bool

	// Method is how agents are started. The zero value means MethodAuto.
	Method Method
	// SSHConfig names a file to read in place of ~/.ssh/config.
	SSHConfig string
	// SSHCommand, if set, is the client and options that MethodOpenSSH runs, and implies that method.
	SSHCommand []string
	// NoSSHFallback keeps MethodAuto from using SSH within a scheduler's job, or after the site's own program has failed.
	NoSSHFallback bool
	// Agent is the path of gorun on the hosts. By default this program is used there, and sent where it is absent.
	Agent string
	// ConnectTimeout bounds each host's login, and then its discovery.
	ConnectTimeout time.Duration
	// Stage names files and directories to send, with the programs, to hosts that lack them.
	Stage []string
	// ReplaceStaged lets Stage change files that a running job from the same directory has staged.
	ReplaceStaged bool
	// AllowDifferentPrograms lets hosts run copies of a script or a program that differ.
	AllowDifferentPrograms bool

	// NoForwardEnv keeps this process's environment from the ranks.
	NoForwardEnv bool
	// Unset names variables that ranks get only from a Program's Env. A final * stands for any ending.
	Unset []string
	// Interfaces holds the names or CIDR prefixes of the networks that ranks may use, best first.
	// One that starts with ^ is ruled out.
	Interfaces []string
	// Ports bounds the TCP ports on which the launcher, its agents and Go ranks listen, and PyTorch's MASTER_PORT.
	Ports PortRange
	// Network is how Go ranks talk between hosts. The zero value means GORUN_NETWORK or, without that, NetworkAuto.
	Network Network
	// MPI is what MPI programs are offered. The zero value means MPIAuto.
	MPI MPI
	// Torch sets torchrun's variables.
	Torch bool
	// JAX sets what jax.distributed.initialize needs. It rules out Torch.
	JAX bool

	// Stdin is read for rank StdinRank; other ranks read nothing. A Read may still be waiting when Run returns.
	// Each attempt gets it from the start, and an error other than io.EOF fails the job.
	Stdin     io.Reader
	StdinRank int
	// Stdout and Stderr get the ranks' output in whole lines, and Stderr the launcher's notes. Nil discards.
	Stdout, Stderr io.Writer
	// MergeStderr makes each rank's standard error its standard output.
	MergeStderr bool
	// TagOutput and TimestampOutput start each line with its rank, and with the time.
	TagOutput, TimestampOutput bool
	// FoldOutput shows a line that several ranks print once, with their numbers. A line waits up to a second for that.
	FoldOutput bool
	// OutputRanks, unless nil, are the only ranks whose output goes to Stdout and Stderr.
	OutputRanks []int
	// OutputDir, if set, gets a copy of each rank's output in a file of its own, the launcher's notes and the verdict.
	// While another job writes there, they go to a new folder below it.
	OutputDir string
	// Profile, if set, names a file for a timeline of Go ranks' calls, as Chrome trace JSON. Stderr gets a summary.
	// A file that is neither empty nor an earlier trace is refused.
	Profile string
	// Show is how much of the plan goes to Stderr before the ranks start.
	Show Show
	// Verbose adds notes on how each host was reached, and why, and on the addresses that were chosen.
	Verbose bool

	// StopSignal, if set, ends a job by going to each rank's program alone. Its wrappers and workers get
	// SIGTERM once it has exited. Torch implies SIGTERM. Otherwise every process gets SIGTERM at once.
	StopSignal syscall.Signal
	// PassInterrupt makes SIGINT the stop signal of a job that SIGINT ends, as under torchrun.
	PassInterrupt bool
	// Leftovers is what becomes of processes that outlive a job that succeeded. The zero value means LeftoversAuto.
	Leftovers Leftovers
	// Grace lies between the request to end and SIGKILL. Negative means none.
	Grace time.Duration
	// HeartbeatTimeout is how long a host may be silent before it counts as lost. Negative means for ever.
	HeartbeatTimeout time.Duration
	// StallWarning is how long Go and Python ranks may wait before the wait is described. Negative means never.
	StallWarning time.Duration
	// HangTimeout, if positive, fails an attempt with status 124 once no rank has written output for that long.
	HangTimeout time.Duration
	// Timeout, if positive, ends the job with status 124.
	Timeout time.Duration
	// MaxRestarts is how often the whole job starts again after a rank fails.
	// With Placement.Spares or MinRanks it also does so after a host is lost.
	MaxRestarts int
	// RestartDelay is the pause before a restart. Negative means none, and 0 one that grows while attempts fail at once.
	RestartDelay time.Duration
	// KeepGoing lets the other ranks run on when one fails. The job's failure is still the first.
	KeepGoing bool
	// HandleSignals makes this process's signals act on the job: INT, TERM, HUP and QUIT end it,
	// USR1 and USR2 reach every rank's program, and TSTP suspends it. A signal for which signal.Ignored is true stays ignored.
	HandleSignals bool
}

// A Program is one command of a job.
type Program struct {
	// Args starts with the program: a path, or a name to find in the ranks' PATH.
	Args []string
	// Env holds NAME=VALUE entries to lay over the ranks' environment.
	Env []string
	// Dir is where ranks start, and must exist. By default it is this process's directory. A host without that
	// uses the home directory, unless Args name a file in it.
	Dir string
}

// A PortRange holds the ports from Low to High. The zero value allows any.
type PortRange struct{ Low, High uint16 }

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
type Network string

// The choices of network.
const (
	NetworkAuto Network = "auto" // UCX if the program has it and every host has a live RDMA device
	NetworkTCP  Network = "tcp"
	NetworkUCX  Network = "ucx"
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

// Leftovers is a rule for processes that ranks start and do not wait for.
type Leftovers string

// The rules.
const (
	LeftoversAuto Leftovers = "auto" // the job waits for those that hold the ranks' output, and the others go on
	LeftoversEnd  Leftovers = "end"
	LeftoversWait Leftovers = "wait" // the job lasts until they have exited
	LeftoversKeep Leftovers = "keep" // they go on, with their standard output and error closed
)

// Show is how much of a plan is printed.
type Show int

// The amounts.
const (
	ShowSummary Show = iota // a line a host, if the job has GPUs
	ShowRanks               // a line a rank
	ShowNothing
)

func (j Job) withDefaults() Job {
	j.Method = cmp.Or(j.Method, MethodAuto)
	j.Network = cmp.Or(j.Network, Network(os.Getenv(bootstrap.NetworkVariable)), NetworkAuto)
	j.MPI = cmp.Or(j.MPI, MPIAuto)
	j.Leftovers = cmp.Or(j.Leftovers, LeftoversAuto)
	j.ConnectTimeout = cmp.Or(j.ConnectTimeout, DefaultConnectTimeout)
	j.Grace = max(cmp.Or(j.Grace, DefaultGrace), 0)
	j.HeartbeatTimeout = max(cmp.Or(j.HeartbeatTimeout, DefaultHeartbeatTimeout), 0)
	j.StallWarning = max(cmp.Or(j.StallWarning, DefaultStallWarning), 0)
	j.Stdout = cmp.Or(j.Stdout, io.Discard)
	j.Stderr = cmp.Or(j.Stderr, io.Discard)
	j.Placement.Policy.Torch = j.Placement.Policy.Torch || j.Torch
	j.Torch = j.Placement.Policy.Torch
	if j.Torch { // a DataLoader whose workers die first takes the trainer with it
		j.StopSignal = cmp.Or(j.StopSignal, syscall.SIGTERM)
	}
	j.Placement = j.withGPUEnv()
	if j.Placement.ThisHost == "" {
		name, _ := os.Hostname()
		j.Placement.ThisHost = cmp.Or(name, "localhost")
	}
	return j
}

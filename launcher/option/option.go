// Package option holds a job's settings, in groups. Each group is passed whole to the part of gorun that follows it,
// so a field here and a row in the command's table of flags are enough to bring a new setting to the code that uses it.
// A zero field means the default.
package option

import (
	"syscall"
	"time"
)

// Defaults for durations that are zero.
const (
	DefaultConnectTimeout   = 30 * time.Second
	DefaultGrace            = 10 * time.Second
	DefaultHeartbeatTimeout = 30 * time.Second
	DefaultStallWarning     = time.Minute
)

// A Program is one command of a job.
type Program struct {
	// Args starts with the program: a path, or a name to find in the ranks' PATH.
	Args []string
	// Env holds NAME=VALUE entries to lay over the ranks' environment.
	Env []string
	// Dir is where ranks start, and must exist. By default it is this process's directory. A host without that
	// uses the home directory, unless Args would use a file in it.
	Dir string
}

// Connection says how to log in to hosts and start agents there.
type Connection struct {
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
}

// Ranks says what the ranks run with. Every agent gets it.
type Ranks struct {
	// Name, if set, names the job: in the user's list of jobs, and to other users as the holder of its GPUs.
	Name string

	// ReplaceStaged lets a job's Stage change files that a running job from the same directory has staged.
	ReplaceStaged bool
	// AllowDifferentPrograms lets hosts run copies of a script or a program that differ.
	AllowDifferentPrograms bool
	// SkipHostsLackingProgram makes a job that can do without hosts treat those that cannot run its programs as if they were down.
	SkipHostsLackingProgram bool

	// NoForwardEnv keeps this process's environment from the ranks.
	NoForwardEnv bool
	// Unset names variables that ranks get only from a Program's Env. A final * stands for any ending.
	Unset []string
	// AllowCleanEnv lets a wrapper, such as env -i or docker run, start a rank's program without the rank's variables.
	AllowCleanEnv bool
	// Interfaces holds the names or CIDR prefixes of the networks that ranks may use, best first.
	// One that starts with ^ is ruled out.
	Interfaces []string
	// Ports bounds the TCP ports on which the launcher, its agents and Go ranks listen, and PyTorch's MASTER_PORT.
	Ports PortRange
	// Network is how Go ranks talk between hosts. The zero value means GORUN_NETWORK or, without that, NetworkAuto.
	Network Network
	// MPI is what MPI programs are offered. The zero value means MPIAuto.
	MPI MPI
	// JAX sets what jax.distributed.initialize needs. It rules out the placement policy's Torch.
	JAX bool
	// Torchrun runs ranks as torchrun does, in a job whose placement policy has Torch. ${local_rank} in an argument is
	// replaced, and PyTorch's store outlives rank 0, unless the program chooses the store's address itself.
	Torchrun bool
	// TraceCollectives turns PyTorch's flight recorder on, and explains a hang by comparing the ranks' records.
	TraceCollectives bool
	// MergeStderr makes each rank's standard error its standard output.
	MergeStderr bool
}

// Output says what is shown of a job, and what is kept.
type Output struct {
	// TagOutput and TimestampOutput start each line with its rank, and with the time.
	TagOutput, TimestampOutput bool
	// FoldOutput shows a line that several ranks print once, with their numbers. A line waits up to a second for that.
	FoldOutput bool
	// TagByHost makes FoldOutput name hosts in place of ranks. It is for a job with one rank on each host.
	TagByHost bool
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
}

// Supervision says when a job ends or restarts, and how its processes are ended. Every agent gets it.
type Supervision struct {
	// StopSignal, if set, ends a job by going to each rank's program alone. Its wrappers and workers get
	// SIGTERM once it has exited. Torch implies SIGTERM. Otherwise every process gets SIGTERM at once, except
	// those that a program with a handler needs while it saves, such as its workers.
	StopSignal syscall.Signal
	// PassInterrupt makes SIGINT the stop signal of a job that SIGINT ends, as under torchrun and Hydra.
	// With Torchrun, SIGHUP and SIGQUIT likewise take the place of SIGTERM.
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
	// TimeLimit is like Timeout, but counts from the start of the first attempt's ranks, and so leaves out a wait for GPUs.
	TimeLimit time.Duration
	// MaxRestarts is how often the whole job starts again after a rank fails.
	// With Placement.Spares or MinRanks it also does so after a host is lost.
	MaxRestarts int
	// MaxRepeats, if positive, allows no further restart once that many attempts in a row have had the same error at the same place.
	MaxRepeats int
	// RestartDelay is the pause before a restart. Negative means none, and 0 one that grows while attempts fail at once.
	RestartDelay time.Duration
	// HealthCheck, if set, is a shell command that must succeed on each host that has ranks, before each attempt.
	// A job that cannot do without a host on which it fails is refused.
	HealthCheck string
	// UseFaultyGPUs gives out cards that need a reset or a replacement.
	UseFaultyGPUs bool
	// KeepGoing lets the other ranks run on when one fails. The job's failure is still the first.
	KeepGoing bool
}

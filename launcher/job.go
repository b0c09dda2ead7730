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

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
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
	Method option.Method
	// Stage names files and directories to send, with the programs, to hosts that lack them.
	Stage []string

	// Stdin is read for rank StdinRank; other ranks read nothing. A Read may still be waiting when Run returns.
	// Each attempt gets it from the start, and an error other than io.EOF fails the job.
	Stdin     io.Reader
	StdinRank int
	// Stdout and Stderr get the ranks' output in whole lines, and Stderr the launcher's notes. Nil discards.
	Stdout, Stderr io.Writer

	// HandleSignals makes this process's signals act on the job: INT, TERM, HUP and QUIT end it,
	// USR1 and USR2 reach every rank's program, and TSTP suspends it. A signal for which signal.Ignored is true stays ignored.
	HandleSignals bool

	// The other settings are grouped by the part of gorun that follows them.
	option.Connection
	option.Ranks
	option.Output
	option.Supervision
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

// The ways to start agents. [option.Method] describes them.
const (
	MethodAuto       = option.MethodAuto
	MethodSSH        = option.MethodSSH
	MethodOpenSSH    = option.MethodOpenSSH
	MethodSlurm      = option.MethodSlurm
	MethodLocal      = option.MethodLocal
	MethodPBS        = option.MethodPBS
	MethodLSF        = option.MethodLSF
	MethodGridEngine = option.MethodGridEngine
	MethodKubectl    = option.MethodKubectl
)

func (j Job) withDefaults() Job {
	j.Method = cmp.Or(j.Method, MethodAuto)
	j.Network = cmp.Or(j.Network, option.Network(os.Getenv(bootstrap.NetworkVariable)), option.NetworkAuto)
	j.MPI = cmp.Or(j.MPI, option.MPIAuto)
	j.Leftovers = cmp.Or(j.Leftovers, option.LeftoversAuto)
	j.ConnectTimeout = cmp.Or(j.ConnectTimeout, option.DefaultConnectTimeout)
	j.Grace = max(cmp.Or(j.Grace, option.DefaultGrace), 0)
	j.HeartbeatTimeout = max(cmp.Or(j.HeartbeatTimeout, option.DefaultHeartbeatTimeout), 0)
	j.StallWarning = max(cmp.Or(j.StallWarning, option.DefaultStallWarning), 0)
	j.Stdout = cmp.Or(j.Stdout, io.Discard)
	j.Stderr = cmp.Or(j.Stderr, io.Discard)
	if j.Placement.Policy.Torch { // a DataLoader whose workers die first takes the trainer with it
		j.StopSignal = cmp.Or(j.StopSignal, syscall.SIGTERM)
	}
	j.Placement = j.withGPUEnv()
	if j.Placement.ThisHost == "" {
		name, _ := os.Hostname()
		j.Placement.ThisHost = cmp.Or(name, "localhost")
	}
	return j
}

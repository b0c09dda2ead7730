// Package launcher carries out a job: it starts an agent on each host, plans the ranks on what the
// agents find, starts them, and supervises them until nothing is left.
//
// A program that uses this package serves as its own agent, so its main must begin with [ServeIfAgent].
package launcher

import (
	"io"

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

	// Method is how agents are started. The zero value means MethodAuto.
	Method option.Method
	// Stage names files and directories to send, with the programs, to hosts that lack them.
	Stage []string
	// Sync stages this process's directory, less .git and what git ignores.
	Sync bool
	// Fetch names files and directories to bring back when the job ends, from the hosts that do not share them.
	Fetch []string

	// Stdin is read for rank StdinRank; other ranks read nothing. A Read may still be waiting when Run returns.
	// Each attempt gets it from the start, and an error other than io.EOF fails the job.
	Stdin     io.Reader
	StdinRank int
	// Stdout and Stderr get the ranks' output in whole lines, and Stderr the launcher's notes. Nil discards.
	Stdout, Stderr io.Writer

	// HandleSignals makes this process's signals act on the job: INT, TERM, HUP and QUIT end it,
	// USR1 and USR2 reach every rank's program, and TSTP suspends it. A signal for which signal.Ignored is true stays ignored.
	HandleSignals bool
	// Record, unless nil, gets the job's states, plan and events. Only the gorun command sets it; see [BeginRecord].
	Record *Record

	// The other settings are grouped by the part of gorun that follows them.
	option.Connection
	option.Ranks
	option.Output
	option.Supervision
}

// A Program is one command of a job: its Args, and optionally its Env and Dir.
type Program = option.Program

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

// Package agent is the part of gorun that runs on each host. It describes the host, starts the ranks, relays their
// streams, and leaves nothing behind.
//
// Its state is nested. An agent is the process (agent.go). It serves a job, which is one connection to a launcher
// (job.go). A job has one attempt at a time (attempt.go), an attempt has steps (step.go), and a step has ranks
// (rank.go). An ending ends an attempt's processes (ending.go). Start reading at job.handle.
//
// An agent runs one job at a time, because a subreaper cannot tell which job an orphan belongs to, and because libpmix
// has one server for each process. Jobs that share a login therefore get agents of their own, from a relay (shared.go).
package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/guard"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/relay"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/storage"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// These mark a guard's child, which is the agent itself.
const (
	workerFlag        = "--gorun-worker"
	relayedWorkerFlag = "--gorun-relayed-worker"
)

// maxThreads keeps an agent small on a host with hundreds of CPUs.
const maxThreads = 4

// errKept says that the agent's remaining descendants are to go on running.
var errKept = errors.New("processes stay behind")

// Serve runs the guard or the agent and exits, if this process was started as one. Otherwise it returns.
func Serve() {
	var err error
	switch {
	case len(os.Args) == 3 && os.Args[1] == workerFlag:
		err = run(storage.Scratch(os.Args[2]), (*agent).serveLogin)
	case len(os.Args) == 3 && os.Args[1] == relayedWorkerFlag:
		err = run(storage.Scratch(os.Args[2]), (*agent).serveRelayedJobs)
	case len(os.Args) == 2 && os.Args[1] == relay.AgentFlag:
		err = guard.Run(relayedWorkerFlag)
	case remote.IsAgent(os.Args):
		err = guardLogin()
	default:
		return
	}
	if errors.Is(err, errKept) {
		os.Exit(guard.StatusKept)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// guardLogin is the first process of a login.
func guardLogin() error {
	if err := remote.Greet(); err != nil {
		return err
	}
	defer remote.FlushOutput()
	runtime.LockOSThread()
	addTimerSlack(agentSlack)
	return guard.Run(workerFlag)
}

// An agent holds the state that belongs to the process, and not to a job.
type agent struct {
	ctx  context.Context // ends when the agent is to exit, with the reason as its cause
	quit context.CancelCauseFunc

	isRelayed bool // it takes its jobs from a relay
	scratch   storage.Scratch
	quota     int // how many CPUs the agent's CPU set and cgroup allow
	lifeline  *guard.Lifeline
	signals   chan os.Signal // those that concern the job
	children  chan os.Signal // SIGCHLD, which the current attempt reads

	forkers     func() chan<- func()
	holdOwnFile func()

	hardware   hardware
	suspension suspension
	oomKills   oomCounter
	steps      atomic.Int32 // how many it has started, in all its jobs

	conn  atomic.Pointer[wire.AgentEnd] // the latest connection to a launcher
	job   atomic.Pointer[job]           // nil between jobs, and in a relay
	relay atomic.Pointer[relay.Relay]   // nil unless this process is one
}

// run makes this process an agent, and calls serve.
func run(scratch storage.Scratch, serve func(*agent) error) error {
	defer scratch.Remove()
	if err := proctree.Adopt(); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	runtime.SetDefaultGOMAXPROCS() // from the CPU set and the cgroup, whatever the user's variable says
	a := &agent{scratch: scratch, quota: runtime.GOMAXPROCS(0)}
	a.forkers, a.holdOwnFile = sync.OnceValue(a.startForkers), sync.OnceFunc(storage.HoldOwnFile)
	a.ctx, a.quit = context.WithCancelCause(context.Background())
	a.lifeline = guard.Inherited()
	a.signals, a.children = guard.CatchSignals()
	if a.quota > maxThreads {
		runtime.GOMAXPROCS(maxThreads)
	}
	return serve(a)
}

// serveLogin serves the job whose launcher is at the other end of standard input and output.
func (a *agent) serveLogin() error {
	login, err := newLoginStream(syscall.Stdin, guard.ToLauncher)
	if err != nil {
		return err
	}
	j := a.newJob(wire.NewAgentEnd(login, login))
	a.watchSignals()
	j.receiveUntilEnd()
	if request, ok := errors.AsType[relayRequest](context.Cause(j.ctx)); ok {
		return a.serveAsRelay(j.conn, request)
	}
	return j.finish()
}

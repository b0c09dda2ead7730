// Package agent is the part of gorun that runs on each host: it describes the host, starts the
// ranks, relays their streams, and leaves nothing behind.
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
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// workerFlag marks the guard's child.
const workerFlag = "--gorun-worker"

// maxThreads keeps an agent small on a host with hundreds of CPUs.
const maxThreads = 4

var errKept = errors.New("processes stay behind")

// Serve runs the guard or the agent and exits, if this process was started as one. Otherwise it returns.
func Serve() {
	var err error
	switch {
	case len(os.Args) == 3 && os.Args[1] == workerFlag:
		err = work(scratch(os.Args[2]))
	case remote.IsAgent(os.Args):
		err = guard()
	default:
		return
	}
	if errors.Is(err, errKept) {
		os.Exit(statusKept)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

type agent struct {
	conn     *wire.AgentEnd
	files    scratch
	quota    int
	children chan os.Signal // SIGCHLD, for the current attempt
	quit     chan string    // why the agent is to end
	parts    chan wire.FilePart
	spawner  func() *spawner

	guard          *os.File // the lifeline
	guardIsFull    bool     // it can be told of no more steps
	echoes         echoes
	keepsLeftovers atomic.Bool
	suspension     suspension
	sharing        sharing
	probes         probeListener
	recording      atomic.Pointer[recording]
	releaseCards   atomic.Pointer[func()] // nil unless the GPUs are held open

	// These are set before Ready is sent, and read only after it.
	setup  *wire.Setup
	credit *credit
	host   atomic.Pointer[host]

	mu      sync.Mutex
	attempt *attempt
	ending  bool
}

func work(files scratch) error {
	defer files.remove()
	if err := proctree.Adopt(); err != nil {
		return fmt.Errorf("becoming a subreaper: %w", err)
	}
	syscall.CloseOnExec(toLauncher)
	syscall.CloseOnExec(lifeline)
	runtime.SetDefaultGOMAXPROCS() // from the CPU set and the cgroup, whatever the user's variable says
	signals, children := catchSignals()
	a := &agent{
		conn:     wire.NewAgentEnd(os.Stdin, os.NewFile(toLauncher, "launcher")),
		guard:    os.NewFile(lifeline, "guard"),
		files:    files,
		quota:    runtime.GOMAXPROCS(0),
		children: children,
		quit:     make(chan string, 4),
		parts:    make(chan wire.FilePart),
		spawner:  sync.OnceValue(newSpawner),
	}
	if a.quota > maxThreads {
		runtime.GOMAXPROCS(maxThreads)
	}
	go a.receive()
	go a.followSlurmTask()
	go a.listenToGuard()
	go func() {
		for received := range signals {
			a.signalled(received.(syscall.Signal), directly)
		}
	}()

	a.end(<-a.quit)
	if a.keepsLeftovers.Load() {
		return errKept
	}
	return nil
}

// end stops the job's processes when the launcher cannot be relied on to ask for it.
func (a *agent) end(reason string) {
	a.conn.Send(wire.AgentFailure{Reason: reason})
	a.mu.Lock()
	a.ending = true
	running := a.attempt
	a.mu.Unlock()
	if running != nil {
		a.credit.abandon()
		// A suspended agent has no heartbeats to tell it how long it has been cut off. Other ranks may have
		// replaced these long ago, so they must not wake up and save an old state.
		running.stop(wire.Stop{Reason: reason, Now: a.suspension.holds()})
		time.AfterFunc(a.setup.Grace, running.hurry) // the launcher counts on that before it starts ranks elsewhere
		<-running.gone
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	a.conn.Flush(ctx)
}

func (a *agent) receive() {
	for {
		message, err := a.conn.Receive()
		if errors.Is(err, wire.ErrVersion) { // it can read no message of ours
			fmt.Fprintln(os.Stderr, "this agent is another version of gorun; update the file that --agent names, or leave that flag out")
		}
		if err != nil {
			a.quit <- "the connection to gorun was closed"
			return
		}
		a.handle(message)
	}
}

// handle acts on a message from the launcher. What may take long gets a goroutine.
func (a *agent) handle(envelope wire.Envelope[wire.ToAgent]) {
	running := a.attempt // only this goroutine writes it
	switch m := envelope.Message.(type) {
	case wire.Setup:
		a.setup, a.credit = &m, newCredit(a.conn, m.OutputWindow)
		a.conn.KeepAlive(m.HeartbeatTimeout, func() {
			a.quit <- fmt.Sprintf("no word from gorun for %v", m.HeartbeatTimeout)
		})
		go a.prepare()
	case wire.FilePart:
		a.parts <- m
	case wire.OpenProbePort:
		a.conn.Answer(envelope, a.probes.open(a.setup.Ports))
	case wire.CloseProbePort:
		a.probes.close()
	case wire.Probe:
		go func() { a.conn.Answer(envelope, wire.ProbeResults{Problems: probe(m)}) }()
	case wire.MeasureBandwidth:
		go func() { a.conn.Answer(envelope, flood(m)) }()
	case wire.FindPort:
		a.conn.Answer(envelope, freePort(a.setup.Ports))
	case wire.Rediscover:
		go func() { a.conn.Answer(envelope, a.surveyAgain()) }()
	case wire.QueryCode:
		go func() { a.conn.Answer(envelope, a.examine(m.Programs)) }()
	case wire.ReadHash:
		go func() { a.conn.Answer(envelope, wire.FileHash{Hash: code.Hash(context.Background(), m.File)}) }()
	case wire.FindResults:
		go func() { a.conn.Answer(envelope, a.findResults()) }()
	case wire.QueryUsage:
		go func() { a.conn.Answer(envelope, a.sharing.look()) }()
	case wire.Claim:
		go func() { a.conn.Answer(envelope, a.sharing.claim(m)) }()
	case wire.ReadClock:
		a.conn.Answer(envelope, wire.Clock{Now: profile.Now()})
	case wire.ReadProfile:
		go func() { a.conn.Answer(envelope, a.readProfile(m.Step)) }()
	case wire.ReleaseClaim:
		a.sharing.release()
	case wire.Start:
		a.begin(envelope.Step, m)
		a.releaseCardsSoon()
	case wire.Credit:
		a.credit.add(m.Bytes)
	case wire.LongCredit:
		a.credit.lend()
	case wire.Signal:
		a.signalled(m.Number, viaLauncher)
	case wire.Suspend:
		a.conn.Pause(true)
		a.suspension.begin()
	case wire.Resume:
		a.conn.Pause(false)
		a.conn.Send(wire.Resuming{Suspension: a.suspension.number()})
	case wire.Continue:
		if m.Suspension == a.suspension.number() {
			a.suspension.end()
		}
	default:
		if running != nil {
			running.handle(envelope)
		}
	}
}

// begin starts a step, in the attempt that is under way or else in a new one.
func (a *agent) begin(id int, start wire.Start) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ending {
		return
	}
	if a.attempt == nil || isClosed(a.attempt.gone) {
		a.attempt = newAttempt(a)
		go a.attempt.run()
	}
	if err := a.attempt.add(id, start); err != nil {
		a.quit <- err.Error()
	}
}

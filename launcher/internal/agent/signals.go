package agent

import (
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// echoWindow is how soon a signal that also comes by another way counts as the same one.
	echoWindow = time.Second
	// sweepTime is how long Slurm may take to signal all of a step's processes, where it does that.
	sweepTime = 250 * time.Millisecond
)

// A way is how a signal came to the agent.
type way int

const (
	viaLauncher way = iota
	viaGuard        // which is Slurm's task: proctrack/pgid and proctrack/cgroup signal nothing below it
	directly        // as under proctrack/linuxproc, which signals the ranks too
)

// catchSignals returns the signals that concern the job, and the news of children.
func catchSignals() (signals, children chan os.Signal) {
	signals, children = make(chan os.Signal, 16), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	signal.Notify(children, syscall.SIGCHLD)
	// Caught and not ignored, because ranks would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE, syscall.SIGTTOU)
	return signals, children
}

// listenToGuard takes the signals that the guard got, each as a byte, until it is gone.
func (a *agent) listenToGuard() {
	number := make([]byte, 1)
	for {
		if _, err := a.guard.Read(number); err != nil {
			a.quit <- "gorun's guard process was killed"
			return
		}
		a.signalled(syscall.Signal(number[0]), viaGuard)
	}
}

// underSlurm reports whether slurmd started this process or an ancestor. A login by SSH lacks the variable.
func underSlurm() bool { return os.Getenv("SLURM_TASK_PID") != "" }

// signalled acts on a signal, without blocking. Under Slurm each is meant for the ranks.
func (a *agent) signalled(number syscall.Signal, by way) {
	switch {
	case underSlurm():
		if wire.IsEnding(number) {
			a.conn.Send(wire.Preempted{Signal: number})
		}
		if by == directly {
			a.passOn(number, by)
		} else {
			time.AfterFunc(sweepTime, func() { a.passOn(number, by) })
		}
	case by == viaLauncher:
		a.passOn(number, by)
	case wire.IsEnding(number):
		go func() { a.quit <- "gorun's agent got " + unix.SignalName(number) }()
	}
}

func (a *agent) passOn(number syscall.Signal, by way) {
	a.mu.Lock()
	running := a.attempt
	a.mu.Unlock()
	switch {
	case a.echoes.repeats(number, by) || running == nil:
	case wire.IsEnding(number):
		running.warn(number, by == directly)
	case by != directly:
		tree := proctree.Scan()
		for _, r := range running.allRanks() {
			if first, ok := r.first(); ok {
				send(tree.Recipients(first, number), number)
			}
		}
	}
}

func send(to []proctree.Process, number syscall.Signal) {
	for _, p := range to {
		_ = syscall.Kill(p.PID, number)
	}
}

// echoes remembers the latest arrival of each signal.
type echoes struct {
	mu     sync.Mutex
	latest [32]struct {
		at time.Time
		by way
	}
}

func (e *echoes) repeats(number syscall.Signal, by way) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	latest := &e.latest[number]
	if latest.by != by && time.Since(latest.at) < echoWindow {
		return true
	}
	latest.at, latest.by = time.Now(), by
	return false
}

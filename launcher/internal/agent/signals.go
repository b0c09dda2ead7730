package agent

import (
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/slurmenv"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// duplicateWindow is how soon a signal that also comes from another source counts as the same one.
	duplicateWindow = time.Second
	// slurmSignalTime is how long Slurm may take to signal all of a step's processes, where it does that.
	slurmSignalTime = 250 * time.Millisecond
	// taskInterval is how often the state of Slurm's task is read. Only the task's parent could wait for a change.
	taskInterval = 200 * time.Millisecond
)

// A signalSource is how a signal came to the agent.
type signalSource int

const (
	fromLauncher signalSource = iota
	fromGuard                 // the guard is Slurm's task, and proctrack/pgid and proctrack/cgroup signal nothing below it
	fromKernel                // the agent itself was signalled, as under proctrack/linuxproc, which signals the ranks too
)

// watchSignals starts to act on the signals that the agent and its guard get, and on the guard's death.
func (a *agent) watchSignals() {
	go func() {
		for received := range a.signals {
			a.handleSignal(received.(syscall.Signal), fromKernel)
		}
	}()
	go func() {
		for {
			number, err := a.lifeline.NextSignal()
			if err != nil {
				a.quit(errors.New("gorun's guard process was killed"))
				return
			}
			a.handleSignal(number, fromGuard)
		}
	}()
	if slurmenv.UnderTask() {
		go a.followSlurmTask()
	}
}

// underSlurm reports whether slurmd started this process or an ancestor. A login by SSH lacks the variable.
func underSlurm() bool { return os.Getenv("SLURM_TASK_PID") != "" }

// handleSignal acts on a signal, without blocking. Under Slurm every signal is meant for the ranks.
func (a *agent) handleSignal(number syscall.Signal, source signalSource) {
	j, r := a.job.Load(), a.relay.Load()
	switch {
	case underSlurm() && j != nil:
		j.handleSlurmSignal(number, source)
	case underSlurm():
		if r != nil && source == fromGuard {
			r.Signal(number)
		}
	case source == fromLauncher:
		j.signalRanks(number, source)
	case wire.IsEnding(number):
		a.quit(errors.New("gorun's agent got " + unix.SignalName(number)))
	}
}

func (j *job) handleSlurmSignal(number syscall.Signal, source signalSource) {
	j.conn.Send(wire.Signalled{Signal: number})
	if source == fromKernel {
		j.signalRanks(number, source)
		return
	}
	// Slurm may be about to signal every process itself, and then this one is a duplicate.
	time.AfterFunc(slurmSignalTime, func() { j.signalRanks(number, source) })
}

// signalRanks makes sure that each rank's program gets a signal once.
func (j *job) signalRanks(number syscall.Signal, source signalSource) {
	j.mu.Lock()
	latest := j.attempt
	j.mu.Unlock()
	isDuplicate := j.recentSignals.add(number, source)
	if !isDuplicate && latest != nil {
		// A rank may be running, and may have set its handler, before the agent has learnt its process id.
		latest.afterStarts(func() { latest.signalPrograms(number, source) })
	}
}

func (t *attempt) signalPrograms(number syscall.Signal, source signalSource) {
	switch {
	case wire.IsEnding(number):
		t.preemption.begin(t.allRanks(), number, source == fromKernel)
	case source != fromKernel:
		tree := proctree.Scan()
		var recipients []proctree.Process
		for _, r := range t.allRanks() {
			if first, ok := r.first(); ok {
				recipients = append(recipients, tree.Recipients(first, number)...)
			}
		}
		mayAct := func(p proctree.Process) bool { return !p.Ignores(number) }
		if source == fromLauncher && slices.ContainsFunc(recipients, mayAct) {
			t.job.conn.Send(wire.Signalled{Signal: number}) // first, so that it arrives before any exit that it causes
		}
		proctree.SignalEach(recipients, number)
	}
}

// recentSignals remembers the latest arrival of each signal.
type recentSignals struct {
	mu     sync.Mutex
	latest [32]struct {
		at     time.Time
		source signalSource
	}
}

// add records a signal, unless it has just come from another source.
func (r *recentSignals) add(number syscall.Signal, source signalSource) (isDuplicate bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	latest := &r.latest[number]
	if latest.source != source && time.Since(latest.at) < duplicateWindow {
		return true
	}
	latest.at, latest.source = time.Now(), source
	return false
}

// followSlurmTask suspends the ranks for as long as the task that this agent descends from is stopped. Slurm may
// stop nothing else. The task is the guard or the launcher, so no heartbeats come meanwhile.
func (a *agent) followSlurmTask() {
	wasStopped := false
	for range time.Tick(taskInterval) {
		stopped := slurmenv.TaskIsStopped()
		if stopped == wasStopped {
			continue
		}
		wasStopped = stopped
		if conn := a.conn.Load(); conn != nil {
			conn.Pause(stopped)
		}
		switch {
		case a.relay.Load() != nil: // each of its agents follows the task itself
		case stopped:
			a.suspension.begin()
		default:
			a.suspension.end()
		}
	}
}

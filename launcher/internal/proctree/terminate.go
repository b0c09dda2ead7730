package proctree

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
)

// exitTime is how long a process that ends by itself, such as a filter or a runner, may take to do so once its work is over.
const exitTime = 2 * time.Second

// A Terminator sends SIGTERM once to descendants. It puts that off for the processes that a program needs while it saves.
// It also does so for filters, such as tee and gzip, which end by themselves with their input: to signal them together
// with the program would lose its last lines, or leave a damaged file.
type Terminator struct {
	inputPipes     []string
	workerDeadline time.Time
	signalled      signalledGroups
	delayed        map[Process]*delay
}

// A delay says for how long a process's SIGTERM is put off.
type delay struct {
	isNeeded func() bool
	linger   time.Duration // how long it may stay after that
	isFilter bool          // its descendants get the signal with it
	suspends bool          // it must not run meanwhile
	dueAt    time.Time     // zero while it is needed
}

// NewTerminator returns a Terminator for processes that will be killed after grace. inputPipes names the pipes that
// carry the job's own input. A process that reads one of those does not count as a filter.
func NewTerminator(inputPipes []string, grace time.Duration) *Terminator {
	return &Terminator{
		inputPipes:     inputPipes,
		workerDeadline: jobclock.Now().Add(grace / 2), // a program that waits for its workers to end has the other half to save
		signalled:      signalledGroups{},
		delayed:        map[Process]*delay{},
	}
}

// Skip records that a process group needs no signal, as it has had one already.
func (t *Terminator) Skip(group int) { t.signalled[group] = true }

// SuspendWrappers suspends the scripts and drivers from first down that wait for one of the recipients of a signal, and
// reports whether there are any. Each is terminated once those below it have exited. It would otherwise take their exit
// for the end of their work, and go on to its next step.
func (t *Terminator) SuspendWrappers(tree Tree, first Process, recipients []Process) (found bool) {
	for _, p := range append(tree.Below(first.PID), first) {
		awaited := slices.DeleteFunc(tree.Below(p.PID), func(below Process) bool { return !slices.Contains(recipients, below) })
		if len(awaited) > 0 && !slices.Contains(recipients, p) && !p.is(singleRunners) {
			_ = syscall.Kill(p.PID, syscall.SIGSTOP)
			t.delayed[p], found = &delay{isNeeded: anyIsAlive(awaited), suspends: true}, true
		}
	}
	return found
}

// ResumeOthers resumes the processes that were stopped when the tree was read, apart from those that must stay so.
func (t *Terminator) ResumeOthers(tree Tree) {
	staysSuspended := map[int]bool{}
	for p, d := range t.delayed {
		staysSuspended[p.PID] = d.suspends
	}
	SignalEach(slices.DeleteFunc(tree.Below(os.Getpid()), func(p Process) bool { return p.State != 'T' || staysSuspended[p.PID] }), syscall.SIGCONT)
}

// Groups terminates the process groups that these descendants are in.
func (t *Terminator) Groups(tree Tree, processes []Process) {
	members := map[int][]Process{}
	for _, p := range tree.Below(os.Getpid()) {
		members[p.Group] = append(members[p.Group], p)
	}
	forSaving := tree.delaysForSaving(processes, t.workerDeadline)
	for _, p := range processes {
		if !t.signalled[p.Group] {
			t.terminateGroup(p.Group, members[p.Group], forSaving)
		}
	}
}

// Rest terminates all the other descendants.
func (t *Terminator) Rest() {
	// The second pass finds those that moved to a new group during the first.
	for range 2 {
		tree := Scan()
		t.Groups(tree, tree.Below(os.Getpid()))
	}
}

func (t *Terminator) terminateGroup(group int, members []Process, forSaving delays) {
	// A filter can have any name. Once the group's leader has exited, whatever reads a pipe is taken for one.
	hasLeader := slices.ContainsFunc(members, func(p Process) bool { return p.PID == group && !p.exiting })
	var others, stopped []Process
	for _, p := range members {
		d, isNeeded := forSaving[p.PID]
		switch {
		case isNeeded:
			t.delayed[p] = &d
		case t.readsPipe(p) && (!hasLeader || p.is(filters)):
			t.delayed[p] = &delay{isNeeded: p.inputHasWriter, linger: exitTime, isFilter: true}
		default:
			others = append(others, p)
		}
		if d.suspends {
			_ = syscall.Kill(p.PID, syscall.SIGSTOP)
		} else if p.State == 'T' {
			stopped = append(stopped, p)
		}
	}
	if len(others) == len(members) {
		t.signalled.send(group, syscall.SIGTERM, syscall.SIGCONT)
		return
	}
	t.Skip(group)
	SignalEach(others, syscall.SIGTERM)
	SignalEach(stopped, syscall.SIGCONT) // and no others, since Apptainer would pass it on to a suspended shell
}

// Overdue terminates the processes whose delay is over. Call it regularly.
func (t *Terminator) Overdue() {
	for p, d := range t.delayed {
		if d.dueAt.IsZero() && !d.isNeeded() {
			d.dueAt = jobclock.Now().Add(d.linger)
		}
		if d.dueAt.IsZero() || jobclock.Until(d.dueAt) > 0 {
			continue
		}
		delete(t.delayed, p)
		switch {
		case !p.Alive():
		case d.isFilter:
			SignalEach(append(Scan().Below(p.PID), p), syscall.SIGTERM)
		default:
			_ = syscall.Kill(p.PID, syscall.SIGTERM)
			_ = syscall.Kill(p.PID, syscall.SIGCONT)
		}
	}
}

// SignalEach sends a signal to these processes alone, and not to their groups.
func SignalEach(processes []Process, signal syscall.Signal) {
	for _, p := range processes {
		_ = syscall.Kill(p.PID, signal)
	}
}

func (t *Terminator) readsPipe(p Process) bool {
	input, _ := os.Readlink(p.file("fd/0"))
	return strings.HasPrefix(input, "pipe:") && !slices.Contains(t.inputPipes, input)
}

// inputHasWriter reports whether more data may come on the process's standard input. It reads none.
func (p Process) inputHasWriter() bool {
	if input, _ := os.Readlink(p.file("fd/0")); !strings.HasPrefix(input, "pipe:") {
		return false
	}
	fd, err := unix.Open(p.file("fd/0"), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return HasWriter(fd)
}

// killTimeout is how long a process may outlive SIGKILL, as one does that is stuck in a driver or on a dead file server.
const killTimeout = 30 * time.Second

// KillAll kills descendants until reap finds no child left, and reports whether it got that far. children yields SIGCHLD.
func KillAll(reap func() (left bool), children <-chan os.Signal) bool {
	giveUp := time.Now().Add(killTimeout)
	for reap() {
		if time.Now().After(giveUp) {
			return false
		}
		killed := signalledGroups{}
		for _, p := range Descendants() { // a later round finds those that are born meanwhile
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
			killed.send(p.Group, syscall.SIGKILL)
		}
		for again := time.After(100 * time.Millisecond); again != nil && reap(); {
			select {
			case <-children:
			case <-again:
				again = nil
			}
		}
	}
	return true
}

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

// drainTime is how long a filter may go on after the end of its input.
const drainTime = 2 * time.Second

// A Terminator sends SIGTERM once to descendants. It puts that off for filters, such as tee and gzip, which end by themselves
// with their input: to signal them together with the program would lose its last lines, or leave a damaged file.
type Terminator struct {
	inputPipes []string
	signalled  signalledGroups
	filters    map[Process]time.Time // when each one's input was seen to have ended, or zero
}

// NewTerminator returns a Terminator. inputPipes names the pipes that carry the job's own input. A process that reads
// one of those does not count as a filter.
func NewTerminator(inputPipes []string) *Terminator {
	return &Terminator{inputPipes: inputPipes, signalled: signalledGroups{}, filters: map[Process]time.Time{}}
}

// Skip records that a process group has been signalled by someone else.
func (t *Terminator) Skip(group int) { t.signalled[group] = true }

// Groups terminates the process groups that these descendants are in.
func (t *Terminator) Groups(tree Tree, processes []Process) {
	members := map[int][]Process{}
	for _, p := range tree.Below(os.Getpid()) {
		members[p.Group] = append(members[p.Group], p)
	}
	for _, p := range processes {
		if !t.signalled[p.Group] {
			t.terminateGroup(p.Group, members[p.Group])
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

func (t *Terminator) terminateGroup(group int, members []Process) {
	// A filter can have any name. Once the group's leader has exited, whatever reads a pipe is taken for one.
	hasLeader := slices.ContainsFunc(members, func(p Process) bool { return p.PID == group && !p.exiting })
	var others []Process
	for _, p := range members {
		if t.readsPipe(p) && (!hasLeader || p.is(filters)) {
			t.filters[p] = time.Time{}
		} else {
			others = append(others, p)
		}
	}
	if len(others) == len(members) {
		t.signalled.send(group, syscall.SIGTERM, syscall.SIGCONT)
		return
	}
	SignalEach(others, syscall.SIGTERM)
	t.signalled.send(group, syscall.SIGCONT)
}

// OverdueFilters terminates the filters that have outlived their input by drainTime. Call it regularly.
func (t *Terminator) OverdueFilters() {
	for filter, endedAt := range t.filters {
		switch {
		case !filter.Alive():
			delete(t.filters, filter)
		case endedAt.IsZero():
			if !filter.inputHasWriter() {
				t.filters[filter] = jobclock.Now()
			}
		case jobclock.Since(endedAt) >= drainTime:
			delete(t.filters, filter)
			SignalEach(append(Scan().Below(filter.PID), filter), syscall.SIGTERM)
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

package stackreader

import (
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// maxThreads is the most threads of a process that are read.
const maxThreads = 1024

var errRunning = errors.New("it is running")

// A task is a thread as /proc shows it.
type task struct {
	pid, id     int
	namespaceID int // its id in its own PID namespace, which is the one that the program knows
	name        string
	state       stack.State
}

func (t task) readFile(name string) (string, error) {
	text, err := os.ReadFile("/proc/" + strconv.Itoa(t.pid) + "/task/" + strconv.Itoa(t.id) + "/" + name)
	return string(text), err
}

// readTask gives a thread that no longer exists the state Exiting.
func readTask(pid, id int) task {
	t := task{pid: pid, id: id, namespaceID: id, state: stack.Exiting}
	status, _ := t.readFile("status")
	for line := range strings.Lines(status) {
		switch key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":\t"); key {
		case "Name":
			t.name = value
		case "State":
			t.state = parseState(value[:1])
		case "NSpid":
			t.namespaceID, _ = strconv.Atoi(value[strings.LastIndexByte(value, '\t')+1:])
			return t
		}
	}
	return t
}

func parseState(letter string) stack.State {
	switch letter {
	case "T", "t":
		return stack.Stopped
	case "D":
		return stack.Uninterruptible
	case "R":
		return stack.Running
	case "S", "I":
		return stack.Sleeping
	}
	return stack.Exiting
}

// StateOf sums up the states of all threads of some processes. It returns the one that best explains a hang.
func StateOf(pids ...int) stack.State {
	seen := map[stack.State]bool{}
	for _, pid := range pids {
		tasks, _ := liveTasks(pid)
		for _, t := range tasks {
			seen[t.state] = true
		}
	}
	for _, state := range []stack.State{stack.Stopped, stack.Uninterruptible, stack.Running, stack.Sleeping} {
		if seen[state] {
			return state
		}
	}
	return stack.Exiting
}

// liveTasks returns the threads of a process that have not exited, the main one first.
// complete is false if the process has more than maxThreads.
func liveTasks(pid int) (tasks []task, complete bool) {
	ids := append([]int{pid}, slices.DeleteFunc(proctree.Threads(pid), func(id int) bool { return id == pid })...)
	slices.Sort(ids[1:])
	for _, id := range ids[:min(len(ids), maxThreads)] {
		if t := readTask(pid, id); t.state != stack.Exiting {
			tasks = append(tasks, t)
		}
	}
	return tasks, len(ids) <= maxThreads
}

// A position is where a thread entered the kernel.
type position struct {
	call             string // the system call and its arguments
	stackPointer, pc uint64
}

// blockedAt returns the position of a thread that is asleep or stopped. For any other it returns errRunning.
func (t task) blockedAt() (position, error) {
	text, err := t.readFile("syscall")
	if err != nil {
		return position{}, err
	}
	fields := strings.Fields(text)
	if len(fields) < 3 {
		return position{}, errRunning
	}
	p := position{call: text}
	p.stackPointer, _ = strconv.ParseUint(fields[len(fields)-2], 0, 64)
	p.pc, _ = strconv.ParseUint(fields[len(fields)-1], 0, 64)
	if p.pc == 0 {
		return position{}, errExited
	}
	return p, nil
}

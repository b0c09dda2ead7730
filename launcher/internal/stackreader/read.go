// Package stackreader reads the stacks of other processes, without stopping or signalling them.
//
// [Read] lists a process's threads from /proc. It takes their Python frames from package python, and their native
// frames from package addrspace, which unwinds from whatever registers the kernel gives without a stop.
package stackreader

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/python"
)

const (
	// maxFrames is the most Python frames of a thread that are read, and also the most native ones.
	maxFrames = 256
	// uninterruptibleTimeout is how long Read waits for a process that stays in uninterruptible sleep.
	uninterruptibleTimeout = 500 * time.Millisecond
)

var (
	errTimeout         = errors.New("reading it took too long; its host is overloaded, or its files are on a server that does not answer")
	errUninterruptible = errors.New("it is in uninterruptible sleep, as on a disk, a file server or a driver")
	errExited          = errors.New("it has exited")
)

// activeReads maps the id of each process that is being read to a channel that is closed when the read ends.
// Only one read of a process runs at a time, so that reads that hang do not pile up.
var activeReads sync.Map

// Read returns the stacks of a process, which under Yama must be a descendant of this one.
// When ctx ends, it returns what it has found so far.
func Read(ctx context.Context, pid int, depth stack.Depth) stack.Process {
	main := readTask(pid, pid)
	var latest atomic.Pointer[stack.Process]
	latest.Store(&stack.Process{PID: pid, Name: main.name, State: main.state})
	done := make(chan struct{})
	// The read has a goroutine of its own, because any access to a process's memory or files can block for ever.
	go func() {
		defer close(done)
		if !awaitTurn(ctx, pid, done) {
			return
		}
		defer activeReads.Delete(pid)
		// The memory is another program's and may hold anything. A bug in parsing it must not end the agent, and so the job.
		defer func() {
			if bug := recover(); bug != nil {
				p := *latest.Load()
				p.Missing = fmt.Sprintf("gorun's stack reader failed (%v); please report this", bug)
				latest.Store(&p)
			}
		}()
		readProcess(ctx, pid, depth, latest.Store)
	}()
	awaitRead(ctx, main, done)
	p := *latest.Load()
	if p.Threads == nil && p.Missing == "" {
		p.Missing = errTimeout.Error()
		if readTask(pid, pid).state == stack.Uninterruptible {
			p.Missing = errUninterruptible.Error()
		}
	}
	return p
}

// awaitRead waits for done, but gives up early on a process that stays in uninterruptible sleep.
func awaitRead(ctx context.Context, main task, done <-chan struct{}) {
	var recheck <-chan time.Time
	if main.state == stack.Uninterruptible {
		recheck = time.After(uninterruptibleTimeout)
	}
	for {
		select {
		case <-done:
			return
		case <-ctx.Done():
			return
		case <-recheck:
			if readTask(main.pid, main.id).state == stack.Uninterruptible {
				return
			}
		}
	}
}

// awaitTurn enters done in activeReads as soon as no other read of the process runs. It returns false if ctx ends first.
func awaitTurn(ctx context.Context, pid int, done chan struct{}) bool {
	for {
		earlier, busy := activeReads.LoadOrStore(pid, done)
		if !busy {
			return true
		}
		select {
		case <-earlier.(chan struct{}):
		case <-ctx.Done():
			return false
		}
	}
}

// readProcess publishes what it has found after each stage, in case the next one hangs.
func readProcess(ctx context.Context, pid int, depth stack.Depth, publish func(*stack.Process)) {
	p := stack.Process{PID: pid, Name: readTask(pid, pid).name, State: stack.Exiting}
	defer func() { publish(&p) }()
	tasks, complete := liveTasks(pid)
	switch {
	case len(tasks) == 0:
		p.Missing = errExited.Error()
		return
	case !complete:
		p.Missing = fmt.Sprintf("it has more than %d threads", maxThreads)
	case tasks[0].id != pid:
		p.Missing = "its main thread has exited"
	}
	p.State = tasks[0].state
	space, err := addrspace.Open(tasks[0].id)
	var interpreter *python.Interpreter
	if err == nil {
		interpreter, err = python.Find(space)
	}
	if err != nil && (depth == stack.PythonOnly || !errors.Is(err, python.ErrAbsent)) {
		p.Missing = explain(err)
	}
	// An error from the kernel means that the process cannot be read at all.
	if err != nil && (depth == stack.PythonOnly || errors.As(err, new(syscall.Errno))) {
		return
	}
	threads := make([]stack.Thread, len(tasks))
	for i, t := range tasks {
		threads[i] = stack.Thread{ID: t.id, Name: t.name, State: t.state}
	}
	var interpreterFile string
	if interpreter != nil {
		p.Python, interpreterFile = interpreter.Version, interpreter.File
		found, err := interpreter.Threads(ctx, maxFrames)
		if err != nil {
			p.Missing = explain(err)
		}
		p.SignalPending = interpreter.HasPendingSignal(found)
		threads = addPython(threads, tasks, found)
		p.Threads = mergeIdentical(slices.DeleteFunc(slices.Clone(threads), isEmpty))
	}
	if depth == stack.PythonOnly {
		if p.Threads == nil && p.Missing == "" {
			p.Missing = "none of its threads is in Python code"
		}
		return
	}
	publish(new(p))
	addNative(ctx, threads, tasks, space, interpreterFile)
	p.Threads = mergeIdentical(threads)
}

func isEmpty(t stack.Thread) bool { return t.Frames == nil && t.Missing == "" }

// addPython puts Python frames into the threads. Each task belongs to the thread with the same index.
// A Python thread that matches no task is appended, without an id.
func addPython(threads []stack.Thread, tasks []task, found []python.Thread) []stack.Thread {
	for _, source := range found {
		i := slices.IndexFunc(tasks, func(t task) bool { return t.namespaceID == source.ID })
		// After a fork, some versions of Python still have the parent's id for what is now the main thread.
		if i < 0 && tasks[0].id == tasks[0].pid && tasks[0].namespaceID == source.LibcID {
			i = 0
		}
		if i < 0 || !isEmpty(threads[i]) {
			i = len(threads)
			threads = append(threads, stack.Thread{Missing: "gorun cannot tell which thread this is; it may have exited"})
		}
		t := &threads[i]
		t.HoldsGIL, t.Frames, t.Variables = source.HoldsGIL, source.Frames, source.Variables
		if source.Err != nil {
			t.Missing = explain(source.Err)
		}
	}
	return threads
}

// mergeIdentical lists threads that have the same state and frames once, with a count. The first thread is never merged.
func mergeIdentical(threads []stack.Thread) []stack.Thread {
	var kept []stack.Thread
	for _, t := range threads {
		twin := slices.IndexFunc(kept[min(1, len(kept)):], func(k stack.Thread) bool {
			return k.State == t.State && k.HoldsGIL == t.HoldsGIL && k.Missing == t.Missing && slices.Equal(k.Frames, t.Frames)
		})
		if twin >= 0 {
			kept[1+twin].Others++
			kept[1+twin].TimeLeft = min(kept[1+twin].TimeLeft, t.TimeLeft)
		} else {
			kept = append(kept, t)
		}
	}
	return kept
}

// explain turns an error into words that can follow "because".
func explain(err error) string {
	switch {
	case errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.ENOSYS):
		return "the kernel does not let gorun read it: it is setuid or not dumpable, kernel.yama.ptrace_scope is above 1, or a container forbids ptrace"
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH):
		return errExited.Error()
	case errors.Is(err, context.DeadlineExceeded):
		return errTimeout.Error()
	case errors.Is(err, syscall.EFAULT):
		return "its memory changed while it was read"
	}
	return err.Error()
}

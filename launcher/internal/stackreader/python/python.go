// Package python reads the frames of a CPython interpreter that is running in another process.
package python

import (
	"context"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"runtime"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
)

const (
	// maxAttempts is how often a read is tried. The interpreter keeps running, and may free what is being read.
	maxAttempts = 10
	// maxStates limits the number of interpreter and thread states that are followed, in case their lists form a cycle.
	maxStates = 4096
)

var (
	// ErrAbsent says that a process has no interpreter.
	ErrAbsent       = errors.New("it runs no Python that gorun can find")
	errInconsistent = errors.New("its Python frames kept changing while they were read, or are damaged")
)

// An Interpreter is CPython in one process.
type Interpreter struct {
	Version string // such as "3.12"
	File    string // the program or library that it is in

	layout   layout
	runtime  uint64
	codeType uint64
	memory   *addrspace.Memory
}

// A Thread is a thread for which the interpreter has a state.
type Thread struct {
	ID        int // the kernel's, as the process's own namespace numbers it
	LibcID    int // the same id according to glibc, which corrects it after a fork; meaningless with another C library
	HoldsGIL  bool
	Frames    []stack.Frame // the innermost first
	Variables uint32        // see stack.Thread
	Err       error         // why some or all of them are missing

	state uint64
}

// Find returns a process's interpreter.
func Find(space *addrspace.Space) (*Interpreter, error) {
	symbols, home, err := space.Exports("libpython", "_PyRuntime", "PyCode_Type", "Py_Version", "Py_NewRef", "_PyEval_EvalFrameDefault")
	if err != nil {
		return nil, err
	}
	in := &Interpreter{File: home, runtime: symbols["_PyRuntime"], codeType: symbols["PyCode_Type"], memory: space.Memory()}
	minor := 10 // Py_Version exists from 3.11 on, and Py_NewRef from 3.10 on.
	switch {
	case in.codeType == 0:
		return nil, ErrAbsent
	case in.runtime == 0:
		return nil, errors.New("its Python does not export _PyRuntime, through which gorun finds the frames")
	case symbols["Py_Version"] != 0:
		minor = in.memory.Int(symbols["Py_Version"]) >> 16 & 0xff
	case symbols["Py_NewRef"] == 0:
		return nil, errors.New("its Python is older than 3.10, the first that gorun reads")
	}
	in.Version = fmt.Sprintf("3.%d", minor)
	in.layout, err = layoutOf(minor, in.memory, in.runtime)
	if err != nil {
		return nil, fmt.Errorf("it runs Python %s, and %w", in.Version, err)
	}
	return in, nil
}

// Threads returns the threads that are in Python code, the newest first, with at most limit frames each.
func (in *Interpreter) Threads(ctx context.Context, limit int) ([]Thread, error) {
	var all, inPython []Thread
	if !in.retry(func() (consistent bool) { all, consistent = in.listThreads(); return consistent }) {
		return nil, errInconsistent
	}
	for _, t := range all {
		if err := ctx.Err(); err != nil {
			return inPython, err
		}
		variables := crc32.NewIEEE()
		t.Frames, t.Err = in.confirmedFrames(t.state, limit+1, variables)
		t.Variables = variables.Sum32()
		if len(t.Frames) > limit {
			t.Frames, t.Err = t.Frames[:limit], fmt.Errorf("it is more than %d calls deep", limit)
		}
		if t.Frames != nil || t.Err != nil {
			inPython = append(inPython, t)
		}
	}
	return inPython, nil
}

// HasPendingSignal reports whether a signal has arrived whose handler has not begun. threads is the result of Threads.
func (in *Interpreter) HasPendingSignal(threads []Thread) bool {
	memory := in.memory.Fresh()
	if in.layout.Minor <= 12 {
		return memory.Int(in.runtime+in.layout.SignalPending) == 1
	}
	return slices.ContainsFunc(threads, func(t Thread) bool { return memory.Word(t.state+in.layout.SignalPending)&signalPendingBit != 0 })
}

// confirmedFrames reads a stack twice, and returns the calls that both readings have. A single reading could join calls that
// were made at different times.
func (in *Interpreter) confirmedFrames(state uint64, limit int, variables hash.Hash) ([]stack.Frame, error) {
	var earlier, later []stack.Frame
	readings := 0
	confirmed := in.retry(func() bool {
		variables.Reset()
		frames, consistent := in.frames(state, limit, variables)
		if in.memory.Err() != nil || !consistent {
			return false
		}
		earlier, later, readings = later, frames, readings+1
		return readings > 1 && (earlier == nil && later == nil || len(commonOuterFrames(earlier, later)) > 0)
	})
	if !confirmed {
		return nil, errInconsistent
	}
	return commonOuterFrames(earlier, later), nil
}

// commonOuterFrames returns the outer frames that a and b share, up to and including the first one whose line differs.
func commonOuterFrames(a, b []stack.Frame) []stack.Frame {
	i, j := len(a), len(b)
	for i > 0 && j > 0 && a[i-1].Function == b[j-1].Function && a[i-1].File == b[j-1].File {
		i, j = i-1, j-1
		if a[i].Line != b[j].Line {
			break
		}
	}
	return b[j:]
}

// retry repeats a read, each time with an empty cache, until its result is consistent. It reports whether it succeeded.
func (in *Interpreter) retry(read func() (consistent bool)) bool {
	for range maxAttempts {
		consistent := read()
		if in.memory.Err() == nil && consistent {
			return true
		}
		in.memory = in.memory.Fresh()
	}
	return false
}

func (in *Interpreter) listThreads() (threads []Thread, consistent bool) {
	l, v, left := &in.layout, in.memory, maxStates
	for interpreter := v.Word(in.runtime + l.FirstInterpreter); interpreter != 0 && left > 0; interpreter = v.Word(interpreter + l.NextInterpreter) {
		left--
		holder := in.gilHolder(interpreter)
		for state := v.Word(interpreter + l.FirstThread); state != 0 && left > 0; state = v.Word(state + l.NextThread) {
			left--
			id, libcID := in.threadIDs(state)
			threads = append(threads, Thread{ID: id, LibcID: libcID, HoldsGIL: state == holder, state: state})
		}
	}
	return threads, left > 0
}

func (in *Interpreter) gilHolder(interpreter uint64) uint64 {
	l, gil := &in.layout, interpreter
	switch {
	case l.Minor <= 11:
		gil = in.runtime
	case l.Minor == 12:
		gil = in.memory.Word(interpreter + l.GIL)
	}
	if gil == 0 || in.memory.Int(gil+l.GILLocked) != 1 {
		return 0
	}
	return in.memory.Word(gil + l.GILHolder)
}

// threadIDs returns the ID and LibcID of a thread.
func (in *Interpreter) threadIDs(state uint64) (id, libcID int) {
	// A pthread_t is the address of a structure in which glibc keeps the kernel's id.
	idInPthread := uint64(0x2d0)
	if runtime.GOARCH == "arm64" {
		idInPthread = 0xd0
	}
	// This read fails for a thread that has exited. It uses another cache, so that the error does not discard the list.
	fromLibc := func(pthread uint64) int { return in.memory.Fresh().Int(pthread + idInPthread) }
	field := state + in.layout.ThreadID
	if in.layout.Minor == 10 { // This version stores only the pthread_t. Later ones store it just before the id.
		id = fromLibc(in.memory.Word(field))
		return id, id
	}
	return int(in.memory.Word(field)), fromLibc(in.memory.Word(field - 8))
}

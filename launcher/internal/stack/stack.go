// Package stack defines the stacks that agents send to the launcher. It holds only data. Package stackreader fills it in, and
// package stackmerge interprets it.
package stack

import (
	"math"
	"time"
)

// A Depth says how much of a process's stacks to read.
type Depth uint8

const (
	// None asks for no stacks.
	None Depth = iota
	// PythonOnly asks for Python frames alone. It is cheap, because it opens no library except the interpreter.
	PythonOnly
	// Full adds native frames.
	Full
)

// A Language is the kind of code that a Frame belongs to.
type Language uint8

// The languages. Native stands for every compiled language except Go.
const (
	Native Language = iota
	Python
	Go
)

// A Frame is one call that has not returned.
type Frame struct {
	Language Language
	// Function is empty for native code that has no symbol. C++ names have no parameters, and Fortran names read module::name.
	Function string
	File     string // the source, or for native code the program or library
	Line     int    // 0 if unknown, as for all native code
	Address  uint64 // of native code, as addr2line takes it
}

// A State is the scheduling state of a thread.
type State string

// The states. A goroutine has the empty state.
const (
	Running         State = "running"
	Sleeping        State = "sleeping"
	Uninterruptible State = "waiting for I/O"
	Stopped         State = "stopped"
	Exiting         State = "exiting"
)

// NoTimeout is the TimeLeft of a wait that has no timeout.
const NoTimeout time.Duration = math.MaxInt64

// A Thread is a thread or a goroutine.
type Thread struct {
	ID       int // the kernel's; the main thread's is the process's; 0 for a goroutine, or if unknown
	Name     string
	State    State
	HoldsGIL bool
	Others   int // further threads in the same state and place, which are not listed
	// TimeLeft is how long it is until the thread's wait times out, or the first of the others' does. It is known only for
	// waits on a futex, such as those on a condition variable, and is otherwise 0.
	TimeLeft time.Duration
	// Frames has the innermost first. In a Python thread, the native calls that its last line has made
	// come before its Python frames, and the interpreter's own are left out.
	Frames []Frame
	// Variables is a checksum of which objects the local variables of its Python frames name. If it has changed, the thread has
	// run, although it may be on the same line again.
	Variables uint32
	// Missing says why some or all frames are missing, in words that can follow "because".
	Missing string
}

// A Process holds the stacks of one process.
type Process struct {
	PID    int
	Name   string
	State  State  // of the main thread or, if that has exited, of the oldest other one
	Python string // the version, such as "3.12", if it has an interpreter that can be read
	// SignalPending says that Python has received a signal, and has yet to run its handler.
	SignalPending bool
	Threads       []Thread // the main one first; under PythonOnly, only those in Python code
	// Missing says why some or all threads or frames are missing, in words that can follow "because".
	Missing string
}

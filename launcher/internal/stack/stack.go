// Package stack reads where the threads of other processes are, without stopping or signalling them.
package stack

// A Depth says how much a look may cost the process.
type Depth uint8

const (
	// None asks for no stacks.
	None Depth = iota
	// PythonOnly opens no library but the interpreter.
	PythonOnly
	// Full adds native frames.
	Full
)

// A Language says what a Frame is of.
type Language uint8

// The languages. Native is any compiled one but Go.
const (
	Native Language = iota
	Python
	Go
)

// A Frame is one call that has not returned.
type Frame struct {
	Language Language
	// Function is empty for native code that has no symbol. C++ has no parameters, and Fortran reads module::name.
	Function string
	File     string // the source, or for native code the program or library
	Line     int    // 0 if unknown, as for all native code
	Address  uint64 // of native code, as addr2line takes it
}

// A State is what the kernel says of a thread.
type State string

// The states. Those of goroutines are unknown, and empty.
const (
	Running         State = "running"
	Sleeping        State = "sleeping"
	Uninterruptible State = "waiting for I/O"
	Stopped         State = "stopped"
	Exiting         State = "exiting"
)

// A Thread is a thread or a goroutine.
type Thread struct {
	ID       int // the kernel's; the main thread's is the process's; 0 for a goroutine, or if unknown
	Name     string
	State    State
	HoldsGIL bool
	Others   int // further threads in the same state and place, which are not listed
	// Frames has the innermost first. In a Python thread, the native calls that its last line has made
	// come before its Python frames, and the interpreter's own are left out.
	Frames []Frame
	// Missing says why there are no frames or, if there are some, why not all. It continues "because ".
	Missing string
}

// A Process is what a look at one found.
type Process struct {
	PID     int
	Name    string
	State   State    // of the main thread or, if that has exited, of the oldest other one
	Python  string   // the version, such as "3.12", if it has an interpreter that can be read
	Threads []Thread // the main one first; under PythonOnly, only those in Python code
	// Missing says why there are no threads or, if there are some, what they lack. It continues "because ".
	Missing string
}

package wire

import "github.com/gorun-hpc/gorun/launcher/internal/stack"

// A TraceDepth says how much an inspection asks PyTorch's flight recorder, in a job with --trace-collectives.
type TraceDepth uint8

const (
	// NoTrace asks for nothing.
	NoTrace TraceDepth = iota
	// TraceCounts asks only how far a rank has got, which costs it microseconds.
	TraceCounts
	// TraceRecords also asks for the collectives themselves, unless the rank is still making new ones.
	TraceRecords
)

// A Trace is what PyTorch's flight recorder says about one rank. The zero value means that the rank did not answer.
type Trace struct {
	Answered bool
	NoHook   bool // it did not answer because none of its processes has loaded both gorun's hook and PyTorch
	Issued   int  // grows with each collective that the rank calls
	Pending  bool // some collective has not completed
	Moving   bool // the rank called another collective while it was asked, so Groups was not read
	Groups   []TracedGroup
}

// A TracedGroup holds a rank's latest collectives in one process group, on one backend.
type TracedGroup struct {
	Name    string // PyTorch's; the default group's is "0"
	Backend string // "nccl" or "gloo"
	Earlier int    // how many groups have had this name before, and have been destroyed
	Members []int  // nil if unknown
	First   int    // the number of the first collective in Order, counting from 1
	// Order holds an index into Calls for each collective, since a loop makes the same few calls again and again.
	Order []int
	Calls []TracedCall
	// Pending says that the last of them has not completed, or that the rank has failed.
	Pending bool
	// Estimated says that First may be too high, and by another amount on each rank. gloo counts sends and receives too,
	// and does not record them.
	Estimated bool
}

// A TracedCall is one way in which a rank calls a collective.
type TracedCall struct {
	Operation string // such as "all_reduce"
	Inputs    []Tensor
	Callers   []stack.Frame // the innermost few of the program's own frames
	Backward  bool          // autograd's own thread made the call, so it has no Callers
}

// A Tensor describes an argument of a collective.
type Tensor struct {
	Type  string // such as "Float"
	Shape []int
}

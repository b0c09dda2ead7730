package wire

import "github.com/gorun-hpc/gorun/launcher/internal/stack"

// Inspect asks for an Inspection of the step's ranks.
type Inspect struct {
	ID     int
	Stacks stack.Depth // stack.PythonOnly is for frequent inspections, and leaves out GPUs
	NCCL   bool        // also query NCCL's status service
	Trace  TraceDepth
	Work   bool // also count each rank's Work
}

// An Inspection answers the Inspect that has the same ID.
type Inspection struct {
	ID     int
	Ranks  []RankReport
	Traced bool     // the ranks were asked for their records of collectives
	NCCL   []string // the report of NCCL's status service
}

// A RankReport is the state of a rank's processes.
type RankReport struct {
	Rank   int
	PID    int
	State  string
	Memory uint64 // resident bytes, descendants included
	GPUs   []GPULoad
	// Program is the process below any wrappers. It is zero unless stacks were asked for and the rank is alive.
	Program stack.Process
	// Workers are some of its descendants, such as data loaders, with only their Python frames.
	Workers []stack.Process
	Trace   Trace
	Work    *Work // nil unless it was asked for and all of it could be counted
	// HostHasOrphans comes with Work. It says that the job has processes on the host that are below no running rank.
	HostHasOrphans bool
	// These come with stacks.
	Line       string        // the text of the main thread's innermost Python line
	Wakeups    uint64        // how often that thread has gone to sleep
	Written    uint64        // how many bytes that thread has written, to any file
	Finalizing bool          // an exception has ended its Python program, and MPI_Finalize waits for the other ranks
	PeerError  PeerError     // what the latest error on its standard error says about the other ranks
	Traceback  []stack.Frame // where Python raised that error, if it is about the other ranks
	Raised     *ErrorOutput  // set if its Python program has ended after an exception, although the process has yet to exit
}

// Work is what a rank's processes have done since they started.
type Work struct {
	Bytes    uint64      // read or written, in files, pipes and TCP connections; some are counted twice
	CPUTicks map[int]int // by the id of the thread, in hundredths of a second
}

// A GPULoad is how busy one of a rank's GPUs is. Percent is negative where unknown.
type GPULoad struct {
	Percent                 int
	MemoryUsed, MemoryTotal uint64
	Model                   string
	Clock                   int      // in MHz; 0 if unknown
	ClockReasons            []string // the driver's, for a clock below its highest
}

// QueryActivity asks for the step's Activity.
type QueryActivity struct{}

// Activity says whether a rank has written output since the last QueryActivity, or is being held up by a slow reader.
type Activity struct{ Wrote bool }

package wire

import (
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/netif"
	"github.com/gorun-hpc/gorun/internal/status"
)

// Up is a message from an agent. At most one field is set.
type Up struct {
	Missing []int // indexes of the staged files to send
	Ready   *Ready
	Reached []string // for each target of a Probe, what went wrong or ""
	Port    int      // a TCP port that was free just now

	Output    *Output
	Borrow    int // asks for room for a long Output of this cost; one request is out at a time
	InputRead int // bytes of input that the rank has taken

	Exit     *Exit
	Halt     *Halt
	Abort    *Abort
	Fault    string // the agent itself cannot go on
	UsesMPI  *Joiner
	Stopping *Stopping
	Gone     bool // no process of the attempt is left
	Done     bool // and all their output has been sent

	Publish *Contact
	Lookup  *Contact
	Wireup  []byte
	Pages   *Pages
	Report  *Report
}

// Ready is what an agent found on its host.
type Ready struct {
	Version int
	Kernel  string // the boot id, equal for names of one machine
	Machine []byte // topology's JSON
	Quota   int    // CPUs that the agent's cgroup may use
	// Visibility holds the inherited variables that limit GPUs.
	Visibility map[string]string
	Addresses  []netif.Address
	Programs   []Problem // for each program; a zero Status means that it can run
	Problem    Problem   // with the host as a whole
	Warning    string
	ProbePort  uint16
	ProbeToken string
}

// A Problem is a reason not to start, and the exit status that it earns.
type Problem struct {
	Status int
	Text   string
}

// Output is whole lines from a rank, perhaps followed by an unfinished one.
type Output struct {
	Rank   int
	Stderr bool
	Data   []byte
}

// Cost is the credit that the output takes: its bytes, and the bookkeeping that a tiny one needs too.
func (o *Output) Cost() int { return len(o.Data) + 128 }

// IsLong reports whether the output takes a loan in place of credit. Were each host free to send a
// long line, a large job's would not fit in the launcher's memory.
func (o *Output) IsLong() bool { return len(o.Data) > 128<<10 }

// An Exit reports a rank that ended before gorun signalled it.
type Exit struct {
	Rank        int
	Status      syscall.WaitStatus
	UsedMPI     bool
	Unfinished  string // the call that it left out: "Close" or "MPI_Finalize"
	OutOfMemory bool   // the kernel killed some process of the host for memory during the attempt
	Stderr      []byte // the end of it
}

// Failed reports whether the exit fails the job.
func (e *Exit) Failed() bool { return e.Status != 0 || e.Unfinished != "" }

// A Halt reports a rank's first stop by a signal that gorun did not send.
type Halt struct {
	Rank, PID int
	Signal    syscall.Signal
}

// An Abort asks for the job to end with a status. Rank is -1 where no rank is the cause.
type Abort struct {
	Rank   int
	Status int
	Text   string // continues "rank 3 on node1 "
	Stderr []byte
	Final  bool // another attempt would end the same way
}

// A Joiner is the first rank of a host to initialise MPI.
type Joiner struct{ Rank int }

// Stopping acknowledges Stop. Age is how long ago the host's first failure happened, if it had one.
type Stopping struct{ Age time.Duration }

// Pages holds the pages that have changed. Round is 0 unless they answer a Poll.
type Pages struct {
	Round uint64
	Pages []Page
}

// A Page is a Go rank's state.
type Page struct {
	Rank       int
	Generation int
	Left       bool
	Snapshot   status.Snapshot
}

// A Report answers Inspect.
type Report struct {
	ID    int
	Ranks []RankReport
}

// A RankReport is the state of a rank's processes.
type RankReport struct {
	Rank   int
	PID    int
	State  string
	Memory uint64 // resident bytes, descendants included
	GPUs   []GPULoad
	Stacks string
}

// A GPULoad is how busy one of a rank's GPUs is. Percent is negative where unknown.
type GPULoad struct {
	Percent                 int
	MemoryUsed, MemoryTotal uint64
}

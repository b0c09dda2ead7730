package wire

import (
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/netif"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// ToLauncher is a message from an agent.
type ToLauncher interface{ up() }

// MissingFiles holds the indexes of the staged files to send.
type MissingFiles struct{ Files []int }

// GPUsStarting says that GPUs are slow to open, and may delay Ready by this much more.
type GPUsStarting struct{ Limit time.Duration }

// Ready is what an agent found on its host.
type Ready struct {
	BootID  string // the boot id, equal for names of one machine
	Machine []byte `wire:"bulk"` // topology's JSON
	Quota   int    // CPUs that the agent's cgroup may use
	// Visibility holds the inherited variables that limit GPUs.
	Visibility map[string]string
	Usage      Usage
	Addresses  []netif.Address
	RDMA       bool      // it has a live device
	Programs   []Problem // for each program; a zero Status means that it can run
	Problem    Problem   // with the host as a whole
	Warning    string
	Code       Code   // empty if the job has more than MaxSetupPrograms
	WorkDir    string // where the staged files are, if they were sent
	Replaced   string // where ranks' files were moved to make way for those, if any were
}

// A Problem is a reason not to start, and the exit status that it earns.
type Problem struct {
	Status int
	Text   string
}

// Rediscovered is the hardware as it is at present, or the reason why that is unknown.
type Rediscovered struct {
	Machine []byte `wire:"bulk"`
	Usage   Usage
	Problem string
}

// A Port is a TCP port that was free just now, or the reason why none was.
type Port struct {
	Number  int
	Problem string
}

// A AgentFailure says that the agent itself cannot go on.
type AgentFailure struct{ Reason string }

// Output is whole lines from a rank, perhaps followed by an unfinished one.
type Output struct {
	Rank   int
	Stderr bool
	Data   []byte `wire:"bulk"`
}

// Cost is the credit that the output takes: its bytes, and the bookkeeping that a tiny one needs too.
func (o Output) Cost() int { return len(o.Data) + 128 }

// IsLong reports whether the output takes a loan in place of credit. Were each host free to send a
// long line, a large job's would not fit in the launcher's memory.
func (o Output) IsLong() bool { return len(o.Data) > 128<<10 }

// RequestLongCredit asks for room for a long Output of this cost. One request is out at a time.
type RequestLongCredit struct{ Cost int }

// InputRead is bytes of Input that the rank has taken.
type InputRead struct{ Bytes int }

// An Exit reports a rank that ended before gorun signalled it.
type Exit struct {
	Rank        int
	Status      syscall.WaitStatus
	UsedMPI     bool
	Unfinished  string        // the call that it left out: "Close" or "MPI_Finalize"
	OutOfMemory bool          // the kernel killed some process of the host for memory during the attempt
	Closed      time.Duration // how long before the exit it called Close, if it did
	ErrorOutput
}

// ErrorOutput is what a rank's output says of its failure.
type ErrorOutput struct {
	Stderr    []byte   // the end of it
	Crash     []string // the lines of it that give the cause, such as a panic
	Hint      string   // advice, if the output is a known sign of a wrong flag
	PeerError PeerError
}

// A PeerError is what a rank's error message says about the other ranks. The agent finds it with package errortext.
type PeerError int

// The kinds of PeerError.
const (
	NoPeerError         PeerError = iota
	PeerTimedOut                  // PyTorch or JAX timed out waiting for another rank
	PeerDisconnected              // PyTorch lost a connection, as also happens when the rank at its other end has timed out
	MPIPeerDisconnected           // Open MPI lost a connection
)

// Failed reports whether the exit fails the job.
func (e Exit) Failed() bool { return e.Status != 0 || e.Unfinished != "" }

// A RankSuspended reports a rank's first stop by a signal that gorun did not send.
type RankSuspended struct {
	Rank, PID int
	Signal    syscall.Signal
}

// An Abort asks for the job to end with a status. Rank is -1 where no rank is the cause.
type Abort struct {
	Rank   int
	Status int
	Text   string // continues "rank 3 on node1 "
	ErrorOutput
	Final bool // another attempt would end the same way
	Alone bool // the rank has only failed, and does not ask for the others to end
}

// UsesMPI names the first rank of a host to initialise MPI.
type UsesMPI struct{ Rank int }

// RDMAAdvice is a Go rank's word on why the job is not using RDMA.
type RDMAAdvice struct{ Text string }

// Resuming asks whether the launcher still wants the processes that were stopped in the suspension of this number.
type Resuming struct{ Suspension int }

// Stopping acknowledges Stop. Age is how long ago the host's first failure happened, if it had one.
type Stopping struct{ Age time.Duration }

// ProcessesGone says that no process of the attempt is left.
type ProcessesGone struct{}

// OutputDone follows Gone once all output has been sent.
type OutputDone struct{}

// A Lookup asks for a Go rank's Contact.
type Lookup struct{ Generation, Rank int }

// StatusPages holds the pages that have changed. Round is 0 unless they answer a Poll.
type StatusPages struct {
	Round uint64
	Pages []StatusPage
}

// A StatusPage is a Go rank's state.
type StatusPage struct {
	Rank       int
	Generation int
	Left       bool
	Snapshot   status.Snapshot
}

// A Inspection answers Inspect.
type Inspection struct {
	ID    int
	Ranks []RankReport
	NCCL  []string // what its status service says
}

// Activity says whether a rank has written output since the last Listen, or is kept from it by a slow reader.
type Activity struct{ Wrote bool }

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
	// These come with stacks.
	Line      string    // the text of the main thread's innermost Python line
	Wakeups   uint64    // how often that thread has gone to sleep
	PeerError PeerError // what the latest error on its standard error says about the other ranks
}

// A GPULoad is how busy one of a rank's GPUs is. Percent is negative where unknown.
type GPULoad struct {
	Percent                 int
	MemoryUsed, MemoryTotal uint64
}

var ups = []ToLauncher{
	MissingFiles{}, GPUsStarting{}, Ready{}, Port{}, Rediscovered{}, AgentFailure{},
	Usage{}, ClaimResult{},
	ProbePort{}, ProbeResults{}, Bandwidth{},
	Output{}, RequestLongCredit{}, InputRead{},
	Exit{}, RankSuspended{}, Abort{}, UsesMPI{}, RDMAAdvice{}, Stopping{}, ProcessesGone{}, OutputDone{},
	Resuming{}, Preempted{}, CollectivesBroken{}, Leftovers{}, RanksStopped{},
	Lookup{}, StatusPages{}, Inspection{}, Activity{}, Contact{}, Wireup{}, Spawn{},
	Clock{}, Profile{},
	Code{}, FileHash{}, Results{},
}

func (MissingFiles) up()      {}
func (GPUsStarting) up()      {}
func (Ready) up()             {}
func (Port) up()              {}
func (Rediscovered) up()      {}
func (AgentFailure) up()      {}
func (Output) up()            {}
func (RequestLongCredit) up() {}
func (InputRead) up()         {}
func (Exit) up()              {}
func (RankSuspended) up()     {}
func (Abort) up()             {}
func (UsesMPI) up()           {}
func (RDMAAdvice) up()        {}
func (Resuming) up()          {}
func (Stopping) up()          {}
func (ProcessesGone) up()     {}
func (OutputDone) up()        {}
func (Lookup) up()            {}
func (StatusPages) up()       {}
func (Activity) up()          {}
func (Inspection) up()        {}
func (Contact) up()           {}
func (Wireup) up()            {}

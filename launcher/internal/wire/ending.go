package wire

import (
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/option"
)

// PreemptionGrace is how long ranks may take to save after Slurm has told them to end. Slurm's own SIGKILL mostly comes first.
const PreemptionGrace = 15 * time.Minute

// Stop ends the processes of all the attempt's steps. The agent answers with Stopping, ProcessesGone and OutputDone, in
// that order. A second Stop may shorten the time that processes get, but never lengthens it. See also Exit.EndsAttempt.
type Stop struct {
	Reason string // empty after success
	Now    bool   // without grace
	// Signal, if set, replaces Setup.StopSignal.
	Signal syscall.Signal
	// AllRanksAlive says that no rank is missing, so that Go ranks may go on calling each other while they save.
	AllRanksAlive bool
	// Preempted says that Slurm is signalling the ranks itself.
	Preempted bool
	// AwaitClosed asks for time for ranks that have called Close, as one may be about to say why it left.
	AwaitClosed bool
	// Leftovers is what becomes of processes that outlive the ranks.
	Leftovers option.Leftovers
	// Leave, in a second Stop, lets an agent that has reported LeaveLeftovers go ahead.
	Leave bool
	// KillBlocked, in a second Stop, kills the programs that cannot act on their signal. Their wrappers keep their grace.
	KillBlocked bool
}

// Leftovers names the processes that have outlived ranks which all exited by themselves.
type Leftovers struct {
	Names  []string
	Action LeftoverAction
}

// A LeftoverAction is what an agent does about the processes that it names.
type LeftoverAction int

// The actions.
const (
	EndLeftovers           LeftoverAction = iota + 1
	AwaitOutput                           // they hold the ranks' output
	AwaitAll                              // as option.LeftoversWait asks
	AwaitAllUnderScheduler                // the scheduler would kill them if the agent left them
	LeaveLeftovers                        // once a Stop says Leave
)

// RanksStopped says, before ProcessesGone, what became of the step's ranks that gorun told to end.
type RanksStopped struct{ Ranks []StoppedRank }

// A StoppedRank is how a rank's program ended.
type StoppedRank struct {
	Rank    int
	Killed  bool // it had not ended when its time was up
	Blocked bool // it was killed early, as it could not act on the signal
	Known   bool // Status is the program's; a wrapper may have kept that to itself
	Status  syscall.WaitStatus
}

// Stopping acknowledges Stop. Age is how long ago the host's first failure happened, if it had one.
type Stopping struct{ Age time.Duration }

// ProcessesGone says that no process of the attempt is left.
type ProcessesGone struct{}

// OutputDone follows ProcessesGone once all output has been sent.
type OutputDone struct{}

package wire

import (
	"slices"
	"syscall"
	"time"
)

// WarningLife is how long ranks may take to save after Slurm has told them to end. Slurm's own SIGKILL mostly comes first.
const WarningLife = 15 * time.Minute

// Stop ends the attempt: the processes of all its steps. The agent answers Stopping, then Gone, then Done.
// A second Stop may shorten the time that processes get, but never lengthens it.
type Stop struct {
	Reason string // empty after success
	Now    bool   // without grace
	// Signal, if set, replaces Setup.StopSignal.
	Signal syscall.Signal
	// Intact says that no rank is missing, so that Go ranks may go on calling each other while they save.
	Intact bool
	// Warned says that Slurm is signalling the ranks itself.
	Warned bool
	// AwaitClosed asks for time for ranks that have called Close, as one may be about to say why it left.
	AwaitClosed bool
	// Leftovers is what becomes of processes that outlive the ranks.
	Leftovers LeftoverRule
	// Leave, in a second Stop, lets an agent that has reported LeaveLeftovers go ahead.
	Leave bool
}

// A LeftoverRule is a value of --leftovers. Any other than these ends the processes.
type LeftoverRule string

// The rules that spare them.
const (
	AutoLeftovers    LeftoverRule = "auto"
	WaitForLeftovers LeftoverRule = "wait"
	KeepLeftovers    LeftoverRule = "keep"
)

// Spares reports whether processes may outlive the ranks for as long as they like.
func (r LeftoverRule) Spares() bool {
	return r == AutoLeftovers || r == WaitForLeftovers || r == KeepLeftovers
}

// A Signal is for each rank's program.
type Signal struct{ Number syscall.Signal }

// IsEnding reports whether a signal asks a job to end.
func IsEnding(signal syscall.Signal) bool {
	return slices.Contains([]syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT}, signal)
}

// Warned says that Slurm has sent the host's ranks a signal to end.
type Warned struct{ Signal syscall.Signal }

// Broken says that a Go program has ended without Close, or given up, so that no collective can finish.
type Broken struct{}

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
	AwaitAll                              // as WaitForLeftovers asks
	AwaitAllUnderScheduler                // the scheduler would kill them if the agent left them
	LeaveLeftovers                        // once a Stop says Leave
)

// Ended says, before Gone, what became of the step's ranks that gorun told to end.
type Ended struct{ Ranks []Fate }

// A Fate is how a rank's program ended.
type Fate struct {
	Rank   int
	Killed bool // gorun ran out of patience with it
	Known  bool // Status is the program's; a wrapper may have kept that to itself
	Status syscall.WaitStatus
}

func (Warned) up()    {}
func (Broken) up()    {}
func (Leftovers) up() {}
func (Ended) up()     {}

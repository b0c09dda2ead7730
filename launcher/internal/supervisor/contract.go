package supervisor

import (
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// An Input is something that happened. Hosts are identified by their numbers in the pool.
type Input interface{ applyTo(*Supervisor) }

// The inputs.
type (
	// Begin starts the job. It must be the first input.
	Begin struct{}
	// Prepared answers Prepare or Spawn with a step that can start.
	Prepared struct {
		Plan   *mapping.Plan
		Hosts  []int        // the number of each of the plan's hosts
		Starts []wire.Start // for those that have ranks, by NodeRank
	}
	// Refused answers Prepare or Spawn with the reason why nothing can start.
	Refused struct{ Failure event.Failure }
	// LinksTested answers TestLinks with the hosts that are cut off, the worst last.
	LinksTested struct{ Broken []blame.BrokenLink }
	// Received is a message from an agent.
	Received struct {
		Host, Step int
		Message    wire.ToLauncher
	}
	// HostLost says that a host's connection has ended.
	HostLost struct {
		Host    int
		Reason  string
		Silence time.Duration // how long the host had sent nothing
		Clean   bool          // no process of the job is left there
	}
	// Interrupt ends the job from outside.
	Interrupt struct {
		Signal  syscall.Signal // if set, the signal that stops the ranks' programs
		Failure event.Failure
		// KillIfEnding kills processes that are ending already, as Ctrl-C does.
		KillIfEnding bool
	}
	// Kill kills the processes without grace.
	Kill struct{}
	// A Query asks what the ranks are doing. It gets one Answer.
	Query struct {
		Inspect wire.Inspect  // its ID is ignored
		Reply   chan<- Answer // for the caller, who gets it back in the Answer
	}
	// Tick says that the Deadline has come.
	Tick struct{}
)

// An Action is something that the caller must do.
type Action interface{ action() }

// The actions.
type (
	// Prepare asks for a step to be planned. The caller goes on applying inputs, and one of them is Prepared or Refused.
	Prepare struct {
		Attempt  int
		Suspects []blame.Suspect // the strongest suspicion last
	}
	// TestLinks asks for a test of the network between the hosts. LinksTested answers it.
	TestLinks struct{}
	// CancelPrepare asks the Prepare that is under way to answer at once, since the job is to end.
	CancelPrepare struct{ Failure event.Failure }
	// Spawn is like Prepare, for a step that is to join the attempt.
	Spawn struct {
		Request  wire.Spawn
		Parent   int // the host that it came from
		Attempt  int
		Position wire.StepPosition // the caller fills in its Places
		Hosts    []int             // the attempt's hosts in order; the step's new ones will follow them, by NodeRank
		Running  *mapping.Plan     // the ranks that hold a slot
	}
	// Send passes a message to an agent.
	Send struct {
		Host, Step int
		Message    wire.ToAgent
	}
	// RouteInput connects standard input to a step that has started. The zero RouteInput disconnects it.
	RouteInput struct {
		Step int
		To   Prepared
	}
	// Emit passes an event to the user.
	Emit struct{ Event event.Event }
	// An Answer answers a Query. It has no Snapshot if no attempt is under way.
	Answer struct {
		Query    Query
		Attempt  int
		Snapshot *event.Snapshot
		Due      time.Time // when the job will restart, if it is waiting to
	}
	// Finish ends the job. It is the last action.
	Finish struct{ Result event.Result }
)

func (Prepare) action()       {}
func (CancelPrepare) action() {}
func (TestLinks) action()     {}
func (Spawn) action()         {}
func (Send) action()          {}
func (RouteInput) action()    {}
func (Emit) action()          {}
func (Answer) action()        {}
func (Finish) action()        {}

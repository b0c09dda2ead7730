package supervisor

import (
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// An Input is something that happened. Hosts go by their numbers in the pool.
type Input interface{ input() }

// The inputs.
type (
	// Begin is the first.
	Begin struct{}
	// Prepared answers Prepare or Spawn with a step that can start.
	Prepared struct {
		Plan   *mapping.Plan
		Hosts  []int        // the number of each of the plan's hosts
		Starts []wire.Start // for those that have ranks, by NodeRank
	}
	// Refused answers Prepare or Spawn with the reason why nothing can start.
	Refused struct{ Failure event.Failure }
	// Heard is a message from an agent.
	Heard struct {
		Host, Step int
		Message    wire.Up
	}
	// Lost is the end of a host's messages.
	Lost struct {
		Host    int
		Reason  string
		Silence time.Duration // for which nothing had been heard
		Clean   bool          // no process of the job is left there
	}
	// Interrupt ends the job from outside.
	Interrupt struct {
		Signal  syscall.Signal // if set, what the ranks' programs are stopped with
		Failure event.Failure
		// Impatient kills processes that are ending already, as Ctrl-C does.
		Impatient bool
	}
	// Hurry kills the processes without grace.
	Hurry struct{}
	// A Query asks what the ranks are doing. It gets one Answer.
	Query struct {
		ID      int
		Request wire.Inspect // but for its ID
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
		Attempt int
		// Blamed holds, for each earlier attempt, what the rank that it was blamed on ran on. It is nil where no rank was.
		Blamed []*Hardware
	}
	// CallOff asks the Prepare that is under way to answer at once, since the job is to end.
	CallOff struct{ Failure event.Failure }
	// Spawn is like Prepare, for a step that is to join the attempt.
	Spawn struct {
		Request wire.Spawn
		Parent  int // the host that it came from
		Attempt int
		Lineage wire.Lineage // but for its Places
		Hosts   []int        // the attempt's, by place; the step's new ones follow, by NodeRank
		Running *mapping.Plan
	}
	// Send passes a message to an agent.
	Send struct {
		Host, Step int
		Message    wire.Down
	}
	// Feed leads standard input to a step that has started. The zero Feed ends that.
	Feed struct {
		Step int
		To   Prepared
	}
	// Tell passes an event to the user.
	Tell struct{ Event event.Event }
	// An Answer has no Snapshot if no attempt is under way.
	Answer struct {
		Query    Query
		Attempt  int
		Snapshot *event.Snapshot
		Due      time.Time // of a restart that the job waits for
	}
	// Finish is the last.
	Finish struct{ Result event.Result }
)

// Hardware is a host, or some of its GPUs.
type Hardware struct {
	Host int
	GPUs []mapping.GPU // none means the whole host
}

func (Begin) input()     {}
func (Prepared) input()  {}
func (Refused) input()   {}
func (Heard) input()     {}
func (Lost) input()      {}
func (Interrupt) input() {}
func (Hurry) input()     {}
func (Query) input()     {}
func (Tick) input()      {}

func (Prepare) action() {}
func (CallOff) action() {}
func (Spawn) action()   {}
func (Send) action()    {}
func (Feed) action()    {}
func (Tell) action()    {}
func (Answer) action()  {}
func (Finish) action()  {}

package supervisor

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// freeSlotTimeout is how long a spawn waits for earlier spawned ranks to free their slots. A program that has
// disconnected from its workers carries on while they are still exiting.
const freeSlotTimeout = 10 * time.Second

// A spawnRequest is a rank's request for a new step, as MPI_Comm_spawn makes.
type spawnRequest struct {
	wire.Spawn
	parent blame.Rank

	refused     bool // it has been refused at least once, and waits for free slots
	timedOut    bool // it has waited for freeSlotTimeout
	freedBefore int  // spawner.freed when it was last planned
}

// A spawner turns an attempt's spawn requests into steps, one at a time.
type spawner struct {
	job     *Supervisor
	attempt *attempt

	queue    []*spawnRequest
	planning bool // the caller is planning the first request
	freed    int  // how many spawned ranks have exited
}

func (s *spawner) enqueue(request *spawnRequest) {
	s.queue = append(s.queue, request)
	if len(s.queue) == 1 {
		s.planNext()
	}
}

// planNext asks the caller to plan the first request. The answer goes to planned or refused.
func (s *spawner) planNext() {
	a := s.attempt
	if a.stopper.started || s.planning || len(s.queue) == 0 {
		return
	}
	next := s.queue[0]
	s.planning, next.freedBefore = true, s.freed
	action := Spawn{
		Request:  next.Spawn,
		Parent:   next.parent.On.Number,
		Attempt:  len(s.job.result.Attempts),
		Position: wire.StepPosition{World: len(a.steps), FirstRank: a.size()},
		Running:  s.slotHolders(),
	}
	for _, h := range a.hosts.all {
		action.Hosts = append(action.Hosts, h.Number)
	}
	s.job.do(action)
}

// slotHolders returns the ranks that hold a slot. Those of the first step keep theirs after exiting, for a restart.
func (s *spawner) slotHolders() *mapping.Plan {
	plan := new(mapping.Plan)
	for _, step := range s.attempt.steps {
		if step.spawn != nil && step.running == 0 {
			continue
		}
		for number, rank := range step.plan.Ranks {
			if step.spawn == nil || !step.exited[number] {
				rank.Host += len(plan.Hosts)
				plan.Ranks = append(plan.Ranks, rank)
			}
		}
		plan.Hosts = append(plan.Hosts, step.plan.Hosts...)
	}
	return plan
}

// planned starts the step that was planned for the first request, unless the attempt is stopping.
func (s *spawner) planned(prepared Prepared) {
	a, request := s.attempt, s.queue[0]
	s.queue, s.planning = s.queue[1:], false
	if a.stopper.started {
		return
	}
	oldHosts := len(a.hosts.all)
	step := a.addStep(prepared, request)
	s.sendStarts(step, prepared.Starts, oldHosts)
	a.applyEarlierLosses(step)
	s.planNext()
}

// sendStarts starts a spawned step. Hosts that have none of its ranks get a Start too, since their ranks may connect to it.
// The hosts after the first oldHosts are new to the attempt, and also need the layouts of the earlier steps.
func (s *spawner) sendStarts(step *step, starts []wire.Start, oldHosts int) {
	a := s.attempt
	common := wire.Spawned{Values: step.spawn.Values}
	for _, command := range step.spawn.Commands {
		common.Programs = append(common.Programs, command.Program)
	}
	for _, h := range a.hosts.all {
		if !h.lost {
			common.Hosts++
		}
	}
	for _, h := range a.hosts.all {
		start, spawned := wire.Start{Layout: step.layout, Self: -1}, common
		if nodeRank := slices.Index(step.hosts, h); nodeRank >= 0 {
			start = starts[nodeRank]
		}
		if h.Host == step.spawn.parent.On {
			spawned.Answers = step.spawn.ID
		}
		if h.index >= oldHosts {
			for _, earlier := range a.steps[:len(a.steps)-1] {
				spawned.Earlier = append(spawned.Earlier, earlier.layout)
			}
		}
		start.Spawned = &spawned
		step.send(h, start)
	}
}

// refused fails the attempt, unless slots may yet come free. It does not return an error to the program, because that
// would reach only one of the parent ranks, or one of its threads, and leave the others waiting.
func (s *spawner) refused(why event.Failure) {
	a, request := s.attempt, s.queue[0]
	s.planning = false
	freedMeanwhile := s.freed > request.freedBefore
	spawnedRanksRun := len(s.slotHolders().Ranks) > len(a.steps[0].exited)
	switch {
	case a.stopper.started:
	case request.timedOut || !freedMeanwhile && !spawnedRanksRun:
		what := fmt.Sprintf("cannot spawn %s: %v", request.describe(), why.Err)
		f := blame.RankFailed(s.job.now, request.parent, event.NotStarted, why.Status, what)
		f.Final = true
		a.fail(f)
	default:
		if !request.refused {
			s.job.after(freeSlotTimeout, func() {
				request.timedOut = true
				s.planNext()
			})
		}
		request.refused = true
		if freedMeanwhile {
			s.planNext()
		}
	}
}

// slotFreed records that a spawned rank has exited, and retries a request that waits for slots.
func (s *spawner) slotFreed() {
	s.freed++
	s.planNext()
}

func (r *spawnRequest) describe() string {
	var parts []string
	for _, command := range r.Commands {
		parts = append(parts, text.Plural(command.Ranks, "rank")+" of "+command.Args[0])
	}
	return strings.Join(parts, " and ")
}

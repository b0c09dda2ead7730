package supervisor

import (
	"fmt"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

// vacancyPatience is how long a spawn waits for the slots of earlier ones. A program
// that has disconnected from its workers goes on while they are still exiting.
const vacancyPatience = 10 * time.Second

// A spawn is a rank's request for a step.
type spawn struct {
	request wire.Spawn
	parent  member
	// These follow its wait for room.
	refused       bool
	overdue       bool
	vacatedBefore int
}

// spawns are an attempt's requests, which are planned one at a time.
type spawns struct {
	queue    []*spawn
	planning bool // the first is with the caller
	vacated  int  // spawned ranks that have exited
}

func (s *step) requestSpawn(request wire.Spawn) {
	t := s.attempt
	t.spawns.queue = append(t.spawns.queue, &spawn{request: request, parent: member{s, request.Rank}})
	if len(t.spawns.queue) == 1 {
		t.planSpawn()
	}
}

// planSpawn asks for the first request to be planned.
func (t *attempt) planSpawn() {
	if t.stopped || t.spawns.planning || len(t.spawns.queue) == 0 {
		return
	}
	next := t.spawns.queue[0]
	t.spawns.planning, next.vacatedBefore = true, t.spawns.vacated
	action := Spawn{
		Request:  next.request,
		Parent:   next.parent.step.hostOf(next.parent.rank).number,
		Attempt:  len(t.job.result.Attempts),
		Position: wire.StepPosition{World: len(t.steps), FirstRank: t.size()},
		Running:  t.running(),
	}
	for _, h := range t.hosts {
		action.Hosts = append(action.Hosts, h.number)
	}
	t.job.do(action)
}

func (t *attempt) size() int {
	last := t.steps[len(t.steps)-1]
	return last.firstRank + len(last.exited)
}

// running returns the ranks that hold a slot. The first step's keep theirs, as a restart will want them.
func (t *attempt) running() *mapping.Plan {
	plan := new(mapping.Plan)
	for _, s := range t.steps {
		if s.spawn != nil && s.unexited == 0 {
			continue
		}
		for number, rank := range s.plan.Ranks {
			if s.spawn == nil || !s.exited[number] {
				rank.Host += len(plan.Hosts)
				plan.Ranks = append(plan.Ranks, rank)
			}
		}
		plan.Hosts = append(plan.Hosts, s.plan.Hosts...)
	}
	return plan
}

// spawned starts the step that was planned for the first request.
func (t *attempt) spawned(prepared Prepared) {
	next := t.spawns.queue[0]
	t.spawns.queue, t.spawns.planning = t.spawns.queue[1:], false
	t.add(prepared, next)
	t.planSpawn()
}

// introduce starts a spawned step. Hosts that have none of its ranks hear of it too, since theirs may connect to it.
// Those from the place newHosts on have not heard of the other steps.
func (s *step) introduce(starts []wire.Start, newHosts int) {
	t, request, parent := s.attempt, s.spawn.request, s.spawn.parent
	common := wire.Spawned{Values: request.Values}
	for _, command := range request.Commands {
		common.Programs = append(common.Programs, command.Program)
	}
	for _, h := range t.hosts {
		if !h.lost {
			common.Hosts++
		}
	}
	for _, h := range t.hosts {
		start, own := wire.Start{Layout: s.layout, Self: -1}, common
		if place, hasRanks := s.place[h]; hasRanks {
			start = starts[place]
		}
		if h == parent.step.hostOf(parent.rank) {
			own.Answers = request.ID
		}
		if h.place >= newHosts {
			for _, earlier := range t.steps[:len(t.steps)-1] {
				own.Earlier = append(own.Earlier, earlier.layout)
			}
		}
		start.Spawned = &own
		s.send(h, start)
	}
}

// refuseSpawn ends the attempt, unless room may yet come free. An error would reach only one of the
// parents, or one of its threads, and leave the others waiting.
func (t *attempt) refuseSpawn(why event.Failure) {
	next := t.spawns.queue[0]
	t.spawns.planning = false
	mayClear := t.spawns.vacated > next.vacatedBefore || len(t.running().Ranks) > len(t.steps[0].exited)
	switch {
	case t.stopped:
	case next.overdue || !mayClear:
		what := fmt.Sprintf("cannot spawn %s: %v", next.describe(), why.Err)
		f := next.parent.step.rankFailure(next.parent.rank, event.NotStarted, why.Status, what)
		f.final = true
		t.fail(f)
	default:
		if !next.refused {
			t.job.after(vacancyPatience, func() {
				next.overdue = true
				t.planSpawn()
			})
		}
		next.refused = true
		if t.spawns.vacated > next.vacatedBefore {
			t.planSpawn()
		}
	}
}

// vacate notes that a spawned rank's slot is free.
func (t *attempt) vacate() {
	t.spawns.vacated++
	t.planSpawn()
}

func (s *spawn) describe() string {
	var parts []string
	for _, command := range s.request.Commands {
		parts = append(parts, text.Plural(command.Ranks, "rank")+" of "+command.Args[0])
	}
	return strings.Join(parts, " and ")
}

// Package supervisor decides what becomes of a job: when it is over, what is to blame, and whether it starts again.
// It does no I/O and reads no clock. Its caller feeds it Inputs, and carries out the Actions that come back.
//
// A job is a series of attempts. An attempt is the steps that run together and end together, and a step is the ranks of one plan.
package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// Config holds the settings of a job that bear on its supervision.
type Config struct {
	option.Supervision // with its defaults filled in, so that a limit of 0 means never

	Programs []string // their names
	Spares   bool     // a restart can do without a host
}

// A Supervisor follows one job. It serves one goroutine.
type Supervisor struct {
	config  Config
	now     time.Time // of the input being applied
	actions []Action  // that it has led to so far
	alarms  []alarm   // soonest first

	attempt  *attempt         // nil between attempts
	steps    int              // started so far
	lost     map[int]HostLost // by host
	ending   *event.Failure   // why the job is to end, if that has come from outside
	result   event.Result
	restarts restarts
	advised  bool
	warnings warnings
	finished bool
}

// advise passes on the first word of any rank, in any attempt.
func (s *Supervisor) advise(text string) {
	if !s.advised {
		s.advised = true
		s.tell(event.RDMAAdvice{Words: text})
	}
}

type alarm struct {
	at time.Time
	do func()
}

// New returns a Supervisor that waits for Begin.
func New(config Config) *Supervisor { return &Supervisor{config: config, lost: map[int]HostLost{}} }

// Apply takes what happened at the given time, and returns what to do about it, in order.
func (s *Supervisor) Apply(now time.Time, input Input) []Action {
	if s.finished {
		return nil
	}
	s.now, s.actions = now, nil
	switch in := input.(type) {
	case Begin:
		s.prepare()
	case Prepared:
		s.start(in)
	case Refused:
		s.refuse(in.Failure)
	case Tick:
		s.ring()
	case Interrupt:
		s.interrupt(in)
	case Query:
		s.answer(in)
	case Kill:
		if s.attempt != nil {
			s.attempt.kill()
		}
	case Received:
		if warned, ok := in.Message.(wire.Preempted); ok {
			s.warn(in.Host, warned.Signal)
		}
		if s.attempt != nil {
			s.attempt.hear(in)
		}
	case HostLost:
		s.lost[in.Host] = in
		if s.attempt != nil {
			s.attempt.lose(in)
		}
	}
	if s.attempt != nil && s.attempt.settle() {
		s.conclude()
	}
	return s.actions
}

// Deadline returns when the next Tick is due, or the zero time if none is.
func (s *Supervisor) Deadline() time.Time {
	if len(s.alarms) == 0 {
		return time.Time{}
	}
	return s.alarms[0].at
}

func (s *Supervisor) do(action Action) { s.actions = append(s.actions, action) }

func (s *Supervisor) tell(e event.Event) { s.do(Emit{Event: e}) }

// after calls do later, unless the attempt has ended by then.
func (s *Supervisor) after(wait time.Duration, do func()) {
	s.alarms = append(s.alarms, alarm{at: s.now.Add(wait), do: do})
	slices.SortStableFunc(s.alarms, func(a, b alarm) int { return a.at.Compare(b.at) })
}

func (s *Supervisor) ring() {
	for len(s.alarms) > 0 && !s.alarms[0].at.After(s.now) {
		due := s.alarms[0]
		s.alarms = s.alarms[1:]
		due.do()
	}
}

func (s *Supervisor) start(prepared Prepared) {
	switch {
	case s.attempt != nil:
		s.attempt.spawned(prepared)
	case s.ending != nil:
		s.finish(s.ending)
	case s.config.Spares && s.needsLostHost(prepared):
		s.prepare()
	case s.now.Before(s.warnings.settled): // the other hosts may be about to get Slurm's signal
		s.restarts.due = s.warnings.settled
		s.after(s.warnings.settled.Sub(s.now), func() { s.start(prepared) })
	default:
		s.restarts.due, s.warnings.hosts = time.Time{}, prepared.Hosts
		s.attempt = newAttempt(s)
		s.attempt.add(prepared, nil)
	}
}

func (s *Supervisor) needsLostHost(prepared Prepared) bool {
	for i, number := range prepared.Hosts {
		if _, lost := s.lost[number]; lost && prepared.Plan.Hosts[i].NodeRank >= 0 {
			return true
		}
	}
	return false
}

func (s *Supervisor) refuse(why event.Failure) {
	switch attempts := s.result.Attempts; {
	case s.attempt != nil:
		s.attempt.refuseSpawn(why)
	case len(attempts) > 0:
		s.finish(cannotRestart(attempts[len(attempts)-1].Failure, why))
	default:
		s.finish(&why)
	}
}

// interrupt leaves a Prepare that is under way to answer, as it can say what it was waiting for.
func (s *Supervisor) interrupt(in Interrupt) {
	if s.ending == nil {
		s.ending = &in.Failure
	}
	if s.attempt != nil {
		s.attempt.interrupt(in)
	} else if !s.restarts.due.IsZero() {
		s.finish(s.ending)
	}
}

func (s *Supervisor) answer(query Query) {
	if s.attempt == nil {
		s.do(Answer{Query: query, Attempt: len(s.result.Attempts), Due: s.restarts.due})
		return
	}
	s.attempt.look(query.Request, func(snapshot event.Snapshot) {
		s.do(Answer{Query: query, Attempt: len(s.result.Attempts), Snapshot: &snapshot})
	})
}

// conclude closes the attempt, and starts another or ends the job.
func (s *Supervisor) conclude() {
	t := s.attempt
	t.finishLooking()
	t.tellOfLeftovers()
	s.do(RouteInput{})
	s.attempt, s.alarms = nil, nil
	outcome := t.outcome()
	s.result.Attempts = append(s.result.Attempts, outcome)
	if outcome.Failure == nil || t.isFinal() || s.ending != nil || len(s.result.Attempts) > s.config.MaxRestarts {
		s.finish(outcome.Failure)
		return
	}
	s.restart(t, outcome)
}

func (s *Supervisor) finish(failure *event.Failure) {
	s.result.Failure, s.finished, s.alarms = failure, true, nil
	s.do(Finish{Result: s.result})
}

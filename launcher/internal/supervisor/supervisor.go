// Package supervisor decides what becomes of a job: when it is over, what is to blame, and whether it starts again.
// It does no I/O and reads no clock. Its caller feeds it Inputs, and carries out the Actions that come back.
//
// A job is a series of attempts. An attempt is the steps that run together and end together, and a step is the ranks of
// one plan. An attempt has one step, and another for each MPI_Comm_spawn.
//
// Start with the Inputs and Actions in contract.go, then read Supervisor.Apply and attempt.go. Package blame chooses the
// failure to report and says whose fault it was, and package stall detects ranks that make no progress.
package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// Config holds the settings of a job that bear on its supervision.
type Config struct {
	option.Supervision // with its defaults filled in, so that a limit of 0 means never

	Programs []string // the names of the job's programs
	Spares   bool     // a restart can do without a lost host
}

// A Supervisor follows one job. Only one goroutine may use it.
type Supervisor struct {
	config  Config
	now     time.Time // when the input that is being applied happened
	actions []Action  // what that input has led to so far
	timers  []timer   // soonest first

	attempt      *attempt         // nil between attempts
	steps        int              // how many have started, in all attempts
	lost         map[int]HostLost // by host
	interruption *event.Failure   // why the job must end, if that came from outside
	result       event.Result
	history      blame.History // one for each failed attempt
	restarts     restarts
	preemption   preemption
	advisedRDMA  bool // the user gets that advice once in a job
	finished     bool
}

type timer struct {
	at time.Time
	do func()
}

// New returns a Supervisor that waits for Begin.
func New(config Config) *Supervisor {
	s := &Supervisor{config: config, lost: map[int]HostLost{}}
	s.preemption.job = s
	return s
}

// Apply takes what happened at the given time, and returns what to do about it, in order.
func (s *Supervisor) Apply(now time.Time, input Input) []Action {
	if s.finished {
		return nil
	}
	s.now, s.actions = now, nil
	input.applyTo(s)
	if s.attempt != nil {
		s.attempt.stopper.afterInput()
		s.attempt.evidence.afterInput()
		if s.attempt.isOver() {
			s.finishAttempt()
		}
	}
	return s.actions
}

// Deadline returns when the next Tick is due, or the zero time if none is.
func (s *Supervisor) Deadline() time.Time {
	if len(s.timers) == 0 {
		return time.Time{}
	}
	return s.timers[0].at
}

func (s *Supervisor) do(action Action) { s.actions = append(s.actions, action) }

func (s *Supervisor) emit(e event.Event) { s.do(Emit{Event: e}) }

// after calls do later, unless the attempt has ended by then.
func (s *Supervisor) after(wait time.Duration, do func()) {
	s.timers = append(s.timers, timer{at: s.now.Add(wait), do: do})
	slices.SortStableFunc(s.timers, func(a, b timer) int { return a.at.Compare(b.at) })
}

func (Begin) applyTo(s *Supervisor) { s.prepare() }

func (Tick) applyTo(s *Supervisor) {
	for len(s.timers) > 0 && !s.timers[0].at.After(s.now) {
		due := s.timers[0]
		s.timers = s.timers[1:]
		due.do()
	}
}

func (Kill) applyTo(s *Supervisor) {
	if s.attempt != nil {
		s.attempt.stopper.kill()
	}
}

func (in Received) applyTo(s *Supervisor) {
	if signalled, ok := in.Message.(wire.Signalled); ok {
		s.preemption.handle(in.Host, signalled.Signal)
	} else if s.attempt != nil {
		s.attempt.receive(in)
	}
}

func (in HostLost) applyTo(s *Supervisor) {
	s.lost[in.Host] = in
	if s.attempt != nil {
		s.attempt.hostLost(in)
	}
}

// A step that is ready joins the running attempt, or begins a new one.
func (prepared Prepared) applyTo(s *Supervisor) {
	switch {
	case s.attempt != nil:
		s.attempt.spawner.planned(prepared)
	case s.interruption != nil:
		s.finish(s.interruption)
	case s.config.Spares && s.needsLostHost(prepared):
		s.prepare()
	case s.now.Before(s.preemption.spreading.until): // the other hosts may be about to get Slurm's signal
		s.restarts.due = s.preemption.spreading.until
		s.after(s.restarts.due.Sub(s.now), func() { prepared.applyTo(s) })
	default:
		s.restarts.due = time.Time{}
		s.preemption.beginAttempt(prepared.Hosts)
		s.attempt = newAttempt(s)
		s.attempt.start(prepared)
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

func (in Refused) applyTo(s *Supervisor) {
	switch attempts := s.result.Attempts; {
	case s.attempt != nil:
		s.attempt.spawner.refused(in.Failure)
	case len(attempts) > 0:
		s.finish(cannotRestart(attempts[len(attempts)-1].Failure, in.Failure))
	default:
		s.finish(&in.Failure)
	}
}

// If a Prepare is under way, an interrupted job ends with its answer, which can say what it was waiting for.
func (in Interrupt) applyTo(s *Supervisor) {
	if s.interruption == nil {
		s.interruption = &in.Failure
	}
	if s.attempt != nil {
		s.attempt.interrupt(in)
	} else if !s.restarts.due.IsZero() {
		s.finish(s.interruption)
	}
}

func (query Query) applyTo(s *Supervisor) {
	if s.attempt == nil {
		s.do(Answer{Query: query, Attempt: len(s.result.Attempts), Due: s.restarts.due})
		return
	}
	s.attempt.inspector.inspect(query.Inspect, func(snapshot event.Snapshot) {
		s.do(Answer{Query: query, Attempt: len(s.result.Attempts), Snapshot: &snapshot})
	})
}

// finishAttempt records the attempt's outcome, and then restarts or ends the job.
func (s *Supervisor) finishAttempt() {
	a := s.attempt
	a.inspector.finishAll()
	a.leftovers.report()
	s.do(RouteInput{})
	mayRestart := s.mayRestart()
	s.attempt, s.timers = nil, nil
	outcome := a.outcome()
	s.result.Attempts, s.result.Signal = append(s.result.Attempts, outcome), s.preemption.recentSignal()
	if outcome.Failure == nil {
		s.withdrawDoubtfulVerdicts()
	}
	if outcome.Failure == nil || !mayRestart {
		s.finish(outcome.Failure)
		return
	}
	s.restart(a, outcome)
}

// mayRestart reports whether another attempt follows if the current one has failed.
func (s *Supervisor) mayRestart() bool {
	return len(s.result.Attempts) < s.config.MaxRestarts && s.interruption == nil && !s.attempt.isFinal()
}

func (s *Supervisor) finish(failure *event.Failure) {
	s.result.Failure, s.finished, s.timers = failure, true, nil
	s.do(Finish{Result: s.result})
}

package driver

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/control"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A loop turns what happens into a supervisor's inputs, and carries out its actions. It decides nothing, and one goroutine owns it.
type loop struct {
	session    *Session
	supervisor *supervisor.Supervisor
	preparer   *prepare.Preparer
	profiler   *profiler
	input      *input
	prompts    *prompts

	prepared    chan supervisor.Input // the preparer's answers
	interrupted <-chan struct{}       // the end of the session's context; nil once the supervisor knows of it
	result      *event.Result
}

// supervise runs the job until none of its processes is left.
func supervise(s *Session, p *profiler, prompts *prompts) event.Result {
	config := supervisor.Config{Supervision: s.Job.Supervision, Programs: s.Job.ProgramNames(), Spares: s.Job.HasSpares()}
	l := &loop{
		session:     s,
		supervisor:  supervisor.New(config),
		preparer:    prepare.NewPreparer(s.Placer, s.Out),
		profiler:    p,
		input:       newInput(s.Job.Stdin, s.Job.MaxRestarts > 0),
		prompts:     prompts,
		prepared:    make(chan supervisor.Input, 1),
		interrupted: s.Ctx.Done(),
	}
	defer l.input.close()
	defer prompts.close()
	if s.member != nil { // a process has only one control socket
		return l.run(nil)
	}
	requests, stop := s.answerStatus(control.Job{Programs: config.Programs, Command: s.Job.Command(), Readiness: s.Hosts.Readiness})
	defer stop()
	return l.run(requests)
}

func (l *loop) run(requests <-chan supervisor.Query) event.Result {
	s := l.session
	var deadline time.Time
	var deadlineReached <-chan struct{}
	skipGrace := s.skipGrace
	startTimeLimit := sync.OnceFunc(func() { s.endAfter(s.Job.TimeLimit, "--time-limit") })

	l.apply(supervisor.Begin{})
	for l.result == nil {
		if next := l.supervisor.Deadline(); !next.IsZero() && !next.Equal(deadline) {
			deadline, deadlineReached = next, jobclock.After(jobclock.Until(next))
		}
		select {
		case update := <-s.Hosts.Pool.Updates():
			l.receive(update)
		case outcome := <-l.prepared:
			l.interruptIfEnded() // first, so that no rank starts
			l.apply(outcome)
			startTimeLimit()
		case chunk := <-l.input.next():
			if err := l.input.forward(chunk); err != nil {
				l.stop(event.Failf(wire.StatusFailed,
					"cannot read standard input for rank %d: %w; if the job needs none, use --stdin none", s.Job.StdinRank, err))
			}
		case typed := <-l.prompts.events():
			l.prompts.handle(typed)
		case <-deadlineReached:
			deadline, deadlineReached = time.Time{}, nil
			l.apply(supervisor.Tick{})
		case request := <-requests:
			l.apply(request)
		case err := <-s.Out.ReaderLeft():
			l.stop(readerLeft(err))
		case <-l.interrupted:
			l.interruptIfEnded()
		case <-skipGrace:
			skipGrace = nil
			l.interruptIfEnded() // by the signal that came first
			l.apply(supervisor.Kill{})
		}
	}
	return *l.result
}

// interruptIfEnded tells the supervisor, once, that the session's context has ended.
func (l *loop) interruptIfEnded() {
	if l.interrupted == nil || l.session.Ctx.Err() == nil {
		return
	}
	l.interrupted = nil
	l.prompts.close() // so that Ctrl-C is gorun's again
	l.session.setState(record.Stopping)
	cause := event.Interruption(l.session.Ctx)
	received, _ := errors.AsType[signalError](cause)
	number, job := syscall.Signal(received), l.session.Job
	interrupt := supervisor.Interrupt{Failure: event.Classify(cause, event.Stopped), KillIfEnding: number == syscall.SIGINT}
	if number == syscall.SIGINT && job.PassInterrupt || job.Torchrun && job.StopSignal == syscall.SIGTERM {
		interrupt.Signal = number
	}
	l.apply(interrupt)
}

// stop ends the job because its input or output has failed.
func (l *loop) stop(cause error) {
	l.apply(supervisor.Interrupt{Failure: event.Classify(cause, event.Stopped)})
}

func (l *loop) receive(update pool.Update) {
	l.prompts.receive(update)
	if l.prompts.diedOfCtrlC(update) { // the user meant to end the job, so it must not restart
		l.session.cancel(signalFailure(syscall.SIGINT))
		l.interruptIfEnded()
	}
	if read, ok := update.Message.(wire.InputRead); ok {
		l.input.acknowledge(update.Step, read.Bytes)
	} else if loss := update.Loss; loss != nil {
		l.applyAt(update.At, supervisor.HostLost{Host: update.Host.Number, Reason: loss.Reason, Silence: loss.Silence, Clean: loss.Clean})
	} else {
		l.applyAt(update.At, supervisor.Received{Host: update.Host.Number, Step: update.Step, Message: update.Message})
	}
}

func (l *loop) apply(input supervisor.Input) { l.applyAt(jobclock.Now(), input) }

func (l *loop) applyAt(now time.Time, input supervisor.Input) {
	s := l.session
	for _, action := range l.supervisor.Apply(now, input) {
		switch a := action.(type) {
		case supervisor.Send:
			h := s.Hosts.Pool.Hosts()[a.Host]
			h.Send(a.Step, a.Message)
			l.profiler.noteSent(s.Ctx, h, a.Step, a.Message)
			switch a.Message.(type) {
			case wire.Start:
				s.setState(record.Running)
			case wire.Stop:
				s.setState(record.Stopping)
			}
		case supervisor.Prepare:
			l.prepareAttempt(a)
		case supervisor.TestLinks:
			go func() { l.prepared <- supervisor.LinksTested{Broken: l.preparer.TestLinks()} }()
		case supervisor.CancelPrepare:
			s.cancel(event.Failf(a.Failure.Status, "%w", a.Failure.Err))
		case supervisor.Spawn:
			go func() { l.answerPrepare(l.preparer.Spawn(a)) }()
		case supervisor.RouteInput:
			l.routeInput(a)
		case supervisor.Emit:
			if restarting, ok := a.Event.(event.Restarting); ok {
				s.Out.EndAttempt(verdict(restarting.Failure))
			}
			s.emit(a.Event)
		case supervisor.Answer:
			a.Query.Reply <- a
		case supervisor.Finish:
			l.result = withWallTimes(a.Result)
		default:
			panic(fmt.Sprintf("launcher: no way to carry out %T", a))
		}
	}
}

// prepareAttempt has an attempt planned, unless it could not be given the input that the earlier ones had.
func (l *loop) prepareAttempt(request supervisor.Prepare) {
	if err := l.input.checkRepeatable(); err != nil {
		go l.answerPrepare(supervisor.Prepared{}, err)
		return
	}
	go func() {
		prepared, err := l.preparer.Attempt(request)
		if s := l.session; err == nil && s.member != nil {
			err = s.member.Approve(s, prepared)
		}
		l.answerPrepare(prepared, err)
	}()
}

// answerPrepare hands the preparer's result to the loop. It is called on the preparer's goroutine.
func (l *loop) answerPrepare(prepared supervisor.Prepared, err error) {
	if err != nil {
		l.prepared <- supervisor.Refused{Failure: event.Classify(err, event.NotStarted)}
		return
	}
	l.prepared <- prepared
}

// routeInput leads standard input to the rank that reads it, or to none.
func (l *loop) routeInput(route supervisor.RouteInput) {
	l.prompts.begin(route)
	job := &l.session.Job
	isTyped := l.session.streams.OnTerminal.Stdin || job.ReadsFromAttach()
	if job.Stdin == nil || isTyped || route.Step == 0 || job.StdinRank >= len(route.To.Plan.Ranks) { // the job may have shrunk
		l.input.stopFeeding()
		return
	}
	reader := route.To.Plan.Ranks[job.StdinRank]
	l.input.feed(l.session.Hosts.Pool.Hosts()[route.To.Hosts[reader.Host]], route.Step)
}

// withWallTimes converts a result's times from the job clock, which the supervisor runs on.
func withWallTimes(result event.Result) *event.Result {
	for i := range result.Attempts {
		attempt := &result.Attempts[i]
		attempt.Began, attempt.Ended = jobclock.Wall(attempt.Began), jobclock.Wall(attempt.Ended)
	}
	return &result
}

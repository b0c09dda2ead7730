// Package driver does the I/O for a job's supervisor, which has none of its own. It owns the session, the loop that feeds
// the supervisor, standard input, signals and the profile. Start reading at [Run], and then at supervise.
package driver

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/control"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/keyboard"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Session is one use of a set of hosts, from the first connection to the last line of output.
type Session struct {
	// Ctx ends when the job is to end: by its caller, its timeout or a signal. [event.Interruption] says why.
	Ctx    context.Context
	Job    prepare.Job // with its defaults
	Out    *output.Mux
	Hosts  *hostset.Set
	Placer *prepare.Placer

	streams     output.Streams
	terminalOut *output.Mux                       // is Out, unless only standard input is a terminal. Then it writes to that
	keyboard    atomic.Pointer[keyboard.Terminal] // set once the job may read a terminal

	cancel    context.CancelCauseFunc
	skipGrace chan struct{}         // closed when the user will not wait out the grace period
	group     atomic.Pointer[Group] // set if this session leads a group
	member    *Member               // set if this session is a job of a group

	waitsFor atomic.Value // a string that says why the job lacks its GPUs, while it does
	mu       sync.Mutex
	state    record.State
}

// Run carries out a job, and records how it ended in its OutputDir. If refusal is not nil, it only records that.
func Run(ctx context.Context, job prepare.Job, refusal error) event.Result {
	return runSession(ctx, job, refusal, runRanks)
}

// Do calls work with a session that starts no rank, and leaves the job's OutputDir alone.
func Do(ctx context.Context, job prepare.Job, work func(*Session) error) error {
	job.OutputDir = ""
	return runSession(ctx, job, nil, func(s *Session) event.Result {
		if err := work(s); err != nil {
			return event.Unstarted(err)
		}
		return event.Result{}
	}).Err()
}

// runSession does work, unless there is a refusal. It then leaves no connection open and no output unwritten.
func runSession(ctx context.Context, job prepare.Job, refusal error, work func(*Session) event.Result) (result event.Result) {
	s := newSession(ctx, job.WithDefaults())
	defer s.cancel(nil)
	s.endAfter(job.Timeout, "--timeout")
	if job.HandleSignals {
		stop := s.handleSignals()
		defer stop()
	}

	logsErr := s.openLogs()
	if err := cmp.Or(refusal, logsErr); err != nil {
		result = event.Unstarted(err)
	} else {
		result = work(s)
	}

	s.Hosts.Close()
	s.closeTerminalOut()
	outputErr := s.finishOutput(result.Failure != nil)
	if result.Failure == nil {
		result.Failure = alsoFailed(nil, outputErr)
	}
	if logsErr == nil {
		result.Failure = s.closeLogs(result.Failure)
	}
	return result
}

// endAfter ends the job once a limit has passed, if that is positive. flag names the limit.
func (s *Session) endAfter(limit time.Duration, flag string) {
	if limit <= 0 {
		return
	}
	timer := jobclock.AfterFunc(limit, func() { s.cancel(event.Failf(wire.StatusTimeout, "the job reached its %s of %v", flag, limit)) })
	context.AfterFunc(s.Ctx, func() { timer.Stop() })
}

func newSession(ctx context.Context, job prepare.Job) *Session {
	s := &Session{Job: job, state: record.Starting, skipGrace: make(chan struct{})}
	s.Ctx, s.cancel = context.WithCancelCause(ctx)
	s.Out = output.New(output.Options{Output: job.Output, Stdout: job.Stdout, Stderr: job.Stderr, Record: job.Record})
	s.streams, s.terminalOut = job.Streams(), s.Out
	if on := s.streams.OnTerminal; on.Stdin && !on.Stdout && !on.Stderr {
		s.terminalOut = output.New(output.Options{Stdout: s.streams.Terminal, Stderr: s.streams.Terminal})
	}
	s.Hosts = hostset.New(hostset.Options{
		Connection: job.Connection,
		Method:     job.Method,
		Ports:      job.Ports,
		Events:     s.Out.Emit,
		Show:       s.show,
	}, job.Setup())
	s.Placer = prepare.NewPlacer(s.Ctx, job, s.Hosts, s.emit)
	return s
}

func (s *Session) show(_ int, o wire.Output, done func()) {
	if o.Echo {
		s.terminalOut.Write(o.Rank, true, o.Data, done)
	} else {
		s.Out.Write(o.Rank, o.Stderr, o.Data, done)
	}
}

// emit passes on an event, and notes the state that it implies.
func (s *Session) emit(e event.Event) {
	s.Out.Emit(e)
	switch e := e.(type) {
	case event.WaitingForCards:
		s.waitsFor.Store(e.Cause)
		s.setState(record.Waiting)
	case event.Restarting:
		s.setState(record.Waiting)
	case event.WaitEnded:
		s.waitsFor.Store("")
		s.setState(record.Starting)
	}
}

// setState notes what the job is doing, for gorun status and for its record. A job that must end stays in Stopping.
func (s *Session) setState(state record.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state != s.state && (s.state != record.Stopping || s.Ctx.Err() == nil) {
		s.state = state
		s.Out.SetState(state)
	}
}

// answerStatus answers `gorun status` until stop is called, or warns that it cannot. It fills in what the session knows of job.
func (s *Session) answerStatus(job control.Job) (requests <-chan supervisor.Query, stop func()) {
	job.ID, job.Name, job.Started, job.State = s.Job.Record.ID, s.Job.Name, s.Hosts.Created, s.currentState
	server, err := control.Listen(job)
	if err != nil {
		s.Out.Emit(event.ControlUnavailable{Cause: err.Error()})
		return nil, func() {}
	}
	return server.Requests(), server.Close
}

func (s *Session) currentState() (current record.State, waitsFor string) {
	waitsFor, _ = s.waitsFor.Load().(string)
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, waitsFor
}

// runRanks supervises the ranks, and then reports what they have left: files, a verdict and a profile.
func runRanks(s *Session) event.Result {
	profiler, err := newProfiler(s)
	if err != nil {
		return event.Unstarted(err)
	}
	prompts, err := openPrompts(s)
	if err != nil {
		return event.Unstarted(err)
	}
	result := supervise(s, profiler, prompts)
	fetchErr := s.collectFiles(result)
	last := result.Failure // an attempt that was followed by another has its verdict already
	if n := len(result.Attempts); n > 0 {
		last = result.Attempts[n-1].Failure
	}
	s.Out.EndAttempt(verdict(last))
	result.Failure = alsoFailed(result.Failure, fetchErr)
	result.Failure = alsoFailed(result.Failure, profiler.finish(s))
	return result
}

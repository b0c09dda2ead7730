package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/schedgpus"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A session is one use of a set of hosts, from the first connection to the last.
type session struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	job     Job
	dryRun  bool // it plans, but claims and waits for nothing
	began   time.Time
	out     *output.Mux
	pool    *pool.Pool
	hurried chan struct{} // closed when the user will not wait out the grace

	// These do not change once the pool has a host.
	setup   wire.Setup
	granted schedgpus.List
	dialer  *remote.Dialer

	leftOut  map[*pool.Host]bool // the user has been told of their problems; it belongs to whoever plans
	programs *programChecker
	noticed  atomic.Bool // the dialer has spoken since the last reminder was due
}

// inSession does work, and then leaves no connection open and no output unwritten.
func inSession(ctx context.Context, job Job, work func(*session) error) error {
	s, release := newSession(ctx, job)
	defer release()
	err := work(s)
	cutShort := s.close(err != nil)
	return cmp.Or(err, cutShort, lostOutput(s.out.Loss()))
}

// newSession starts to watch for the job's time-out and signals, until release is called.
func newSession(ctx context.Context, job Job) (_ *session, release func()) {
	job = job.withDefaults()
	ctx, cancel := context.WithCancelCause(ctx)
	stopTimer, stopSignals := func() {}, func() {}
	if job.Timeout > 0 {
		timeout := failf(wire.StatusTimeout, "the job reached its --timeout of %v", job.Timeout)
		stopTimer = jobclock.AfterFunc(job.Timeout, func() { cancel(timeout) }).Stop
	}
	s := &session{
		ctx:     ctx,
		cancel:  cancel,
		job:     job,
		began:   time.Now(),
		out:     output.New(output.Options{Output: job.Output, Stdout: job.Stdout, Stderr: job.Stderr}),
		setup:   job.setup(),
		leftOut: map[*pool.Host]bool{},
		hurried: make(chan struct{}),
	}
	s.programs = newProgramChecker(s)
	s.pool = pool.New(s.poolOptions())
	if job.HandleSignals {
		stopSignals = s.handleSignals(cancel)
	}
	return s, func() {
		stopSignals()
		stopTimer()
		cancel(nil)
	}
}

// close ends the connections, and waits for the output to be written. It fails if that is cut short.
func (s *session) close(failed bool) error {
	s.pool.Close()
	if s.dialer != nil {
		_ = s.dialer.Close()
	}
	return s.finishOutput(failed)
}

func (s *session) poolOptions() pool.Options {
	return pool.Options{
		Dial:           s.dial,
		Setup:          &s.setup,
		ConnectTimeout: s.job.ConnectTimeout,
		Suspended:      func(within time.Duration) bool { return s.dialer.Suspended(within) },
		Show:           func(_ int, o wire.Output, done func()) { s.out.Write(o.Rank, o.Stderr, o.Data, done) },
	}
}

// tell is where every event of the job passes on its way to the user.
func (s *session) tell(e event.Event) {
	if restarting, ok := e.(event.Restarting); ok {
		s.out.EndAttempt(verdict(restarting.Failure))
	}
	s.out.Print([]byte(e.Text()))
}

func (s *session) finishOutput(failed bool) error {
	written := s.out.Close(failed)
	select {
	case <-written:
	case <-s.ctx.Done():
		select {
		case <-written:
		case <-time.After(supervisor.OutputTimeout):
			return s.interruption()
		}
	}
	select {
	case err := <-s.out.ReaderLeft():
		return readerLeft(err)
	default:
		return nil
	}
}

func readerLeft(err error) *Error {
	return failf(wire.StatusSignaled+int(syscall.SIGPIPE), "cannot write the job's output: %w", err)
}

// interruption says why the session's context ended.
func (s *session) interruption() *Error {
	cause := context.Cause(s.ctx)
	if known, ok := errors.AsType[*Error](cause); ok {
		return known
	}
	if errors.Is(cause, context.DeadlineExceeded) {
		return failf(wire.StatusTimeout, "the job was ended: %w", cause)
	}
	return failf(wire.StatusSignaled+int(syscall.SIGTERM), "the job was ended: %w", cause)
}

// setup returns what all agents are told first.
func (j Job) setup() wire.Setup {
	dir, _ := os.Getwd() // where it is gone, agents fall back on home and say so
	host, _ := os.Hostname()
	setup := wire.Setup{
		Ranks:            j.Ranks,
		Supervision:      j.Supervision,
		Host:             host,
		Dir:              dir,
		ExportInterfaces: len(j.Interfaces) > 0,
		DropInherited:    j.NoForwardEnv,
		NoGPU:            !j.Placement.AssignsGPUs(),
		WantAddresses:    j.meets() || j.Verbose || hasSpares(j.Placement),
		Profile:          j.Profile != "",
	}
	if !j.NoForwardEnv {
		setup.Env = environ.Forwarded(os.Environ())
	}
	if j.Method != MethodLocal {
		setup.Claimant = rand.Text()
	}
	if j.Method == MethodLocal && len(j.Interfaces) == 0 {
		setup.Interfaces = []string{"127.0.0.0/8"}
	}
	for _, p := range j.Programs {
		if p.Dir != "" && !filepath.IsAbs(p.Dir) {
			p.Dir = filepath.Join(dir, p.Dir)
		}
		setup.Programs = append(setup.Programs, wire.Program{Args: p.Args, Env: p.Env, Dir: p.Dir})
	}
	if columns, rows, ok := output.TerminalSize(j.Stdout); ok {
		setup.Terminal, setup.PromptStdout = &wire.Terminal{Columns: columns, Rows: rows}, true
	}
	_, _, setup.PromptStderr = output.TerminalSize(j.Stderr)
	return setup
}

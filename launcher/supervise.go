package launcher

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A driver does a supervisor's I/O. It decides nothing, and one goroutine owns it.
type driver struct {
	session    *session
	supervisor *supervisor.Supervisor
	preparer   *preparer
	profiler   *profiler
	prepared   chan supervisor.Input
	input      *input
	queries    map[int]statusRequest
	asked      int
	result     *event.Result
}

// supervise runs the job until none of its processes is left.
func supervise(s *session, p *profiler) event.Result {
	d := &driver{
		session:    s,
		supervisor: supervisor.New(s.job.supervision()),
		preparer:   &preparer{session: s, lostGPUs: map[string]bool{}},
		profiler:   p,
		prepared:   make(chan supervisor.Input, 1),
		input:      newInput(s.job.Stdin, s.job.MaxRestarts > 0),
		queries:    map[int]statusRequest{},
	}
	defer d.input.close()
	requests, stopServing := s.serveStatus()
	defer stopServing()
	rang := make(chan struct{}, 1)
	alarm := jobclock.AfterFunc(0, func() {
		select {
		case rang <- struct{}{}:
		default:
		}
	})
	var due time.Time
	defer alarm.Stop()
	interrupted, hurried := s.ctx.Done(), s.hurried
	interrupt := func() {
		interrupted = nil
		ended := s.interruption()
		in := supervisor.Interrupt{Failure: failureOf(ended, event.Stopped), KillIfEnding: errors.Is(ended, errInterrupted)}
		if in.KillIfEnding && s.job.PassInterrupt {
			in.Signal = syscall.SIGINT
		}
		d.apply(jobclock.Now(), in)
	}

	for d.apply(jobclock.Now(), supervisor.Begin{}); d.result == nil; {
		if next := d.supervisor.Deadline(); !next.IsZero() && !next.Equal(due) {
			due = next
			alarm.Reset(jobclock.Until(due))
		}
		select {
		case news := <-s.pool.Updates():
			d.hear(news)
		case outcome := <-d.prepared:
			if interrupted != nil && s.ctx.Err() != nil { // so that no rank starts
				interrupt()
			}
			d.apply(jobclock.Now(), outcome)
		case chunk := <-d.input.next():
			if err := d.input.forward(chunk); err != nil {
				unreadable := failf(wire.StatusFailed, "cannot read standard input for rank %d: %w; if the job needs none, use --stdin none", s.job.StdinRank, err)
				d.apply(jobclock.Now(), supervisor.Interrupt{Failure: failureOf(unreadable, event.Stopped)})
			}
		case <-rang:
			due = time.Time{}
			d.apply(jobclock.Now(), supervisor.Tick{})
		case request := <-requests:
			d.asked++
			d.queries[d.asked] = request
			d.apply(jobclock.Now(), supervisor.Query{ID: d.asked, Request: request.look})
		case err := <-s.out.ReaderLeft():
			d.apply(jobclock.Now(), supervisor.Interrupt{Failure: failureOf(readerLeft(err), event.Stopped)})
		case <-interrupted:
			interrupt()
		case <-hurried:
			hurried = nil
			if interrupted != nil { // the signal that came first
				interrupt()
			}
			d.apply(jobclock.Now(), supervisor.Kill{})
		}
	}
	return *d.result
}

func (j Job) supervision() supervisor.Config {
	return supervisor.Config{Supervision: j.Supervision, Programs: j.programNames(), Spares: hasSpares(j.Placement)}
}

func (j Job) programNames() []string {
	var names []string
	for _, program := range j.Programs {
		names = append(names, program.Args[0])
	}
	return names
}

func (d *driver) hear(news pool.Update) {
	if read, ok := news.Message.(wire.InputRead); ok {
		d.input.taken(news.Step, read.Bytes)
	} else if news.Loss != nil {
		d.apply(news.At, supervisor.HostLost{Host: news.Host.Number, Reason: news.Loss.Reason, Silence: news.Loss.Silence, Clean: news.Loss.Clean})
	} else {
		d.apply(news.At, supervisor.Received{Host: news.Host.Number, Step: news.Step, Message: news.Message})
	}
}

func (d *driver) apply(now time.Time, input supervisor.Input) {
	s := d.session
	for _, action := range d.supervisor.Apply(now, input) {
		switch a := action.(type) {
		case supervisor.Send:
			h := s.pool.Hosts()[a.Host]
			h.Send(a.Step, a.Message)
			d.profiler.sent(s.ctx, h, a.Step, a.Message)
		case supervisor.Prepare:
			d.prepare(a)
		case supervisor.CancelPrepare:
			s.cancel(failf(a.Failure.Status, "%w", a.Failure.Err))
		case supervisor.Spawn:
			go func() { d.prepared <- d.preparer.answerSpawn(a) }()
		case supervisor.RouteInput:
			d.feed(a)
		case supervisor.Emit:
			s.tell(a.Event)
		case supervisor.Answer:
			d.queries[a.Query.ID].reply <- a
			delete(d.queries, a.Query.ID)
		case supervisor.Finish:
			d.result = withWallTimes(a.Result)
		default:
			panic(fmt.Sprintf("launcher: no way to carry out %T", a))
		}
	}
}

// prepare has an attempt planned, unless it could not be given the input that the earlier ones had.
func (d *driver) prepare(request supervisor.Prepare) {
	if err := d.input.checkRepeatable(); err != nil {
		go func() { d.prepared <- supervisor.Refused{Failure: failureOf(err, event.NotStarted)} }()
		return
	}
	go func() { d.prepared <- d.preparer.answer(request) }()
}

func (d *driver) feed(feed supervisor.RouteInput) {
	job := &d.session.job
	if job.Stdin == nil || feed.Step == 0 || job.StdinRank >= len(feed.To.Plan.Ranks) { // the job may have shrunk
		d.input.stopFeeding()
		return
	}
	reader := feed.To.Plan.Ranks[job.StdinRank]
	d.input.feed(d.session.pool.Hosts()[feed.To.Hosts[reader.Host]], feed.Step)
}

// withWallTimes converts a result's times from the job clock, which the supervisor runs on.
func withWallTimes(result event.Result) *event.Result {
	for i := range result.Attempts {
		attempt := &result.Attempts[i]
		attempt.Began, attempt.Ended = jobclock.Wall(attempt.Began), jobclock.Wall(attempt.Ended)
	}
	return &result
}

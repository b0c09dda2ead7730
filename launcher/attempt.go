package launcher

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

const (
	// slowEnding is how long a job may take to end before gorun says what it is waiting for.
	slowEnding = time.Second
	// killPatience is how long hosts get to confirm a kill without grace.
	killPatience = 3 * time.Second
)

// A phase is how far a host is through an attempt.
type phase int

const (
	running  phase = iota
	stopping       // it has heard that the attempt is over
	gone           // its processes have ended
	done           // its output has arrived, or it is lost
)

// An attempt is one run of the job's ranks. One goroutine owns it.
type attempt struct {
	*session
	number int
	active []*host // by index
	phases []phase
	left   [done + 1]int // hosts that have not reached each phase

	started, stopped bool
	exited           []bool
	unexited         int
	failures         []failure

	hub         *wireup.Hub
	mpi         mpiUse
	directory   directory
	watch       *watch
	inspections inspections
	input       input

	poll                      *time.Ticker // runs once a Go rank has joined
	slow, unanswered, abandon <-chan time.Time
}

func (s *session) newAttempt(number int) *attempt {
	t := &attempt{
		session:  s,
		number:   number,
		exited:   make([]bool, len(s.plan.Ranks)),
		unexited: len(s.plan.Ranks),
		mpi:      mpiUse{user: -1, stranger: -1},
		poll:     time.NewTicker(status.PollInterval),
	}
	t.poll.Stop()
	byIndex := map[int]*host{}
	for _, h := range s.hosts {
		if h.index >= 0 {
			byIndex[h.index] = h
		}
	}
	for i := range len(byIndex) {
		t.active = append(t.active, byIndex[i])
	}
	t.phases = make([]phase, len(t.active))
	for p := range t.left {
		t.left[p] = len(t.active)
	}
	t.hub = wireup.NewHub(len(t.active), func(to int, message []byte) { t.active[to].send(wire.Down{Wireup: message}) })
	names := make([]string, len(s.plan.Ranks))
	for rank := range names {
		names[rank] = s.hostOf(rank).String()
	}
	t.watch = newWatch(names)
	return t
}

func (s *session) hostOf(rank int) *host { return s.hosts[s.plan.Ranks[rank].Host] }

// run returns the attempt's failure, if any, and whether another attempt would be pointless.
func (t *attempt) run() (failure *Error, final bool) {
	defer t.poll.Stop()
	defer t.input.close()
	defer t.finishInspections()
	switch {
	case t.ctx.Err() != nil:
		return t.interruption(), true
	case t.job.Torch:
		t.active[0].send(wire.Down{FindPort: true})
	default:
		t.begin(0)
	}
	interrupted, hurried := t.ctx.Done(), t.hurried
	for t.left[done] > 0 {
		if interrupted == nil && t.left[gone] == 0 && t.abandon == nil {
			t.abandon = time.After(outputPatience)
		}
		select {
		case e := <-t.events:
			t.handle(e)
		case data, open := <-t.input.next():
			t.input.forward(data, open)
		case <-t.poll.C:
			t.diagnose()
		case request := <-t.requests:
			t.inspect(request.stacks, func(text string) { request.reply <- t.statusHeading() + text })
		case <-t.inspections.overdue:
			t.finishInspections()
		case err := <-t.out.Failed():
			t.fail(failureOf(outputFailure(err)))
		case <-interrupted:
			interrupted = nil
			t.interrupt()
		case <-hurried:
			hurried = nil
			t.kill()
		case <-t.slow:
			t.explainSlowEnding()
		case <-t.unanswered:
			t.giveUp(stopping)
		case <-t.abandon:
			t.giveUp(done)
		}
	}
	return t.report()
}

func (t *attempt) begin(torchPort int) {
	if err := t.start(torchPort); err != nil {
		t.fail(failureOf(failf(wire.StatusFailed, "cannot start the job: %w", err)))
		return
	}
	t.started = true
	t.input = t.openInput()
}

func (t *attempt) handle(e event) {
	h := e.host
	if h.index < 0 {
		return
	}
	switch {
	case e.lost != "":
		t.lose(e)
	case e.Fault != "":
		t.fail(hostFailure(h, e.Fault, e.at))
	case e.Port != 0 && !t.stopped:
		t.begin(e.Port)
	case e.Exit != nil:
		t.exit(e)
	case e.Halt != nil:
		t.out.Notef("%s was stopped by %s, and the job waits for it; `kill -CONT %d` there resumes it",
			t.rankName(e.Halt.Rank), unix.SignalName(e.Halt.Signal), e.Halt.PID)
	case e.Abort != nil:
		t.fail(t.abortFailure(e))
	case e.UsesMPI != nil:
		t.mpi.user = e.UsesMPI.Rank
		t.checkMPIUse()
	case e.Stopping != nil:
		t.backdate(e)
		t.advance(h, stopping)
	case e.Gone:
		t.advance(h, gone)
	case e.Done:
		t.advance(h, done)
	case e.InputRead > 0:
		t.input.unread -= e.InputRead
	case e.Publish != nil:
		t.directory.publish(*e.Publish)
	case e.Lookup != nil:
		t.directory.lookUp(h, *e.Lookup)
		t.checkAwaited(e.Lookup.Rank)
	case e.Wireup != nil:
		if err := t.hub.Deliver(h.index, e.Wireup); err != nil {
			t.fail(failureOf(failf(wire.StatusFailed, "MPI start-up failed on %v: %w", h, err)))
		}
	case e.Pages != nil:
		if first := t.watch.observe(e.Pages, e.at); first && !t.stopped {
			t.poll.Reset(status.PollInterval)
		}
	case e.Report != nil:
		t.reported(e.Report)
	}
}

func (t *attempt) advance(h *host, to phase) {
	for t.phases[h.index] < to {
		t.phases[h.index]++
		t.left[t.phases[h.index]]--
	}
}

func (t *attempt) exit(e event) {
	rank := e.Exit.Rank
	t.exited[rank] = true
	t.unexited--
	t.watch.exited(rank)
	if e.Exit.Failed() {
		t.fail(t.exitFailure(e))
		return
	}
	if !e.Exit.UsedMPI {
		t.mpi.stranger = rank
		t.checkMPIUse()
	}
	t.checkAwaited(rank)
	if t.unexited == 0 {
		t.checkVerdict() // ranks can disagree about a collective and still all return
		t.stop("")
	}
}

func (t *attempt) lose(e event) {
	h := e.host
	lost := hostFailure(h, e.lost, e.at)
	if t.phases[h.index] == running && (len(t.failures) == 0 || !t.firstFailure().own) {
		// A host is found out late, after its loss has made ranks elsewhere fail.
		lost.at = time.Time{}
	}
	if t.phases[h.index] < done && !t.blames(h) {
		t.fail(lost)
	}
	t.advance(h, done)
	h.lost = true
}

// fail records a failure, and ends the attempt.
func (t *attempt) fail(f failure) {
	t.failures = append(t.failures, f)
	t.stop(f.headline())
}

func (t *attempt) stop(reason string) {
	if t.stopped {
		return
	}
	t.stopped = true
	t.poll.Stop()
	t.slow = time.After(slowEnding)
	for _, h := range t.active {
		if t.started {
			h.send(wire.Down{Stop: &wire.Stop{Reason: reason}})
		} else {
			t.advance(h, done)
		}
	}
}

func (t *attempt) interrupt() {
	ended := failureOf(t.interruption())
	t.unanswered = time.After(t.job.Grace + inspectPatience + killPatience)
	switch {
	case t.stopped && errors.Is(ended.err, errInterrupted):
		t.fail(ended)
		t.kill()
	case ended.err.Status == wire.StatusTimeout && t.started && !t.stopped:
		t.failures = append(t.failures, ended)
		t.inspect(false, func(text string) {
			t.out.Print([]byte(text))
			t.stop(ended.headline())
		})
	default:
		t.fail(ended)
	}
}

func (t *attempt) kill() {
	t.stop("gorun was interrupted")
	t.broadcast(wire.Down{Stop: &wire.Stop{Now: true}})
	t.abandon = time.After(killPatience)
}

// behind returns the hosts that have not reached a phase.
func (t *attempt) behind(p phase) []*host {
	var hosts []*host
	for i, h := range t.active {
		if t.phases[i] < p {
			hosts = append(hosts, h)
		}
	}
	return hosts
}

func (t *attempt) explainSlowEnding() {
	if t.left[gone] == 0 {
		return
	}
	why := "all ranks have exited, but they left processes behind"
	if len(t.failures) > 0 {
		why = t.firstFailure().headline()
	}
	if t.left[stopping] > 0 {
		why += "; no answer yet from " + hostNames(t.behind(stopping))
	}
	t.out.Notef("%s; processes on %s have up to %v to end (Ctrl-C kills them now)", why, hostNames(t.behind(gone)), t.job.Grace)
}

// giveUp waits no longer for the hosts that have not reached a phase.
func (t *attempt) giveUp(p phase) {
	if silent := t.behind(min(p, gone)); silent != nil {
		t.out.Notef("no answer from %s; the agent there ends its ranks when it finds gorun gone", hostNames(silent))
	}
	for _, h := range t.behind(p) {
		h.lost = h.lost || t.phases[h.index] < gone
		t.advance(h, done)
	}
}

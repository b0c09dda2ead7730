package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
)

const (
	// OutputTimeout is how long an interrupted job waits for a slow reader of its output.
	OutputTimeout = time.Second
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

// A host is one that has ranks in an attempt.
type host struct {
	number int
	place  int // among the attempt's
	name   string
	label  string // the name, with what tells it from others of that name
	phase  phase
	lost   bool
	// fencedAt is when no rank can be left on a host that was lost while it had some.
	fencedAt time.Time
}

// An attempt is one run of the job's ranks.
type attempt struct {
	job      *Supervisor
	began    time.Time
	steps    []*step
	hosts    []*host
	byNumber map[int]*host
	left     [done + 1]int // hosts that have not reached each phase

	hub    *exchange.Hub
	spawns spawns

	failures    []failure
	stopped     bool
	interrupted bool
	abandoning  bool // the alarm is set after which no host is waited for
	looking     looking
	silence     silence
	inquest     inquest
	ending      ending
}

func newAttempt(job *Supervisor) *attempt {
	t := &attempt{job: job, began: job.now, byNumber: map[int]*host{}, looking: looking{out: map[int]*look{}}}
	t.hub = exchange.NewHub(0, func(to int, message []byte) {
		job.do(Send{Host: t.hosts[to].number, Message: wire.Wireup{Data: message}})
	})
	return t
}

// add starts a step, unless the attempt is over. The first has no request.
func (t *attempt) add(prepared Prepared, request *spawn) {
	if t.stopped {
		return
	}
	hosts := make([]*host, len(prepared.Starts))
	for i, planned := range prepared.Plan.Hosts {
		if planned.NodeRank >= 0 {
			hosts[planned.NodeRank] = &host{number: prepared.Hosts[i], name: planned.Name, label: planned.String()}
		}
	}
	known := len(t.hosts)
	for i, h := range hosts {
		hosts[i] = t.enrol(h)
	}
	t.job.steps++
	s := newStep(t, t.job.steps, prepared.Plan, hosts)
	s.layout = prepared.Starts[0].Layout
	if request != nil {
		s.spawn, s.firstRank = request, t.size()
	}
	t.steps = append(t.steps, s)
	if request != nil {
		s.introduce(prepared.Starts, known)
	} else {
		for i, h := range hosts {
			s.send(h, prepared.Starts[i])
		}
		t.job.do(RouteInput{Step: s.id, To: prepared})
		if beat := t.job.config.beat(); beat > 0 {
			t.job.after(beat, t.listen)
		}
	}
	for _, h := range hosts {
		if loss, lost := t.job.lost[h.number]; lost { // while the step was being planned
			t.lose(loss)
		}
	}
}

// enrol returns the attempt's one record of a host.
func (t *attempt) enrol(h *host) *host {
	if known := t.byNumber[h.number]; known != nil {
		return known
	}
	h.place = len(t.hosts)
	t.hub.Grow()
	t.hosts, t.byNumber[h.number] = append(t.hosts, h), h
	for p := range t.left {
		t.left[p]++
	}
	return h
}

func (t *attempt) step(id int) *step {
	if i := slices.IndexFunc(t.steps, func(s *step) bool { return s.id == id }); i >= 0 {
		return t.steps[i]
	}
	return nil
}

func (t *attempt) hear(in Received) {
	h := t.byNumber[in.Host]
	if h == nil {
		return
	}
	switch m := in.Message.(type) {
	case wire.AgentFailure:
		t.failHost(h, t.hostFailure(h, m.Reason))
	case wire.Stopping:
		t.backdate(h, m.Age)
		t.advance(h, stopping)
	case wire.Preempted:
		t.warn(h, m.Signal)
	case wire.CollectivesBroken:
		t.ending.broken = true
		if len(t.failures) > 0 {
			t.breakUp("a rank has left it")
		}
	case wire.Leftovers:
		t.noteLeftovers(h, m)
	case wire.RanksStopped:
		t.ending.fates = append(t.ending.fates, m.Ranks...)
	case wire.ProcessesGone:
		t.advance(h, gone)
	case wire.OutputDone:
		t.advance(h, done)
	default:
		if s := t.step(in.Step); s != nil { // or else it has outlived its attempt
			s.hear(h, m)
		}
	}
}

func (t *attempt) advance(h *host, to phase) {
	for h.phase < to {
		h.phase++
		t.left[h.phase]--
	}
}

func (t *attempt) lose(in HostLost) {
	h := t.byNumber[in.Host]
	if h == nil {
		return
	}
	lost := t.hostFailure(h, in.Reason)
	switch {
	case t.job.config.KeepGoing: // an earlier failure may be hours old
		lost.at = lost.at.Add(-in.Silence)
	case h.phase == running && (len(t.failures) == 0 || !t.firstFailure().own):
		// A host is found out late, after its loss has made ranks elsewhere fail.
		lost.at = time.Time{}
	}
	if h.phase < gone && !in.Clean {
		h.fencedAt = t.job.now.Add(t.job.config.fence())
	}
	h.lost = true
	if h.phase < done && !t.blames(h) {
		t.failHost(h, lost)
	}
	t.advance(h, done)
}

// failHost records the failure of a host, which takes its ranks with it.
func (t *attempt) failHost(h *host, f failure) {
	t.failAlone(f)
	if !t.job.config.KeepGoing {
		return
	}
	for _, s := range t.steps {
		for rank := range s.exited {
			if s.hostOf(rank) == h {
				s.left(rank, slices.Contains(s.mpi.hosts, h))
			}
		}
	}
	t.endIfAllExited()
}

// endIfAllExited stops an attempt that has no rank left.
func (t *attempt) endIfAllExited() {
	if slices.ContainsFunc(t.steps, func(s *step) bool { return s.unexited > 0 }) {
		return
	}
	for _, s := range t.steps {
		s.checkVerdict() // ranks can disagree about a collective and still all return
	}
	if t.inquest.open {
		t.stop(t.failures[0].Headline())
	}
	t.stop("")
}

// fail records a failure, and ends the attempt.
func (t *attempt) fail(f failure) {
	if t.holdInquest(f) {
		return
	}
	t.explainEnding(f)
	if len(t.failures) == 0 || f.Cause == event.HostLost { // the first may find gorun waiting for leftovers
		t.breakUp(f.Headline())
	}
	t.failures = append(t.failures, f)
	t.stop(f.Headline())
}

func (t *attempt) explainEnding(f failure) {
	if t.job.config.KeepGoing && !t.stopped && len(t.failures) > 0 {
		t.job.tell(event.Ending{Failure: &f.Failure})
	}
}

// failAlone is like fail, for a failure that --keep-going lets the other ranks outlive.
func (t *attempt) failAlone(f failure) {
	if !t.job.config.KeepGoing || t.stopped {
		t.fail(f)
		return
	}
	t.failures = append(t.failures, f)
	t.job.tell(event.FailureTolerated{Failure: &f.Failure})
}

func (t *attempt) stop(reason string) {
	if t.stopped {
		return
	}
	t.stopped = true
	t.job.after(slowEnding, t.explainSlowEnding)
	order := t.order(reason)
	t.ending.intact = order.AllRanksAlive
	t.broadcast(order)
}

func (t *attempt) broadcast(message wire.ToAgent) {
	for _, h := range t.hosts {
		t.job.do(Send{Host: h.number, Message: message})
	}
}

func (t *attempt) interrupt(in Interrupt) {
	ended := failure{Failure: in.Failure, at: t.job.now, final: true, own: true}
	t.interrupted, t.ending.signal = true, in.Signal
	t.job.after(t.job.config.Grace+InspectionTimeout+killPatience, func() { t.giveUp(stopping) })
	switch {
	case t.stopped && in.KillIfEnding:
		t.fail(ended)
		t.kill()
	case ended.Cause == event.Timeout && !t.stopped && !t.inquest.open:
		t.failAfterLooking(ended)
	default:
		t.fail(ended)
	}
}

func (t *attempt) kill() {
	t.stop("gorun was interrupted")
	t.broadcast(wire.Stop{Now: true})
	t.abandonAfter(killPatience)
}

func (t *attempt) abandonAfter(patience time.Duration) {
	t.abandoning = true
	t.job.after(patience, func() { t.giveUp(done) })
}

// settle runs after each input, and reports whether the attempt is over on every host.
func (t *attempt) settle() bool {
	t.leaveLeftovers()
	if t.interrupted && t.left[gone] == 0 && !t.abandoning {
		t.abandonAfter(OutputTimeout)
	}
	return t.left[done] == 0 && !t.spawns.planning
}

// behind names the hosts that have not reached a phase.
func (t *attempt) behind(p phase) []string {
	var labels []string
	for _, h := range t.hosts {
		if h.phase < p {
			labels = append(labels, h.label)
		}
	}
	return labels
}

func (t *attempt) explainSlowEnding() {
	t.tellOfLeftovers()
	if t.left[gone] == 0 || len(t.failures) == 0 && t.job.config.Leftovers.LetsThemRun() && t.left[stopping] == 0 {
		return
	}
	slow := event.SlowEnding{Silent: t.behind(stopping), Busy: t.behind(gone), Grace: t.job.config.Grace}
	if t.isWarned() {
		slow.Grace = max(slow.Grace, wire.PreemptionGrace-t.job.now.Sub(t.ending.warnedAt).Round(time.Second))
	}
	if len(t.failures) > 0 {
		slow.Failure = new(t.firstFailure().Failure)
	}
	t.job.tell(slow)
}

// giveUp waits no longer for the hosts that have not reached a phase.
func (t *attempt) giveUp(p phase) {
	if silent := t.behind(min(p, gone)); silent != nil {
		t.job.tell(event.Abandoned{Hosts: silent})
	}
	for _, h := range t.hosts {
		if h.phase < p {
			h.lost = h.lost || h.phase < gone
			t.advance(h, done)
		}
	}
}

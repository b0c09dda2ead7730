package supervisor

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A world is a simulated cluster around a Supervisor, with a clock of its own. It knows what really happened.
type world struct {
	random     *rand.Rand
	config     Config
	supervisor *Supervisor
	now        time.Time
	agenda     []timer
	machines   []*machine
	size       int // hosts that the job wants

	truths      []*truth // one for each attempt
	interrupted bool
	unanswered  int
	preparing   bool
	result      *event.Result
	err         error // the first rule that the supervisor broke
	trace       func(any)
}

// A truth is what really happened in an attempt.
type truth struct {
	machines        []*machine
	unfinished      int      // ranks that have not exited with 0
	causes          []string // the faults that followed from no other, as blamed() spells them
	failed          []string // the ranks that exited with an error, for any reason, spelt likewise
	stuck           bool     // all ranks wait for one
	hostBroke       bool
	crashUnreported bool // a host that had acknowledged Stop broke before it could report a crash

	interruptedAt        time.Time // by the user, or by Slurm
	firstFailureReported time.Time // when the supervisor first learned of a rank's failure
}

// A machine is a host and its agent.
type machine struct {
	number      int
	lastArrival time.Time // when its latest message arrives
	silent      bool      // nothing passes either way
	broken      bool      // a fault has been injected into it
	reported    bool      // the supervisor has been told that it is lost
	step        int
	ranks       []*process
	stopped     bool
	gone        bool
	failedAt    time.Time
}

// A process is a rank.
type process struct {
	rank    int
	alive   bool
	crashed bool // it is on its way out, by itself
	stuck   bool
	output  wire.ErrorOutput
	report  func() // of an exit that the agent has yet to notice
}

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d) + 1))
}

func (w *world) at(at time.Time, do func()) {
	i, _ := slices.BinarySearchFunc(w.agenda, at, func(a timer, at time.Time) int {
		if a.at.After(at) {
			return 1
		}
		return -1
	})
	w.agenda = slices.Insert(w.agenda, i, timer{at: at, do: do})
}

func (w *world) after(d time.Duration, do func()) { w.at(w.now.Add(d), do) }

func (w *world) fail(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

// run goes on until the job has finished, or nothing more can happen.
func (w *world) run() {
	w.apply(Begin{})
	for turns := 0; w.result == nil && w.err == nil; turns++ {
		switch due := w.supervisor.Deadline(); {
		case turns > 100_000 || due.IsZero() && len(w.agenda) == 0:
			w.fail("the job never ends")
		case !due.IsZero() && (len(w.agenda) == 0 || due.Before(w.agenda[0].at)):
			w.now = due
			w.apply(Tick{})
		default:
			next := w.agenda[0]
			w.now, w.agenda = next.at, w.agenda[1:]
			next.do()
		}
	}
}

func (w *world) apply(input Input) {
	w.trace(input)
	for _, action := range w.supervisor.Apply(w.now, input) {
		w.trace(action)
		switch a := action.(type) {
		case Prepare:
			w.prepare()
		case TestLinks:
			w.after(w.upTo(5*time.Second), func() { w.apply(LinksTested{}) })
		case RouteInput:
			if a.Step != 0 {
				w.begin(a.To)
			}
		case Send:
			w.deliver(a)
		case Emit:
			text := a.Event.Text()
			if _, warns := a.Event.(event.Stalled); warns && len(w.current().causes) == 0 {
				w.fail("%q, in a job that was healthy", text)
			}
		case Answer:
			w.unanswered--
		case Finish:
			if w.preparing {
				w.fail("the job finished while a step was being prepared")
			}
			w.result = &a.Result
		}
	}
}

// prepare plans with what is known when it starts, which may be out of date by the time that it answers.
func (w *world) prepare() {
	var hosts []int
	for _, m := range w.machines {
		if len(hosts) < w.size && (!m.reported || !w.config.Spares) {
			hosts = append(hosts, m.number)
		}
	}
	w.preparing = true
	w.after(w.upTo(time.Second), func() {
		w.preparing = false
		if len(hosts) == 0 || w.chance(2) {
			w.apply(Refused{Failure: event.Failure{Cause: event.NotStarted, Status: wire.StatusUsage, Rank: -1, Err: errors.New("no room")}})
		} else {
			w.apply(prepared(1+w.random.IntN(3), hosts...))
		}
	})
}

// begin notes a new attempt, and chooses its faults.
func (w *world) begin(step Prepared) {
	if w.interrupted {
		w.fail("an attempt began after an interruption")
	}
	t := &truth{unfinished: len(step.Plan.Ranks)}
	for _, m := range w.machines {
		if slices.ContainsFunc(m.ranks, func(p *process) bool { return p.alive }) {
			w.fail("an attempt began while a rank of an earlier one ran on host %d", m.number)
		}
		if slices.Contains(step.Hosts, m.number) {
			t.machines = append(t.machines, m)
			if m.reported && w.config.Spares {
				w.fail("host %d was used after its loss", m.number)
			}
			if m.broken {
				t.causes, t.hostBroke = append(t.causes, blamed(-1, hostName(m.number))), true
			}
		}
	}
	w.truths = append(w.truths, t)
	for range []int{0, 1, 1, 1, 2, 3}[w.random.IntN(6)] {
		w.after(5*latency+w.upTo(lifetime), func() { w.injectFault(t) })
	}
	if w.chance(5) {
		w.after(5*latency+w.upTo(lifetime), func() { w.preempt(t) })
	}
}

func (w *world) current() *truth { return w.truths[len(w.truths)-1] }

const (
	latency  = time.Millisecond
	lifetime = 20 * time.Second // the longest that a rank runs
)

func (w *world) send(m *machine, step int, message wire.ToLauncher) {
	w.arrive(m, func() {
		if exit, ok := message.(wire.Exit); ok && exit.Failed() && w.current().firstFailureReported.IsZero() {
			w.current().firstFailureReported = w.now
		}
		w.apply(Received{Host: m.number, Step: step, Message: message})
	})
}

func (w *world) arrive(m *machine, do func()) {
	if m.silent {
		return
	}
	if at := w.now.Add(w.upTo(latency)); at.After(m.lastArrival) {
		m.lastArrival = at
	}
	w.at(m.lastArrival, do)
}

// deliver is the agent's side of the wire.
func (w *world) deliver(send Send) {
	m := w.machines[send.Host]
	w.after(latency, func() {
		if m.silent {
			return
		}
		switch message := send.Message.(type) {
		case wire.Start:
			w.start(m, send.Step, message)
		case wire.Stop:
			w.stop(m, message.Now)
		case wire.Inspect:
			w.send(m, send.Step, w.report(m, message.ID))
		case wire.QueryActivity:
			w.send(m, send.Step, wire.Activity{Wrote: !w.current().stuck && slices.ContainsFunc(m.ranks, func(p *process) bool { return p.alive })})
		}
	})
}

func (w *world) start(m *machine, step int, start wire.Start) {
	if m.broken {
		return
	}
	*m = machine{number: m.number, lastArrival: m.lastArrival, step: step}
	t := w.current()
	for _, rank := range start.Ranks {
		p := &process{rank: rank.ID, alive: true}
		m.ranks = append(m.ranks, p)
		w.after(lifetime/2+w.upTo(lifetime/2), func() {
			if p.alive && !p.crashed && !m.stopped && !m.silent { // one that is cut off waits for its peers
				t.unfinished--
				w.exit(m, p, 0, 0)
			}
		})
	}
}

// exit ends a rank, which its agent notices after a delay, or on being told to stop.
func (w *world) exit(m *machine, p *process, status syscall.WaitStatus, delay time.Duration) {
	if status != 0 && m.failedAt.IsZero() {
		m.failedAt = w.now
	}
	if status != 0 {
		w.current().failed = append(w.current().failed, blamed(p.rank, hostName(m.number)))
	}
	p.alive = false
	p.report = func() {
		p.report = nil
		w.send(m, m.step, wire.Exit{Rank: p.rank, Status: status, ErrorOutput: p.output})
	}
	w.after(delay, func() { noticeExits(m) })
}

func noticeExits(m *machine) {
	for _, p := range m.ranks {
		if p.report != nil {
			p.report()
		}
	}
}

func (w *world) stop(m *machine, now bool) {
	if !m.stopped {
		noticeExits(m)
		stopping := wire.Stopping{}
		if !m.failedAt.IsZero() {
			stopping.Age = w.now.Sub(m.failedAt)
		}
		w.send(m, 0, stopping)
	}
	m.stopped = true
	wait, step := w.config.Grace, m.step
	if now || w.chance(70) {
		wait = 0
	}
	w.after(wait+maxExitDelay, func() {
		if m.step == step && !m.gone {
			m.gone = true
			killRanks(m)
			w.send(m, 0, wire.ProcessesGone{})
			w.send(m, 0, wire.OutputDone{})
		}
	})
}

func killRanks(m *machine) {
	for _, p := range m.ranks {
		p.alive = false
	}
}

// maxExitDelay is the longest time from a rank's fault until its agent knows of it.
const maxExitDelay = 200 * time.Millisecond

// injectFault makes one thing go wrong, if the attempt is still there.
func (w *world) injectFault(t *truth) {
	m := t.machines[w.random.IntN(len(t.machines))]
	if t != w.current() || m.broken || m.stopped {
		return
	}
	p := m.ranks[w.random.IntN(len(m.ranks))]
	switch {
	case w.chance(40):
		w.breakHost(m)
		return
	case !p.alive || p.crashed:
		return
	case w.chance(30) && w.canMakeStuck(t):
		t.causes = append(t.causes, blamed(p.rank, hostName(m.number)))
		w.makeStuck(t, p)
		return
	case w.chance(50):
		w.exit(m, p, exitStatus(3), w.upTo(maxExitDelay))
	default: // it closes its sockets, and takes its time to end
		p.crashed = true
		w.after(w.upTo(maxExitDelay), func() {
			w.exit(m, p, syscall.WaitStatus(syscall.SIGSEGV), 0)
			noticeExits(m)
		})
	}
	t.causes = append(t.causes, blamed(p.rank, hostName(m.number)))
	w.failPeers(t)
}

func (w *world) breakHost(m *machine) {
	if m.broken {
		return
	}
	m.broken = true
	if m.stopped && slices.ContainsFunc(m.ranks, func(p *process) bool { return p.crashed && p.alive }) {
		w.current().crashUnreported = true
	}
	timeout := w.config.HeartbeatTimeout
	lose := func(loss HostLost) func() {
		return func() {
			m.reported = true
			loss.Host, loss.Reason = m.number, "it broke"
			w.apply(loss)
		}
	}
	switch w.random.IntN(5) {
	case 0: // its agent is killed, and the guard cleans up
		killRanks(m)
		w.arrive(m, lose(HostLost{Clean: true}))
		m.silent = true
	case 1: // its agent is told to end
		w.send(m, 0, wire.AgentFailure{Reason: "it got SIGTERM"})
		if m.step != 0 {
			w.stop(m, false)
		}
		w.after(w.config.Grace+2*maxExitDelay, func() {
			w.arrive(m, lose(HostLost{}))
			m.silent = true
		})
	case 2: // it loses power
		killRanks(m)
		m.silent = true
		w.after(timeout, lose(HostLost{Silence: timeout}))
	case 3: // it is cut off in one direction, and so receives heartbeats until gorun gives up on it
		m.silent = true
		w.after(timeout, lose(HostLost{Silence: timeout}))
		w.after(2*timeout+timeout/10+w.config.Grace, func() { killRanks(m) })
	default: // the connection breaks at gorun's end alone
		w.arrive(m, lose(HostLost{}))
		m.silent = true
		w.after(timeout+timeout/10+w.config.Grace, func() { killRanks(m) })
	}
	if len(w.truths) > 0 && slices.Contains(w.current().machines, m) {
		w.current().causes = append(w.current().causes, blamed(-1, hostName(m.number)))
		w.current().hostBroke = true
		w.failPeers(w.current())
	}
}

// failPeers makes other ranks fail for having lost a peer, unless they work apart.
func (w *world) failPeers(t *truth) {
	for _, m := range t.machines {
		for _, p := range m.ranks {
			if !w.config.KeepGoing && w.chance(50) {
				w.after(5*latency+w.upTo(maxExitDelay), func() {
					if p.alive && !p.crashed && !m.stopped && !m.silent {
						noticeExits(m)
						w.exit(m, p, exitStatus(1), 0)
					}
				})
			}
		}
	}
}

func (w *world) interrupt() {
	failure := event.Failure{Cause: event.Stopped, Status: 143, Rank: -1, Err: errors.New("interrupted")}
	if w.chance(30) {
		failure.Cause, failure.Status = event.Timeout, wire.StatusTimeout
	}
	w.interrupted = true
	if w.supervisor.attempt != nil && w.current().interruptedAt.IsZero() {
		w.current().interruptedAt = w.now
	}
	w.apply(Interrupt{Failure: failure, KillIfEnding: w.chance(50)})
	if w.chance(30) {
		w.after(w.upTo(5*time.Second), func() { w.apply(Kill{}) })
	}
}

// preempt is Slurm's signal to every rank, in an attempt that has not begun to fail.
func (w *world) preempt(t *truth) {
	if t != w.current() || slices.ContainsFunc(t.machines, func(m *machine) bool { return m.broken || m.stopped }) {
		return
	}
	w.interrupted = true
	if t.interruptedAt.IsZero() {
		t.interruptedAt = w.now
	}
	for _, m := range t.machines {
		w.send(m, 0, wire.Signalled{Signal: syscall.SIGTERM})
		for _, p := range m.ranks {
			w.after(w.upTo(time.Second), func() {
				if p.alive && !p.crashed && !m.stopped {
					w.exit(m, p, syscall.WaitStatus(syscall.SIGTERM), 0)
				}
			})
		}
	}
}

func (w *world) query() {
	w.unanswered++
	w.apply(Query{})
}

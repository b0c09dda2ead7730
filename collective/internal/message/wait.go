package message

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A policy says how long a wait spins, and then yields, before it sleeps.
type policy struct {
	spins    int
	patience time.Duration
	// oneThread says that no other goroutine can run until the waiting one steps aside.
	oneThread bool
	inProcess bool
}

func policyFor(crowded, inProcess bool) policy {
	p := policy{spins: 256, patience: 2 * time.Millisecond, oneThread: runtime.GOMAXPROCS(0) == 1, inProcess: inProcess}
	switch {
	case inProcess:
		p.spins, p.patience = 0, 50*time.Microsecond
	case crowded:
		// The kernel yields only within a scheduling group, so a rank that yields for long can keep out the one it awaits.
		p.spins, p.patience = 0, 100*time.Microsecond
	}
	return p
}

const (
	// lookAround is how many yields pass between looks at the peers that a wait does not depend on.
	lookAround = 16
	// fewestYields cost about as much CPU as one sleep. That holds for up to longestYielding, as Go's monitor thread
	// keeps waking for a rank that has yielded.
	fewestYields    = 16
	longestYielding = 2 * time.Millisecond
	longWait        = 200 * time.Microsecond
)

var (
	epoch   = time.Now()
	errSelf = status.WithKind(status.ErrDeadlock, status.SelfWait)
)

// A Waiter paces one wait for other ranks. Call Pause each time the condition is found false, and End once it holds.
type Waiter struct {
	// HasDeadline says that the wait will end by itself. It is set before the first Pause.
	HasDeadline bool

	engine   *Engine
	about    status.Waiting
	notice   status.WaitEntry
	rounds   int
	yields   int // since anything last moved
	slow     bool
	armed    bool
	shown    bool
	moves    uint64
	rouses   uint64
	since    time.Duration // when anything last moved
	reviewed time.Duration
	lostAt   time.Duration
}

// Waiter starts a wait.
func (e *Engine) Waiter(about status.Waiting) Waiter { return Waiter{engine: e, about: about} }

// Spins returns how often a wait may look at shared memory before it starts a Waiter.
func (e *Engine) Spins() int { return e.policy.spins }

// WillSleep reports whether the next Pause may sleep. The caller should now ask for whatever wake-up it needs.
func (w *Waiter) WillSleep() bool { return w.armed }

// Pause spins, yields or sleeps a little. peer is the rank that is awaited, or Any.
// An error is the permanent one, and after it the wait is over.
func (w *Waiter) Pause(peer int) error { return w.PauseFor(wait.Awaited{Rank: peer}) }

// PauseFor is Pause for a wait that may be listening.
func (w *Waiter) PauseFor(awaited wait.Awaited) error {
	w.rounds++
	if w.rounds <= w.engine.policy.spins {
		shm.Relax()
		return nil
	}
	err := w.engine.Err()
	if err == nil {
		err = w.rest(awaited)
	}
	if err != nil {
		w.End()
		return w.engine.FailCall(w.about.Call, awaited.Rank, err)
	}
	return nil
}

// End finishes the wait.
func (w *Waiter) End() {
	if w.armed || w.shown {
		w.withdraw()
	}
}

func (w *Waiter) withdraw() {
	e := w.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	w.disarm()
	if w.shown {
		w.shown = false
		e.vigil.count(w, -1)
		e.vigil.page.Hide(&w.notice)
	}
}

func (w *Waiter) rest(awaited wait.Awaited) error {
	e := w.engine
	now := time.Since(epoch)
	e.mu.Lock()
	if !w.slow {
		w.reviewed = now
	}
	// A wait that other traffic keeps awake is reviewed all the same.
	if w.armed || now-w.reviewed >= e.config.CheckInterval {
		if err := w.review(awaited.Rank, now); err != nil {
			e.mu.Unlock()
			return err
		}
	}
	if !w.armed && (w.rounds%lookAround == 0 || e.unfinished.Load() > 1) {
		e.progress()
	}
	moved := w.slow && e.moves != w.moves
	if moved || !w.slow {
		w.slow, w.moves = true, e.moves
		w.disarm()
		// A goroutine that has long been listening leaves the CPU to those whose messages these are.
		if !awaited.Listening || !w.shown || e.unattended > 1 {
			w.since, w.yields = now, 0
		}
	}
	w.yields++
	if waited := now - w.since; waited < e.policy.patience || w.yields <= fewestYields && waited < longestYielding {
		e.mu.Unlock()
		if !moved {
			e.yield(waited)
		}
		return nil
	}
	defer e.mu.Unlock()
	if !w.armed {
		w.armed, w.rouses = true, e.sleep.rouses
		e.sleep.arm()
		e.progress()
		return nil
	}
	// Since arming, the caller has looked at everything that could help.
	if e.sleep.rouses == w.rouses && !e.failed() {
		e.sleep.doze(e.config.CheckInterval)
	}
	w.disarm()
	return nil
}

func (w *Waiter) disarm() {
	if w.armed {
		w.armed = false
		w.engine.sleep.disarm()
	}
}

// review shows a long wait on the status page, and returns an error if it is known to be in vain.
func (w *Waiter) review(peer int, now time.Duration) error {
	e := w.engine
	w.reviewed = now
	if !w.shown {
		w.shown = true
		e.vigil.count(w, 1)
	}
	e.vigil.page.Show(&w.notice, &w.about, peer, 0)
	// Whether a rank that has left is missed depends on what else can happen in the job, which is for its launcher to judge.
	if err := e.checkConnections(peer, now); err != nil || e.watched || peer == Any {
		return err
	}
	if peer == e.member.Rank && e.vigil.finding == status.Stuck {
		return errSelf
	}
	cause := e.lost(peer)
	switch {
	case cause == nil:
		w.lostAt = 0
	case w.lostAt == 0: // one more look will find whatever it sent before it went
		w.lostAt = now
	case now-w.lostAt >= e.config.BlameDelay:
		return e.Lost(peer, cause)
	}
	return nil
}

// StepAside lets other ranks run, if they lack CPUs, after a look that found nothing and is likely to be repeated.
func (e *Engine) StepAside() {
	if e.policy.spins == 0 {
		e.yield(0)
	}
}

// yield gives the CPU to other ranks. Another goroutine of this one would keep it for a whole time slice,
// so that gets a turn only once the wait has proved long.
func (e *Engine) yield(waited time.Duration) {
	if e.policy.inProcess || e.policy.oneThread && waited > longWait {
		runtime.Gosched()
	}
	if !e.policy.inProcess {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}

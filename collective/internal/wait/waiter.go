package wait

import (
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/liveness"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport/shm"
)

const (
	// progressEvery is how many pauses pass between checks of the peers that a wait does not depend on.
	progressEvery = 16
	// A wait yields at least minYields times, since that costs about as much CPU as one sleep. It stops after
	// maxYieldTime all the same, because Go's monitor thread keeps waking up for a rank that has yielded.
	minYields    = 16
	maxYieldTime = 2 * time.Millisecond
)

var (
	epoch   = time.Now()
	errSelf = status.WithKind(status.ErrDeadlock, status.SelfWait)
)

// Now returns the time since the process started. It is quicker than time.Now, which reads two clocks.
func Now() time.Duration { return time.Since(epoch) }

// Awaited says what a wait depends on.
type Awaited struct {
	Rank int // in the job, or status.Any
	// Listening says that the wait is for a message that has not begun to arrive. Other traffic is then no sign that
	// the wait will end soon.
	Listening bool
}

// A Waiter paces one wait for other ranks. Call Pause each time the condition is found false, and End once it holds.
type Waiter struct {
	// HasDeadline says that the wait will end by itself. Set it before the first Pause.
	HasDeadline bool

	scheduler *Scheduler
	about     status.Waiting
	report    liveness.Wait
	pauses    int
	yielding  bool // it has stopped spinning
	armed     bool // it has asked to be woken, and sleeps in the next pause

	moves   uint64 // Sleepers.Moves at the last pause
	wakeups uint64 // Sleepers.wakeups when it was armed
	yields  int    // since movedAt

	movedAt   time.Duration // when it last saw progress
	checkedAt time.Duration // when checkLongWait last ran
	goneAt    time.Duration // when the awaited rank was first seen to be gone, or 0
}

// Waiter starts a wait in the given call.
func (s *Scheduler) Waiter(about status.Waiting) Waiter { return Waiter{scheduler: s, about: about} }

// Pauses returns how many times the wait has paused.
func (w *Waiter) Pauses() int { return w.pauses }

// WillSleep reports whether the next Pause may sleep. If so, the caller should now ask for whatever wake-up it needs.
func (w *Waiter) WillSleep() bool { return w.armed }

// Pause spins, yields or sleeps a little. peer is the rank that is awaited, or status.Any.
// An error is the engine's permanent one, and ends the wait.
func (w *Waiter) Pause(peer int) error { return w.PauseFor(Awaited{Rank: peer}) }

// PauseFor is Pause for a wait that may be listening.
func (w *Waiter) PauseFor(awaited Awaited) error {
	w.pauses++
	if w.pauses <= w.scheduler.spins {
		shm.Relax()
		return nil
	}
	engine := w.scheduler.config.Engine
	err := engine.Err()
	if err == nil {
		err = w.yieldOrSleep(awaited)
	}
	if err != nil {
		w.End()
		return engine.FailCall(w.about.Call, awaited.Rank, err)
	}
	return nil
}

// End finishes the wait.
func (w *Waiter) End() {
	if w.armed || w.report.Shown() {
		w.endLongWait()
	}
}

func (w *Waiter) endLongWait() {
	s := w.scheduler
	s.config.Lock.Lock()
	defer s.config.Lock.Unlock()
	w.disarm()
	s.reporter.Hide(&w.report)
}

func (w *Waiter) yieldOrSleep(awaited Awaited) error {
	s, now := w.scheduler, Now()
	lock, router := s.config.Lock, s.config.Router
	lock.Lock()
	s.startPostponed()
	if !w.yielding {
		w.checkedAt = now
	}
	// A wait is checked before each sleep, and at the same interval if other traffic keeps it awake.
	if w.armed || now-w.checkedAt >= s.config.CheckInterval {
		if err := w.checkLongWait(awaited.Rank, now); err != nil {
			lock.Unlock()
			return err
		}
	}
	if !w.armed && (w.pauses%progressEvery == 0 || router.Unfinished() > 1) {
		router.Progress()
	}
	moved := w.yielding && s.config.Sleepers.Moves != w.moves
	if moved || !w.yielding {
		w.yielding, w.moves = true, s.config.Sleepers.Moves
		w.disarm()
		// A goroutine that has long been listening goes back to sleep, and leaves the CPU to those whose messages these are.
		if !awaited.Listening || !w.report.Shown() || s.unattended > 1 {
			w.movedAt, w.yields = now, 0
		}
	}
	w.yields++
	waited := now - w.movedAt
	if waited >= s.yieldTime && (w.yields > minYields || waited >= maxYieldTime) {
		w.armOrSleep()
		lock.Unlock()
		return nil
	}
	lock.Unlock()
	if !moved {
		s.yield(waited)
	}
	return nil
}

// armOrSleep takes two pauses to fall asleep, so that no wake-up is lost. The first asks to be woken and returns, and
// the caller checks its condition once more. The second sleeps, unless a wake-up has come in between.
func (w *Waiter) armOrSleep() {
	s, sleepers := w.scheduler, w.scheduler.config.Sleepers
	if !w.armed {
		w.armed, w.wakeups = true, sleepers.wakeups
		s.arm()
		s.config.Router.Progress()
		return
	}
	if sleepers.wakeups == w.wakeups && !sleepers.stopped {
		s.alarmWithin(s.config.CheckInterval)
		sleepers.sleep()
	}
	w.disarm()
}

func (w *Waiter) disarm() {
	if w.armed {
		w.armed = false
		w.scheduler.disarm()
	}
}

// checkLongWait shows the wait on the status page, and returns an error if it is known that the wait can never end.
func (w *Waiter) checkLongWait(peer int, now time.Duration) error {
	s := w.scheduler
	w.checkedAt = now
	s.reporter.Show(&w.report, &w.about, peer, w.HasDeadline)
	if err := s.config.Router.CheckConnections(peer); err != nil {
		return err
	}
	// Whether a wait for a rank that has left is a deadlock depends on the whole job, so a launcher decides if there is one.
	if s.config.Watched || peer == status.Any {
		return nil
	}
	if peer == s.config.Rank && s.reporter.Stuck() {
		return errSelf
	}
	gone := s.config.Router.CheckPeer(peer)
	switch {
	case gone == nil:
		w.goneAt = 0
	case w.goneAt == 0: // what it sent before it went may still have to be read
		w.goneAt = now
	case now-w.goneAt >= s.config.BlameDelay:
		return gone
	}
	return nil
}

// IsAsleep reports whether a goroutine is asleep in a wait, or has only just been woken.
func IsAsleep(g *liveness.Goroutine) bool { return g.IsIn((*Sleepers).sleep) }

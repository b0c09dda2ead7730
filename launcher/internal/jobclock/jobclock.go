// Package jobclock is the clock by which time limits are measured. It stands still while the job is suspended,
// so that time spent under Ctrl-Z counts for no limit. Suspension affects a whole process, so each process has one clock.
//
// Its functions mirror those of packages time and context. Its times may be compared only with each other:
// [Wall] converts one for showing to the user.
package jobclock

import (
	"context"
	"sync"
	"time"
)

// A pause is a finished period during which the clock stood still.
type pause struct {
	at     time.Time // on this clock
	length time.Duration
}

var clock struct {
	sync.Mutex
	pauses   []pause
	behind   time.Duration // the total length of pauses
	pausedAt time.Time     // on the wall clock
	resumed  chan struct{} // nil while the clock runs
}

// Pause stops the clock, unless it is stopped already.
func Pause() {
	clock.Lock()
	defer clock.Unlock()
	if clock.resumed == nil {
		clock.pausedAt, clock.resumed = time.Now(), make(chan struct{})
	}
}

// Resume starts the clock again, unless it is running.
func Resume() {
	clock.Lock()
	defer clock.Unlock()
	if clock.resumed == nil {
		return
	}
	length := time.Since(clock.pausedAt)
	clock.pauses = append(clock.pauses, pause{at: clock.pausedAt.Add(-clock.behind), length: length})
	clock.behind += length
	close(clock.resumed)
	clock.resumed = nil
}

// Pauses returns how many times the clock has been paused and resumed.
func Pauses() int {
	clock.Lock()
	defer clock.Unlock()
	return len(clock.pauses)
}

// read returns the time and, if the clock is paused, a channel that is closed when it resumes.
func read() (now time.Time, resumed <-chan struct{}) {
	clock.Lock()
	defer clock.Unlock()
	if clock.resumed != nil {
		return clock.pausedAt.Add(-clock.behind), clock.resumed
	}
	return time.Now().Add(-clock.behind), nil
}

// Now returns the wall time, less all the time for which the clock has been paused.
func Now() time.Time {
	now, _ := read()
	return now
}

// Since returns how long the clock has run since t.
func Since(t time.Time) time.Duration { return Now().Sub(t) }

// Until returns how long the clock must run to reach t.
func Until(t time.Time) time.Duration { return t.Sub(Now()) }

// Wall returns the wall time at which this clock read t, or will read it if there is no further pause. Zero stays zero.
func Wall(t time.Time) time.Time {
	clock.Lock()
	defer clock.Unlock()
	wall := t
	for _, p := range clock.pauses {
		if p.at.Before(t) {
			wall = wall.Add(p.length)
		}
	}
	return wall
}

// A Timer calls a function once the clock has run for some time.
type Timer struct {
	do func()

	mu   sync.Mutex
	due  time.Time   // zero if the timer is stopped or has fired
	wall *time.Timer // fires at due if there is no pause, and otherwise too early
}

// AfterFunc calls do on a goroutine of its own, once the clock has run for d.
func AfterFunc(d time.Duration, do func()) *Timer {
	t := &Timer{do: do}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.due = Now().Add(d)
	t.wall = time.AfterFunc(d, t.fireIfDue)
	return t
}

// Reset makes the timer fire once the clock has run for d from now, even if it has fired or been stopped.
func (t *Timer) Reset(d time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.due = Now().Add(d)
	t.wall.Reset(d)
}

// Stop keeps the timer from firing, unless it has begun to.
func (t *Timer) Stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.due = time.Time{}
	t.wall.Stop()
}

func (t *Timer) fireIfDue() {
	now, resumed := read()
	for resumed != nil {
		<-resumed
		now, resumed = read()
	}
	if t.expire(now) {
		t.do()
	}
}

// expire reports whether the timer is due. If it is not due yet, it is set for the time that remains.
func (t *Timer) expire(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.due.IsZero() {
		return false
	}
	if now.Before(t.due) {
		t.wall.Reset(t.due.Sub(now))
		return false
	}
	t.due = time.Time{}
	return true
}

// After returns a channel that is closed once the clock has run for d.
func After(d time.Duration) <-chan struct{} {
	passed := make(chan struct{})
	AfterFunc(d, func() { close(passed) })
	return passed
}

// WithTimeout returns a context that is cancelled once the clock has run for d, with [context.DeadlineExceeded] as its cause.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return WithTimeoutCause(parent, d, context.DeadlineExceeded)
}

// WithTimeoutCause is like WithTimeout, with the given cause.
func WithTimeoutCause(parent context.Context, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	timer := AfterFunc(d, func() { cancel(cause) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

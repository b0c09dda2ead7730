package jobclock

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func pauseFor(length time.Duration) {
	Pause()
	time.Sleep(length)
	Resume()
}

// inBubble runs a test on fake time, with a clock that has never been paused.
func inBubble(t *testing.T, test func(*testing.T)) {
	clock.pauses, clock.behind = nil, 0
	synctest.Test(t, test)
}

func TestPausesDelayALimitByTheirLength(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		wallStart, start := time.Now(), Now()
		ctx, cancel := WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		time.Sleep(time.Second)
		pauseFor(2 * time.Second)
		time.Sleep(time.Second)
		between := Now()
		pauseFor(time.Hour)
		<-ctx.Done()
		if got := time.Since(wallStart); got != time.Hour+12*time.Second || Since(start) != 10*time.Second {
			t.Errorf("the limit ran out after %v on the wall clock, and %v on the job's", got, Since(start))
		}
		if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
			t.Errorf("the cause is %v", cause)
		}
		if !Wall(start).Equal(wallStart) || Wall(between).Sub(wallStart) != 4*time.Second || !Wall(Now()).Equal(time.Now()) {
			t.Errorf("wall times %v, %v and %v, from %v", Wall(start), Wall(between), Wall(Now()), wallStart)
		}
	})
}

func TestTimerIsStoppedOrResetDuringAPause(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		start, fired := Now(), make(chan time.Duration, 4)
		fire := func() { fired <- Since(start) }
		stopped, reset := AfterFunc(time.Second, fire), AfterFunc(time.Second, fire)
		Pause()
		time.Sleep(time.Minute)
		stopped.Stop()
		reset.Reset(5 * time.Second)
		time.Sleep(time.Minute)
		Resume()
		time.Sleep(time.Minute)
		if len(fired) != 1 || <-fired != 5*time.Second {
			t.Error("want one call, after 5s")
		}
	})
}

package ucx

import (
	"runtime"
	"time"
)

// Go's monitor thread takes the processor from a goroutine that has run for 10 ms and is in C just then. After each such
// catch it wakes every 20 µs for a while, on the rank's core. A goroutine that starts a new turn in time is left alone.
const (
	longestTurn = 4 * time.Millisecond
	// clockEvery is how many calls pass between looks at the clock.
	clockEvery = 16
)

type turn struct {
	calls int
	began time.Time
}

func (t *turn) renew() {
	if t.calls++; t.calls%clockEvery == 0 && time.Since(t.began) > longestTurn {
		runtime.Gosched()
		t.began = time.Now()
	}
}

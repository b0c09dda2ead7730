package ucx

import (
	"runtime"
	"time"
)

// Go's monitor thread takes the processor away from a goroutine that has run for 10 ms and is in C at that moment. It then
// wakes every 20 µs for a while, which slows the rank's core. A goroutine that yields in time avoids that.
const (
	longestRun = 4 * time.Millisecond
	// clockEvery is how many calls pass between readings of the clock.
	clockEvery = 16
)

// A yielder makes a goroutine that polls UCX yield at least every longestRun.
type yielder struct {
	calls int
	began time.Time
}

func (t *yielder) maybeYield() {
	t.calls++
	if t.calls%clockEvery == 0 && time.Since(t.began) > longestRun {
		runtime.Gosched()
		t.began = time.Now()
	}
}

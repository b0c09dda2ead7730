package profile

import (
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Now reads the monotonic clock, which all processes of a host share.
func Now() time.Duration {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // cannot fail for this clock
	return time.Duration(clock.Nano())
}

// A Timestamp is one instant as read from each of the clocks that this package uses.
type Timestamp struct {
	monotonic time.Duration // by Now
	goTime    time.Time     // the same clock, which Go reads without a system call but gives only differences of
	ticks     int64
}

// TakeTimestamp reads all the clocks, as nearly at once as it can.
func TakeTimestamp() (stamp Timestamp) {
	for tries, narrowest := 0, time.Duration(math.MaxInt64); tries < 4; tries++ { // Keep the quickest try, as any one may be interrupted.
		before, goTime, counted, after := Now(), time.Now(), ticks(), Now()
		if after-before < narrowest {
			narrowest, stamp = after-before, Timestamp{(before + after) / 2, goTime, counted}
		}
	}
	return stamp
}

// ticksAreReliable reports whether the kernel keeps time with the processor's tick counter, which shows that the counter is
// steady and the same on all CPUs. Reading the counter takes a third as long as asking for the time, which would be most of the
// cost of recording a call.
func ticksAreReliable() bool {
	source, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return string(source) == "tsc\n" && ticks() != 0
}

// convertTicks converts the times in a copy of a region from ticks to nanoseconds. It takes the rate from two timestamps.
func (r region) convertTicks(first, last Timestamp) {
	rate := float64(last.monotonic-first.monotonic) / float64(last.ticks-first.ticks)
	span := func(d *time.Duration) { *d = time.Duration(float64(*d) * rate) }
	instants := func(all ...*time.Duration) {
		for _, t := range all {
			if *t != 0 {
				*t = first.monotonic + time.Duration(float64(int64(*t)-first.ticks)*rate)
			}
		}
	}
	h := r.header
	instants(&h.began, &h.ended, &h.countedUntil)
	span(&h.timeInCalls)
	for mode := range h.totals {
		for kind := range h.totals[mode] {
			span(&h.totals[mode][kind].Time)
		}
	}
	for peer := range r.awaited {
		span(&r.awaited[peer])
	}
	for i := range r.ring {
		instants(&r.ring[i].Start, &r.ring[i].End)
	}
}

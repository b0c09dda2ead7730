package profile

import (
	"math"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Now reads the clock that all processes of a host share.
func Now() time.Duration {
	var clock unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock) // every kernel has it
	return time.Duration(clock.Nano())
}

// A Timestamp is one instant by all of a process's clocks.
type Timestamp struct {
	monotonic time.Duration // by Now
	goTime    time.Time     // Go reads the same clock with no system call, but tells only differences
	ticks     int64
}

// TakeTimestamp returns the present.
func TakeTimestamp() (m Timestamp) {
	for tries, narrowest := 0, time.Duration(math.MaxInt64); tries < 4; tries++ { // any one may be interrupted
		before, own, counted, after := Now(), time.Now(), ticks(), Now()
		if after-before < narrowest {
			narrowest, m = after-before, Timestamp{(before + after) / 2, own, counted}
		}
	}
	return m
}

// ticksAreReliable reports whether the kernel itself trusts the counter to be steady, and alike on all CPUs.
// Reading it takes a third as long as asking for the time, which would be most of a record's cost.
func ticksAreReliable() bool {
	source, _ := os.ReadFile("/sys/devices/system/clocksource/clocksource0/current_clocksource")
	return string(source) == "tsc\n" && ticks() != 0
}

// convertTicks converts a copy of a region whose times are ticks, at their rate between two moments.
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

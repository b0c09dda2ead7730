// Package timeline turns the calls that ranks have recorded into a Chrome trace and a summary.
package timeline

import (
	"math"
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
)

// A Host holds what one agent has recorded, and how its clock relates to the launcher's.
type Host struct {
	profile.Host
	Name  string
	Calls []byte
	Clock Clock
}

// A ClockOffset is a measurement of how far a host's clock is ahead of the launcher's.
type ClockOffset struct {
	hostTime  time.Duration // when it was measured, by the host's clock
	low, high time.Duration // the offset lies between these
}

// NewClockOffset returns a measurement with no bounds yet.
func NewClockOffset() ClockOffset { return ClockOffset{low: math.MinInt64, high: math.MaxInt64} }

// AddRoundTrip narrows the bounds, given that the host's clock showed hostTime at some moment between the launcher's times
// before and after.
func (o *ClockOffset) AddRoundTrip(before, hostTime, after time.Duration) {
	o.hostTime, o.low, o.high = hostTime, max(o.low, hostTime-after), min(o.high, hostTime-before)
}

// estimate returns the middle of the bounds. If they include 0 it returns exactly 0, because the host may share the launcher's
// clock.
func (o ClockOffset) estimate() time.Duration {
	if o.low <= 0 && o.high >= 0 {
		return 0
	}
	return (o.low + o.high) / 2
}

// Uncertainty returns how far the estimate may be from the true offset.
func (o ClockOffset) Uncertainty() time.Duration {
	if o.estimate() == 0 {
		return 0
	}
	return (o.high - o.low).Abs() / 2
}

// minDriftInterval is the shortest job for which drift is corrected. In a shorter one, the error of the two measurements is
// larger than the drift.
const minDriftInterval = 10 * time.Second

// A Clock holds a host's offsets at the start and the end of a job. First is zero if it could not be measured.
type Clock struct{ First, Last ClockOffset }

// Align converts a time on the host's clock to one on the launcher's.
func (c Clock) Align(t time.Duration) time.Duration {
	ahead := c.Last.estimate()
	if baseline := c.Last.hostTime - c.First.hostTime; c.First.hostTime != 0 && baseline >= minDriftInterval {
		ahead -= time.Duration(float64(ahead-c.First.estimate()) * float64(c.Last.hostTime-t) / float64(baseline))
	}
	return t - ahead
}

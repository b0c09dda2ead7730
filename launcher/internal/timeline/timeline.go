// Package timeline turns the calls that ranks have recorded into a Chrome trace and a summary.
package timeline

import (
	"math"
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
)

// A Host is what one agent has sent, and how to read its times.
type Host struct {
	profile.Host
	Name  string
	Calls []byte
	Clock Clock
}

// A ClockOffset compares a host's clock with the launcher's.
type ClockOffset struct {
	hostTime  time.Duration // by the host's clock
	low, high time.Duration // bounds on how far that is ahead
}

// NewClockOffset returns one that knows nothing yet.
func NewClockOffset() ClockOffset { return ClockOffset{low: math.MinInt64, high: math.MaxInt64} }

// AddRoundTrip takes in that the host's clock showed theirs at some moment between before and after.
func (r *ClockOffset) AddRoundTrip(before, theirs, after time.Duration) {
	r.hostTime, r.low, r.high = theirs, max(r.low, theirs-after), min(r.high, theirs-before)
}

// estimate is exactly 0 for a host that has the launcher's own clock.
func (r ClockOffset) estimate() time.Duration {
	if r.low <= 0 && r.high >= 0 {
		return 0
	}
	return (r.low + r.high) / 2
}

// Uncertainty returns by how much the reading may be wrong.
func (r ClockOffset) Uncertainty() time.Duration {
	if r.estimate() == 0 {
		return 0
	}
	return (r.high - r.low).Abs() / 2
}

// minDriftInterval is the time over which clocks drift by about as much as two readings err.
const minDriftInterval = 10 * time.Second

// A Clock holds readings from the start and the end of a job. The first may be zero.
type Clock struct{ First, Last ClockOffset }

// Align turns a time of the host's into the launcher's.
func (c Clock) Align(t time.Duration) time.Duration {
	ahead := c.Last.estimate()
	if baseline := c.Last.hostTime - c.First.hostTime; c.First.hostTime != 0 && baseline >= minDriftInterval {
		ahead -= time.Duration(float64(ahead-c.First.estimate()) * float64(c.Last.hostTime-t) / float64(baseline))
	}
	return t - ahead
}

package timeline

import (
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/profile"
)

func TestClocksAreAlignedThroughOffsetAndDrift(t *testing.T) {
	theirs := func(ours time.Duration) time.Duration { return 1000*time.Hour + ours + ours/20_000 } // 50 ppm fast
	read := func(at time.Duration) ClockOffset {
		r := NewClockOffset()
		for _, trip := range [][2]time.Duration{{9000, 100}, {120, 7000}, {500, 500}} {
			there, back := trip[0]*time.Microsecond, trip[1]*time.Microsecond
			r.AddRoundTrip(at, theirs(at+there), at+there+back)
			at += there + back
		}
		return r
	}
	clock := Clock{read(time.Second), read(time.Hour)}
	if uncertainty := clock.Last.Uncertainty(); uncertainty > 111*time.Microsecond {
		t.Errorf("the uncertainty is %v, though the quickest ways there and back add up to 220µs", uncertainty)
	}
	for _, ours := range []time.Duration{time.Second, 20 * time.Minute, time.Hour} {
		if off := clock.Align(theirs(ours)) - ours; off.Abs() > 20*time.Microsecond {
			t.Errorf("%v is off by %v", ours, off)
		}
	}
}

func TestBalancedRanksAreNotBlamed(t *testing.T) {
	host := Host{Name: "a", Host: profile.Host{Size: 40, Awaited: map[int]time.Duration{}}}
	for rank := range host.Size {
		host.Ranks = append(host.Ranks, profile.Rank{Rank: rank, Ended: time.Second, TimeInCalls: time.Duration(500+rank) * time.Millisecond})
		host.Awaited[rank] = time.Second / 2
	}
	if text := Summarize([]Host{host}).Tables(); !strings.Contains(text, "No one rank") || !strings.Contains(text, "the other 24 lie between") {
		t.Error(text)
	}
}

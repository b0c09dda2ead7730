package stackreader

import (
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

func TestTheTimeLeftInAWaitIsRead(t *testing.T) {
	t.Parallel()
	s := start(t, compile(t, "gcc", "timeouts.c", "-pthread"))
	within := func(d time.Duration) [2]time.Duration { return [2]time.Duration{d - testTimeout, d} }
	for function, want := range map[string][2]time.Duration{
		"untimed":   {stack.NoTimeout, stack.NoTimeout},
		"realtime":  within(time.Hour),
		"monotonic": within(2 * time.Hour), // the least of two threads
		"polling":   {0, 0},
	} {
		var p stack.Process
		matches := func(thread stack.Thread) bool {
			isThere := slices.ContainsFunc(thread.Frames, func(f stack.Frame) bool { return f.Function == function })
			isMerged := function != "monotonic" || thread.Others == 1
			return isThere && isMerged && thread.State == stack.Sleeping && want[0] <= thread.TimeLeft && thread.TimeLeft <= want[1]
		}
		if !eventually(func() bool {
			p = s.read(stack.Full)
			return slices.ContainsFunc(p.Threads, matches)
		}) {
			t.Errorf("no thread in %s has %v left: %+v", function, want, p)
		}
	}
}

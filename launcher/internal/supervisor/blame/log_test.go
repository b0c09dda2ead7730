package blame

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

var node = &Host{Name: "node", Label: "node"}

func second(n int64) time.Time { return time.Unix(n, 0) }

func rank(number int) *Rank {
	return &Rank{Rank: event.Rank{Number: number, Host: node.Label}, On: node}
}

// exited returns the failure of a rank that exits at the second of its own number.
func exited(number int, exit wire.Exit) Failure {
	return Exited(second(int64(number)), *rank(number), exit)
}

func TestRootCause(t *testing.T) {
	const status1, status3, segv = syscall.WaitStatus(1 << 8), syscall.WaitStatus(3 << 8), syscall.WaitStatus(syscall.SIGSEGV)
	var (
		deadlock = New(second(1), event.Hang, wire.StatusFailed, errors.New("deadlock"))
		timedOut = exited(1, wire.Exit{Status: status1, ErrorOutput: wire.ErrorOutput{PeerError: wire.PeerTimedOut}})
		lostMPI  = exited(1, wire.Exit{Status: status3, ErrorOutput: wire.ErrorOutput{PeerError: wire.MPIPeerDisconnected}})
		crash    = exited(2, wire.Exit{Status: segv})
		cutOff   = exited(1, wire.Exit{Status: status1, ErrorOutput: wire.ErrorOutput{PeerError: wire.PeerDisconnected}})
		culprit  = &Culprit{Rank: rank(7)}
	)
	closedAgo := func(d time.Duration) Failure { return exited(3, wire.Exit{Status: status3, Closed: d}) }
	for name, c := range map[string]struct {
		log  Log
		want int
	}{
		"the earliest, not the first reported":  {Log{Failures: []Failure{crash, exited(1, wire.Exit{Status: status3})}}, 1},
		"a crash, not its effect":               {Log{Failures: []Failure{timedOut, crash}}, 2},
		"with --keep-going, the earliest":       {Log{Failures: []Failure{timedOut, crash}, KeepGoing: true}, 1},
		"a rank that skipped MPI_Finalize":      {Log{Failures: []Failure{lostMPI, exited(2, wire.Exit{Unfinished: "MPI_Finalize"})}}, 2},
		"an exception, not the lost connection": {Log{Failures: []Failure{cutOff, raising(*rank(2), "KeyError: 'label'")}}, 2},
		"not an exception about peers":          {Log{Failures: []Failure{cutOff, raising(*rank(2), "OSError: Broken pipe")}}, 1},
		"a rank that closed early":              {Log{Failures: []Failure{deadlock, closedAgo(time.Minute)}}, 3},
		"not one that closed afterwards":        {Log{Failures: []Failure{deadlock, closedAgo(time.Second)}}, -1},
		"the rank that was waited for":          {Log{Failures: []Failure{timedOut}, TimeoutCulprit: culprit}, 7},
		"not for an unrelated failure":          {Log{Failures: []Failure{crash}, TimeoutCulprit: culprit}, 2},
	} {
		if got := c.log.RootCause(); got.Rank != c.want {
			t.Errorf("%s: blamed rank %d, want %d", name, got.Rank, c.want)
		}
	}
}

func TestReportListsWhatFollowed(t *testing.T) {
	failing := wire.Exit{Status: 3 << 8}
	log := Log{Failures: []Failure{exited(1, failing), exited(2, failing), HostLost(second(3), &Host{Label: "other"}, "silent")}}
	got := log.Report(log.RootCause(), []int{0, 2, 3}, []wire.StoppedRank{{Rank: 0}, {Rank: 1}, {Rank: 2}, {Rank: 3}}, false)
	if want := []wire.StoppedRank{{Rank: 0}, {Rank: 3}}; !slices.Equal(got.Stopped, want) {
		t.Errorf("the ranks that gorun ended are %v, want %v", got.Stopped, want)
	}
	if got.Rank != 1 || !slices.Equal(got.AlsoFailed, []int{2}) || !slices.Equal(got.AlsoLost, []string{"other"}) || got.StoppedCount != 2 {
		t.Errorf("got %+v", *got)
	}
}

package blame

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Log holds the failures of one attempt.
type Log struct {
	// KeepGoing says that ranks outlive each other's failures, so each fails for a reason of its own.
	KeepGoing bool
	Failures  []Failure // in the order in which gorun learned of them
	// TimeoutCulprit is what stacks showed after a rank timed out on its peers. It is nil unless they showed one rank.
	TimeoutCulprit *Culprit
}

// A Culprit is the rank that the others were waiting for.
type Culprit struct {
	Rank     *Rank  // nil if the stacks do not single one out
	Evidence string // a sentence about where the ranks were
}

// Add records a failure, and returns its index.
func (l *Log) Add(f Failure) int {
	l.Failures = append(l.Failures, f)
	return len(l.Failures) - 1
}

// Empty reports whether nothing has failed.
func (l *Log) Empty() bool { return len(l.Failures) == 0 }

// Any reports whether some failure matches.
func (l *Log) Any(matches func(Failure) bool) bool { return slices.ContainsFunc(l.Failures, matches) }

// Backdate moves a host's first failure back to the time that its agent gives, because the report may have been delayed.
func (l *Log) Backdate(host *Host, at time.Time) {
	i := slices.IndexFunc(l.Failures, func(f Failure) bool { return f.Reporter == host })
	if i >= 0 && at.Before(l.Failures[i].At) {
		l.Failures[i].At = at
	}
}

// ExplainHang adds what the ranks' stacks showed to the hang that has this index.
func (l *Log) ExplainHang(index int, culprit Culprit) {
	f := &l.Failures[index]
	if culprit.Rank != nil {
		f.blame(*culprit.Rank)
	}
	if culprit.Evidence != "" {
		f.Err = fmt.Errorf("%w\n  %s", f.Err, culprit.Evidence)
	}
}

// RootCause returns the failure that caused the others. That is the earliest, unless there is evidence that the earliest
// was an effect. The log must not be empty.
func (l *Log) RootCause() Failure {
	first := slices.MinFunc(l.Failures, func(a, b Failure) int { return a.At.Compare(b.At) })
	if l.KeepGoing {
		return first
	}
	// Each rule reports whether f caused the first failure. Earlier rules take precedence.
	for _, caused := range []func(f Failure) bool{
		// A rank called Close before the others missed it, and only then reached its own error.
		func(f Failure) bool {
			return first.Collective && f.sinceClose > 0 && f.At.Add(-f.sinceClose).Before(first.At)
		},
		// A process closes its sockets before it has ended, and releasing a GPU can take seconds. So the ranks that notice
		// a crash may be seen to end before the rank that crashed.
		func(f Failure) bool { return first.mayFollowCrash() && f.isCrash() },
		// Python's finally and exit handlers may close a rank's connections long before its exception has ended it.
		func(f Failure) bool { return first.PeerError == wire.PeerDisconnected && f.HasOwnException() },
		// An MPI rank that exits without MPI_Finalize may likewise be seen to end after those that miss it.
		func(f Failure) bool {
			return first.lostMPIPeer() && f.unfinished && f.failedRank != first.failedRank && !f.lostMPIPeer()
		},
	} {
		if i := slices.IndexFunc(l.Failures, caused); i >= 0 {
			return l.Failures[i]
		}
	}
	if culprit := l.TimeoutCulprit; culprit != nil && first.GaveUp {
		// The exit status remains that of the rank which gave up.
		first.blame(*culprit.Rank)
		first.Err = fmt.Errorf("%v held the others up until they timed out\n  %s\n  %w", *culprit.Rank, culprit.Evidence, first.Err)
	}
	return first
}

// Report returns the root cause as the user sees it, with what followed from it. running lists the ranks that had not
// exited and whose hosts were not lost. Hosts that went down with a preempted job are not listed as lost.
// stopped says how the signalled ranks ended, of which some may have failed first.
func (l *Log) Report(cause Failure, running []int, stopped []wire.StoppedRank, preempted bool) *event.Failure {
	report := cause.Failure
	failed := map[int]bool{cause.failedRank: true}
	for _, f := range l.Failures {
		switch {
		case f.failedRank >= 0 && !failed[f.failedRank]:
			failed[f.failedRank] = true
			report.AlsoFailed = append(report.AlsoFailed, f.Rank)
		case f.Cause == event.HostLost && f.Reporter != cause.Reporter && !preempted:
			report.AlsoLost = append(report.AlsoLost, f.Reporter.Label)
		}
	}
	ended := map[int]bool{}
	for _, rank := range running {
		if !failed[rank] {
			ended[rank] = true
		}
	}
	report.StoppedCount = len(ended)
	report.Stopped = slices.DeleteFunc(slices.Clone(stopped), func(r wire.StoppedRank) bool { return !ended[r.Rank] })
	return &report
}

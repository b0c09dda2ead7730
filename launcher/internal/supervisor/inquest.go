package supervisor

import (
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// secondLook is the pause between an inquest's looks. In one of them, a rank that has
// just timed out, and has yet to say so, would pass for one that was never waiting.
const secondLook = time.Second

func gaveUp(e wire.PeerError) bool { return e == wire.PeerTimedOut || e == wire.PeerDisconnected }

// An inquest keeps an attempt's ranks alive for a moment after one has given up on its peers, to see whom it waited for.
type inquest struct {
	open    bool
	finding *event.Snapshot // if a rank timed out, and one rank held the others up in both looks
}

// holdInquest reports whether an inquest takes the failure, and will end the attempt.
func (t *attempt) holdInquest(f failure) bool {
	if !gaveUp(f.complaint) || t.stopped || !t.inquest.open && len(t.failures) > 0 {
		return false
	}
	t.failures = append(t.failures, f)
	if t.inquest.open {
		return true
	}
	t.inquest.open = true
	t.look(fullLook, func(first event.Snapshot) {
		if len(first.Stacks.Behind()) == 0 {
			t.stop(f.Headline())
			return
		}
		t.job.after(secondLook, func() {
			if t.stopped {
				return
			}
			t.look(fullLook, func(second event.Snapshot) {
				t.closeInquest(first, second)
				t.stop(f.Headline())
			})
		})
	})
	return true
}

func (t *attempt) closeInquest(first, second event.Snapshot) {
	timeOut := slices.ContainsFunc(t.failures, func(f failure) bool { return f.complaint == wire.PeerTimedOut }) ||
		slices.ContainsFunc(second.Ranks, func(r event.RankState) bool { return r.Report.PeerError == wire.PeerTimedOut })
	if t.stopped || !timeOut {
		return
	}
	t.job.tell(second)
	if rank, ok := second.Stacks.Culprit(); ok && second.Stacks.StaysBehind(rank, *first.Stacks) {
		t.inquest.finding = &second
	}
}

// verdict moves the blame for a complaint to the rank that was waited for. The status stays that of the rank which failed.
func (i inquest) verdict(t *attempt, f failure) failure {
	if i.finding == nil || !gaveUp(f.complaint) {
		return f
	}
	victim := f.Err
	if f.blameCulprit(t, *i.finding) {
		f.Err = fmt.Errorf("%v held the others up until they timed out\n  %s\n  %w", f.step.rank(f.Rank), i.finding.Stacks.Sentence(), victim)
	}
	return f
}

// explain adds to a hang where the ranks were.
func (f *failure) explain(t *attempt, snapshot event.Snapshot) {
	f.blameCulprit(t, snapshot)
	if sentence := snapshot.Stacks.Sentence(); sentence != "" {
		f.Err = fmt.Errorf("%w\n  %s", f.Err, sentence)
	}
}

func (f *failure) blameCulprit(t *attempt, snapshot event.Snapshot) bool {
	rank, ok := snapshot.Stacks.Culprit()
	if !ok {
		return false
	}
	f.victim = new(f.failed())
	for _, s := range t.steps {
		if s.firstRank <= rank {
			f.step, f.Rank = s, rank-s.firstRank
		}
	}
	f.Host = f.step.hostOf(f.Rank).name
	return true
}

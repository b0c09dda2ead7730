package status

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// The kinds of verdict.
var (
	ErrMismatch = errors.New("mismatched collectives")
	ErrDeadlock = errors.New("deadlock")
)

// SelfWait tells the user what to do about a rank that waits for its own message.
const SelfWait = "only this rank itself could end the wait; use Isend, Irecv or Sendrecv"

// WithKind returns an error that says text, and that errors.Is takes for kind.
func WithKind(kind error, text string) error { return &kindError{kind, text} }

type kindError struct {
	kind error
	text string
}

func (e *kindError) Error() string { return e.text }
func (e *kindError) Unwrap() error { return e.kind }

// Verdict is the text of Judge's result, or "".
func (m *Monitor) Verdict() string {
	if err := m.Judge(); err != nil {
		return err.Error()
	}
	return ""
}

// Judge says why the job can never finish, or returns nil unless that is certain.
//
// A mismatch is judged at once. A deadlock is judged only for the whole job, when nothing in any rank could act.
func (m *Monitor) Judge() error {
	communicators := m.communicators()
	for _, c := range communicators {
		if text := m.mismatch(c); text != "" {
			return WithKind(ErrMismatch, text)
		}
	}
	text := cmp.Or(m.neverJoined(communicators), m.refusals(communicators))
	if text == "" && m.proven() {
		text = m.describeDeadlock(filter(communicators, (*communicator).awaited))
	}
	if text == "" {
		return nil
	}
	return WithKind(ErrDeadlock, text)
}

// mismatch finds the earliest collective that two ranks called differently.
func (m *Monitor) mismatch(c *communicator) string {
	first := map[uint64]Caller{}
	var a, b Caller
	for _, p := range c.members {
		for _, call := range p.history {
			if call.Seq == 0 {
				continue
			}
			this := Caller{p.rank, m.ranks[p.rank].host, call}
			if other, ok := first[call.Seq]; !ok {
				first[call.Seq] = this
			} else if other.Call != call && (a.Call.Seq == 0 || call.Seq < a.Call.Seq) {
				a, b = other, this
			}
		}
	}
	if a.Call.Seq == 0 {
		return ""
	}
	return Mismatch(a, b)
}

// neverJoined describes ranks that wait in a collective of the whole job, if another rank has exited without joining it.
func (m *Monitor) neverJoined(communicators []*communicator) string {
	if len(communicators) == 0 || communicators[0].id != World {
		return ""
	}
	world := communicators[0]
	gone := filter(m.ranksOf(world), func(rank int) bool { return m.ranks[rank].phase == Exited && !m.ranks[rank].joined })
	if len(gone) == 0 || !slices.ContainsFunc(world.waits, func(w *wait) bool { return w.asleep && w.Call.Seq != 0 }) {
		return ""
	}
	return m.describeAbandoned(gone, communicators[:1])
}

// refusals finds a rank that has been refused a connection because the rank that it awaits has left.
func (m *Monitor) refusals(communicators []*communicator) string {
	for i, c := range communicators {
		for _, w := range c.waits {
			if m.ranks[w.rank].proof.finding == Refused && m.hasLeft(w.peer) {
				return m.describeAbandoned([]int{w.peer}, communicators[i:i+1])
			}
		}
	}
	return ""
}

func (m *Monitor) hasLeft(rank int) bool {
	return rank >= 0 && rank < len(m.ranks) && m.ranks[rank].phase >= Left
}

// allFound reports whether any rank is still in the job, and every such rank's latest finding is at least the given one.
// If so, it also returns when the last of them reached its finding.
func (m *Monitor) allFound(least Finding) (since time.Time, all bool) {
	for i := range m.ranks {
		r := &m.ranks[i]
		if r.phase >= Left {
			continue
		}
		if r.proof.finding < least {
			return since, false
		}
		if !all || r.proof.began.After(since) {
			since, all = r.proof.began, true
		}
	}
	return since, all
}

// Stuck reports whether every rank that is present says that it is Stuck, and since when. That alone is no proof.
func (m *Monitor) Stuck() (since time.Time, all bool) { return m.allFound(Stuck) }

// DiscardEvidence makes the rounds so far count for nothing towards a deadlock. It is for a caller that knows of
// something which could still act, and which the ranks cannot see.
func (m *Monitor) DiscardEvidence() {
	for i := range m.ranks {
		m.ranks[i].proof.since = m.round
	}
}

// proven reports whether a deadlock is certain. That takes a round at whose start every rank was stuck or gone, with
// all its data delivered, and after which every stuck rank checked again. None of them can then be the first to move.
func (m *Monitor) proven() bool {
	latest, provenAfter := uint64(0), uint64(math.MaxUint64)
	for i := range m.ranks {
		if r := &m.ranks[i]; r.phase >= Left {
			latest = max(latest, r.goneSince)
		} else {
			latest, provenAfter = max(latest, r.proof.since), min(provenAfter, r.proof.provenAfter)
		}
	}
	_, all := m.Stuck()
	return all && latest < provenAfter
}

// describeDeadlock describes the waits of a job that is stuck.
func (m *Monitor) describeDeadlock(communicators []*communicator) string {
	remedy := "none of these calls can return until another does"
	for _, c := range communicators {
		if gone := m.goneButAwaited(c); len(gone) > 0 {
			return m.describeAbandoned(gone, communicators) + m.describeAbsent(communicators, gone)
		}
		if slices.ContainsFunc(c.waits, func(w *wait) bool { return w.peer == w.rank }) {
			remedy = SelfWait
		}
	}
	return "deadlock: " + m.summarize(communicators, false) + m.describeAbsent(communicators, nil) + "; " + remedy
}

// describeAbsent names the ranks that have not entered the earliest collective that others wait in, on each
// communicator. It leaves out those that have been named already.
func (m *Monitor) describeAbsent(communicators []*communicator, named []int) (text string) {
	for _, c := range communicators[:min(len(communicators), shownCommunicators)] {
		collectives := filter(c.waits, func(w *wait) bool { return w.Call.Seq != 0 })
		if len(collectives) == 0 {
			continue
		}
		call := slices.MinFunc(collectives, func(a, b *wait) int { return cmp.Compare(a.Call.Seq, b.Call.Seq) }).Call
		if absent := filter(m.absent(c, call), func(rank int) bool { return !slices.Contains(named, rank) }); len(absent) > 0 {
			text += fmt.Sprintf("; %s %s not entered %s%s", m.withHosts(absent), agree(absent, "has", "have"), call.Name(), onCommunicator(c.id, c.size))
		}
	}
	return text
}

// goneButAwaited returns the ranks that have closed c or left the job, and that others are waiting for on c.
func (m *Monitor) goneButAwaited(c *communicator) []int {
	isGone := func(rank int) bool {
		p := m.member(rank, c.id)
		return p != nil && p.state != slotOpen || m.hasLeft(rank)
	}
	var latest uint64
	var awaited []int
	alike := true
	for _, w := range c.waits {
		latest, alike = max(latest, w.Call.Seq), alike && w.Call == c.waits[0].Call
		if isGone(w.peer) {
			awaited = append(awaited, w.peer)
		}
	}
	gone := filter(m.ranksOf(c), isGone)
	behind := filter(gone, func(rank int) bool {
		p := m.member(rank, c.id)
		return p != nil && p.lastSeq < latest
	})
	switch {
	case len(behind) > 0:
		return behind
	case len(awaited) == 0 && alike && c.waits[0].peer == Any:
		return gone
	}
	return awaited
}

func (m *Monitor) describeAbandoned(gone []int, communicators []*communicator) string {
	gone = slices.Compact(slices.Sorted(slices.Values(gone)))
	how := "left the job"
	if r := &m.ranks[gone[0]]; !r.joined {
		how = "exited without joining the job"
	} else if r.phase < Left {
		how = "closed the communicator"
	}
	return fmt.Sprintf("%s %s while %s", m.withHosts(gone), how, m.summarize(communicators, false))
}

package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
)

// These keep a message about a large job readable.
const (
	shownCalls         = 6
	shownCommunicators = 4
	shownHosts         = 3
)

// Stall describes the communicators on which a call has lasted for at least the given time.
// It describes each stall only once, and returns "" when there is no new one.
func (m *Monitor) Stall(now time.Time, after time.Duration) string {
	stalled := filter(m.communicators(), func(c *communicator) bool {
		return slices.ContainsFunc(c.waits, func(w *wait) bool { return !w.reported && m.stalledFor(w, now) >= after })
	})
	if len(stalled) == 0 {
		return ""
	}
	for _, c := range stalled {
		for _, w := range c.waits {
			w.reported = true
		}
	}
	return m.summarize(stalled, true) + m.describeUncertainty()
}

// stalledFor returns how long a wait has counted as a stall. A receive from any rank, or a loop of tests, does not
// count while its rank makes other progress.
func (m *Monitor) stalledFor(w *wait, now time.Time) time.Duration {
	if w.polls > 0 {
		now = w.polled
	}
	lasted := now.Sub(w.entered)
	if w.polls > 0 || w.Call.Kind.traits().peer == source && w.Call.Peer == Any {
		return min(lasted, now.Sub(m.ranks[w.rank].active))
	}
	return lasted
}

// describeUncertainty names the ranks in which a goroutine or a timer could still act, if only that keeps the job
// from being judged a deadlock.
func (m *Monitor) describeUncertainty() string {
	var uncertain []int
	for rank := range m.ranks {
		if r := &m.ranks[rank]; r.phase < Left && r.proof.finding == NoProgress {
			uncertain = append(uncertain, rank)
		}
	}
	if _, all := m.allFound(NoProgress); !all || len(uncertain) == 0 {
		return ""
	}
	return "; only another goroutine or a timer of " + m.withHosts(uncertain) + " could end these waits"
}

func (c *communicator) awaited() bool { return len(c.waits) > 0 }

// Summary says in one line which ranks are inside which calls, and for whom they wait. It is empty if none is.
func (m *Monitor) Summary() string {
	return m.summarize(filter(m.communicators(), (*communicator).awaited), true)
}

func (m *Monitor) summarize(communicators []*communicator, blame bool) string {
	var parts []string
	for i, c := range communicators {
		if i == shownCommunicators {
			parts = append(parts, fmt.Sprintf("ranks also wait on %d more communicators", len(communicators)-i))
			break
		}
		parts = append(parts, m.describeWaits(c, blame))
	}
	return strings.Join(parts, "; ")
}

// describeWaits groups waits by call and, if blame is set, names the ranks that hold each group up.
func (m *Monitor) describeWaits(c *communicator, blame bool) string {
	var calls []Call
	ranksOf := map[Call][]int{}
	for _, w := range c.waits {
		ranks := ranksOf[w.Call]
		if ranks == nil {
			calls = append(calls, w.Call)
		}
		if len(ranks) == 0 || ranks[len(ranks)-1] != w.rank {
			ranksOf[w.Call] = append(ranks, w.rank)
		}
	}
	var parts []string
	var others []int
	for i, call := range calls {
		ranks := ranksOf[call]
		if i >= shownCalls {
			others = append(others, ranks...)
			continue
		}
		who, what := m.withHosts(ranks), call.String()
		if blame && call.Seq != 0 {
			who, what = text.Numbered("rank", ranks), call.Name()
		}
		parts = append(parts, fmt.Sprintf("%s %s in %s%s", who, agree(ranks, "waits", "wait"), what, onCommunicator(c.id, c.size)))
		if blame {
			if blockers := m.describeBlockers(c, call); blockers != "" {
				parts = append(parts, blockers)
			}
		}
	}
	if len(others) > 0 {
		parts = append(parts, fmt.Sprintf("%s %s in other calls", text.Numbered("rank", others), agree(others, "waits", "wait")))
	}
	return strings.Join(parts, "; ")
}

// describeBlockers names the ranks that a call is waiting for and that have not made the matching call, or returns "".
func (m *Monitor) describeBlockers(c *communicator, call Call) string {
	if role := call.Kind.traits().peer; role == source || role == destination {
		peer := int(call.Peer)
		if peer < 0 || peer >= len(m.ranks) || slices.ContainsFunc(m.waitsOf(peer), func(w *wait) bool { return w.Comm == c.id }) {
			return ""
		}
		return m.withHosts([]int{peer}) + " is " + m.Describe(peer)
	}
	absent := m.absent(c, call)
	if len(absent) == 0 {
		return ""
	}
	return fmt.Sprintf("%s %s not entered it", m.withHosts(absent), agree(absent, "has", "have"))
}

// absent returns the ranks that have not entered a collective.
func (m *Monitor) absent(c *communicator, call Call) []int {
	return filter(m.ranksOf(c), func(rank int) bool {
		p := m.member(rank, c.id)
		return p == nil || p.lastSeq < call.Seq
	})
}

// Describe says in a few words what a rank is doing, such as "in Barrier #7, waiting for rank 2".
func (m *Monitor) Describe(rank int) string {
	r := &m.ranks[rank]
	switch {
	case r.phase == Exited:
		return "no longer running"
	case r.phase == Left:
		return "past Close"
	case !r.joined:
		return "not in the library yet"
	}
	var calls []string
	for _, w := range m.waitsOf(rank) {
		call := "in " + w.Call.String() + onCommunicator(w.Comm, w.Size)
		if w.peer != Any && w.Call.Seq != 0 {
			call += fmt.Sprintf(", waiting for rank %d", w.peer)
		}
		calls = append(calls, call)
	}
	if len(calls) > 0 {
		return strings.Join(calls, ", and ")
	}
	if p := m.member(rank, World); p != nil && p.history[p.lastSeq%historyLength].Seq != 0 {
		return "outside the library, after " + p.history[p.lastSeq%historyLength].Name()
	}
	return "outside the library"
}

func onCommunicator(id uint64, size int) string {
	if id == World {
		return ""
	}
	return fmt.Sprintf(" on a communicator of %d", size)
}

// withHosts names ranks with their hosts, such as "ranks 6,9 on node2, node3".
func (m *Monitor) withHosts(ranks []int) string {
	var hosts []string
	seen := map[string]bool{}
	for _, rank := range ranks {
		if host := m.ranks[rank].host; !seen[host] {
			seen[host] = true
			hosts = append(hosts, host)
		}
	}
	if len(hosts) > shownHosts {
		return fmt.Sprintf("%s on %d hosts", text.Numbered("rank", ranks), len(hosts))
	}
	return text.Numbered("rank", ranks) + " on " + strings.Join(hosts, ", ")
}

// agree returns the form of a verb that agrees with the number of ranks.
func agree(ranks []int, singular, plural string) string {
	if len(ranks) == 1 {
		return singular
	}
	return plural
}

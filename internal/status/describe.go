package status

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These keep a message about a large job readable.
const (
	shownCalls         = 6
	shownCommunicators = 4
	shownHosts         = 3
)

// Stall describes the communicators on which a call has lasted for at least the given time.
// It tells of each stall once, and returns "" when there is no new one.
func (m *Monitor) Stall(now time.Time, after time.Duration) string {
	stalled := filter(m.communicators(), func(c *communicator) bool {
		return slices.ContainsFunc(m.waiting(c), func(p *member) bool { return !p.reported && now.Sub(p.entered) >= after })
	})
	for _, c := range stalled {
		for _, p := range c.members {
			p.reported = true
		}
	}
	return m.summarize(stalled)
}

// Summary says in one line which ranks are inside which calls, and for whom they wait. It is empty if none is.
func (m *Monitor) Summary() string {
	return m.summarize(filter(m.communicators(), func(c *communicator) bool { return len(m.waiting(c)) > 0 }))
}

func (m *Monitor) summarize(communicators []*communicator) string {
	var parts []string
	for i, c := range communicators {
		if i == shownCommunicators {
			parts = append(parts, fmt.Sprintf("ranks also wait on %d more communicators", len(communicators)-i))
			break
		}
		parts = append(parts, m.describeWaits(c, m.waiting(c), true))
	}
	return strings.Join(parts, "; ")
}

// describeWaits groups members by call and, if blame is set, names the ranks that hold each group up.
func (m *Monitor) describeWaits(c *communicator, waiting []*member, blame bool) string {
	var calls []Call
	ranksOf := map[Call][]int{}
	for _, p := range waiting {
		if ranksOf[p.call] == nil {
			calls = append(calls, p.call)
		}
		ranksOf[p.call] = append(ranksOf[p.call], p.rank)
	}
	var parts []string
	var others []int
	for i, call := range calls {
		ranks := ranksOf[call]
		if i >= shownCalls {
			others = append(others, ranks...)
			continue
		}
		who, what := m.placed(ranks), call.String()
		if blame && call.Seq != 0 {
			who, what = subject(ranks), call.Name()
		}
		parts = append(parts, fmt.Sprintf("%s %s in %s%s", who, agree(ranks, "waits", "wait"), what, onCommunicator(c.id, c.size)))
		if blame {
			if culprits := m.culprits(c, call); culprits != "" {
				parts = append(parts, culprits)
			}
		}
	}
	if len(others) > 0 {
		parts = append(parts, fmt.Sprintf("%s %s in other calls", subject(others), agree(others, "waits", "wait")))
	}
	return strings.Join(parts, "; ")
}

// culprits names the ranks that have not come to meet a call, or returns "".
func (m *Monitor) culprits(c *communicator, call Call) string {
	if role := call.Kind.traits().peer; role == source || role == destination {
		peer := int(call.Peer)
		if p := m.member(peer, c.id); peer < 0 || peer >= len(m.ranks) || p != nil && p.current != 0 {
			return ""
		}
		return m.placed([]int{peer}) + " is " + m.Describe(peer)
	}
	absent := filter(m.ranksOf(c), func(rank int) bool {
		p := m.member(rank, c.id)
		return p == nil || p.lastSeq < call.Seq
	})
	if len(absent) == 0 {
		return ""
	}
	return fmt.Sprintf("%s %s not entered it", m.placed(absent), agree(absent, "has", "have"))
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
	idle := "outside the library"
	for _, p := range r.members {
		if last := p.history[p.lastSeq%historyLength]; p.id == World && last.Seq != 0 {
			idle = "outside the library, after " + last.Name()
		}
		if p.current == 0 {
			continue
		}
		text := "in " + p.call.String() + onCommunicator(p.id, p.size)
		if p.looks > 0 && p.peer != Any && p.call.Seq != 0 {
			text += fmt.Sprintf(", waiting for rank %d", p.peer)
		}
		calls = append(calls, text)
	}
	if len(calls) == 0 {
		return idle
	}
	return strings.Join(calls, ", and ")
}

func onCommunicator(id uint64, size int) string {
	if id == World {
		return ""
	}
	return fmt.Sprintf(" on a communicator of %d", size)
}

// placed names ranks with their hosts, such as "ranks 6,9 on node2, node3".
func (m *Monitor) placed(ranks []int) string {
	var hosts []string
	seen := map[string]bool{}
	for _, rank := range ranks {
		if host := m.ranks[rank].host; !seen[host] {
			seen[host] = true
			hosts = append(hosts, host)
		}
	}
	if len(hosts) > shownHosts {
		return fmt.Sprintf("%s on %d hosts", subject(ranks), len(hosts))
	}
	return subject(ranks) + " on " + strings.Join(hosts, ", ")
}

func subject(ranks []int) string { return agree(ranks, "rank ", "ranks ") + Ranks(ranks) }

func agree(ranks []int, singular, plural string) string {
	if len(ranks) == 1 {
		return singular
	}
	return plural
}

// Ranks formats a set of ranks, given in any order, as a list of runs such as "0-5,7".
func Ranks(ranks []int) string {
	ranks = slices.Compact(slices.Sorted(slices.Values(ranks)))
	var runs []string
	for len(ranks) > 0 {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	return strings.Join(runs, ",")
}

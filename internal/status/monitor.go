package status

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// PollInterval is how often the launcher should start a round. A certain hang is recognised within five.
const PollInterval = 300 * time.Millisecond

// A Phase is a rank's place in its life, as its agent reports it.
type Phase uint8

// The phases, in order. A rank may skip some.
const (
	Started Phase = iota
	Joined
	Left // it called Close, and all that it sent has arrived
	Exited
)

// A Monitor follows the ranks of one attempt at a job. It does no I/O and is not safe for concurrent use.
//
// Snapshots from different hosts are taken at different moments and may be delayed for any time, so they are
// ordered by rounds instead of clocks: the launcher numbers each request, and agents read the pages after they get it.
type Monitor struct {
	ranks []rank
	round uint64
}

type rank struct {
	host      string
	phase     Phase
	joined    bool
	goneSince uint64 // the round during which it was seen to leave or exit
	members   []member
}

// A member is one rank's part in one communicator.
type member struct {
	view
	rank int

	entered  time.Time // when the call in progress was first seen
	reported bool      // Stall has described that call

	since uint64 // the round during which it was first seen in this episode, or closed
	// provenAfter is the latest round after whose start it began a look of this episode, and finished it.
	provenAfter uint64
	// markLooks is its count of looks at some moment after the start of markRound.
	markRound, markLooks uint64
}

// NewMonitor returns a Monitor for a job whose rank i runs on hosts[i].
func NewMonitor(hosts []string) *Monitor {
	m := &Monitor{ranks: make([]rank, len(hosts))}
	for i, host := range hosts {
		m.ranks[i].host = host
	}
	return m
}

// NextRound returns the number to send with the next request for snapshots.
func (m *Monitor) NextRound() uint64 {
	m.round++
	return m.round
}

// SetPhase records that a rank has reached a phase.
func (m *Monitor) SetPhase(rank int, phase Phase) {
	r := &m.ranks[rank]
	if r.phase < Left && phase >= Left {
		r.goneSince = m.round
	}
	r.phase = max(r.phase, phase)
	r.joined = r.joined || phase == Joined || phase == Left
}

// Observe records a rank's snapshot, read after its agent got the request of the given round, or 0 if none.
// A rank's snapshots must come in order. One that equals the last may be left out.
func (m *Monitor) Observe(rank int, round uint64, snapshot Snapshot, now time.Time) {
	r := &m.ranks[rank]
	views := snapshot.views()
	members := make([]member, 0, len(views))
	for _, v := range views {
		if slices.ContainsFunc(members, func(other member) bool { return other.id == v.id }) {
			continue
		}
		next := member{rank: rank}
		if i := slices.IndexFunc(r.members, func(old member) bool { return old.id == v.id }); i >= 0 {
			next = r.members[i]
		}
		next.update(v, min(round, m.round), m.round, now)
		members = append(members, next)
	}
	r.members = members
	r.joined = r.joined || len(members) > 0
}

func (p *member) update(v view, readAfter, latestRound uint64, now time.Time) {
	if v.current != p.current {
		p.entered, p.reported = now, false
	}
	switch {
	case v.state != p.state || v.current != p.current || v.episode != p.episode:
		p.since, p.provenAfter = latestRound, 0
		p.markRound, p.markLooks = readAfter, v.looks
	case v.looks >= p.markLooks+2: // the first look since the mark may have begun before it
		p.provenAfter = p.markRound
		p.markRound, p.markLooks = readAfter, v.looks
	}
	p.view = v
}

// A communicator gathers the members that are on their ranks' pages, in rank order.
type communicator struct {
	id      uint64
	size    int
	members []*member
}

// communicators returns those that some rank has, World first.
func (m *Monitor) communicators() []*communicator {
	byID := map[uint64]*communicator{}
	for i := range m.ranks {
		for j := range m.ranks[i].members {
			p := &m.ranks[i].members[j]
			c := byID[p.id]
			if c == nil {
				c = &communicator{id: p.id}
				byID[p.id] = c
			}
			c.size = max(c.size, p.size)
			c.members = append(c.members, p)
		}
	}
	return slices.SortedFunc(maps.Values(byID), func(a, b *communicator) int { return cmp.Compare(a.id, b.id) })
}

// member returns a rank's part in a communicator, or nil.
func (m *Monitor) member(rank int, id uint64) *member {
	if rank < 0 || rank >= len(m.ranks) {
		return nil
	}
	members := m.ranks[rank].members
	if i := slices.IndexFunc(members, func(p member) bool { return p.id == id }); i >= 0 {
		return &members[i]
	}
	return nil
}

// ranksOf returns the ranks that are known to belong to c.
func (m *Monitor) ranksOf(c *communicator) []int {
	if c.id != World {
		return ranksIn(c.members)
	}
	all := make([]int, len(m.ranks))
	for i := range all {
		all[i] = i
	}
	return all
}

// waiting returns the members of c that are inside a call.
func (m *Monitor) waiting(c *communicator) []*member {
	return filter(c.members, func(p *member) bool { return p.current != 0 && m.ranks[p.rank].phase < Left })
}

func ranksIn(members []*member) []int {
	ranks := make([]int, len(members))
	for i, p := range members {
		ranks[i] = p.rank
	}
	return ranks
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(x T) bool { return !keep(x) })
}

package status

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// PollInterval is how often the launcher should ask for snapshots. Each time is a round.
// A certain deadlock is recognised within five rounds.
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
	waits     []*wait
	proof     proof

	activity uint64    // changes whenever a message moves or a collective begins
	active   time.Time // when it last changed
}

// A member is one rank's part in one communicator.
type member struct {
	commState
	rank int
}

// A wait is a call that a rank is in.
type wait struct {
	activeCall
	rank     int
	entered  time.Time // when it was first seen
	polled   time.Time // when polls last changed
	polledIn uint64    // the round in which it did
	reported bool      // Stall has described it
}

// A proof follows one episode of a rank's reports, to establish for how many rounds their finding has held.
type proof struct {
	report
	began time.Time
	since uint64 // the round during which the episode was first seen
	// provenAfter is the latest round after whose start the rank both began and finished a check of this episode.
	provenAfter uint64
	// markChecks is its count of checks at some moment after the start of markRound.
	markRound, markChecks uint64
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

// Observe records a rank's snapshot, read after its agent got the request of the given round. round is 0 if nobody asked for it.
// A rank's snapshots must come in order. One that equals the last may be left out.
func (m *Monitor) Observe(rank int, round uint64, snapshot Snapshot, now time.Time) {
	r := &m.ranks[rank]
	seen := snapshot.decode()
	r.proof.update(seen.report, min(round, m.round), m.round, now)
	activity := seen.moves
	r.members = r.members[:0]
	for _, v := range seen.comms {
		r.members = append(r.members, member{v, rank})
		activity += v.lastSeq
	}
	if activity != r.activity {
		r.activity, r.active = activity, now
	}
	waits := make([]*wait, len(seen.waits))
	for i, s := range seen.waits {
		w := &wait{rank: rank, entered: now}
		if old := slices.IndexFunc(r.waits, func(w *wait) bool { return s.sameCall(w.activeCall) }); old >= 0 {
			w = r.waits[old]
		}
		if s.polls != w.polls {
			w.polled, w.polledIn = now, m.round
		}
		w.activeCall, waits[i] = s, w
	}
	r.waits = waits
	r.joined = r.joined || len(r.members) > 0
}

func (p *proof) update(l report, readAfter, latestRound uint64, now time.Time) {
	switch {
	case l.episode != p.episode:
		*p = proof{began: now, since: latestRound, markRound: readAfter, markChecks: l.checks}
	case l.checks >= p.markChecks+2: // the first check since the mark may have begun before it
		p.provenAfter = p.markRound
		p.markRound, p.markChecks = readAfter, l.checks
	}
	p.report = l
}

// pollMemory is the number of rounds for which a rank still counts as waiting after its last Test or Iprobe.
const pollMemory = 8

// waitsOf returns the calls that a rank is in.
func (m *Monitor) waitsOf(rank int) []*wait {
	if m.ranks[rank].phase >= Left {
		return nil
	}
	return filter(m.ranks[rank].waits, func(w *wait) bool { return w.polls == 0 || m.round <= w.polledIn+pollMemory })
}

// A communicator gathers the members and the waits that are on their ranks' pages, in rank order.
type communicator struct {
	id      uint64
	size    int
	members []*member
	waits   []*wait
}

// communicators returns all the communicators that are on any page, with World first.
func (m *Monitor) communicators() []*communicator {
	byID := map[uint64]*communicator{}
	find := func(id uint64, size int) *communicator {
		if byID[id] == nil {
			byID[id] = &communicator{id: id, size: size}
		}
		return byID[id]
	}
	for rank := range m.ranks {
		for i := range m.ranks[rank].members {
			p := &m.ranks[rank].members[i]
			c := find(p.id, p.size)
			c.members = append(c.members, p)
		}
		for _, w := range m.waitsOf(rank) {
			c := find(w.Comm, w.Size)
			c.waits = append(c.waits, w)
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
	var ranks []int
	if c.id == World {
		for rank := range m.ranks {
			ranks = append(ranks, rank)
		}
		return ranks
	}
	for _, p := range c.members {
		ranks = append(ranks, p.rank)
	}
	return ranks
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(x T) bool { return !keep(x) })
}

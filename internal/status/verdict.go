package status

import (
	"fmt"
	"slices"
)

// Verdict says why the job can never finish, or returns "" unless that is certain.
//
// Each communicator is judged alone. It serves one goroutine at a time, so a rank that is stuck in it can do
// nothing else there, whereas a rank stuck in another one may have a second goroutine that is about to help.
func (m *Monitor) Verdict() string {
	communicators := m.communicators()
	for _, judge := range []func(*communicator) string{m.mismatch, m.skipped, m.deadlock} {
		for _, c := range communicators {
			if verdict := judge(c); verdict != "" {
				return verdict
			}
		}
	}
	return ""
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

// skipped finds ranks that are stuck in a collective which another member went away without entering.
func (m *Monitor) skipped(c *communicator) string {
	stuck := filter(m.waiting(c), func(p *member) bool { return p.looks > 0 && p.call.Seq != 0 })
	if len(stuck) == 0 {
		return ""
	}
	var latest uint64
	for _, p := range stuck {
		latest = max(latest, p.call.Seq)
	}
	gone := filter(m.ranksOf(c), func(rank int) bool {
		if p := m.member(rank, c.id); p != nil {
			return p.state != slotOpen && p.lastSeq < latest
		}
		return m.ranks[rank].phase == Exited && !m.ranks[rank].joined
	})
	if len(gone) == 0 {
		return ""
	}
	return m.abandoned(c, gone, filter(m.waiting(c), func(p *member) bool { return p.call.Seq == latest }))
}

// cutsTried bounds the rounds at which deadlock looks for a cut, so that its cost stays linear.
const cutsTried = 4

// deadlock finds ranks that wait only for each other, or for ranks that have gone.
func (m *Monitor) deadlock(c *communicator) string {
	proven := filter(m.waiting(c), func(p *member) bool { return p.provenAfter > p.since && !m.matched(p) })
	var cuts []uint64
	for _, p := range proven {
		cuts = append(cuts, p.provenAfter)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	for _, cut := range cuts[max(0, len(cuts)-cutsTried):] {
		if verdict := m.deadlockAt(c, proven, cut); verdict != "" {
			return verdict
		}
	}
	return ""
}

// deadlockAt judges the moment at which the round cut began. It counts the ranks that were stuck or gone by then,
// with all their data delivered, and that looked again afterwards. None of those can be the first to move.
func (m *Monitor) deadlockAt(c *communicator, proven []*member, cut uint64) string {
	stuck := filter(proven, func(p *member) bool { return p.since < cut && cut <= p.provenAfter })
	isGone := func(rank int) bool {
		if rank < 0 || rank >= len(m.ranks) {
			return false
		}
		r, p := &m.ranks[rank], m.member(rank, c.id)
		return r.phase >= Left && r.goneSince < cut || p != nil && p.state == slotClosed && p.since < cut
	}
	gone := filter(m.ranksOf(c), isGone)
	if len(stuck)+len(gone) < c.size {
		stuck = doomed(stuck, isGone)
	}

	var awaited []int
	for _, p := range stuck {
		if isGone(p.peer) {
			awaited = append(awaited, p.peer)
		}
	}
	sameCall := func(p *member) bool { return p.call == stuck[0].call }
	inOneCall := len(filter(stuck, sameCall)) == len(stuck)
	switch {
	case len(stuck) == 0:
		return ""
	case len(awaited) > 0:
		return m.abandoned(c, awaited, stuck)
	case inOneCall && len(gone) > 0 && stuck[0].peer == Any:
		return m.abandoned(c, gone, stuck)
	case inOneCall && stuck[0].call.Seq != 0:
		return "" // they agree, so they lack only room, which a call on another communicator may free
	}
	return "deadlock: " + m.describeWaits(c, stuck, false) + "; none of these calls can return until another does"
}

// matched reports whether p receives what its peer is sending. Such a pair lacks only room.
func (m *Monitor) matched(p *member) bool {
	sender := m.member(p.peer, p.id)
	return sender != nil && p.call.Kind.traits().peer == source && sender.call.Kind.traits().peer == destination &&
		int(sender.call.Peer) == p.rank && (p.call.Tag == Any || p.call.Tag == sender.call.Tag)
}

// doomed returns the members from which the chain of awaited peers runs into a circle or ends at a rank that has gone.
func doomed(stuck []*member, isGone func(rank int) bool) []*member {
	waitersOf := map[int][]int{}
	isStuck := map[int]bool{}
	for _, p := range stuck {
		waitersOf[p.peer] = append(waitersOf[p.peer], p.rank)
		isStuck[p.rank] = true
	}
	var hopeful []int
	for peer := range waitersOf {
		if !isStuck[peer] && !isGone(peer) {
			hopeful = append(hopeful, peer)
		}
	}
	for i := 0; i < len(hopeful); i++ {
		isStuck[hopeful[i]] = false
		hopeful = append(hopeful, waitersOf[hopeful[i]]...)
	}
	return filter(stuck, func(p *member) bool { return isStuck[p.rank] })
}

func (m *Monitor) abandoned(c *communicator, gone []int, stuck []*member) string {
	slices.Sort(gone)
	gone = slices.Compact(gone)
	how := "left the job"
	if r := &m.ranks[gone[0]]; !r.joined {
		how = "exited without joining the job"
	} else if c.id != World && r.phase < Left {
		how = "closed the communicator"
	}
	return fmt.Sprintf("%s %s while %s", m.placed(gone), how, m.describeWaits(c, stuck, false))
}

package supervisor

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/supervisor/blame"
)

// A phase is how far a host is through an attempt.
type phase int

const (
	running       phase = iota
	stopping            // it has acknowledged that the attempt is over
	processesGone       // its processes have ended
	done                // all of its output has arrived, or it is lost
)

// A host is one that has ranks in an attempt.
type host struct {
	*blame.Host
	index int // among the attempt's hosts
	phase phase
	lost  bool
	// safeAt is set if the host was lost while it had ranks. It is the time by which they must have ended.
	safeAt time.Time
}

// A hostSet holds an attempt's hosts and their phases.
type hostSet struct {
	all      []*host
	byNumber map[int]*host
	pending  [done + 1]int // how many hosts have not reached each phase
}

func (s *hostSet) add(id *blame.Host) {
	h := &host{Host: id, index: len(s.all)}
	s.all, s.byNumber[id.Number] = append(s.all, h), h
	for p := range s.pending {
		s.pending[p]++
	}
}

func (s *hostSet) advance(h *host, to phase) {
	for h.phase < to {
		h.phase++
		s.pending[h.phase]--
	}
}

func (s *hostSet) allReached(p phase) bool { return s.pending[p] == 0 }

func (s *hostSet) any(matches func(*host) bool) bool { return slices.ContainsFunc(s.all, matches) }

// behind returns the labels of the hosts that have not reached a phase.
func (s *hostSet) behind(p phase) []string {
	return s.labels(func(h *host) bool { return h.phase < p })
}

func (s *hostSet) labels(matches func(*host) bool) []string {
	var labels []string
	for _, h := range s.all {
		if matches(h) {
			labels = append(labels, h.Label)
		}
	}
	return labels
}

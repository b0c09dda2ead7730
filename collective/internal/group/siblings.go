package group

import (
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/transport"
)

// siblings are the groups of one communicator. They number their collectives together, but each has its own context
// and window. If one rank calls Barrier where another calls Ibarrier, neither would see the other's label, so a
// group that waits for long looks for its collective's number in its siblings.
type siblings struct {
	mu     sync.Mutex // also keeps the groups' windows mapped
	groups []*Group
}

// AddSibling records that other belongs to the same communicator as g. Neither may be in use by another goroutine.
func (g *Group) AddSibling(other *Group) {
	if g.siblings == nil {
		g.siblings = &siblings{groups: []*Group{g}}
	}
	g.siblings.mu.Lock()
	defer g.siblings.mu.Unlock()
	other.siblings, g.siblings.groups = g.siblings, append(g.siblings.groups, other)
}

func (s *siblings) remove(g *Group) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.groups = slices.DeleteFunc(s.groups, func(other *Group) bool { return other == g })
}

// CheckSiblings ends the job if a rank has begun the current collective in another group, and returns the group's
// error. A wait calls it before it sleeps.
func (g *Group) CheckSiblings() error {
	if g.siblings == nil {
		return g.err
	}
	g.siblings.mu.Lock()
	defer g.siblings.mu.Unlock()
	for _, other := range g.siblings.groups {
		if other == g {
			continue
		}
		if jobRank, label, found := other.findCollective(g.seq); found {
			return g.Abort(g.mismatchError(jobRank, g.seq, label))
		}
	}
	return g.err
}

// findCollective looks for a window post or a message that another rank has made in collective number seq, which this
// rank has not begun in g. Any goroutine may call it.
func (g *Group) findCollective(seq uint64) (jobRank int, label call.Label, found bool) {
	for local := 0; local < len(g.Local) && g.Window.shared != nil; local++ {
		if posted, ok := g.Window.shared.Recent(local, seq); ok {
			return g.jobRanks[g.Local[local]], call.Label{First: posted.First, Second: posted.Second}, true
		}
	}
	g.engine.EachEarly(func(from int, h *transport.Header) {
		if h.Context == g.Context(g.Rank, g.context) && h.Serial == uint32(seq) {
			jobRank, label, found = from, call.LabelOf(h.Label), true
		}
	})
	return jobRank, label, found
}

package group

import (
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/transport"
)

// kin are the groups of one communicator. They number their collectives together, but each has its own contexts and
// window, so ranks that run the same number in different groups would never meet.
type kin struct {
	mu     sync.Mutex // also keeps the windows mapped
	groups []*Group
}

// AddSibling makes another group of the same ranks kin to g. Neither may be in use by another goroutine.
func (g *Group) AddSibling(other *Group) {
	if g.kin == nil {
		g.kin = &kin{groups: []*Group{g}}
	}
	g.kin.mu.Lock()
	defer g.kin.mu.Unlock()
	other.kin, g.kin.groups = g.kin, append(g.kin.groups, other)
}

func (k *kin) remove(g *Group) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.groups = slices.DeleteFunc(k.groups, func(other *Group) bool { return other == g })
}

// CheckSiblings is for a wait that is about to sleep. It ends the job if a rank has begun the current collective in
// another group, and returns the group's error.
func (g *Group) CheckSiblings() error {
	if g.kin == nil {
		return g.err
	}
	g.kin.mu.Lock()
	defer g.kin.mu.Unlock()
	for _, other := range g.kin.groups {
		if other == g {
			continue
		}
		if jobRank, label, found := other.traceOf(g.seq); found {
			g.mismatch(jobRank, g.seq, label)
			break
		}
	}
	return g.err
}

// traceOf looks for what a rank has posted or sent in a collective that this one has not begun. Any goroutine may call it.
func (g *Group) traceOf(seq uint64) (jobRank int, label call.Label, found bool) {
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

// awaitAmongKin is the engine's Wait, with a look at the other groups before each sleep.
func (g *Group) awaitAmongKin(r *message.Request, m *message.Message) error {
	w := g.engine.Waits.Waiter(g.slot.Waiting(g.Call()))
	defer w.End()
	for pauses := 1; ; pauses++ {
		done, awaited := g.engine.Poll(r, m, message.OwnPeer)
		if done || w.WillSleep() && g.CheckSiblings() != nil {
			return g.err
		}
		g.noteWait(awaited.Rank, pauses)
		if err := w.PauseFor(awaited); err != nil {
			return err
		}
	}
}

package core

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A bid is what a rank brings to a Split. Each chooses its own contexts, so that Splits of different
// communicators can run at once, and reserves a window in case it turns out to be the first on its host.
type bid struct {
	rank, color, key int
	context          int
	window           int64
}

// Split returns the communicator of the ranks that give the same color, ordered by key, or nil for a negative color.
// kind names the call.
func (c *Comm) Split(kind status.Kind, color, key int) (*Comm, error) {
	if err := c.enter(); err != nil {
		return nil, c.Explain(kind, err)
	}
	defer c.exit()
	layout, err := c.divideRanks(call.Signature{Kind: kind}, color, key)
	if layout == nil {
		return nil, c.Explain(kind, err)
	}
	part, err := c.job.newComm(mix(mix(mix(c.id, c.seq), 0), uint64(color))|1, layout)
	if err != nil {
		return nil, c.Explain(kind, c.runner.Abort(err))
	}
	return part, nil
}

// divideRanks is the collective that lays out the ranks of one color, with new contexts and a new window.
func (c *Comm) divideRanks(s call.Signature, color, key int) (*group.Layout, error) {
	j := c.job
	bids := make([]bid, c.layout.Size)
	own := bids[c.layout.Rank:][:1]
	window := j.engine.Segment().ReserveWindow()
	own[0] = bid{c.layout.Rank, color, key, int(j.reserveContexts()), window}
	if err := c.runInternal(s, algorithm.Allgather, reduce.Bytes(bids), reduce.Bytes(own)); err != nil {
		return nil, err
	}
	if color < 0 {
		j.engine.Segment().UnreserveWindow(window)
		return nil, nil
	}

	bids = slices.DeleteFunc(bids, func(b bid) bool { return b.color != color })
	slices.SortStableFunc(bids, func(a, b bid) int { return cmp.Compare(a.key, b.key) })
	jobRanks, contexts := make([]int, len(bids)), make([]uint32, len(bids))
	for i, b := range bids {
		jobRanks[i], contexts[i] = c.layout.JobRank(b.rank), uint32(b.context)
	}
	first := slices.IndexFunc(bids, func(b bid) bool { return c.Host(b.rank) == c.Host(c.layout.Rank) })
	layout := group.NewLayout(j.member, j.engine.Locals(), jobRanks, contexts, bids[first].window)
	if bids[first].window != window || !layout.HasWindow() {
		j.engine.Segment().UnreserveWindow(window)
	}
	return layout, nil
}

// SplitHost returns the communicator of the ranks on this host.
func (c *Comm) SplitHost() (*Comm, error) {
	if c == nil || c.job == nil {
		return nil, c.Explain(status.Split, errNil)
	}
	return c.Split(status.Split, c.Host(c.Rank()), 0)
}

func (j *job) reserveContexts() uint32 {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.nextContext += group.Contexts
	return j.nextContext - group.Contexts
}

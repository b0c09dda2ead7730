package core

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A splitEntry is what each rank tells the others in a Split. Each rank chooses its own contexts, so that Splits of
// different communicators can run at once. Each also reserves a window, and the ranks of a host use that of the first.
type splitEntry struct {
	rank, color, key int
	context          int
	window           int64
}

// Split returns the communicator of the ranks that give the same color, ordered by key, or nil for a negative color.
// kind names the call.
func (c *Comm) Split(kind status.Kind, color, key int) (*Comm, error) {
	if err := c.enterCollective(); err != nil {
		return nil, c.Explain(kind, err)
	}
	defer c.exitCollective()
	layout, err := c.divideRanks(call.Signature{Kind: kind}, color, key)
	if layout == nil {
		return nil, c.Explain(kind, err)
	}
	id := mix(mix(mix(c.id, c.seq), 0), uint64(color)) | 1 // never 0, which is status.World
	part, err := c.job.newComm(id, layout)
	if err != nil {
		return nil, c.Explain(kind, c.group.Abort(err))
	}
	return part, nil
}

// divideRanks is the collective that lays out the ranks of one color, with new contexts and a new window.
// It returns nil for a negative color.
func (c *Comm) divideRanks(s call.Signature, color, key int) (*group.Layout, error) {
	j := c.job
	entries := make([]splitEntry, c.layout.Size)
	own := entries[c.layout.Rank:][:1]
	window := j.engine.Segment().ReserveWindow()
	own[0] = splitEntry{c.layout.Rank, color, key, int(j.reserveContexts()), window}
	if err := c.runInternal(s, algotable.Allgather, reduce.Bytes(entries), reduce.Bytes(own)); err != nil {
		return nil, err
	}
	if color < 0 {
		j.engine.Segment().UnreserveWindow(window)
		return nil, nil
	}

	entries = slices.DeleteFunc(entries, func(e splitEntry) bool { return e.color != color })
	slices.SortStableFunc(entries, func(a, b splitEntry) int { return cmp.Compare(a.key, b.key) })
	jobRanks, contexts := make([]int, len(entries)), make([]uint32, len(entries))
	for i, e := range entries {
		jobRanks[i], contexts[i] = c.layout.JobRank(e.rank), uint32(e.context)
	}
	first := slices.IndexFunc(entries, func(e splitEntry) bool { return c.Host(e.rank) == c.Host(c.layout.Rank) })
	layout := group.NewLayout(j.member, j.engine.Locals(), jobRanks, contexts, entries[first].window)
	if entries[first].window != window || !layout.HasWindow() {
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

package gpu

import (
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/cuda"
)

// The reductions here serve ranks that all read each other's windows. They combine in rank order.
// A rank that wants no result passes a zero dst.

// oneShot has each rank publish its input, and combine everyone's. It takes one round, and each rank reads P times
// the message, which must fit a window.
func (c *Comm) oneShot(o operation, dst, src cuda.Pointer, bytes int) error {
	c.stream.Copy(c.endpoint.Window(), src, bytes)
	if err := c.endpoint.Publish(); err != nil {
		return err
	}
	if dst != 0 {
		c.combinePublished(o, dst, 0, src, 0, bytes)
	}
	return nil
}

// twoShot has each rank combine one slice of everyone's input, and then gather the others' slices, so each reads
// 2(P-1)/P times the message from its peers.
//
// A round costs a synchronization, and a turn of the GPU where ranks share one, so three parts of the message share
// each round: one is published, the one before is combined, and the one before that is gathered. A window has a piece
// for each rank. A rank needs no copy of its own slice of input, so its own piece carries its result.
func (c *Comm) twoShot(o operation, dst, src cuda.Pointer, bytes int) error {
	me, piece := c.Rank(), c.pieceSize()
	part := piece * c.Size()
	// slice returns a rank's share of the part at an offset, which is empty outside the message.
	slice := func(at, rank int) (offset, size int) {
		if at < 0 || at >= bytes {
			return 0, 0
		}
		lo, hi := c.slice(min(part, bytes-at), rank)
		return at + lo, hi - lo
	}
	for at := 0; ; at += part {
		// Each rank starts at another peer, so that no GPU is read by all at once.
		for step := 1; step < c.Size(); step++ {
			_, peer := schedule.Pairwise(c.Size(), me, step)
			offset, size := slice(at, peer)
			c.stream.Copy(c.endpoint.Window().Add(peer*piece), src.Add(offset), size)
			if offset, size = slice(at-2*part, peer); dst != 0 {
				c.stream.Copy(dst.Add(offset), c.endpoint.Published(peer).Add(peer*piece), size)
			}
		}
		if at-part >= bytes {
			return nil
		}

		offset, size := slice(at-part, me)
		var result cuda.Pointer
		if dst != 0 {
			result = dst.Add(offset)
		}
		c.combinePublished(o, c.endpoint.Window().Add(me*piece), result, src.Add(offset), me*piece, size)
		if err := c.endpoint.Publish(); err != nil {
			return err
		}
	}
}

// pieceSize returns the size of each rank's piece of a window.
func (c *Comm) pieceSize() int { return c.endpoint.WindowSize() / c.Size() / vectorBytes * vectorBytes }

// windowReduceScatter publishes a piece of every block at a time, and has each rank combine the pieces of its own.
func (c *Comm) windowReduceScatter(o operation, dst, src cuda.Pointer, block int) error {
	piece := c.pieceSize()
	for at, size := range chunks(block, piece) {
		for rank := range c.Size() {
			if rank != c.Rank() {
				c.stream.Copy(c.endpoint.Window().Add(rank*piece), src.Add(rank*block+at), size)
			}
		}
		if err := c.endpoint.Publish(); err != nil {
			return err
		}
		c.combinePublished(o, dst.Add(at), 0, src.Add(c.Rank()*block+at), c.Rank()*piece, size)
	}
	return nil
}

// combinePublished queues the folding of own and what the other ranks published at offset.
// It may overwrite that range of this rank's window.
func (c *Comm) combinePublished(o operation, dst, twin, own cuda.Pointer, offset, bytes int) {
	sources := c.sources
	for rank := range sources {
		sources[rank] = c.endpoint.Published(rank).Add(offset)
	}
	sources[c.Rank()] = own
	// Partial results stay out of dst, which may be own.
	for partial := c.endpoint.Window().Add(offset); len(sources) > maxSources; {
		c.reducer.combine(o, partial, 0, bytes, sources[:maxSources]...)
		sources = sources[maxSources-1:]
		sources[0] = partial
	}
	c.reducer.combine(o, dst, twin, bytes, sources...)
}

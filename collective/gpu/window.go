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

// twoShot has each rank combine one slice of everyone's input, and then gather the others' slices. It takes two
// rounds for each window of the message, and each rank reads 2(P-1)/P times the message from its peers.
func (c *Comm) twoShot(o operation, dst, src cuda.Pointer, bytes int) error {
	for at, size := range chunks(bytes, c.endpoint.WindowSize()) {
		lo, hi := c.slice(size, c.Rank())
		c.stream.Copy(c.endpoint.Window(), src.Add(at), lo)
		c.stream.Copy(c.endpoint.Window().Add(hi), src.Add(at+hi), size-hi)
		if err := c.endpoint.Publish(); err != nil {
			return err
		}

		var result cuda.Pointer
		if dst != 0 {
			result = dst.Add(at + lo)
		}
		c.combinePublished(o, c.endpoint.Window(), result, src.Add(at+lo), lo, hi-lo)
		if err := c.endpoint.Publish(); err != nil {
			return err
		}

		// Each rank starts at another peer, so that no GPU is read by all at once.
		for step := 1; step < c.Size() && dst != 0; step++ {
			_, from := schedule.Pairwise(c.Size(), c.Rank(), step)
			lo, hi := c.slice(size, from)
			c.stream.Copy(dst.Add(at+lo), c.endpoint.Published(from), hi-lo)
		}
	}
	return nil
}

// windowReduceScatter publishes a piece of every block at a time, and has each rank combine the pieces of its own.
func (c *Comm) windowReduceScatter(o operation, dst, src cuda.Pointer, block int) error {
	piece := c.endpoint.WindowSize() / c.Size() / vectorBytes * vectorBytes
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

// combinePublished queues the folding of own and what the other ranks published at offset. It may overwrite the window.
func (c *Comm) combinePublished(o operation, dst, twin, own cuda.Pointer, offset, bytes int) {
	sources := c.sources
	for rank := range sources {
		sources[rank] = c.endpoint.Published(rank).Add(offset)
	}
	sources[c.Rank()] = own
	// Partial results stay out of dst, which may be own.
	for partial := c.endpoint.Window(); len(sources) > maxSources; {
		c.reducer.combine(o, partial, 0, bytes, sources[:maxSources]...)
		sources = sources[maxSources-1:]
		sources[0] = partial
	}
	c.reducer.combine(o, dst, twin, bytes, sources...)
}

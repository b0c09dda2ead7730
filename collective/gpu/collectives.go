package gpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

// smallMessage is the size up to which fewer rounds are worth more traffic. It is near where other libraries switch,
// and has not been tuned on a GPU.
const smallMessage = 256 << 10

func (c *Comm) isSmall(bytes int) bool { return bytes <= min(smallMessage, c.endpoint.ChunkSize()) }

// Bcast copies the root's buf to every other rank's.
func Bcast[T any](c *Comm, buf Buffer[T], root int) error {
	return run(c, call.Signature{Kind: status.Bcast, Root: root, Count: buf.Len()}, buf, Buffer[T]{}, func(bytes int) error {
		return c.treeBcast(buf.start, bytes, root)
	})
}

// Scatter gives each rank its block of the root's src, which has Size times dst's length.
func Scatter[T any](c *Comm, dst, src Buffer[T], root int) error {
	return run(c, call.Signature{Kind: status.Scatter, Root: root, Count: dst.Len()}, dst, src, func(block int) error {
		if c.Rank() != root {
			return c.receive(dst.start, block, root)
		}
		for step := 1; step < c.Size(); step++ {
			to, _ := schedule.Pairwise(c.Size(), root, step)
			if err := c.send(src.start.Add(to*block), block, to); err != nil {
				return err
			}
		}
		c.stream.Copy(dst.start, src.start.Add(root*block), block)
		return nil
	})
}

// Gather fills the root's dst with each rank's src in turn.
func Gather[T any](c *Comm, dst, src Buffer[T], root int) error {
	return run(c, call.Signature{Kind: status.Gather, Root: root, Count: src.Len()}, dst, src, func(block int) error {
		if c.Rank() != root {
			return c.send(src.start, block, root)
		}
		c.stream.Copy(dst.start.Add(root*block), src.start, block)
		for step := 1; step < c.Size(); step++ {
			_, from := schedule.Pairwise(c.Size(), root, step)
			if err := c.receive(dst.start.Add(from*block), block, from); err != nil {
				return err
			}
		}
		return nil
	})
}

// Allgather fills every rank's dst with each rank's src in turn.
func Allgather[T any](c *Comm, dst, src Buffer[T]) error {
	return run(c, call.Signature{Kind: status.Allgather, Count: src.Len()}, dst, src, func(block int) error {
		c.stream.Copy(dst.start.Add(c.Rank()*block), src.start, block)
		return c.ringShare(dst.start, func(rank int) (lo, hi int) { return rank * block, (rank + 1) * block })
	})
}

// Alltoall sends block j of rank i's src to block i of rank j's dst. dst may be src.
func Alltoall[T any](c *Comm, dst, src Buffer[T]) error {
	return run(c, call.Signature{Kind: status.Alltoall, Count: src.Len() / c.Size()}, dst, src, func(block int) error {
		// In each step the ranks whose numbers add up to it swap blocks, which also works in place.
		for step := range c.Size() {
			peer := (step + c.Size() - c.Rank()) % c.Size()
			out := cudaipc.Transfer{Peer: peer, Data: src.start.Add(peer * block), Bytes: block}
			in := cudaipc.Transfer{Peer: peer, Data: dst.start.Add(peer * block), Bytes: block}
			if peer == c.Rank() {
				c.stream.Copy(in.Data, out.Data, block)
			} else if err := c.endpoint.Exchange(out, in, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

// Reduce combines every rank's src, element by element, into the root's dst. dst may be src.
func Reduce[T Number](c *Comm, dst, src Buffer[T], op collective.Op, root int) error {
	return reduction(c, call.Signature{Kind: status.Reduce, Root: root, Count: src.Len()}, dst, src, op, func(o operation, bytes int) error {
		var result cuda.Pointer
		if c.Rank() == root {
			result = dst.start
		}
		if c.windowed {
			return c.windowReduce(o, result, src.start, bytes)
		}
		return c.treeReduce(o, result, src.start, bytes, root)
	})
}

// Allreduce combines every rank's src, element by element, into every rank's dst. All get the same bits.
// dst may be src.
func Allreduce[T Number](c *Comm, dst, src Buffer[T], op collective.Op) error {
	return reduction(c, call.Signature{Kind: status.Allreduce, Count: src.Len()}, dst, src, op, func(o operation, bytes int) error {
		if c.windowed {
			return c.windowReduce(o, dst.start, src.start, bytes)
		}
		if !c.isSmall(bytes) {
			return c.ringAllreduce(o, dst.start, src.start, bytes)
		}
		if err := c.treeReduce(o, dst.start, src.start, bytes, 0); err != nil {
			return err
		}
		return c.treeBcast(dst.start, bytes, 0)
	})
}

func (c *Comm) windowReduce(o operation, dst, src cuda.Pointer, bytes int) error {
	if c.isSmall(bytes) {
		return c.oneShot(o, dst, src, bytes)
	}
	return c.twoShot(o, dst, src, bytes)
}

// ReduceScatter combines every rank's src, which has Size times dst's length, and gives each rank its block.
func ReduceScatter[T Number](c *Comm, dst, src Buffer[T], op collective.Op) error {
	return reduction(c, call.Signature{Kind: status.ReduceScatter, Count: dst.Len()}, dst, src, op, func(o operation, block int) error {
		if c.windowed {
			return c.windowReduceScatter(o, dst.start, src.start, block)
		}
		return c.ringReduceScatter(o, dst.start, src.start, block)
	})
}

// reduction is run for calls with an operator. Only with two ranks or more does it call work.
func reduction[T Number](c *Comm, s call.Signature, dst, src Buffer[T], op collective.Op, work func(o operation, bytes int) error) error {
	s.Op = reduce.Op(op)
	if !slices.Contains(reducedOps, s.Op) {
		return c.explain(s.Kind.String(), fmt.Errorf("a GPU reduces with Sum, Prod, Min or Max, and not with %v", s.Op))
	}
	return run(c, s, dst, src, func(bytes int) error {
		if c.Size() == 1 {
			c.stream.Copy(dst.start, src.start, bytes)
			return nil
		}
		return work(operation{s.Op, reduce.TypeOf[T]()}, bytes)
	})
}

// run checks a collective's arguments and that all ranks make the same call. Then, unless there is nothing to move,
// it calls work with the bytes in one block.
func run[T any](c *Comm, s call.Signature, dst, src Buffer[T], work func(bytes int) error) error {
	var err error
	s.Device = true
	if s.Type, err = call.TypeOf[T](); err == nil {
		err = cmp.Or(c.usable(), dst.usable(), src.usable(), call.Check(s, sizeOf[T](), c.Rank(), c.Size(), dst.span(), src.span()))
	}
	if err != nil {
		return c.explain(s.Kind.String(), err)
	}
	bytes := s.Count * sizeOf[T]()
	if s.Type.Number() == reduce.Opaque {
		s.Count = bytes
	}
	if err := c.host.Agree(s); err != nil || bytes == 0 {
		return c.explain(s.Kind.String(), err)
	}
	return c.finish(s.Kind.String(), work(bytes))
}

// finish waits for the device.
func (c *Comm) finish(name string, err error) error {
	if err = cmp.Or(err, c.stream.Wait()); err != nil {
		return c.fail(name, err)
	}
	return nil
}

// fail ends the job, because peers may be waiting for this rank.
func (c *Comm) fail(name string, err error) error { return c.explain(name, c.host.Fail(err)) }

// explain adds the call, the rank and its host to an error.
func (c *Comm) explain(name string, err error) error {
	if err == nil {
		return nil
	}
	return c.host.ExplainAs("gpu."+name, err)
}

func (c *Comm) usable() error {
	if c.closed {
		return core.ErrClosed
	}
	return c.host.Err()
}

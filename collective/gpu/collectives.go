package gpu

import (
	"slices"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// Barrier returns once every rank has called it. On a stream, the later work waits until every rank's has reached it.
func (c *Comm) Barrier() error {
	return run(c, core.Collective{Kind: status.Barrier}, Buffer[byte]{}, Buffer[byte]{})
}

// Bcast copies the root's buf to every other rank's.
func Bcast[T any](c *Comm, buf Buffer[T], root int) error {
	return run(c, core.Collective{Kind: status.Bcast, Root: root}, buf, Buffer[T]{})
}

// Scatter gives each rank its block of the root's src, which has Size times dst's length.
func Scatter[T any](c *Comm, dst, src Buffer[T], root int) error {
	return run(c, core.Collective{Kind: status.Scatter, Root: root}, dst, src)
}

// Scatterv is [Scatter] with a block of counts[i] for rank i, whose dst must be that long. Only the root uses counts.
func Scatterv[T any](c *Comm, dst, src Buffer[T], counts []int, root int) error {
	return run(c, core.Collective{Kind: status.Scatterv, Root: root, SrcCounts: counts}, dst, src)
}

// Gather fills the root's dst with each rank's src in turn.
func Gather[T any](c *Comm, dst, src Buffer[T], root int) error {
	return run(c, core.Collective{Kind: status.Gather, Root: root}, dst, src)
}

// Gatherv is [Gather] with a src of counts[i] on rank i. Only the root uses counts.
func Gatherv[T any](c *Comm, dst, src Buffer[T], counts []int, root int) error {
	return run(c, core.Collective{Kind: status.Gatherv, Root: root, DstCounts: counts}, dst, src)
}

// Allgather fills every rank's dst with each rank's src in turn.
func Allgather[T any](c *Comm, dst, src Buffer[T]) error {
	return run(c, core.Collective{Kind: status.Allgather}, dst, src)
}

// Allgatherv is [Allgather] with a src of counts[i] on rank i. All ranks give the same counts.
func Allgatherv[T any](c *Comm, dst, src Buffer[T], counts []int) error {
	return run(c, core.Collective{Kind: status.Allgatherv, DstCounts: counts}, dst, src)
}

// Alltoall sends block j of rank i's src to block i of rank j's dst. dst may be src.
func Alltoall[T any](c *Comm, dst, src Buffer[T]) error {
	return run(c, core.Collective{Kind: status.Alltoall}, dst, src)
}

// Alltoallv is [Alltoall] with blocks of the given lengths. srcCounts[j] on rank i must equal dstCounts[i] on rank j.
func Alltoallv[T any](c *Comm, dst Buffer[T], dstCounts []int, src Buffer[T], srcCounts []int) error {
	return run(c, core.Collective{Kind: status.Alltoallv, DstCounts: dstCounts, SrcCounts: srcCounts}, dst, src)
}

// Reduce combines every rank's src, element by element, into the root's dst. dst may be src.
func Reduce[T Number](c *Comm, dst, src Buffer[T], op collective.Op, root int) error {
	return reduction(c, status.Reduce, dst, src, op, root)
}

// Allreduce combines every rank's src, element by element, into every rank's dst. All get the same bits.
// dst may be src.
func Allreduce[T Number](c *Comm, dst, src Buffer[T], op collective.Op) error {
	return reduction(c, status.Allreduce, dst, src, op, 0)
}

// ReduceScatter combines every rank's src, which has Size times dst's length, and gives each rank its block.
func ReduceScatter[T Number](c *Comm, dst, src Buffer[T], op collective.Op) error {
	return reduction(c, status.ReduceScatter, dst, src, op, 0)
}

// Scan combines into dst the src of this rank and of all lower ones.
func Scan[T Number](c *Comm, dst, src Buffer[T], op collective.Op) error {
	return reduction(c, status.Scan, dst, src, op, 0)
}

// Exscan combines into dst the src of all lower ranks. It leaves rank 0's dst as it is.
func Exscan[T Number](c *Comm, dst, src Buffer[T], op collective.Op) error {
	return reduction(c, status.Exscan, dst, src, op, 0)
}

func reduction[T Number](c *Comm, kind status.Kind, dst, src Buffer[T], op collective.Op, root int) error {
	if !slices.Contains(reducedOps, reduce.Op(op)) {
		return c.explain(kind, call.Invalidf("a GPU reduces with Sum, Prod, Min or Max, and not with %v", op))
	}
	return run(c, core.Collective{Kind: kind, Op: reduce.Op(op), Root: root}, dst, src)
}

func run[T any](c *Comm, op core.Collective, dst, src Buffer[T]) error {
	op.Element = call.ElementOf[T]()
	return c.run(&op, dst.region, src.region)
}

// run hands a collective to the host communicator's call path, which checks it and then calls perform.
func (c *Comm) run(op *core.Collective, dst, src region) error {
	buffers := []region{dst, src}
	if err := c.check(buffers...); err != nil {
		return c.explain(op.Kind, err)
	}
	op.Device, op.Dst, op.Src = true, dst.view(), src.view()
	if !c.queued {
		defer c.begin(buffers)()
		return c.queue.Run(op)
	}
	turn, err := c.queue.Enqueue(op)
	if err != nil {
		return err
	}
	end := c.begin(buffers)
	c.stream.queueHostWork(func(earlierErr error) error {
		defer end()
		return turn.Run(earlierErr)
	})
	return nil
}

// perform carries out a collective whose turn has come, until the device's work is complete. The runner's group keeps any error.
func (c *communicator) perform(op *core.Collective, work *algorithm.Call) {
	runner := c.queue.Runner
	// NCCL has no barrier and no scan, so those always take the native path.
	if c.nccl == nil || op.Kind == status.Barrier || op.Kind == status.Scan || op.Kind == status.Exscan {
		runner.Run(work, op.Root, op.Dst, op.Src)
		c.link.Finish()
		return
	}
	work.Algorithm = string(c.path) // for the profile
	runner.CheckCounts(work, op.Root, op.Dst, op.Src)
	if runner.Group.Failed() || c.device.turn.take(runner.MinOnHost) != nil {
		c.nccl.comm.Abort()
		return
	}
	defer c.device.turn.release()
	c.device.cuda.BeginExternalWait()
	defer c.device.cuda.EndExternalWait()
	err := c.nccl.queue(&ncclCall{
		kind: op.Kind, op: op.Op, element: work.Type, root: op.Root,
		dst: extentOf(op.Dst), src: extentOf(op.Src), dsts: extentsOf(work.Dsts), srcs: extentsOf(work.Srcs),
	})
	if err == nil {
		err = c.nccl.comm.Wait()
	}
	if err != nil {
		_ = runner.Group.FailCall(runner.Group.Call(), err) // first, so that the other ranks abort too
		c.nccl.comm.Abort()
	}
}

// begin marks the communicator, its device and the buffers as in use, so that they cannot be released until end is called.
func (c *communicator) begin(buffers []region) (end func()) {
	c.unfinished.add()
	c.device.queued.add()
	countUses(buffers, 1)
	return func() {
		countUses(buffers, -1)
		c.device.queued.done()
		c.unfinished.done()
	}
}

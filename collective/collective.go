package collective

import (
	"sync"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

func runAny[T any](c *Comm, op *core.Collective, dst, src []T) error {
	op.Element, op.Dst, op.Src = call.ElementOf[T](), reduce.Bytes(dst), reduce.Bytes(src)
	return c.core().RunAny(op)
}

// Barrier returns once every rank has called it.
func (c *Comm) Barrier() error {
	return c.core().Run(status.Barrier, 0, call.ElementOf[byte](), 0, nil, nil)
}

// Bcast copies root's buf to every other rank's.
func Bcast[T any](c *Comm, buf []T, root int) error {
	return c.core().Run(status.Bcast, 0, call.ElementOf[T](), root, reduce.Bytes(buf), nil)
}

// Scatter cuts root's src into a block of len(dst) for each rank, and copies each to its rank's dst.
func Scatter[T any](c *Comm, dst, src []T, root int) error {
	return c.core().Run(status.Scatter, 0, call.ElementOf[T](), root, reduce.Bytes(dst), reduce.Bytes(src))
}

// Scatterv is [Scatter] with a block of counts[i] for rank i, whose dst must be that long. Only root uses counts.
func Scatterv[T any](c *Comm, dst, src []T, counts []int, root int) error {
	return runAny(c, &core.Collective{Kind: status.Scatterv, Root: root, SrcCounts: counts}, dst, src)
}

// Gather puts every rank's src into root's dst, one after another in rank order.
func Gather[T any](c *Comm, dst, src []T, root int) error {
	return c.core().Run(status.Gather, 0, call.ElementOf[T](), root, reduce.Bytes(dst), reduce.Bytes(src))
}

// Gatherv is [Gather] with a src of counts[i] on rank i. Only root uses counts.
func Gatherv[T any](c *Comm, dst, src []T, counts []int, root int) error {
	return runAny(c, &core.Collective{Kind: status.Gatherv, Root: root, DstCounts: counts}, dst, src)
}

// Allgather puts every rank's src into every rank's dst, one after another in rank order.
func Allgather[T any](c *Comm, dst, src []T) error {
	return c.core().Run(status.Allgather, 0, call.ElementOf[T](), 0, reduce.Bytes(dst), reduce.Bytes(src))
}

// Allgatherv is [Allgather] with a src of counts[i] on rank i. All ranks give the same counts.
func Allgatherv[T any](c *Comm, dst, src []T, counts []int) error {
	return runAny(c, &core.Collective{Kind: status.Allgatherv, DstCounts: counts}, dst, src)
}

// Alltoall cuts src and dst into an equal block for each rank. Block j of rank i's src becomes block i of rank j's dst.
func Alltoall[T any](c *Comm, dst, src []T) error {
	return c.core().Run(status.Alltoall, 0, call.ElementOf[T](), 0, reduce.Bytes(dst), reduce.Bytes(src))
}

// Alltoallv is [Alltoall] with blocks of the given lengths. srcCounts[j] on rank i must equal dstCounts[i] on rank j.
func Alltoallv[T any](c *Comm, dst []T, dstCounts []int, src []T, srcCounts []int) error {
	return runAny(c, &core.Collective{Kind: status.Alltoallv, DstCounts: dstCounts, SrcCounts: srcCounts}, dst, src)
}

// Reduce combines every rank's src, element by element, into root's dst.
func Reduce[T Number](c *Comm, dst, src []T, op Op, root int) error {
	return c.core().Run(status.Reduce, reduce.Op(op), call.ElementOf[T](), root, reduce.Bytes(dst), reduce.Bytes(src))
}

// Allreduce combines every rank's src, element by element, into every rank's dst.
// All get the same bits, on every run with the same version of this package and the same placement.
func Allreduce[T Number](c *Comm, dst, src []T, op Op) error {
	return c.core().Run(status.Allreduce, reduce.Op(op), call.ElementOf[T](), 0, reduce.Bytes(dst), reduce.Bytes(src))
}

// oneNumber holds buffers with room for any [Number]. A call's buffers escape to the heap, so a local one would allocate.
var oneNumber = sync.Pool{New: func() any { return new(complex128) }}

// AllreduceOne is [Allreduce] for one number, and returns the result.
func AllreduceOne[T Number](c *Comm, x T, op Op) (T, error) {
	room := oneNumber.Get().(*complex128)
	buf := unsafe.Slice((*T)(unsafe.Pointer(room)), 1)
	buf[0] = x
	if err := Allreduce(c, buf, buf, op); err != nil {
		return 0, err // room is not put back, because the failed call may still refer to it
	}
	x = buf[0]
	oneNumber.Put(room)
	return x, nil
}

// ReduceScatter combines every rank's src, which has a block of len(dst) for each rank, and gives each rank its block.
func ReduceScatter[T Number](c *Comm, dst, src []T, op Op) error {
	return c.core().Run(status.ReduceScatter, reduce.Op(op), call.ElementOf[T](), 0, reduce.Bytes(dst), reduce.Bytes(src))
}

// Scan combines into dst the src of this rank and of all lower ones.
func Scan[T Number](c *Comm, dst, src []T, op Op) error {
	return c.core().Run(status.Scan, reduce.Op(op), call.ElementOf[T](), 0, reduce.Bytes(dst), reduce.Bytes(src))
}

// Exscan combines into dst the src of all lower ranks. It leaves rank 0's dst as it is.
func Exscan[T Number](c *Comm, dst, src []T, op Op) error {
	return c.core().Run(status.Exscan, reduce.Op(op), call.ElementOf[T](), 0, reduce.Bytes(dst), reduce.Bytes(src))
}

package nccl

import (
	"cmp"

	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// Values of ncclDataType_t and ncclRedOp_t.
const byteType = 1

var (
	types = map[reduce.Type]uintptr{reduce.Int32: 2, reduce.Int64: 4, reduce.Half: 6, reduce.Float32: 7, reduce.Float64: 8, reduce.Brain: 9}
	ops   = map[reduce.Op]uintptr{reduce.Sum: 0, reduce.Prod: 1, reduce.Max: 2, reduce.Min: 3}
)

// A Reduction is an operator on one element type.
type Reduction struct {
	Op      reduce.Op
	Element reduce.Type
}

// Supported reports whether NCCL computes the reduction as gorun defines it. Its Min and Max of floats do not, because they
// drop NaN.
func (r Reduction) Supported() bool {
	_, knownType := types[r.Element]
	_, knownOp := ops[r.Op]
	integer := r.Element == reduce.Int32 || r.Element == reduce.Int64
	return knownType && knownOp && (integer || r.Op == reduce.Sum || r.Op == reduce.Prod)
}

func (r Reduction) count(bytes int) uintptr { return uintptr(bytes / r.Element.Size()) }

// Each call below returns once its work is on the Comm's stream. dst and src are apart, or in place as NCCL defines it: the same
// address, or for a call on blocks, the one buffer is this rank's block of the other.

// Broadcast copies the root's buffer to every rank's.
func (c *Comm) Broadcast(buffer cuda.Pointer, bytes, root int) error {
	return c.do(func() error {
		return ncclBroadcast.run(uintptr(buffer), uintptr(buffer), uintptr(bytes), byteType, uintptr(root), c.handle, c.stream.Handle())
	})
}

// AllGather fills dst with every rank's block.
func (c *Comm) AllGather(dst, src cuda.Pointer, block int) error {
	return c.do(func() error {
		return ncclAllGather.run(uintptr(src), uintptr(dst), uintptr(block), byteType, c.handle, c.stream.Handle())
	})
}

// Reduce combines every rank's src into the root's dst.
func (c *Comm) Reduce(r Reduction, dst, src cuda.Pointer, bytes, root int) error {
	return c.do(func() error {
		return ncclReduce.run(uintptr(src), uintptr(dst), r.count(bytes), types[r.Element], ops[r.Op], uintptr(root), c.handle, c.stream.Handle())
	})
}

// AllReduce combines every rank's src into every rank's dst.
func (c *Comm) AllReduce(r Reduction, dst, src cuda.Pointer, bytes int) error {
	return c.do(func() error {
		return ncclAllReduce.run(uintptr(src), uintptr(dst), r.count(bytes), types[r.Element], ops[r.Op], c.handle, c.stream.Handle())
	})
}

// ReduceScatter combines this rank's block of every rank's src into dst.
func (c *Comm) ReduceScatter(r Reduction, dst, src cuda.Pointer, block int) error {
	return c.do(func() error {
		return ncclReduceScatter.run(uintptr(src), uintptr(dst), r.count(block), types[r.Element], ops[r.Op], c.handle, c.stream.Handle())
	})
}

// An Extent is a range of device memory.
type Extent struct {
	Start cuda.Pointer
	Bytes int
}

// Exchange sends out[r] to each other rank r, and receives in[r] from it, all at once. Both ends of a message must give the
// same length, and an empty one is left out. No memory that it receives into may be in another message.
func (c *Comm) Exchange(out, in []Extent) error {
	queue := func(f function, parts []Extent) error {
		for peer, part := range parts {
			if peer == c.rank || part.Bytes == 0 {
				continue
			}
			if err := f.run(uintptr(part.Start), uintptr(part.Bytes), byteType, uintptr(peer), c.handle, c.stream.Handle()); err != nil {
				return err
			}
		}
		return nil
	}
	return c.do(func() error {
		if err := ncclGroupStart.run(); err != nil {
			return err
		}
		return cmp.Or(queue(ncclSend, out), queue(ncclRecv, in), ncclGroupEnd.run())
	})
}

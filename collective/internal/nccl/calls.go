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

// Each call below returns once its work is queued. dst and src are apart, or in place as NCCL defines it: the same
// address, or for a call on blocks, the one buffer is this rank's block of the other.

// Broadcast copies the root's buffer to every rank's.
func (c *Comm) Broadcast(s *cuda.Stream, buffer cuda.Pointer, bytes, root int) error {
	return c.do(func() error {
		return ncclBroadcast.run(uintptr(buffer), uintptr(buffer), uintptr(bytes), byteType, uintptr(root), c.handle, s.Handle())
	})
}

// AllGather fills dst with every rank's block.
func (c *Comm) AllGather(s *cuda.Stream, dst, src cuda.Pointer, block int) error {
	return c.do(func() error {
		return ncclAllGather.run(uintptr(src), uintptr(dst), uintptr(block), byteType, c.handle, s.Handle())
	})
}

// Reduce combines every rank's src into the root's dst.
func (c *Comm) Reduce(s *cuda.Stream, r Reduction, dst, src cuda.Pointer, bytes, root int) error {
	return c.do(func() error {
		return ncclReduce.run(uintptr(src), uintptr(dst), r.count(bytes), types[r.Element], ops[r.Op], uintptr(root), c.handle, s.Handle())
	})
}

// AllReduce combines every rank's src into every rank's dst.
func (c *Comm) AllReduce(s *cuda.Stream, r Reduction, dst, src cuda.Pointer, bytes int) error {
	return c.do(func() error {
		return ncclAllReduce.run(uintptr(src), uintptr(dst), r.count(bytes), types[r.Element], ops[r.Op], c.handle, s.Handle())
	})
}

// ReduceScatter combines this rank's block of every rank's src into dst.
func (c *Comm) ReduceScatter(s *cuda.Stream, r Reduction, dst, src cuda.Pointer, block int) error {
	return c.do(func() error {
		return ncclReduceScatter.run(uintptr(src), uintptr(dst), r.count(block), types[r.Element], ops[r.Op], c.handle, s.Handle())
	})
}

// A Transfer is a message to or from a rank, which must give the same length. An empty one is left out.
type Transfer struct {
	Peer  int
	Data  cuda.Pointer
	Bytes int
}

// Exchange makes all the transfers at once. No memory that it receives into may be in another transfer.
func (c *Comm) Exchange(s *cuda.Stream, sends, receives []Transfer) error {
	queue := func(f function, transfers []Transfer) error {
		for _, t := range transfers {
			if t.Bytes == 0 {
				continue
			}
			if err := f.run(uintptr(t.Data), uintptr(t.Bytes), byteType, uintptr(t.Peer), c.handle, s.Handle()); err != nil {
				return err
			}
		}
		return nil
	}
	return c.do(func() error {
		if err := ncclGroupStart.run(); err != nil {
			return err
		}
		return cmp.Or(queue(ncclSend, sends), queue(ncclRecv, receives), ncclGroupEnd.run())
	})
}

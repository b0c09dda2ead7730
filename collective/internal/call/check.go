package call

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// ErrArgument is wrapped by every error for an argument that a call cannot take.
var ErrArgument = errors.New("bad argument")

// Invalidf returns an error that matches ErrArgument, and whose message is only the given text.
func Invalidf(format string, args ...any) error {
	return status.WithKind(ErrArgument, fmt.Sprintf(format, args...))
}

// A Span is where a buffer lies, in host or device memory.
type Span struct {
	Address uintptr
	Bytes   int
}

// SpanOf returns the span of a buffer on the heap.
func SpanOf(buf []byte) Span { return Span{uintptr(unsafe.Pointer(unsafe.SliceData(buf))), len(buf)} }

// Overlaps reports whether two buffers share a byte.
func (a Span) Overlaps(b Span) bool {
	return a.Bytes > 0 && b.Bytes > 0 && a.Address < b.Address+uintptr(b.Bytes) && b.Address < a.Address+uintptr(a.Bytes)
}

// CheckPeer checks the other end and the tag of a message. A receive may give -1 for either.
func CheckPeer(peer, tag, size int, wildcards bool) error {
	least := 0
	if wildcards {
		least = status.Any
	}
	if peer < least || peer >= size {
		return Invalidf("there is no rank %d: the communicator has ranks 0 to %d", peer, size-1)
	}
	if tag < least || tag > math.MaxInt32 {
		return Invalidf("tag %d is not between 0 and %d", tag, math.MaxInt32)
	}
	return nil
}

// CheckRoot checks the root of a collective.
func CheckRoot(root, size int) error {
	if root < 0 || root >= size {
		return Invalidf("root %d is out of range: the communicator has ranks 0 to %d", root, size-1)
	}
	return nil
}

// Check checks the root, operator, lengths and overlap of a collective whose blocks are all s.Count elements.
// Bcast passes its buffer as dst. A buffer that this rank does not use may be anything.
func Check(s Signature, elementSize, rank, size int, dst, src Span) error {
	if err := CheckRoot(s.Root, size); err != nil {
		return err
	}
	if s.Count*elementSize > MaxElements {
		return Invalidf("a block of %d bytes is more than the limit of %d", s.Count*elementSize, MaxElements)
	}
	dstBlocks, srcBlocks := 1, 1
	switch s.Kind {
	case status.Barrier, status.Ibarrier, status.Bcast, status.Ibcast:
		return nil
	case status.Gather, status.Allgather, status.Iallgather:
		dstBlocks = size
	case status.Scatter:
		srcBlocks = size
	case status.Alltoall, status.Ialltoall:
		if src.Bytes != s.Count*elementSize*size {
			return Invalidf("src has %d elements, which %d ranks cannot share equally; use Alltoallv", src.Bytes/elementSize, size)
		}
		dstBlocks, srcBlocks = size, size
	case status.ReduceScatter, status.IreduceScatter:
		srcBlocks = size
		fallthrough
	default:
		if s.Op != reduce.Custom && (s.Op > reduce.Xor || !reduce.Supports(s.Op, s.Type.Number())) {
			return Unsupported(s.Op, s.Type)
		}
	}
	if rank != s.Root && (s.Kind == status.Gather || s.Kind == status.Scatter || s.Kind == status.Reduce) {
		return nil
	}
	block := s.Count * elementSize
	if dst.Bytes != dstBlocks*block {
		return wrongLength("dst", dst.Bytes/elementSize, dstBlocks, s.Count)
	}
	if src.Bytes != srcBlocks*block {
		return wrongLength("src", src.Bytes/elementSize, srcBlocks, s.Count)
	}
	return CheckOverlap(dst, src, rank*block)
}

// Unsupported returns the error for an operator that cannot be applied to a type.
func Unsupported(op reduce.Op, t Type) error {
	if op == reduce.None || op > reduce.Xor {
		return Invalidf("%d is not an operator; use Sum, Prod, Min, Max, And, Or or Xor", uint8(op))
	}
	return Invalidf("%v is not defined on %v", op, t)
}

func wrongLength(name string, have, blocks, count int) error {
	if blocks == 1 {
		return Invalidf("%s has %d elements but needs %d", name, have, count)
	}
	return Invalidf("%s has %d elements but needs %d, which is %d for each of %d ranks", name, have, blocks*count, count, blocks)
}

// ErrOverlap is the error for buffers that share memory in a way that a call does not allow.
var ErrOverlap = Invalidf("dst and src overlap; they must be apart, or start together, or the shorter must be this rank's block of the longer")

// CheckOverlap allows buffers that are apart, or start together, or of which the shorter starts own bytes into the longer.
func CheckOverlap(dst, src Span, own int) error {
	long, short := dst, src
	if long.Bytes < short.Bytes {
		long, short = src, dst
	}
	if !dst.Overlaps(src) || dst.Address == src.Address || short.Bytes < long.Bytes && short.Address == long.Address+uintptr(own) {
		return nil
	}
	return ErrOverlap
}

// CheckCounts checks that counts divides a buffer of the given length among size ranks.
func CheckCounts(name string, length int, counts []int, size int) error {
	if len(counts) != size {
		return Invalidf("%s is divided by %d counts, but there are %d ranks", name, len(counts), size)
	}
	total := 0
	for rank, count := range counts {
		if count < 0 || count > length {
			return Invalidf("the count for rank %d is %d, but %s has %d elements", rank, count, name, length)
		}
		total += count
	}
	if total != length {
		return Invalidf("%s has %d elements, but its counts add up to %d", name, length, total)
	}
	return nil
}

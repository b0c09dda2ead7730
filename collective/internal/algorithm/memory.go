package algorithm

import (
	"math/bits"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// Steps are the operations that the message algorithms are made of. The host runs each at once, and a GPU queues them
// in order. An algorithm only cuts its slices and hands them to Steps, so they may stand for memory that Go cannot read.
//
// The first five methods mean what they do in group.Messages. After an error, which the group keeps, none of them waits.
type Steps interface {
	PostSend(to int, buf []byte)
	PostRecv(from int, buf []byte)
	Send(to int, buf []byte)
	WaitRecvs()
	Wait()
	// Scratch lends memory until Release or the end of the collective.
	Scratch(size int) []byte
	// Mark returns the point to which Release takes back what Scratch has lent.
	Mark() int
	Release(mark int)
	// Copy takes buffers of one length, which may overlap.
	Copy(dst, src []byte)
	// Combine sets dst to a op b. All three have one length, and dst may be a or b.
	Combine(c *Call, dst, a, b []byte)
}

// hostSteps are the Steps for host memory.
type hostSteps struct {
	*group.Messages
	scratch *group.Scratch
}

func (h hostSteps) Scratch(size int) []byte { return h.scratch.Bytes(size) }

// Mark and Release do nothing, because memory.release takes back the group's scratch space on any memory.
func (hostSteps) Mark() int   { return 0 }
func (hostSteps) Release(int) {}

// Copy avoids the built-in where it can, because from a MiB that bypasses the cache, and the program would read from memory.
func (hostSteps) Copy(dst, src []byte) {
	if call.SpanOf(dst).Overlaps(call.SpanOf(src)) {
		copy(dst, src)
	} else {
		shm.Copy(dst, src)
	}
}

func (hostSteps) Combine(c *Call, dst, a, b []byte) {
	if c.Kernel != nil {
		c.Kernel.Apply(dst, a, b)
	} else {
		reduce.Apply(c.Op, c.Type, dst, a, b)
	}
}

// A memory is where the buffers of a runner's calls are: on the host or on a GPU. It copies, combines and cuts them,
// so that an algorithm need not know which.
type memory struct {
	group *group.Group
	steps Steps
	call  *Call // the current one
	sizes Sizes

	alignment   int  // the parts of a buffer start on multiples of this; 0 for any whole element
	scarce      bool // scratch space should stay small, even if that takes more steps
	fixedPieces bool // pipelines always use sizes.Piece
}

func (m *memory) scratch(size int) []byte { return m.steps.Scratch(size) }

// copy is like the built-in.
func (m *memory) copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	if n > 0 && !same(dst, src) {
		m.steps.Copy(dst[:n], src[:n])
	}
	return n
}

// saved returns a copy of buf in scratch space.
func (m *memory) saved(buf []byte) []byte {
	saved := m.scratch(len(buf))
	m.copy(saved, buf)
	return saved
}

// savedBlocks copies the blocks of an Alltoallv in place to scratch space, because one could be overwritten before it has been sent.
func (m *memory) savedBlocks(blocks [][]byte) [][]byte {
	saved := m.group.Scratch.Blocks(len(blocks))
	for rank := range saved {
		saved[rank] = m.saved(blocks[rank])
	}
	return saved
}

// combine sets dst to a op b. dst may be a or b, and they may be longer than it.
func (m *memory) combine(dst, a, b []byte) {
	if len(dst) > 0 && !m.group.Failed() {
		m.steps.Combine(m.call, dst, a[:len(dst)], b[:len(dst)])
	}
}

// A mark is a point to which release returns the scratch space of both the group and the Steps.
type mark struct {
	group group.Mark
	steps int
}

func (m *memory) mark() mark { return mark{m.group.Scratch.Mark(), m.steps.Mark()} }

func (m *memory) release(to mark) {
	m.group.Scratch.Release(to.group)
	m.steps.Release(to.steps)
}

// part divides a buffer into nearly equal parts, and returns the bounds of part i in bytes.
func (m *memory) part(bytes, parts, i int) (lo, hi int) {
	unit := m.alignment
	if unit == 0 {
		unit = m.call.Element
	}
	lo, hi = schedule.Block((bytes+unit-1)/unit, parts, i)
	return min(lo*unit, bytes), min(hi*unit, bytes)
}

// streams reports whether a destination is too large to stay in the cache, so that it is best written past it.
func (m *memory) streams(dstBytes int) bool { return m.sizes.Stream > 0 && dstBytes >= m.sizes.Stream }

// messageCost is about the bytes that a fast network moves in the time that a rank spends on one more message.
const messageCost = 8 * kib

// pipelinePiece returns the size of the pieces for data that is forwarded up to hops times. Each piece adds the cost
// of a message, and each hop adds the time of one piece, so the best size is a square root.
func (m *memory) pipelinePiece(bytes, hops int) int {
	if m.fixedPieces || hops < 1 || bytes <= m.sizes.Piece/8 {
		return m.sizes.Piece
	}
	// A power of two wastes none of the credit for early messages, and divides evenly among links.
	best := 1 << ((bits.Len(uint(bytes/hops*messageCost|1)) - 1) / 2)
	return min(max(best, m.sizes.Piece/8), m.sizes.Piece)
}

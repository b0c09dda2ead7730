package shm

import (
	"math"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/transport"
)

// A ring leads from one rank to another. It has a circle of cells, which the receiver polls, and a circle
// of bulk bytes for pieces of payload that do not fit in their cell. A frame takes one cell for each piece.
//
// A pair of ranks also has two reply buffers. Each carries one whole payload, and then belongs to the rank that received it.
// A reply thus travels in memory that is already in its sender's cache, which about halves its cost.

// inlineBytes is how much payload fits in a cell itself. The first 16 bytes share a cache line with its stamp.
const inlineBytes = cacheLine - 8 - int(unsafe.Sizeof(transport.Header{}))

type cell struct {
	stamp  atomic.Uint64 // written last: the cell's number from 1 (32 bits), piece.replyBuffer (8) and piece.size (24)
	header transport.Header
	inline [inlineBytes]byte
}

// A position counts the cells and bulk bytes that have passed. Both wrap round.
type position struct{ cells, bulk uint32 }

// A ringShape holds the sizes of a ring's parts. They are powers of two, and shrink on a host with many ranks,
// so that a rank's rings stay within about 16 MiB.
type ringShape struct{ cells, bulk, replyBuffer int }

func ringShapeFor(ranks int) ringShape {
	return ringShape{cells: perRank(8<<10, ranks, 16, 128), bulk: perRank(2<<20, ranks, 4<<10, 512<<10), replyBuffer: perRank(2<<20, ranks, 1<<10, 1<<20)}
}

func (r ringShape) bytes() int {
	return roundUp(cacheLine+r.cells*cacheLine+r.bulk+r.replyBuffer, pageSize)
}

type ring struct {
	consumed    *atomic.Uint64 // a position, written only by the receiver
	cells       []cell
	bulk        []byte
	replyBuffer []byte   // the one that the sender starts with
	next        position // where this end writes or reads next
	shared      position // the last value of consumed that this end read or wrote
	memory      []byte   // the whole mapping
	populated   int      // the bulk position up to which the sender has faulted the pages in
	name        uint64   // identifies the ring to package racesync
}

func (r *ring) cell() *cell { return &r.cells[int(r.next.cells)&(len(r.cells)-1)] }

// populateAhead is how much of the bulk area its sender faults in at once.
const populateAhead = 64 << 10

// populate faults in the pages that come next in the sender's first round of the bulk area. Left to themselves, they would
// each stall both ends for several times as long as a message takes. The receiver's faults then map many pages at once.
func (r *ring) populate() {
	bulkAt := cacheLine + len(r.cells)*cacheLine
	from := min(int(r.next.bulk), len(r.bulk))
	r.populated = min(from+populateAhead, len(r.bulk))
	_ = unix.Madvise(r.memory[(bulkAt+from)&^(pageSize-1):bulkAt+r.populated], unix.MADV_POPULATE_WRITE) // as in mapRing
	if r.populated == len(r.bulk) {
		r.populated = math.MaxInt
	}
}

// bulkBeforeWrap returns the bytes from the next position to the end of the bulk area.
func (r *ring) bulkBeforeWrap() int { return len(r.bulk) - int(r.next.bulk)&(len(r.bulk)-1) }

// longestPiece returns the size of the pieces in which a payload passes through the bulk area.
func (r *ring) longestPiece(total int) int {
	return min(max(total/4, minBulkPiece), len(r.bulk)/4, 32<<10) &^ (cacheLine - 1)
}

// A piece is the part of a payload that one cell stands for.
type piece struct {
	size        int
	replyBuffer int // 1 or 2 if the piece is in a reply buffer, and otherwise 0
}

func pieceOf(stamp uint64) piece { return piece{int(stamp & (1<<24 - 1)), int(uint8(stamp >> 24))} }

// bulk returns the bytes that p takes in the ring's bulk.
func (p piece) bulk() int {
	if p.size <= inlineBytes || p.replyBuffer != 0 {
		return 0
	}
	return roundUp(p.size, cacheLine)
}

func (r *ring) advance(p piece) {
	r.next.cells++
	r.next.bulk += uint32(p.bulk())
}

// hasRoom reports whether there is a free cell and n free bulk bytes. It reads the receiver's position only when
// the ring looks full, so that its cache line seldom moves.
func (r *ring) hasRoom(n int) bool {
	if r.fits(n) {
		return true
	}
	consumed := r.consumed.Load()
	r.shared = position{cells: uint32(consumed >> 32), bulk: uint32(consumed)}
	return r.fits(n)
}

func (r *ring) fits(n int) bool {
	return int(r.next.cells-r.shared.cells) < len(r.cells) && int(r.next.bulk-r.shared.bulk)+n <= len(r.bulk)
}

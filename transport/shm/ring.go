package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/transport"
)

// A ring leads from one rank to another. It has a circle of cells, which the receiver polls, and a circle
// of bulk bytes for pieces of payload that do not fit in their cell. A frame takes one cell for each piece.

// inlineBytes of payload travel in the cell, the first 16 of them in the same cache line as its stamp.
const inlineBytes = line - 8 - int(unsafe.Sizeof(transport.Header{}))

type cell struct {
	stamp  atomic.Uint64 // the cell's number from 1, above the length of its piece; written last
	header transport.Header
	inline [inlineBytes]byte
}

// A position counts the cells and bulk bytes that have passed. Both wrap round.
type position struct{ cells, bulk uint32 }

// A ringShape holds powers of two, which shrink on crowded hosts so that a rank's rings stay within about 12 MiB.
type ringShape struct{ cells, bulk int }

func ringShapeFor(ranks int) ringShape {
	return ringShape{cells: share(8<<10, ranks, 16, 128), bulk: share(2<<20, ranks, 4<<10, 256<<10)}
}

func (r ringShape) bytes() int { return roundUp(line+r.cells*line+r.bulk, pageSize) }

type ring struct {
	consumed *atomic.Uint64 // a position, written only by the receiver
	cells    []cell
	bulk     []byte
	next     position // of this end
	shared   position // the last value of consumed that this end read or wrote
}

func (r *ring) cell() *cell { return &r.cells[int(r.next.cells)&(len(r.cells)-1)] }

// piece returns where the next cell's n bytes lie.
func (r *ring) piece(c *cell, n int) []byte {
	if n <= inlineBytes {
		return c.inline[:n]
	}
	return r.bulk[int(r.next.bulk)&(len(r.bulk)-1):][:n]
}

func (r *ring) advance(n int) {
	r.next.cells++
	if n > inlineBytes {
		r.next.bulk += uint32(roundUp(n, line))
	}
}

// hasRoom reads the receiver's position only when the ring looks full, so that its cache line seldom moves.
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

type conn struct {
	segment   *Segment
	peer      int
	mailbox   *mailbox
	out, in   ring
	announced bool
	unread    []byte // of the current piece
	pieceSize int
}

// Connect returns the connection to a rank, which may be this one. Call it once for each rank.
func (s *Segment) Connect(rank int) (transport.Conn, error) {
	out, err := s.mapRing(s.rank, rank)
	if err != nil {
		return nil, err
	}
	in, err := s.mapRing(rank, s.rank)
	if err != nil {
		return nil, err
	}
	return &conn{segment: s, peer: rank, mailbox: s.mailbox(rank), out: out, in: in}, nil
}

func (s *Segment) mapRing(from, to int) (ring, error) {
	shape := ringShapeFor(s.size)
	memory, err := s.mapRange(s.ringOffset(from, to), shape.bytes())
	if err != nil {
		return ring{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rings = append(s.rings, memory)
	return ring{
		consumed: at[atomic.Uint64](memory, 0),
		cells:    unsafe.Slice(at[cell](memory, line), shape.cells),
		bulk:     memory[line+shape.cells*line:][:shape.bulk],
	}, nil
}

// announce tells the peer to poll this ring.
func (c *conn) announce() {
	s := c.segment
	s.senderBits(c.peer, s.rank/64).Or(1 << (s.rank % 64))
	c.mailbox.senders.Add(1)
	c.announced = true
}

func (c *conn) Send(f *transport.Frame) (moved, done bool) {
	if !c.announced {
		c.announce()
	}
	r := &c.out
	// Short pieces let the receiver copy one out while the next goes in.
	longest := min(max(len(f.Payload)/4, 4<<10), len(r.bulk)/4, 32<<10)
	for !done {
		n := len(f.Payload) - f.Sent
		if n > inlineBytes {
			n = min(n, longest, len(r.bulk)-int(r.next.bulk)&(len(r.bulk)-1))
		}
		if !r.hasRoom(n) {
			break
		}
		cell := r.cell()
		copy(r.piece(cell, n), f.Payload[f.Sent:])
		cell.header = f.Header
		r.advance(n)
		cell.stamp.Store(uint64(r.next.cells)<<32 | uint64(n))
		c.segment.wake(c.mailbox)
		f.Sent += n
		moved, done = true, f.Sent == len(f.Payload)
	}
	return moved, done
}

func (c *conn) Ready() bool {
	return len(c.unread) > 0 || uint32(c.in.cell().stamp.Load()>>32) == c.in.next.cells+1
}

// arrived makes the next cell's piece the current one, if there is a next cell.
func (c *conn) arrived() *cell {
	cell := c.in.cell()
	stamp := cell.stamp.Load()
	if uint32(stamp>>32) != c.in.next.cells+1 {
		return nil
	}
	c.pieceSize = int(uint32(stamp))
	c.unread = c.in.piece(cell, c.pieceSize)
	return cell
}

// release gives the current piece back. The sender is told once a quarter of the ring is free.
func (c *conn) release() {
	r := &c.in
	r.advance(c.pieceSize)
	if int(r.next.cells-r.shared.cells) >= len(r.cells)/4 || int(r.next.bulk-r.shared.bulk) >= len(r.bulk)/4 {
		r.shared = r.next
		r.consumed.Store(uint64(r.next.cells)<<32 | uint64(r.next.bulk))
		c.segment.wake(c.mailbox)
	}
}

func (c *conn) Next(h *transport.Header) (bool, error) {
	cell := c.arrived()
	if cell == nil {
		return false, nil
	}
	*h = cell.header
	if c.pieceSize == 0 {
		c.release()
	}
	return true, nil
}

func (c *conn) Read(p []byte) (int, error) {
	total := 0
	for total < len(p) && (len(c.unread) > 0 || c.arrived() != nil) {
		n := copy(p[total:], c.unread)
		total += n
		if c.unread = c.unread[n:]; len(c.unread) == 0 {
			c.release()
		}
	}
	return total, nil
}

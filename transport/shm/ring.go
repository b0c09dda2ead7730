package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/transport"
)

// A ring leads from one rank to another. It has a circle of cells, which the receiver polls, and a circle
// of bulk bytes for pieces of payload that do not fit in their cell. A frame takes one cell for each piece.
//
// A pair of ranks also has two shuttles, which each carry one whole payload and then belong to its receiver.
// An answer thus travels in memory that is already in its sender's cache, which about halves its cost.

// inlineBytes of payload travel in the cell, the first 16 of them in the same cache line as its stamp.
const inlineBytes = line - 8 - int(unsafe.Sizeof(transport.Header{}))

type cell struct {
	stamp  atomic.Uint64 // the cell's number from 1 (32 bits), 1 + its shuttle or 0 (8), its piece's length (24); written last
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

func (r ringShape) shuttle() int { return r.bulk / 4 }

func (r ringShape) bytes() int { return roundUp(line+r.cells*line+r.bulk+r.shuttle(), pageSize) }

type ring struct {
	consumed *atomic.Uint64 // a position, written only by the receiver
	cells    []cell
	bulk     []byte
	shuttle  []byte   // the one that the sender starts with
	next     position // of this end
	shared   position // the last value of consumed that this end read or wrote
}

func (r *ring) cell() *cell { return &r.cells[int(r.next.cells)&(len(r.cells)-1)] }

// A piece is the part of a payload that one cell stands for.
type piece struct {
	size    int
	shuttle int // 1 + its index, or 0
}

// bulk returns the bytes that p takes in the ring's bulk.
func (p piece) bulk() int {
	if p.size <= inlineBytes || p.shuttle != 0 {
		return 0
	}
	return roundUp(p.size, line)
}

func (r *ring) advance(p piece) {
	r.next.cells++
	r.next.bulk += uint32(p.bulk())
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

	shuttles [2][]byte // the one from the lower rank's ring first
	owned    []int     // the shuttles that this end may fill, as in piece; the last came most recently
	filling  int       // the shuttle of the frame that is going out

	current piece  // coming in
	unread  []byte // of current
	left    int    // bytes of its frame that have not been released
}

// locate returns where the piece of a ring's next cell lies, given its offset in the payload.
func (c *conn) locate(r *ring, p piece, offset int) []byte {
	switch {
	case p.shuttle != 0:
		return c.shuttles[p.shuttle-1][offset:][:p.size]
	case p.size <= inlineBytes:
		return r.cell().inline[:p.size]
	}
	return r.bulk[int(r.next.bulk)&(len(r.bulk)-1):][:p.size]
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
	c := &conn{segment: s, peer: rank, mailbox: s.mailbox(rank), out: out, in: in, owned: make([]int, 0, 2)}
	if s.rank <= rank {
		c.shuttles, c.owned = [2][]byte{out.shuttle, in.shuttle}, append(c.owned, 1)
	} else {
		c.shuttles, c.owned = [2][]byte{in.shuttle, out.shuttle}, append(c.owned, 2)
	}
	return c, nil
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
		shuttle:  memory[line+shape.cells*line+shape.bulk:][:shape.shuttle()],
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
	r, total := &c.out, len(f.Payload)
	if last := len(c.owned) - 1; total > inlineBytes && total <= len(r.shuttle) && last >= 0 && f.Sent == 0 && c.filling == 0 {
		c.filling, c.owned = c.owned[last], c.owned[:last]
	}
	// Short pieces let the receiver copy one out while the next goes in.
	longest := min(max(total/4, 4<<10), len(r.bulk)/4, 32<<10)
	for !done {
		p := piece{size: total - f.Sent, shuttle: c.filling}
		if p.size = min(p.size, longest); p.bulk() > 0 {
			p.size = min(p.size, len(r.bulk)-int(r.next.bulk)&(len(r.bulk)-1))
		}
		if !r.hasRoom(p.bulk()) {
			return moved, false
		}
		cell := r.cell()
		copy(c.locate(r, p, f.Sent), f.Payload[f.Sent:])
		cell.header = f.Header
		r.advance(p)
		cell.stamp.Store(uint64(r.next.cells)<<32 | uint64(p.shuttle)<<24 | uint64(p.size))
		c.segment.wake(c.mailbox)
		f.Sent += p.size
		moved, done = true, f.Sent == total
	}
	c.filling = 0
	return true, true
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
	if c.left == 0 {
		c.left = int(cell.header.Length)
	}
	c.current = piece{size: int(stamp & (1<<24 - 1)), shuttle: int(uint8(stamp >> 24))}
	c.unread = c.locate(&c.in, c.current, int(cell.header.Length)-c.left)
	return cell
}

// release gives the current piece back. The sender is told once a quarter of the ring is free.
func (c *conn) release() {
	r := &c.in
	r.advance(c.current)
	if c.left -= c.current.size; c.left == 0 && c.current.shuttle != 0 {
		c.owned = append(c.owned, c.current.shuttle)
	}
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
	if c.current.size == 0 {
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

package shm

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/internal/racesync"
)

// A long payload is cut into pieces, so that the receiver can copy one out while the next goes in.
// These are the sizes up to which it is not worth cutting, in the bulk area and in a reply buffer.
const (
	minBulkPiece  = 4 << 10
	minReplyPiece = 16 << 10
)

// UncachedFrom is the size from which a message and its copy are taken to be too large for the cache.
const UncachedFrom = 12 << 20

// A Conn is a transport.Conn to a rank of the same host.
type Conn struct {
	segment   *Segment
	peer      int
	mailbox   *mailbox
	out, in   ring
	announced bool

	replyBuffers [2][]byte // the one in the lower rank's ring comes first
	owned        []int     // the reply buffers that this end may fill, numbered as in piece; the last is the most recently received
	filling      int       // the reply buffer that holds the frame being sent, or 0

	current piece  // the piece being read
	unread  []byte // the part of it that is still to be read
	left    int    // bytes of its frame that have not been released
}

// locate returns where the piece of a ring's next cell lies, given its offset in the payload.
func (c *Conn) locate(r *ring, p piece, offset int) []byte {
	switch {
	case p.replyBuffer != 0:
		return c.replyBuffers[p.replyBuffer-1][offset:][:p.size]
	case p.size <= inlineBytes:
		return r.cell().inline[:p.size]
	}
	return r.bulk[int(r.next.bulk)&(len(r.bulk)-1):][:p.size]
}

// Connect returns the connection to a rank, which may be this one. Call it once for each rank.
func (s *Segment) Connect(rank int) (*Conn, error) {
	out, err := s.mapRing(s.rank, rank)
	if err != nil {
		return nil, err
	}
	in, err := s.mapRing(rank, s.rank)
	if err != nil {
		return nil, err
	}
	c := &Conn{segment: s, peer: rank, mailbox: s.mailbox(rank), out: out, in: in, owned: make([]int, 0, 2)}
	if s.rank <= rank {
		c.replyBuffers, c.owned = [2][]byte{out.replyBuffer, in.replyBuffer}, append(c.owned, 1)
	} else {
		c.replyBuffers, c.owned = [2][]byte{in.replyBuffer, out.replyBuffer}, append(c.owned, 2)
	}
	return c, nil
}

func (s *Segment) mapRing(from, to int) (ring, error) {
	shape := ringShapeFor(s.size)
	memory, err := s.mapRange(s.ringOffset(from, to), shape.bytes())
	if err != nil {
		return ring{}, err
	}
	// Even short messages pass through every cell, and would each stall at a new page. So this faults the
	// pages in now, which needs Linux 5.14.
	_ = unix.Madvise(memory[:cacheLine+shape.cells*cacheLine], unix.MADV_POPULATE_WRITE)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rings = append(s.rings, memory)
	return ring{
		name:        uint64(s.ringOffset(from, to)),
		memory:      memory,
		consumed:    at[atomic.Uint64](memory, 0),
		cells:       unsafe.Slice(at[cell](memory, cacheLine), shape.cells),
		bulk:        memory[cacheLine+shape.cells*cacheLine:][:shape.bulk],
		replyBuffer: memory[cacheLine+shape.cells*cacheLine+shape.bulk:][:shape.replyBuffer],
	}, nil
}

// announce tells the peer to poll this ring.
func (c *Conn) announce() {
	s := c.segment
	s.senderBits(c.peer, s.rank/64).Or(1 << (s.rank % 64))
	c.mailbox.senders.Add(1)
	c.announced = true
}

// HasReplyBuffer reports whether this end owns a reply buffer that can hold a payload of the given size.
func (c *Conn) HasReplyBuffer(size int) bool {
	return size <= len(c.out.replyBuffer) && len(c.owned) > 0
}

// Send implements transport.Conn.
func (c *Conn) Send(f *transport.Frame) (moved, done bool) {
	if !c.announced {
		c.announce()
	}
	r, total := &c.out, len(f.Payload)
	if total > inlineBytes && f.Sent == 0 && c.filling == 0 && c.HasReplyBuffer(total) {
		last := len(c.owned) - 1
		c.filling, c.owned = c.owned[last], c.owned[:last]
	}
	longest := r.longestPiece(total)
	if c.filling != 0 {
		longest = min(max(total/8, minReplyPiece), 64<<10) &^ (cacheLine - 1)
	}
	for !done {
		p := piece{size: total - f.Sent, replyBuffer: c.filling}
		p.size = min(p.size, longest)
		if p.bulk() > 0 {
			p.size = min(p.size, r.bulkBeforeWrap())
		}
		if !r.hasRoom(p.bulk()) {
			return moved, false
		}
		cell := r.cell()
		Copy(c.locate(r, p, f.Sent), f.Payload[f.Sent:])
		cell.header = f.Header
		c.publish(cell, p)
		f.Sent += p.size
		moved, done = true, f.Sent == total
	}
	c.filling = 0
	return true, true
}

// BeatsKernel reports whether a payload of this size moves faster in pieces through the ring than by a copy through
// the kernel. For that the ring must be large enough to keep both ends busy, and Copy must be fast.
// The kernel catches up once a buffer is long enough to be moved to huge pages, but only while it fits in the cache.
func (c *Conn) BeatsKernel(size int) bool {
	return hasStringCopy && len(c.out.bulk) >= 128<<10 && (size < 2*hugePage || size >= UncachedFrom)
}

// SendPiece sends the start of rest as a whole frame of its own, with h's other fields, and returns its length.
// It returns 0 if the ring has no room. rest is the end of a payload of total bytes. No other frame may be half sent.
func (c *Conn) SendPiece(h *transport.Header, rest []byte, total int) int {
	r := &c.out
	p := piece{size: min(len(rest), r.longestPiece(total), r.bulkBeforeWrap())}
	if !r.hasRoom(p.bulk()) {
		return 0
	}
	cell := r.cell()
	Copy(c.locate(r, p, 0), rest)
	cell.header = *h
	cell.header.Length = uint64(p.size)
	c.publish(cell, p)
	return p.size
}

// Ready implements transport.Conn.
func (c *Conn) Ready() bool {
	return len(c.unread) > 0 || uint32(c.in.cell().stamp.Load()>>32) == c.in.next.cells+1
}

// Peek returns the header that Next would, or nil, and reports whether that frame is in one piece.
// The header stays valid until the frame is read.
func (c *Conn) Peek() (h *transport.Header, whole bool) {
	cell := c.in.cell()
	stamp := cell.stamp.Load()
	if uint32(stamp>>32) != c.in.next.cells+1 {
		return nil, false
	}
	return &cell.header, cell.header.Length == uint64(pieceOf(stamp).size)
}

// arrived makes the next cell's piece the current one, and returns that cell. It returns nil if it has not been sent yet.
func (c *Conn) arrived() *cell {
	cell := c.in.cell()
	stamp := cell.stamp.Load()
	if uint32(stamp>>32) != c.in.next.cells+1 {
		return nil
	}
	racesync.Acquire(c.in.name)
	if c.left == 0 {
		c.left = int(cell.header.Length)
	}
	c.current = pieceOf(stamp)
	c.unread = c.locate(&c.in, c.current, int(cell.header.Length)-c.left)
	return cell
}

// release gives the current piece back. The sender is told once a quarter of the ring is free.
func (c *Conn) release() {
	r := &c.in
	r.advance(c.current)
	c.left -= c.current.size
	if c.left == 0 && c.current.replyBuffer != 0 {
		c.owned = append(c.owned, c.current.replyBuffer)
	}
	if int(r.next.cells-r.shared.cells) >= len(r.cells)/4 || int(r.next.bulk-r.shared.bulk) >= len(r.bulk)/4 {
		r.shared = r.next
		r.consumed.Store(uint64(r.next.cells)<<32 | uint64(r.next.bulk))
		c.segment.wake(c.mailbox)
	}
}

// Next implements transport.Conn.
func (c *Conn) Next(h *transport.Header) (bool, error) {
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

// Read implements transport.Conn.
func (c *Conn) Read(p []byte) (int, error) {
	return c.ReadWith(p, func(dst, src []byte) { Copy(dst, src) }), nil
}

// ReadWith is Read with another way to copy between two slices of the same length.
func (c *Conn) ReadWith(p []byte, copyAll func(dst, src []byte)) int {
	total := 0
	for total < len(p) && (len(c.unread) > 0 || c.arrived() != nil) {
		n := min(len(p)-total, len(c.unread))
		copyAll(p[total:][:n], c.unread[:n])
		total += n
		c.unread = c.unread[n:]
		if len(c.unread) == 0 {
			c.release()
		}
	}
	return total
}

// TrySend sends a short frame of Kind 0 in one piece, or reports false. No other frame may be half sent.
func (c *Conn) TrySend(context uint32, tag int32, first, second uint64, payload []byte) bool {
	r, p := &c.out, piece{size: len(payload)}
	if !c.announced || !r.hasRoom(0) {
		return false
	}
	cell := r.cell()
	if last := len(c.owned) - 1; p.size <= inlineBytes {
		copy(cell.inline[:], payload)
	} else if p.size <= minReplyPiece && p.size <= len(r.replyBuffer) && last >= 0 {
		p.replyBuffer, c.owned = c.owned[last], c.owned[:last]
		Copy(c.replyBuffers[p.replyBuffer-1], payload)
	} else if p.size <= min(minBulkPiece, r.bulkBeforeWrap()) && r.hasRoom(p.bulk()) {
		Copy(c.locate(r, p, 0), payload)
	} else {
		return false
	}
	h := &cell.header
	h.Length, h.Kind, h.Context, h.Tag, h.Serial, h.Label[0], h.Label[1] = uint64(p.size), 0, context, tag, 0, first, second
	c.publish(cell, p)
	return true
}

func (c *Conn) publish(cell *cell, p piece) {
	racesync.Release(c.out.name)
	cell.stamp.Store(uint64(c.out.next.cells+1)<<32 | uint64(p.replyBuffer)<<24 | uint64(p.size))
	c.out.advance(p)
	// The store above waits for the cell to come from the receiver's cache. In a burst, a later one can be on its way meanwhile.
	prefetchForWrite(&c.out.cells[int(c.out.next.cells+2)&(len(c.out.cells)-1)])
	c.segment.wake(c.mailbox)
	if int(c.out.next.bulk) > c.out.populated {
		c.out.populate()
	}
}

// TryRecv checks up to 1+spins times for the next frame. If that has Kind 0 and the given fields, is in one piece and
// fits in buf, TryRecv reads it and returns its length. Otherwise it returns -1. No other frame may be half read.
func (c *Conn) TryRecv(context uint32, tag int32, first uint64, buf []byte, spins int) int {
	cell, number := c.in.cell(), c.in.next.cells+1
	stamp := cell.stamp.Load()
	for ; uint32(stamp>>32) != number; stamp = cell.stamp.Load() {
		spins--
		if spins < 0 {
			return -1
		}
		Relax()
	}
	h, p := &cell.header, pieceOf(stamp)
	if h.Kind != 0 || h.Context != context || h.Tag != tag || h.Label[0] != first || h.Length != uint64(p.size) || p.size > len(buf) {
		return -1
	}
	c.TakeWhole(buf)
	return p.size
}

// TakeWhole reads the next frame, which Peek has found to be in one piece, and copies as much of it as fits into buf.
func (c *Conn) TakeWhole(buf []byte) {
	racesync.Acquire(c.in.name)
	p := pieceOf(c.in.cell().stamp.Load())
	Copy(buf, c.locate(&c.in, p, 0))
	c.current, c.left = p, p.size
	c.release()
}

package message

import (
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// Two ranks that copy a message into and out of their ring at the same time move it several times as fast as the kernel
// does, which must pin every page. But that needs the sender, which may be computing. So a stream uses both ways.
// Whenever the sender is in a call, it sends pieces from the front of the message. Whenever no piece has come for a
// while, the receiver pulls a slice from the back. Once the two have met, the receiver sends kindPulled, which is what
// finishes the send. It drops any pieces that come later. A sender that has sent no piece of its last stream is
// probably computing again, so the receiver starts to pull the next one at once.
//
// The receiver never waits long for the sender, and so finishes its streams before it releases the lock, as it would
// a pull. Both ends take their streams in the order in which the receiver asked for them.

// pulledSlice is how much the receiver pulls before it looks for pieces again.
const pulledSlice = 256 << 10

// A stream is one end of a transfer through the ring. The bytes from front to back have yet to be moved by this end.
type stream struct {
	id          uint32
	request     *Request
	front, back int
	source      shm.Location // the sender's buffer; only the receiver sets it
	next        *stream
}

// A streamQueue holds streams, the oldest first.
type streamQueue struct{ first, last *stream }

func (q *streamQueue) push(s *stream) {
	if q.first == nil {
		q.first = s
	} else {
		q.last.next = s
	}
	q.last = s
}

// pop removes the oldest stream, which may not be used again.
func (q *streamQueue) pop(spare *pool[stream]) {
	s := q.first
	q.first = s.next
	spare.put(s)
}

// startsWith reports whether the oldest stream has the given id.
func (q *streamQueue) startsWith(id uint32) bool { return q.first != nil && q.first.id == id }

// mayStream reports whether a stream is the best way between two buffers that the kernel could copy between.
// Memory from Alloc needs neither the kernel nor a second copy.
func (p *peer) mayStream(from, to *shm.Location, size int) bool {
	rt := p.router
	return rt.config.StreamPatience > 0 && !rt.member.Oversubscribed && p.ring.BeatsKernel(size) && !from.Shared() && !to.Shared()
}

// askForStream is the receiver's first step. Its caller must go on to finishStreams.
func (p *peer) askForStream(r *Request, offer *transfer) {
	s := p.router.pools.streams.get()
	s.id, s.request, s.back, s.source = offer.id, r, r.Size, offer.location
	p.inStreams.push(s)
	p.router.inStreams++
	p.sendFrame(&transport.Header{Kind: kindStream, Serial: offer.id}, nil, nil)
}

// beginStream is the sender's answer to askForStream. The pieces leave with the next flush, because a receipt may be
// waiting to be read already.
func (p *peer) beginStream(id uint32) {
	r := p.offered.oldest(uint64(id))
	if r == nil || p.ring == nil {
		p.failForBadFrame()
		return
	}
	s := p.router.pools.streams.get()
	s.id, s.request, s.back = id, r, len(r.buf)
	p.outStreams.push(s)
}

// sendPieces sends as many pieces as the ring has room for. No frame may be half sent.
func (p *peer) sendPieces() {
	rt := p.router
	for s := p.outStreams.first; s != nil; s = p.outStreams.first {
		n := p.ring.SendPiece(&transport.Header{Kind: kindPiece, Serial: s.id}, s.request.buf[s.front:], s.back)
		if n == 0 {
			return
		}
		rt.sleepers.Moved()
		s.front += n
		if s.front == s.back {
			p.outStreams.pop(&rt.pools.streams)
		}
	}
}

// placePiece returns where a piece belongs, or nil if its stream has finished.
func (p *peer) placePiece(h *transport.Header) []byte {
	p.quietSince = 0
	if !p.inStreams.startsWith(h.Serial) {
		return nil
	}
	s := p.inStreams.first
	if h.Length > uint64(s.request.Size-s.front) {
		p.failForBadFrame()
		return nil
	}
	return s.request.buf[s.front:][:h.Length]
}

// countPiece records that a piece of the oldest stream has been read.
func (p *peer) countPiece(size int) {
	s := p.inStreams.first
	s.front += size
	if s.front >= s.back {
		p.endStream(nil)
	}
}

// endStream ends the oldest incoming stream, as finishCopy describes.
func (p *peer) endStream(err error) {
	r, id := p.inStreams.first.request, p.inStreams.first.id
	p.dropStream()
	p.finishCopy(r, &transport.Header{Kind: kindPulled, Serial: id}, err)
}

// dropStream forgets the oldest incoming stream, and leaves its request as it is.
func (p *peer) dropStream() {
	p.inStreams.pop(&p.router.pools.streams)
	p.router.inStreams--
}

// finishStreams returns once no stream is coming in. It serves the host's other ranks meanwhile, which may be doing
// the same.
func (rt *router) finishStreams() {
	if rt.inStreams > 0 { // this much is inlined
		rt.awaitStreams()
	}
}

func (rt *router) awaitStreams() {
	for rt.inStreams > 0 && !rt.failed() {
		before := rt.sleepers.Moves
		for _, p := range rt.active {
			if p.ring != nil {
				p.moveStreams()
			}
		}
		if rt.sleepers.Moves == before {
			shm.Relax()
		}
	}
}

// moveStreams does one round of finishStreams for one peer.
func (p *peer) moveStreams() {
	p.flush()
	if p.inStreams.first == nil {
		p.drain(nil)
		return
	}
	p.drain(p.inStreams.last.request)
	switch {
	case p.inStreams.first == nil || p.router.failed():
	case p.err != nil:
		p.dropStream()
	case p.quietSince == 0:
		p.quietSince = wait.Now()
	case wait.Now()-p.quietSince > p.router.config.StreamPatience:
		p.pullSlice()
	}
}

// pullSlice pulls the end of what the oldest incoming stream lacks.
func (p *peer) pullSlice() {
	s := p.inStreams.first
	from := max(s.front, s.back-pulledSlice)
	err := p.router.remote.Pull(s.request.buf[from:s.back], p.local, &s.source, from)
	s.back = from
	if err != nil || s.front == s.back {
		p.endStream(err)
	}
}

package message

import (
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// Two ranks that copy a message into and out of their ring at the same time can move it several times as fast as the
// kernel, which must pin every page. But that needs the sender, which may be computing. So a pipeline uses both ways.
// Whenever the sender is in a call, it sends pieces from the front of the message. Whenever no piece has come for a
// while, the receiver pulls a slice from the back. Once the two have met, the receiver sends kindPulled, which is what
// finishes the send. It drops any pieces that come later. A sender that has sent no piece of its last pipeline is
// probably computing again, so the receiver starts to pull the next one at once.
//
// The receiver never waits long for the sender, and so finishes its pipelines before it releases the lock, as it would
// a pull. Both ends take their pipelines in the order in which the receiver asked for them.

// pulledSlice is how much the receiver pulls before it looks for pieces again.
const pulledSlice = 256 << 10

// A pipeline is one end of a transfer through the ring. The bytes from front to back have yet to be moved by this end.
type pipeline struct {
	id          uint32
	request     *Request
	front, back int
	source      shm.Location // the sender's buffer; only the receiver sets it
	next        *pipeline
}

// A pipelineQueue holds pipelines, the oldest first.
type pipelineQueue struct{ first, last *pipeline }

func (q *pipelineQueue) push(s *pipeline) {
	if q.first == nil {
		q.first = s
	} else {
		q.last.next = s
	}
	q.last = s
}

// pop removes the oldest pipeline, which may not be used again.
func (q *pipelineQueue) pop(spare *pool[pipeline]) {
	s := q.first
	q.first = s.next
	spare.put(s)
}

// startsWith reports whether the oldest pipeline has the given id.
func (q *pipelineQueue) startsWith(id uint32) bool { return q.first != nil && q.first.id == id }

// mayPipeline reports whether a pipeline is the best way between two buffers that the kernel could copy between.
// Memory from Alloc needs neither the kernel nor a second copy.
func (p *peer) mayPipeline(from, to *shm.Location, size int) bool {
	rt := p.router
	return rt.config.PipelinePatience > 0 && !rt.member.Oversubscribed && p.ring.BeatsKernel(size) && !from.Shared() && !to.Shared()
}

// askForPipeline is the receiver's first step. Its caller must go on to finishPipelines.
func (p *peer) askForPipeline(r *Request, offer *transfer) {
	s := p.router.pools.pipelines.get()
	s.id, s.request, s.back, s.source = offer.id, r, r.Size, offer.location
	p.inPipelines.push(s)
	p.router.inPipelines++
	p.sendFrame(&transport.Header{Kind: kindPipeline, Serial: offer.id}, nil, nil)
}

// beginPipeline is the sender's answer to askForPipeline. The pieces leave with the next flush, because a receipt may be
// waiting to be read already.
func (p *peer) beginPipeline(id uint32) {
	r := p.offered.oldest(uint64(id))
	if r == nil || p.ring == nil {
		p.failForBadFrame()
		return
	}
	s := p.router.pools.pipelines.get()
	s.id, s.request, s.back = id, r, len(r.buf)
	p.outPipelines.push(s)
}

// sendPieces sends as many pieces as the ring has room for. No frame may be half sent.
func (p *peer) sendPieces() {
	rt := p.router
	for s := p.outPipelines.first; s != nil; s = p.outPipelines.first {
		n := p.ring.SendPiece(&transport.Header{Kind: kindPiece, Serial: s.id}, s.request.buf[s.front:], s.back)
		if n == 0 {
			return
		}
		rt.sleepers.Moved()
		s.front += n
		if s.front == s.back {
			p.outPipelines.pop(&rt.pools.pipelines)
		}
	}
}

// placePiece returns where a piece belongs, or nil if its pipeline has finished.
func (p *peer) placePiece(h *transport.Header) []byte {
	p.quietSince = 0
	if !p.inPipelines.startsWith(h.Serial) {
		return nil
	}
	s := p.inPipelines.first
	if h.Length > uint64(s.request.Size-s.front) {
		p.failForBadFrame()
		return nil
	}
	return s.request.buf[s.front:][:h.Length]
}

// countPiece records that a piece of the oldest pipeline has been read.
func (p *peer) countPiece(size int) {
	s := p.inPipelines.first
	s.front += size
	if s.front >= s.back {
		p.endPipeline(nil)
	}
}

// endPipeline ends the oldest incoming pipeline, as finishCopy describes.
func (p *peer) endPipeline(err error) {
	r, id := p.inPipelines.first.request, p.inPipelines.first.id
	p.dropPipeline()
	p.finishCopy(r, &transport.Header{Kind: kindPulled, Serial: id}, err)
}

// dropPipeline forgets the oldest incoming pipeline, and leaves its request as it is.
func (p *peer) dropPipeline() {
	p.inPipelines.pop(&p.router.pools.pipelines)
	p.router.inPipelines--
}

// finishPipelines returns once no pipeline is coming in. It serves the host's other ranks meanwhile, which may be doing
// the same.
func (rt *router) finishPipelines() {
	if rt.inPipelines > 0 { // this much is inlined
		rt.awaitPipelines()
	}
}

func (rt *router) awaitPipelines() {
	for rt.inPipelines > 0 && !rt.failed() {
		before := rt.sleepers.Moves
		for _, p := range rt.active {
			if p.ring != nil {
				p.movePipelines()
			}
		}
		if rt.sleepers.Moves == before {
			shm.Relax()
		}
	}
}

// movePipelines does one round of finishPipelines for one peer.
func (p *peer) movePipelines() {
	p.flush()
	if p.inPipelines.first == nil {
		p.drain(nil)
		return
	}
	p.drain(p.inPipelines.last.request)
	switch {
	case p.inPipelines.first == nil || p.router.failed():
	case p.err != nil:
		p.dropPipeline()
	case p.quietSince == 0:
		p.quietSince = wait.Now()
	case wait.Now()-p.quietSince > p.router.config.PipelinePatience:
		p.pullSlice()
	}
}

// pullSlice pulls the end of what the oldest incoming pipeline lacks.
func (p *peer) pullSlice() {
	s := p.inPipelines.first
	from := max(s.front, s.back-pulledSlice)
	err := p.router.remote.Pull(s.request.buf[from:s.back], p.local, &s.source, from)
	s.back = from
	if err != nil || s.front == s.back {
		p.endPipeline(err)
	}
}

package message

import (
	"errors"
	"time"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// The kinds of frame. kindData to kindPiece name their transfer in Header.Serial.
const (
	kindEager    = iota // a whole message; it is 0 because shm.Conn's TrySend and TryRecv assume so
	kindOffer           // a message's header, and a transfer that says where its payload is
	kindAccept          // a transfer that asks the sender for the payload from an offset on
	kindData            // that part of the payload
	kindPushed          // the sender has written that part to the receiver's buffer
	kindPulled          // the receiver needs nothing more from the sender's buffer
	kindPipeline        // the receiver asks for the payload in pieces
	kindPiece           // the next of those pieces
	kindCredit          // the sender may spend Label[0] more
)

// A peer is this rank's side of its traffic with one rank. This file sends its frames, incoming.go reads them,
// and rendezvous.go and pipeline.go have the protocol for long messages.
type peer struct {
	router   *router
	rank     int
	local    int // its number in the host's segment, or -1
	conn     transport.Conn
	ring     *shm.Conn        // the same as conn if the peer is on this host, and otherwise nil
	placer   transport.Placer // the same as conn if that is a Placer, and otherwise nil
	err      error            // why nothing more will come
	brokenAt time.Duration    // when BlameDelay began for a broken connection, or 0

	owedReply   bool // its last message was long, and this rank has sent it no long one since
	inbox       inbox
	credit      account
	first, last *outgoing      // the queue of frames to send
	offered     table[Request] // rendezvous sends that wait for the receiver
	accepted    table[Request] // rendezvous receives that wait for the sender's part
	in          incoming

	inPipelines, outPipelines pipelineQueue
	quietSince                time.Duration // when this rank began to wait for the peer's next piece, of any pipeline, or 0
}

// An outgoing is a frame in a peer's queue.
type outgoing struct {
	frame    transport.Frame
	transfer transfer // holds the payload of an offer or an accept
	request  *Request // if not nil, finishes a step once the frame is sent
	next     *outgoing
}

// send starts to send a message, as Engine.Send describes.
func (p *peer) send(h *transport.Header, buf []byte, willWait bool) *Request {
	rt, price := p.router, cost(len(buf))
	var t transfer
	singleCopy := len(buf) >= rt.config.OfferFrom && p.local >= 0 && p.rank != rt.member.Rank && !rt.failed()
	if singleCopy {
		t.location = rt.segment.Locate(buf)
		singleCopy = rt.remote.CanCopy(p.local, &t.location)
		// When two ranks take turns or exchange, a reply can go through memory that its sender has just read. The two
		// copies that this takes are quicker than one through the kernel, and the send finishes with no receipt.
		if p.owedReply && !rt.member.Oversubscribed && !t.location.Shared() && p.ring.HasReplyBuffer(len(buf)) && p.credit.affords(price) {
			singleCopy = false
		}
		p.owedReply = false
	}
	if singleCopy || !p.credit.affords(price) {
		r := rt.newRequest(p.rank, buf)
		p.offer(r, h, &t, willWait)
		return r
	}
	p.credit.left -= price
	h.Kind = kindEager
	o := rt.pools.frames.get()
	o.frame.Header, o.frame.Payload = *h, buf
	p.enqueue(o)
	if p.first == nil {
		return nil
	}
	o.request = rt.newRequest(p.rank, buf)
	return o.request
}

// refund gives the cost of a message that has been consumed back to its sender.
func (p *peer) refund(size int) {
	due := p.credit.consume(size)
	if due > 0 {
		p.sendFrame(&transport.Header{Kind: kindCredit, Label: [2]uint64{uint64(due)}}, nil, nil)
	}
}

func (p *peer) sendFrame(h *transport.Header, payload []byte, request *Request) {
	o := p.router.pools.frames.get()
	o.frame.Header, o.frame.Payload, o.request = *h, payload, request
	p.enqueue(o)
}

func (p *peer) sendTransfer(h *transport.Header, t *transfer) {
	o := p.router.pools.frames.get()
	o.frame.Header, o.transfer = *h, *t
	o.frame.Payload = o.transfer.bytes()
	p.enqueue(o)
}

func (p *peer) enqueue(o *outgoing) {
	o.frame.Length = uint64(len(o.frame.Payload))
	if p.first == nil {
		p.first = o
	} else {
		p.last.next = o
	}
	p.last = o
	p.flushFrames()
}

// flush gives the connection as much as it has room for.
func (p *peer) flush() {
	if p.first != nil || p.outPipelines.first != nil {
		p.flushAll()
	}
}

func (p *peer) flushAll() {
	p.flushFrames()
	if p.first == nil && !p.router.failed() {
		p.sendPieces()
	}
}

func (p *peer) flushFrames() {
	rt := p.router
	for p.first != nil && !rt.failed() {
		o := p.first
		moved, done := p.conn.Send(&o.frame)
		if moved {
			rt.sleepers.Moved()
		}
		if !done {
			return
		}
		if o.request != nil {
			rt.finishStep(o.request)
		}
		p.first = o.next
		rt.pools.frames.put(o)
	}
}

// sending reports whether a request is waiting for a frame in the queue.
func (p *peer) sending() bool {
	for o := p.first; o != nil; o = o.next {
		if o.request != nil {
			return true
		}
	}
	return false
}

// broken reports whether the connection has failed, as opposed to the peer having left the job.
func (p *peer) broken() bool {
	return p.err != nil && !errors.Is(p.err, transport.ErrHungUp) && !errors.Is(p.err, shm.ErrGone)
}

// undelivered reports whether a broken connection has kept data from either end.
func (p *peer) undelivered() bool { return p.sending() || errors.Is(p.err, transport.ErrUndelivered) }

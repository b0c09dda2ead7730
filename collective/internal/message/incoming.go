package message

import (
	"fmt"

	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// An incoming is the frame that is being read from a peer.
type incoming struct {
	header    transport.Header
	reading   bool     // the header has been read, but not all of the payload
	remaining int      // bytes of the payload
	into      []byte   // where the whole payload goes; nil to drop it
	receive   *Request // the receive that this frame is for, or nil
	held      *early   // the early message that into belongs to, if no receive has matched yet
	transfer  transfer // holds the payload of an offer or an accept
}

// drainBudget bounds the reads of one drain, so that a fast sender cannot keep the lock or hide a cancellation.
const drainBudget = 256

// drain reads what has arrived. If until is not nil, then once that request has finished, drain reads only messages that
// go to their receives in one step. The program may then post its next receive before the next message is read, which
// saves a copy.
func (p *peer) drain(until *Request) {
	rt, in := p.router, &p.in
	for range drainBudget {
		enough := until != nil && until.Finished()
		if p.err != nil || rt.failed() || enough && p.inbox.posted.count == 0 {
			return
		}
		if !in.reading && p.ring != nil {
			h, whole := p.ring.Peek()
			if h == nil {
				return
			}
			if whole && h.Kind == kindEager && p.receiveWhole(h) {
				continue
			}
		}
		if enough {
			return
		}
		if !in.reading {
			in.reading, p.err = p.conn.Next(&in.header)
			if !in.reading {
				return
			}
			rt.sleepers.Moved()
			p.beginFrame()
		}
		if in.remaining > 0 && p.readPayload() == 0 {
			return
		}
		if in.remaining == 0 {
			p.endFrame()
		}
	}
}

// receiveWhole gives the next message in the ring, which is in one piece, to its receive. It reports false if none is
// posted. It does in one step what beginFrame, readPayload and endFrame would.
func (p *peer) receiveWhole(h *transport.Header) bool {
	rt, size := p.router, int(h.Length)
	r := rt.match.takePosted(&p.inbox, h)
	if r == nil {
		return false
	}
	p.ring.TakeWhole(r.matchWith(p, h, size))
	p.refund(size)
	rt.finishStep(r)
	rt.sleepers.Moved()
	return true
}

// readPayload reads what has arrived of the payload, and returns the number of bytes.
func (p *peer) readPayload() (n int) {
	rt, in, moved := p.router, &p.in, false
	switch {
	case in.into == nil:
		discard := rt.pools.getBuffer(min(in.remaining, 64<<10))
		n, p.err = p.conn.Read(discard)
		rt.pools.putBuffer(discard)
	case in.header.Kind == kindPiece && p.inPipelines.first.request.Size >= shm.UncachedFrom:
		n = p.ring.ReadWith(in.into[len(in.into)-in.remaining:], reduce.CopyStreaming)
	case p.placer != nil && in.receive != nil:
		n, moved, p.err = p.placer.Place(in.into[len(in.into)-in.remaining:])
	default:
		n, p.err = p.conn.Read(in.into[len(in.into)-in.remaining:])
	}
	in.remaining -= n
	if n > 0 || moved {
		rt.sleepers.Moved()
	}
	return n
}

// beginFrame decides where the payload goes, now that the header has been read.
func (p *peer) beginFrame() {
	in, h := &p.in, &p.in.header
	in.remaining, in.into = int(h.Length), nil
	switch h.Kind {
	case kindEager:
		if h.Length > maxCredit {
			break // into is nil, so the check below refuses the frame
		}
		in.receive = p.router.match.takePosted(&p.inbox, h)
		if in.receive == nil && p.router.match.isClosed(h.Context) {
			in.receive = p.newDiscard()
		}
		if in.receive == nil {
			in.held = p.hold(h, in.remaining)
			in.held.payload = p.router.pools.getBuffer(in.remaining)
			in.into = in.held.payload
		} else {
			in.into = in.receive.matchWith(p, h, in.remaining)
		}
		return
	case kindPiece:
		in.into = p.placePiece(h)
		return
	case kindOffer, kindAccept:
		in.into = in.transfer.bytes()
	case kindData, kindPushed:
		in.receive = takeTransfer(&p.accepted, h.Serial)
		if in.receive != nil && h.Kind == kindData {
			in.into = in.receive.buf[in.receive.offset:in.receive.Size]
		}
	}
	if len(in.into) != in.remaining {
		p.failForBadFrame()
	}
}

// endFrame acts on a frame that has arrived whole.
func (p *peer) endFrame() {
	rt, in, h := p.router, &p.in, &p.in.header
	switch h.Kind {
	case kindEager:
		if in.receive != nil { // an early message is refunded by receiveEarly
			p.refund(int(h.Length))
		}
	case kindOffer:
		r := rt.match.takePosted(&p.inbox, h)
		if r == nil && rt.match.isClosed(h.Context) {
			r = p.newDiscard()
		}
		if r != nil {
			p.accept(r, h, &in.transfer)
		} else {
			p.hold(h, int(in.transfer.size)).offer = in.transfer
		}
	case kindAccept:
		p.deliver(&in.transfer)
	case kindPipeline:
		p.beginPipeline(h.Serial)
	case kindPiece:
		if in.into != nil {
			p.countPiece(len(in.into))
		}
	case kindPulled:
		if p.outPipelines.startsWith(h.Serial) {
			p.outPipelines.pop(&rt.pools.pipelines)
		}
		r := takeTransfer(&p.offered, h.Serial)
		if r != nil {
			rt.finishStep(r)
		}
	case kindCredit:
		p.credit.left += int(h.Label[0])
	}
	if in.receive != nil {
		rt.finishStep(in.receive)
	}
	in.reading, in.into, in.receive, in.held = false, nil, nil, nil
}

func (p *peer) failForBadFrame() {
	p.in.remaining, p.in.receive = 0, nil
	_ = p.router.fail(fmt.Errorf("rank %d sent a frame that makes no sense here (kind %d, %d bytes)", p.rank, p.in.header.Kind, p.in.header.Length))
}

// newDiscard returns a receive with no buffer. It drops the message that it matches, and releases the sender as any
// receive does. Nobody waits for it, so it is left to the garbage collector.
func (p *peer) newDiscard() *Request { return p.router.newRequest(p.rank, nil) }

// hold keeps a message that no receive has matched yet.
func (p *peer) hold(h *transport.Header, size int) *early {
	m := p.router.pools.early.get()
	m.header, m.size = *h, size
	p.router.match.hold(&p.inbox, m)
	return m
}

// receiveEarly gives r a message that was held, and that may still be coming in. m may not be used again.
func (p *peer) receiveEarly(r *Request, m *early) {
	rt, in := p.router, &p.in
	rt.match.release(m)
	if m.header.Kind == kindOffer {
		p.accept(r, &m.header, &m.offer)
		rt.pools.early.put(m)
		return
	}
	into := r.matchWith(p, &m.header, m.size)
	if in.held == m { // the rest has yet to arrive, and goes straight to r's buffer
		copy(into, m.payload[:m.size-in.remaining])
		in.held, in.receive, in.into = nil, r, into
	} else {
		copy(into, m.payload)
		p.refund(m.size)
		rt.finishStep(r)
	}
	rt.pools.putBuffer(m.payload)
	rt.pools.early.put(m)
}

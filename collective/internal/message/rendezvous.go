package message

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// In a rendezvous the sender offers a message, and the receiver divides it at an offset. The receiver pulls the bytes
// below the offset from the sender's buffer. The sender delivers the rest: into the receiver's buffer if it can, and
// otherwise as a frame. With both ranks copying half at once, a long message within a host takes half as long.
// Where it can, the receiver asks for a pipeline instead; see pipeline.go.

// These are the sizes from which it is worth an extra round trip to have both ranks copy. The round trip takes longer
// where ranks must wait for a CPU.
const (
	splitCopyFrom               = 16 << 10
	oversubscribedSplitCopyFrom = 256 << 10
)

// A transfer is the payload of an offer or an accept.
type transfer struct {
	id          uint32
	senderHelps uint32 // nonzero if the sender is waiting, and so can do part of the copying
	size        uint64 // in an offer, the size of the message; in an accept, the offset
	location    shm.Location
}

func (t *transfer) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(t)), unsafe.Sizeof(*t)) }

// offer is the sender's first step.
func (p *peer) offer(r *Request, h *transport.Header, t *transfer, willWait bool) {
	rt := p.router
	rt.offers++
	t.id, t.size = rt.offers, uint64(len(r.buf))
	if willWait && (!rt.member.Oversubscribed || len(r.buf) >= oversubscribedSplitCopyFrom) {
		t.senderHelps = 1
	}
	p.offered.add(&r.link, uint64(t.id), r)
	h.Kind = kindOffer
	p.sendTransfer(h, t)
}

// accept is the receiver's step, once r has matched an offer.
func (p *peer) accept(r *Request, h *transport.Header, offer *transfer) {
	rt, size := p.router, int(offer.size)
	receipt := transport.Header{Kind: kindPulled, Serial: offer.id}
	into := r.matchWith(p, h, size)
	if len(into) == 0 {
		p.sendFrame(&receipt, nil, r)
		return
	}
	answer := transfer{id: offer.id}
	if p.local >= 0 && rt.remote.CanCopy(p.local, &offer.location) {
		r.offset, answer.location = size, rt.segment.Locate(into)
		if p.mayPipeline(&offer.location, &answer.location, size) {
			p.askForPipeline(r, offer)
			return
		}
		if offer.senderHelps != 0 && size >= splitCopyFrom && rt.remote.CanCopy(p.local, &answer.location) {
			r.offset = size / 2 &^ 63
		}
	}
	if r.offset < size {
		answer.size = uint64(r.offset)
		r.pending++
		p.accepted.add(&r.link, uint64(offer.id), r)
		p.sendTransfer(&transport.Header{Kind: kindAccept}, &answer)
	}
	if r.offset == 0 {
		rt.finishStep(r)
		return
	}
	rt.remote.Trim()
	p.finishCopy(r, &receipt, rt.remote.Pull(into[:r.offset], p.local, &offer.location, 0))
}

// deliver is the sender's second step: it gives the receiver the part that it has asked for.
func (p *peer) deliver(answer *transfer) {
	rt, r := p.router, p.offered.oldest(uint64(answer.id))
	if r == nil || answer.size > uint64(len(r.buf)) {
		p.failForBadFrame()
		return
	}
	offset := int(answer.size)
	if offset == 0 {
		p.offered.remove(&r.link)
	} else {
		r.pending++ // the receiver's receipt for its own part is still to come
	}
	if p.local < 0 || !rt.remote.CanCopy(p.local, &answer.location) {
		p.sendFrame(&transport.Header{Kind: kindData, Serial: answer.id}, r.buf[offset:], r)
		return
	}
	rt.remote.Trim()
	p.finishCopy(r, &transport.Header{Kind: kindPushed, Serial: answer.id}, rt.remote.Push(p.local, &answer.location, offset, r.buf[offset:]))
}

// finishCopy tells the peer that a copy is done. If the copy has failed, it leaves the request unfinished instead,
// so that the wait for it reports the peer as lost.
func (p *peer) finishCopy(r *Request, receipt *transport.Header, err error) {
	p.err = err
	if err == nil {
		p.sendFrame(receipt, nil, r)
	} else if !errors.Is(err, shm.ErrGone) {
		p.router.copyFailed = true
		p.err = fmt.Errorf("%w; if it is still running, try GORUN_SINGLE_COPY=0", err)
	}
}

// takeTransfer removes and returns the request with a transfer's id, or nil.
func takeTransfer(transfers *table[Request], id uint32) *Request {
	r := transfers.oldest(uint64(id))
	if r != nil {
		transfers.remove(&r.link)
	}
	return r
}

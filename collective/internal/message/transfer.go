package message

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A transfer divides its message at an offset. The receiver pulls the bytes below it from the sender's buffer.
// The sender delivers the rest, into the receiver's buffer if it can and otherwise as a frame. With both
// ranks copying half at once, a large message within a host takes half as long as with one.

// These are the sizes from which a second copier is worth the extra round trip, which is longer if it must wait for a CPU.
const (
	shareFrom        = 16 << 10
	crowdedShareFrom = 256 << 10
)

func (e *Engine) offer(p *peer, r *Request, h *transport.Header, t *transfer, idle bool) {
	e.transfers++
	t.id, t.size = e.transfers, uint64(len(r.buf))
	if idle && (!e.member.Oversubscribed || len(r.buf) >= crowdedShareFrom) {
		t.willing = 1
	}
	p.offered.add(&r.link, uint64(t.id), r)
	h.Kind = kindOffer
	e.emitTransfer(p, h, t)
}

// accept answers an offer that r has matched.
func (e *Engine) accept(p *peer, r *Request, h *transport.Header, offer *transfer) {
	size := int(offer.size)
	receipt := transport.Header{Kind: kindPulled, Serial: offer.id}
	if !r.admit(p, h, size) || size == 0 {
		e.emit(p, &receipt, nil, r)
		return
	}
	answer := transfer{id: offer.id}
	if p.local >= 0 && e.remote.CanCopy(p.local, &offer.place) {
		r.offset = size
		if answer.place = e.segment.Locate(r.buf[:size]); offer.willing != 0 && size >= shareFrom && e.remote.CanCopy(p.local, &answer.place) {
			r.offset = size / 2 &^ 63
		}
	}
	if r.offset < size {
		answer.size = uint64(r.offset)
		r.parts++
		p.accepted.add(&r.link, uint64(offer.id), r)
		e.emitTransfer(p, &transport.Header{Kind: kindAccept}, &answer)
	}
	if r.offset == 0 {
		e.finishPart(r)
		return
	}
	e.remote.Trim()
	if !e.copyFailed(p, e.remote.Pull(r.buf[:r.offset], p.local, &offer.place, 0)) {
		e.emit(p, &receipt, nil, r)
	}
}

// deliver gives the receiver the part that it has asked for.
func (e *Engine) deliver(p *peer, answer *transfer) {
	r := p.offered.oldest(uint64(answer.id))
	if r == nil || answer.size > uint64(len(r.buf)) {
		e.garbled(p)
		return
	}
	offset := int(answer.size)
	if offset == 0 {
		p.offered.remove(&r.link)
	} else {
		r.parts++ // the receiver's receipt is still to come
	}
	if p.local < 0 || !e.remote.CanCopy(p.local, &answer.place) {
		e.emit(p, &transport.Header{Kind: kindData, Serial: answer.id}, r.buf[offset:], r)
		return
	}
	e.remote.Trim()
	if !e.copyFailed(p, e.remote.Push(p.local, &answer.place, offset, r.buf[offset:])) {
		e.emit(p, &transport.Header{Kind: kindPushed, Serial: answer.id}, nil, r)
	}
}

// copyFailed leaves the request unfinished after an error, so that its waiter reports the peer as lost.
func (e *Engine) copyFailed(p *peer, err error) bool {
	if p.err = err; err != nil && !errors.Is(err, shm.ErrGone) {
		p.err = fmt.Errorf("%w; if it is still running, try GORUN_SINGLE_COPY=0", err)
	}
	return err != nil
}

func takeTransfer(transfers *table[Request], id uint32) *Request {
	r := transfers.oldest(uint64(id))
	if r != nil {
		transfers.remove(&r.link)
	}
	return r
}

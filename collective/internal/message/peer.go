package message

import (
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// The kinds of frame. Those after kindOffer name their transfer in Header.Serial.
const (
	kindEager  = iota // a whole message; 0, as shm.Conn's Put and Take have it
	kindOffer         // a message's header, and a transfer that says where its payload is
	kindAccept        // a transfer that asks the sender for the payload from an offset on
	kindData          // that part of the payload
	kindPushed        // the sender has written that part to the receiver's buffer
	kindPulled        // the receiver needs nothing more from the sender's buffer
	kindCredit        // the sender may spend Label[0] more
)

// A transfer is the payload of an offer or an accept.
type transfer struct {
	id      uint32
	willing uint32 // nonzero if the sender waits, and so can share the copying
	size    uint64 // of the message in an offer; the offset in an accept
	place   shm.Location
}

func (t *transfer) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(t)), unsafe.Sizeof(*t)) }

type outgoing struct {
	frame    transport.Frame
	transfer transfer
	request  *Request // has one part fewer to wait for once the frame is sent
	next     *outgoing
}

type peer struct {
	rank     int
	local    int // its rank in the host's segment, or -1
	conn     transport.Conn
	ring     *shm.Conn        // conn, if the peer is on this host
	placer   transport.Placer // conn, if it is one
	err      error            // why nothing more will come
	brokenAt time.Duration    // when that was found not to be its leaving

	owedAnswer  bool // its last message was long, and this rank has sent it no long one since
	inbox       inbox
	credit      account
	first, last *outgoing      // the queue of frames
	offered     table[Request] // sends that await the receiver
	accepted    table[Request] // receives that await the sender's part

	// The frame that is coming in.
	header    transport.Header
	reading   bool
	remaining int    // bytes of its payload
	into      []byte // where those go; nil to drop them
	receive   *Request
	held      *early
	transfer  transfer
}

func (e *Engine) peer(rank int) *peer {
	if p := e.peers[rank]; p != nil {
		return p
	}
	p := &peer{rank: rank, local: -1, inbox: inbox{rank: rank}, credit: newAccount(e.config.Credit, len(e.peers))}
	if local, ok := slices.BinarySearch(e.locals, rank); ok {
		p.local = local
		if p.ring, p.err = e.segment.Connect(local); p.err != nil {
			_ = e.fail(p.err)
		}
		p.conn = p.ring
	} else {
		p.conn = e.network.Connect(rank)
		p.placer, _ = p.conn.(transport.Placer)
	}
	e.peers[rank], e.active = p, append(e.active, p)
	e.match.inboxes = append(e.match.inboxes, &p.inbox)
	return p
}

func (e *Engine) emit(p *peer, h *transport.Header, payload []byte, request *Request) {
	o := e.pools.frames.get()
	o.frame.Header, o.frame.Payload, o.request = *h, payload, request
	e.enqueue(p, o)
}

func (e *Engine) emitTransfer(p *peer, h *transport.Header, t *transfer) {
	o := e.pools.frames.get()
	o.frame.Header, o.transfer = *h, *t
	o.frame.Payload = o.transfer.bytes()
	e.enqueue(p, o)
}

func (e *Engine) enqueue(p *peer, o *outgoing) {
	o.frame.Length = uint64(len(o.frame.Payload))
	if p.first == nil {
		p.first = o
	} else {
		p.last.next = o
	}
	p.last = o
	e.flush(p)
}

// sending reports whether a request waits for a frame in the queue.
func (p *peer) sending() bool {
	for o := p.first; o != nil; o = o.next {
		if o.request != nil {
			return true
		}
	}
	return false
}

func (e *Engine) flush(p *peer) {
	for p.first != nil && !e.failed() {
		o := p.first
		moved, done := p.conn.Send(&o.frame)
		if moved {
			e.moved()
		}
		if !done {
			return
		}
		if o.request != nil {
			e.finishPart(o.request)
		}
		p.first = o.next
		e.pools.frames.put(o)
	}
}

// drainBudget bounds the reads of one drain, so that a fast sender cannot keep the lock or hide a cancellation.
const drainBudget = 256

// drain reads what has arrived from p. It stops once until is done, so that the next message may find its receive posted.
func (e *Engine) drain(p *peer, until *Request) {
	for range drainBudget {
		if p.err != nil || e.failed() || until != nil && until.parts == 0 {
			return
		}
		if !p.reading {
			if p.reading, p.err = p.conn.Next(&p.header); !p.reading {
				return
			}
			e.moved()
			e.begin(p)
		}
		if p.remaining > 0 && !e.read(p) {
			return
		}
		if p.remaining == 0 {
			e.end(p)
		}
	}
}

func (e *Engine) read(p *peer) bool {
	var n int
	var moved bool
	if p.placer != nil && p.receive != nil && p.into != nil {
		n, moved, p.err = p.placer.Place(p.into[len(p.into)-p.remaining:])
	} else if p.into != nil {
		n, p.err = p.conn.Read(p.into[len(p.into)-p.remaining:])
	} else {
		dump := e.pools.getBuffer(min(p.remaining, 64<<10))
		n, p.err = p.conn.Read(dump)
		e.pools.putBuffer(dump)
	}
	p.remaining -= n
	if n > 0 || moved {
		e.moved()
	}
	return n > 0
}

// begin decides where the payload of p.header goes.
func (e *Engine) begin(p *peer) {
	h := &p.header
	p.remaining, p.into = int(h.Length), nil
	switch h.Kind {
	case kindEager:
		if h.Length > mostCredit {
			break
		}
		if p.receive = e.match.takePosted(&p.inbox, h); p.receive == nil {
			p.held = e.hold(p, h, p.remaining)
			p.held.payload = e.pools.getBuffer(p.remaining)
			p.into = p.held.payload
		} else if p.receive.admit(p, h, p.remaining) {
			p.into = p.receive.buf[:p.remaining]
		}
		return
	case kindOffer, kindAccept:
		p.into = p.transfer.bytes()
	case kindData, kindPushed:
		if p.receive = takeTransfer(&p.accepted, h.Serial); p.receive != nil && h.Kind == kindData {
			p.into = p.receive.buf[p.receive.offset:p.receive.Size]
		}
	}
	if len(p.into) != p.remaining {
		e.garbled(p)
	}
}

// end acts on a frame that has arrived whole.
func (e *Engine) end(p *peer) {
	h := &p.header
	switch h.Kind {
	case kindEager:
		if p.receive != nil {
			e.refund(p, int(h.Length))
		}
	case kindOffer:
		if r := e.match.takePosted(&p.inbox, h); r != nil {
			e.accept(p, r, h, &p.transfer)
		} else {
			e.hold(p, h, int(p.transfer.size)).offer = p.transfer
		}
	case kindAccept:
		e.deliver(p, &p.transfer)
	case kindPulled:
		if r := takeTransfer(&p.offered, h.Serial); r != nil {
			e.finishPart(r)
		}
	case kindCredit:
		p.credit.left += int(h.Label[0])
	}
	if p.receive != nil {
		e.finishPart(p.receive)
	}
	p.reading, p.into, p.receive, p.held = false, nil, nil, nil
}

func (e *Engine) garbled(p *peer) {
	p.remaining, p.receive = 0, nil
	_ = e.fail(fmt.Errorf("rank %d sent a frame that makes no sense here (kind %d, %d bytes)", p.rank, p.header.Kind, p.header.Length))
}

package message

import (
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// A Message describes what a receive matched.
type Message struct {
	From   int
	Header transport.Header
	Size   int
	// Dropped says that the payload was too long or had another Label[0], and that the buffer is untouched.
	Dropped bool
	// Pauses counts those of a Wait, for a send too, and Awaited is then the rank that it waited for.
	Pauses, Awaited int32
}

// A Request is a send or a receive in progress. One goroutine at a time may test it or wait for it.
type Request struct {
	Message // for a receive, once it is matched

	peer   int
	buf    []byte
	label  uint64
	offset int // from which the sender delivers
	parts  int // events that are still to come

	link   link[Request]   // among posted receives, or by its id among transfers
	posted *table[Request] // nil unless it is a receive that has no message yet
	serial uint64          // its place among those
}

func (e *Engine) newRequest(peer int, buf []byte) *Request {
	r := e.pools.requests.get()
	r.peer, r.buf, r.parts = peer, buf, 1
	e.unfinished.Add(1)
	return r
}

func (e *Engine) finishPart(r *Request) {
	if r.parts--; r.parts == 0 {
		e.unfinished.Add(-1)
	}
}

// Send starts to send buf under h's Context, Tag, Serial and Label, and returns nil if it has finished already.
// idle says that the caller will now only wait, and so has time to do half of the copying.
func (e *Engine) Send(to int, h *transport.Header, buf []byte, idle bool) *Request {
	e.mu.Lock()
	defer e.mu.Unlock()
	p := e.peer(to)
	var place transfer
	direct := len(buf) >= e.config.OfferFrom && p.local >= 0 && to != e.member.Rank && !e.failed()
	if direct {
		place.place = e.segment.Locate(buf)
		direct = e.remote.CanCopy(p.local, &place.place)
		// When ranks take turns, each writes to memory that it has just read. Two such copies overlap, and beat one through the kernel.
		if p.owedAnswer && idle && !e.member.Oversubscribed && !place.place.Shared() && p.ring.HasReplyBuffer(len(buf)) && p.credit.affords(cost(len(buf))) {
			direct = false
		}
		p.owedAnswer = false
	}
	if price := cost(len(buf)); !direct && p.credit.affords(price) {
		p.credit.left -= price
		return e.sendEager(p, h, buf)
	}
	r := e.newRequest(to, buf)
	e.offer(p, r, h, &place, idle)
	return r
}

func (e *Engine) sendEager(p *peer, h *transport.Header, buf []byte) *Request {
	h.Kind = kindEager
	o := e.pools.frames.get()
	o.frame.Header, o.frame.Payload = *h, buf
	e.enqueue(p, o)
	if p.first == nil {
		return nil
	}
	o.request = e.newRequest(p.rank, buf)
	return o.request
}

// inbox returns nil for Any.
func (e *Engine) inbox(from int) *inbox {
	if from == Any {
		return nil
	}
	return &e.peer(from).inbox
}

// Recv starts to receive into buf the first message with h's Context and Tag. from and the tag may be Any.
func (e *Engine) Recv(from int, h *transport.Header, buf []byte) *Request {
	e.mu.Lock()
	defer e.mu.Unlock()
	r, in := e.newRequest(from, buf), e.inbox(from)
	r.label = h.Label[0]
	m := e.match.findEarly(in, patternOf(h))
	if m == nil || e.failed() {
		e.match.post(r, in, patternOf(h))
		return r
	}
	e.match.release(m)
	e.claim(e.peers[m.from.rank], r, m)
	e.pools.early.put(m)
	return r
}

// admit matches r with a message, and reports whether its payload belongs in r's buffer.
func (r *Request) admit(p *peer, h *transport.Header, size int) bool {
	r.peer, p.owedAnswer = p.rank, size >= shareFrom
	r.Message = Message{From: p.rank, Header: *h, Size: size, Dropped: size > len(r.buf) || h.Label[0] != r.label}
	return !r.Dropped
}

func (e *Engine) hold(p *peer, h *transport.Header, size int) *early {
	m := e.pools.early.get()
	m.header, m.size = *h, size
	e.match.hold(&p.inbox, m)
	return m
}

// claim gives r an early message, which may still be coming in.
func (e *Engine) claim(p *peer, r *Request, m *early) {
	if m.header.Kind == kindOffer {
		e.accept(p, r, &m.header, &m.offer)
		return
	}
	var into []byte
	if r.admit(p, &m.header, m.size) {
		into = r.buf[:m.size]
	}
	if p.held == m {
		copy(into, m.payload[:m.size-p.remaining])
		p.held, p.receive, p.into = nil, r, into
	} else {
		copy(into, m.payload)
		e.refund(p, m.size)
		e.finishPart(r)
	}
	e.pools.putBuffer(m.payload)
}

// refund gives a consumed message's cost back to its sender.
func (e *Engine) refund(p *peer, size int) {
	if due := p.credit.consume(size); due > 0 {
		e.emit(p, &transport.Header{Kind: kindCredit, Label: [2]uint64{uint64(due)}}, nil, nil)
	}
}

// Peek describes the message that a Recv would match now, if one has arrived.
func (e *Engine) Peek(from int, h *transport.Header) (Message, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.progress()
	m := e.match.findEarly(e.inbox(from), patternOf(h))
	if m == nil {
		return Message{}, false
	}
	return Message{From: m.from.rank, Header: m.header, Size: m.size}, true
}

// Early visits the headers of the messages that have arrived and match no receive yet.
func (e *Engine) Early(visit func(from int, h *transport.Header)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, in := range e.match.inboxes {
		in.byContext.each(func(l *link[early]) { visit(in.rank, &l.item.header) })
	}
}

// An Effort says what Poll moves before it looks at a request.
type Effort int

// OwnPeer moves everything too, if other requests are unfinished.
const (
	NoEffort Effort = iota
	OwnPeer
	Thorough
)

// Poll reports whether r has finished, or else what it awaits. If it has, Poll fills in m, and r may not be used again.
func (e *Engine) Poll(r *Request, m *Message, effort Effort) (done bool, awaited wait.Awaited) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.parts > 0 && effort != NoEffort {
		if r.peer != Any {
			p := e.peers[r.peer]
			if p.first != nil {
				e.flush(p)
			}
			e.drain(p, r)
		}
		if r.parts > 0 && (effort == Thorough || r.peer == Any || e.unfinished.Load() > 1) {
			e.progress()
		}
	}
	if r.parts > 0 {
		return false, wait.Awaited{r.peer, r.posted != nil}
	}
	*m = r.Message
	e.pools.requests.put(r)
	return true, wait.Awaited{}
}

// Done is Poll with no effort.
func (e *Engine) Done(r *Request, m *Message) bool {
	done, _ := e.Poll(r, m, NoEffort)
	return done
}

// Wait returns once r has finished, and fills in m. r may not be used again. An error is the permanent one.
func (e *Engine) Wait(r *Request, m *Message, about *status.Waiting) error {
	done, awaited := e.Poll(r, m, OwnPeer)
	if done {
		return nil
	}
	w, peer := e.Waiter(*about), awaited.Rank
	for !done {
		if err := w.PauseFor(awaited); err != nil {
			return err
		}
		done, awaited = e.Poll(r, m, OwnPeer)
	}
	w.End()
	m.Pauses, m.Awaited = int32(w.rounds), int32(peer)
	return nil
}

// Cancel withdraws a receive that no message has matched, and reports whether it did. If so, r may not be used again.
func (e *Engine) Cancel(r *Request) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.match.unpost(r) {
		return false
	}
	e.finishPart(r)
	e.pools.requests.put(r)
	e.moved()
	return true
}

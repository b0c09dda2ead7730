package message

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/transport"
)

const (
	// A peer's credit is Config.Credit divided by the job's size, within these bounds.
	leastCredit = 16 << 10
	mostCredit  = 8 << 20
	// earlyOverhead is about what an early message takes beyond its payload.
	earlyOverhead = 128
)

// A Message describes what a receive matched.
type Message struct {
	From   int
	Header transport.Header
	Size   int
	// Dropped says that the payload was too long or had another Label[0], and that the buffer is untouched.
	Dropped bool
}

// A Request is a send or a receive in progress. It must be the first field of its node.
type Request struct {
	Message // for a receive, once it is matched

	peer   int
	buf    []byte
	want   pattern
	label  uint64
	serial uint64 // its place among posted receives
	id     uint32 // of its transfer
	offset int    // from which the sender delivers
	parts  int    // events that are still to come
}

func (r *Request) node() *node[Request] { return (*node[Request])(unsafe.Pointer(r)) }

type pattern struct {
	context uint32
	tag     int32
}

func (w pattern) matches(h *transport.Header) bool {
	return w.context == h.Context && (w.tag == h.Tag || w.tag == Any)
}

// An early message has arrived before its receive.
type early struct {
	header  transport.Header
	size    int
	serial  uint64
	payload []byte
	offer   transfer
}

func cost(size int) int { return 1<<sizeClass(size) + earlyOverhead }

func (e *Engine) newRequest(peer int, buf []byte) *Request {
	r := &e.pools.requests.get().item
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
	}
	if price := cost(len(buf)); !direct && price <= min(p.credit, e.credit/2) {
		p.credit -= price
		return e.sendEager(p, h, buf)
	}
	r := e.newRequest(to, buf)
	e.offer(p, r, h, &place, idle)
	return r
}

func (e *Engine) sendEager(p *peer, h *transport.Header, buf []byte) *Request {
	h.Kind = kindEager
	n := e.pools.frames.get()
	n.item.frame.Header, n.item.frame.Payload = *h, buf
	if e.enqueue(p, n); p.queue.head == nil {
		return nil
	}
	n.item.request = e.newRequest(p.rank, buf)
	return n.item.request
}

// Recv starts to receive into buf the first message with h's Context and Tag. from and the tag may be Any.
func (e *Engine) Recv(from int, h *transport.Header, buf []byte) *Request {
	e.mu.Lock()
	defer e.mu.Unlock()
	r := e.newRequest(from, buf)
	r.want, r.label = pattern{h.Context, h.Tag}, h.Label[0]
	p, n, previous := e.findEarly(from, r.want)
	switch {
	case n != nil && !e.failed():
		p.early.remove(previous)
		e.claim(p, r, &n.item)
		e.pools.early.put(n)
		return r
	case from == Any:
		e.wildcards.push(r.node())
	default:
		e.peer(from).posted.push(r.node())
	}
	e.serial++
	r.serial = e.serial
	return r
}

// findEarly returns the oldest early message that matches.
func (e *Engine) findEarly(from int, want pattern) (sender *peer, found, previous *node[early]) {
	peers := e.active
	if from != Any {
		peers = e.peers[from : from+1]
	}
	for _, p := range peers {
		if p == nil || p.early.head == nil {
			continue
		}
		n, before := p.early.find(func(m *early) bool { return want.matches(&m.header) })
		if n != nil && (found == nil || n.item.serial < found.item.serial) {
			sender, found, previous = p, n, before
		}
	}
	return sender, found, previous
}

// takePosted removes and returns the oldest receive that matches a message from p, or nil.
func (e *Engine) takePosted(p *peer, h *transport.Header) *Request {
	matches := func(r *Request) bool { return r.want.matches(h) }
	n, previous := p.posted.find(matches)
	if e.wildcards.head != nil {
		if wild, before := e.wildcards.find(matches); wild != nil && (n == nil || wild.item.serial < n.item.serial) {
			return &e.wildcards.remove(before).item
		}
	}
	if n == nil {
		return nil
	}
	return &p.posted.remove(previous).item
}

// admit matches r with a message, and reports whether its payload belongs in r's buffer.
func (r *Request) admit(p *peer, h *transport.Header, size int) bool {
	r.peer = p.rank
	r.Message = Message{From: p.rank, Header: *h, Size: size, Dropped: size > len(r.buf) || h.Label[0] != r.label}
	return !r.Dropped
}

func (e *Engine) hold(p *peer, h *transport.Header, size int) *early {
	n := e.pools.early.get()
	e.serial++
	n.item.header, n.item.size, n.item.serial = *h, size, e.serial
	p.early.push(n)
	return &n.item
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

// refund gives a consumed message's cost back to its sender, in batches.
func (e *Engine) refund(p *peer, size int) {
	if p.owed += cost(size); p.owed >= e.credit/2 {
		e.settleCredit(p)
	}
}

func (e *Engine) settleCredit(p *peer) {
	e.emit(p, &transport.Header{Kind: kindCredit, Label: [2]uint64{uint64(p.owed)}}, nil, nil)
	p.owed = 0
}

// Peek describes the message that a Recv would match now, if one has arrived.
func (e *Engine) Peek(from int, h *transport.Header) (Message, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.progress()
	p, n, _ := e.findEarly(from, pattern{h.Context, h.Tag})
	if n == nil {
		return Message{}, false
	}
	return Message{From: p.rank, Header: n.item.header, Size: n.item.size}, true
}

// Test moves what it can and reports whether r has finished. If so it fills in m, and r may not be used again.
func (e *Engine) Test(r *Request, m *Message) bool {
	done, _ := e.poll(r, m, true)
	if !done {
		e.StepAside()
	}
	return done
}

// poll also returns the rank that r depends on. Unless told to be thorough it looks only at that rank.
func (e *Engine) poll(r *Request, m *Message, thorough bool) (done bool, peer int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.parts > 0 && r.peer != Any {
		p := e.peers[r.peer]
		if p.queue.head != nil {
			e.flush(p)
		}
		e.drain(p, r)
	}
	if r.parts > 0 && (thorough || r.peer == Any || e.unfinished.Load() > 1) {
		e.progress()
	}
	if r.parts > 0 {
		return false, r.peer
	}
	*m = r.Message
	e.pools.requests.put(r.node())
	return true, Any
}

// Wait returns once r has finished, and fills in m. r may not be used again.
func (e *Engine) Wait(r *Request, m *Message, watcher Watcher) error {
	done, peer := e.poll(r, m, false)
	if done {
		return nil
	}
	w := e.Waiter(watcher)
	for !done {
		if err := w.Pause(peer); err != nil {
			return err
		}
		done, peer = e.poll(r, m, false)
	}
	w.End()
	return nil
}

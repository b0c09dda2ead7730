package message

import "github.com/gorun-hpc/gorun/transport"

// Peek reports whether a message has arrived that a Recv would match now, and describes it in m.
//
// A message that is next in the ring from a given rank stays there, so that its receive can copy it straight out.
func (e *Engine) Peek(from int, h *transport.Header, m *Message) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	rt, want := &e.router, patternOf(h)
	if from == Any || rt.peer(from).ring == nil {
		rt.Progress()
		return rt.findArrived(from, want, m)
	}
	p := rt.peers[from]
	rt.progress(p, nil)
	// This comes before findArrived, or the wanted message could arrive just after that and be copied aside by drain.
	unread := !rt.failed() && p.ring.Ready()
	found := rt.findArrived(from, want, m)
	p.flush()
	if !found && unread {
		p.drain(nil)
		rt.finishPipelines()
		found = rt.findArrived(from, want, m)
	}
	return found
}

// findArrived is Peek without moving any traffic.
func (rt *router) findArrived(from int, want pattern, m *Message) bool {
	if held := rt.match.findEarly(rt.inbox(from), want); held != nil {
		m.From, m.Header, m.Size = held.from.rank, held.header, held.size
		return true
	}
	if from == Any {
		return false
	}
	p := rt.peers[from]
	if p.ring == nil || p.in.reading || p.err != nil || rt.failed() {
		return false
	}
	h, _ := p.ring.Peek()
	if h == nil || h.Kind != kindEager || !want.matches(h) || rt.match.findPosted(&p.inbox, h) != nil {
		return false
	}
	m.From, m.Header, m.Size, rt.peeked = from, *h, int(h.Length), p
	return true
}

// RecvPeeked is Recv for a message that Peek has described. It returns nil if another goroutine has received that
// message meanwhile, unless the next one has the same sender, size and label.
func (e *Engine) RecvPeeked(peeked *Message, h *transport.Header, buf []byte) *Request {
	l := e.Lock()
	defer l.Unlock()
	var m Message
	if !l.router.findArrived(peeked.From, patternOf(h), &m) || m.Size != peeked.Size || m.Header.Label != peeked.Header.Label || l.router.failed() {
		return nil
	}
	return l.Recv(peeked.From, h, buf)
}

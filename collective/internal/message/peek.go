package message

import (
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// Peek is [Locked.Peek].
func (e *Engine) Peek(from int, h *transport.Header, m *Message) bool {
	l := e.Lock()
	defer l.Unlock()
	return l.Peek(from, h, m)
}

// PeekSoon is Peek, repeated for a moment while it finds nothing.
func (l *Locked) PeekSoon(from int, h *transport.Header, m *Message) bool {
	for spins := l.Spins(); !l.Peek(from, h, m); spins-- {
		if spins == 0 {
			return false
		}
		shm.Relax()
	}
	return true
}

// Peek reports whether a message has arrived that a Recv would match now, and describes it in m.
//
// A message that is next in the ring from a given rank stays there, so that its receive can copy it straight out.
func (l *Locked) Peek(from int, h *transport.Header, m *Message) bool {
	rt, want := &l.router, patternOf(h)
	if from == Any || rt.peer(from).ring == nil {
		if rt.findArrived(from, want, m) {
			return true
		}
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

package message

import (
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// Locked is an Engine whose lock the caller holds. Taking the lock costs about as much as matching a short message, so a
// call of the program's takes it once for all its steps, and may guard its own records of requests with it too.
//
// Once the engine is closed, Send and Recv must not be called. The other methods then move nothing.
type Locked Engine

// Lock takes the engine's lock.
func (e *Engine) Lock() *Locked {
	e.mu.Lock()
	return (*Locked)(e)
}

// Unlock releases the lock.
func (l *Locked) Unlock() { l.mu.Unlock() }

// Err returns the permanent error, if there is one. Unlike [Engine.Err] it does not look at the engine's context.
func (l *Locked) Err() error {
	if err := l.router.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Send starts to send buf with h's Context, Tag, Serial and Label. It returns nil if the send has finished already.
// willWait says that the caller will do nothing but wait for it, and so has time to do half of the copying.
func (l *Locked) Send(to int, h *transport.Header, buf []byte, willWait bool) *Request {
	return l.router.peer(to).send(h, buf, willWait)
}

// Recv starts to receive into buf the first message with h's Context and Tag. from and the tag may be Any.
func (l *Locked) Recv(from int, h *transport.Header, buf []byte) *Request {
	rt := &l.router
	r, in := rt.newRequest(from, buf), rt.inbox(from)
	r.label = h.Label[0]
	if m := rt.match.findEarly(in, patternOf(h)); m != nil && !rt.failed() {
		rt.peers[m.from.rank].receiveEarly(r, m)
	} else {
		rt.match.post(r, in, patternOf(h))
	}
	if rt.peeked != nil && !r.Finished() { // the program knows that this message has arrived, so it must be matched at once
		rt.peeked.drain(r)
		rt.peeked = nil
	}
	rt.finishPipelines()
	return r
}

// Move moves the traffic of r's peer until r has finished. If it does not finish, Move goes on to the other peers when r
// is a receive from Any, or when other requests are unfinished, since their peers may be waiting for this rank.
func (l *Locked) Move(r *Request) {
	if r.Finished() {
		return
	}
	rt := &l.router
	if r.peer == Any {
		rt.progress(nil, r)
		if r.peer != Any {
			rt.serveLast(rt.peers[r.peer])
		}
		return
	}
	p := rt.peers[r.peer]
	p.flush()
	p.drain(r)
	rt.finishPipelines()
	if !r.Finished() && rt.unfinished > 1 {
		rt.progress(p, nil)
	}
}

// MoveSoon is Move, repeated up to spins times until r has finished. It returns the number of spins that are left.
func (l *Locked) MoveSoon(r *Request, spins int) int {
	for l.Move(r); spins > 0 && !r.Finished(); spins-- {
		shm.Relax()
		l.Move(r)
	}
	return spins
}

// Spins returns how many times a wait may repeat its first Move before it releases the lock. The messages that come in
// that moment are noticed sooner than through a Waiter. With a network, a Move may take too long for that.
func (l *Locked) Spins() int {
	if l.router.network != nil {
		return 0
	}
	return l.Waits.Spins() / 4
}

// Progress moves whatever can move.
func (l *Locked) Progress() { l.router.Progress() }

// Free ends the use of a request that has finished.
func (l *Locked) Free(r *Request) { l.router.pools.requests.put(r) }

// Done reports whether r has finished, and moves no traffic. If it has, Done fills in m, and r may not be used again.
func (l *Locked) Done(r *Request, m *Message) bool {
	if !r.Finished() {
		return false
	}
	*m = r.Message
	l.Free(r)
	return true
}

// Cancel withdraws a receive that no message has matched, and reports whether it did. If so, r may not be used again.
func (l *Locked) Cancel(r *Request) bool {
	rt := &l.router
	posted := rt.match.unpost(r)
	if posted {
		rt.finishStep(r)
		l.Free(r)
		rt.sleepers.Moved()
	}
	return posted
}

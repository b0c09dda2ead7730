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
	// Dropped says that the payload was too long or had another Label[0] than the receive, and that the buffer is untouched.
	Dropped bool
	// Wait sets these, for a send too: how many times it paused, and which rank it waited for.
	Pauses, Awaited int32
}

// A Request is a send or a receive in progress. Its fields and methods need the engine's lock.
type Request struct {
	Message // for a receive, once it is matched

	peer    int
	buf     []byte
	label   uint64 // the Label[0] that a receive expects
	offset  int    // in a rendezvous, where the sender's part begins
	pending int    // events that must still happen before it has finished

	link   link[Request]   // its place among posted receives, or among rendezvous transfers
	posted *table[Request] // the table that it is in, while it is a receive that no message has matched
	serial uint64          // orders it among such receives
}

// Finished reports whether nothing more has to happen for r.
func (r *Request) Finished() bool { return r.pending == 0 }

// Awaited returns what an unfinished request waits for.
func (r *Request) Awaited() wait.Awaited {
	return wait.Awaited{Rank: r.peer, Listening: r.posted != nil}
}

// Urgent reports whether another rank may be waiting for this one to move r. That is unlikely for a short receive,
// because its sender needs nothing from this rank until it runs out of credit or room.
func (r *Request) Urgent() bool {
	return !r.Finished() && (r.posted == nil || len(r.buf) > minCredit/4)
}

// Wanted returns the Label[0] that a receive expects, and the size of its buffer.
func (r *Request) Wanted() (label uint64, room int) { return r.label, len(r.buf) }

// matchWith records the message that the receive r has matched. It returns the part of r's buffer that the payload
// belongs in, or nil if the message must be dropped.
func (r *Request) matchWith(p *peer, h *transport.Header, size int) []byte {
	r.peer, p.owedReply = p.rank, size >= splitCopyFrom
	r.From, r.Header, r.Size, r.Dropped = p.rank, *h, size, size > len(r.buf) || h.Label[0] != r.label
	if r.Dropped {
		return nil
	}
	return r.buf[:size]
}

// Send is [Locked.Send].
func (e *Engine) Send(to int, h *transport.Header, buf []byte, willWait bool) *Request {
	l := e.Lock()
	defer l.Unlock()
	return l.Send(to, h, buf, willWait)
}

// Recv is [Locked.Recv].
func (e *Engine) Recv(from int, h *transport.Header, buf []byte) *Request {
	l := e.Lock()
	defer l.Unlock()
	return l.Recv(from, h, buf)
}

// EachEarly visits the headers of the messages that have arrived and that no receive has matched.
func (e *Engine) EachEarly(visit func(from int, h *transport.Header)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, in := range e.router.match.inboxes {
		in.byContext.each(func(l *link[early]) { visit(in.rank, &l.item.header) })
	}
}

// CloseContext drops the messages on a context that have arrived and that no receive has matched, and any that arrive
// later. It returns how many had arrived, and describes the oldest.
func (e *Engine) CloseContext(context uint32) (dropped int, oldest Message) {
	e.mu.Lock()
	defer e.mu.Unlock()
	rt := &e.router
	rt.Progress()
	rt.match.close(context)
	for !rt.failed() {
		m := rt.match.findEarly(nil, pattern{context, Any})
		if m == nil {
			break
		}
		if dropped == 0 {
			oldest = Message{From: m.from.rank, Header: m.header, Size: m.size}
		}
		dropped++
		p := rt.peers[m.from.rank]
		p.receiveEarly(p.newDiscard(), m)
	}
	return dropped, oldest
}

// Done is [Locked.Done].
func (e *Engine) Done(r *Request, m *Message) bool {
	l := e.Lock()
	defer l.Unlock()
	return l.Done(r, m)
}

// poll is Done after [Locked.Move]. A wait's first poll spins. If r has not finished, poll says what it waits for.
func (e *Engine) poll(r *Request, m *Message, first bool) (done bool, awaited wait.Awaited) {
	l := e.Lock()
	defer l.Unlock()
	if first {
		l.MoveSoon(r, l.Spins())
	} else {
		l.Move(r)
	}
	awaited = r.Awaited()
	return l.Done(r, m), awaited
}

// Wait returns once r has finished, and fills in m. r may not be used again. An error is the permanent one.
// beforeSleep, if not nil, is called whenever the wait may be about to sleep, and can end it with such an error.
func (e *Engine) Wait(r *Request, m *Message, about *status.Waiting, beforeSleep func() error) error {
	done, awaited := e.poll(r, m, true)
	if done {
		return nil
	}
	w, peer := e.Waits.Waiter(*about), awaited.Rank
	for !done {
		if w.WillSleep() && beforeSleep != nil {
			if err := beforeSleep(); err != nil {
				w.End()
				return err
			}
		}
		if err := w.PauseFor(awaited); err != nil {
			return err
		}
		done, awaited = e.poll(r, m, false)
	}
	w.End()
	m.Pauses, m.Awaited = int32(w.Pauses()), int32(peer)
	return nil
}

// Cancel is [Locked.Cancel].
func (e *Engine) Cancel(r *Request) bool {
	l := e.Lock()
	defer l.Unlock()
	return l.Cancel(r)
}

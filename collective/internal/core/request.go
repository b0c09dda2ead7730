package core

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// ErrCanceled is the cause of the error from a receive that the program has cancelled.
var ErrCanceled = errors.New("the request was cancelled")

var errNilRequest = call.Invalidf("collective: the request is nil, or did not come from a non-blocking call")

// A Request is a non-blocking call. It is safe for concurrent use. It has no exported field,
// because collective.Request is defined as this type.
//
// A program may keep a request for ever, so each call takes new memory. That is much of the time of a short message,
// and is why a Request holds only what a message needs.
type Request struct {
	comm     *Comm
	kind     status.Kind // Isend or Irecv for a message on the host, and otherwise 0
	instant  bool        // it is a message that finished in the call that started it
	elements reduce.Type

	// For a message, the engine's lock guards the rest. Once a goroutine has found transfer nil, nothing changes.
	transfer *message.Request
	// These are a message's arguments, with the count in bytes. When a receive finishes, its Status replaces them.
	peer, tag int32
	count     int
	details   *details // nil for a message, unless it has failed
}

// details holds the rest of a request. A message uses only err.
type details struct {
	err      error
	call     status.Call // its Seq is not 0 for a collective, which the communicator's background carries out
	finished atomic.Bool // set after err and the status
	device   *deviceWork // for a message that package gpu carries out, and otherwise nil
}

// A deviceWork is the part of a request that only those from NewRequest need. The others allocate less without it.
type deviceWork struct {
	done     chan struct{} // closed once it has finished
	withdraw func() bool   // implements Cancel; may be nil
}

// isMessage reports whether r is an Isend or an Irecv on the host.
func (r *Request) isMessage() bool { return r.kind != 0 }

func (r *Request) isCollective() bool { return !r.isMessage() && r.details.device == nil }

// done reports whether the call has finished, as far as can be told without the engine's lock. For most messages, it cannot.
func (r *Request) done() bool { return r.instant || !r.isMessage() && r.details.finished.Load() }

func (r *Request) setStatus(s Status) {
	r.peer, r.tag, r.count = int32(s.Source), int32(s.Tag), s.Count
}

// result returns the outcome of a call that has finished.
func (r *Request) result() (s Status, err error) {
	if r.kind != status.Isend {
		s = Status{int(r.peer), int(r.tag), r.count}
	}
	if r.details != nil {
		err = r.details.err
	}
	return s, err
}

// call describes an unfinished call. The caller holds the engine's lock.
func (r *Request) call() status.Call {
	if !r.isMessage() {
		return r.details.call
	}
	return r.comm.messenger.call(r.kind, r.elements, r.count, int(r.peer), int(r.tag))
}

// describe takes the engine's lock, and returns the call's description and whether it is known to have finished.
func (r *Request) describe() (_ status.Call, done bool) {
	l := r.comm.job.engine.Lock()
	defer l.Unlock()
	return r.call(), r.done() || r.isMessage() && r.transfer == nil
}

// NewRequest returns a request for work that a goroutine of the library does. That goroutine ends it by calling
// finish, with an error that has been through Explain.
func (c *Comm) NewRequest(call status.Call) (r *Request, finish func(Status, error)) {
	d := &details{call: call, device: &deviceWork{done: make(chan struct{})}}
	r = &Request{comm: c, details: d}
	return r, func(s Status, err error) {
		r.setStatus(s)
		d.err = err
		d.finished.Store(true)
		close(d.device.done)
		l := c.job.engine.Lock()
		defer l.Unlock()
		l.Waits.Moved()
	}
}

// CancelWith sets what Cancel does for a request from NewRequest. Call it before the program gets the request.
// If withdraw reports true, it must have finished the request.
func (r *Request) CancelWith(withdraw func() bool) { r.details.device.withdraw = withdraw }

// Post begins an Isend or an Irecv.
func (c *Comm) Post(kind status.Kind, b *Buffer) (r *Request, err error) {
	if err := c.checkOpen(); err != nil {
		return nil, c.Explain(kind, err)
	}
	var checked bool
	b.label, checked = c.messenger.fastPathLabel(b.Element, b.Peer, b.Tag)
	if !checked {
		if err := c.messenger.check(b, kind == status.Irecv); err != nil {
			return nil, c.Explain(kind, err)
		}
	}
	var span profile.Span
	if c.tracer.enabled() {
		span = c.tracer.beginMessage(kind, len(b.Bytes), b.Peer, b.Tag)
	}
	l, err := c.lockOpen()
	if err == nil {
		r = c.post(l, kind, b)
		l.Unlock()
	}
	if c.tracer.enabled() {
		c.tracer.end(span, profile.NoRank, "")
	}
	if err != nil {
		return nil, c.Explain(kind, err)
	}
	return r, nil
}

func (c *Comm) post(l *message.Locked, kind status.Kind, b *Buffer) *Request {
	ms := &c.messenger
	var transfer *message.Request
	if kind == status.Irecv {
		transfer = ms.postRecv(l, b)
	} else if b.Peer != NoRank && !ms.sendNow(l, b.Bytes, b.label, b.Peer, b.Tag) {
		transfer = ms.postSend(l, b, false)
	}
	// The request is made after the message has left, so that the peer does not wait for that.
	r := c.job.requests.take()
	r.comm, r.kind, r.instant, r.elements, r.transfer = c, kind, transfer == nil, b.label.code().Number(), transfer
	r.peer, r.tag, r.count = int32(b.Peer), int32(b.Tag), len(b.Bytes)
	if transfer != nil {
		c.requests++
		l.Waits.AddUnattended(transfer.Urgent())
	} else if kind == status.Irecv {
		r.setStatus(fromNoRank)
	}
	return r
}

// batchLength is how many requests are allocated together, since one allocation takes longer than sending a short message.
// They take just under 1 KiB. One that the program keeps also keeps the others, but a finished one holds no buffer.
const batchLength = 21

// A batch hands out values that have never been used.
type batch[T any] struct {
	values *[batchLength]T
	unused int
}

func (b *batch[T]) take() *T {
	if b.unused == 0 {
		b.values, b.unused = new([batchLength]T), batchLength
	}
	b.unused--
	return &b.values[batchLength-1-b.unused]
}

// collect reports whether the call has finished. It ends a send or a receive whose transfer has.
func (r *Request) collect(l *message.Locked) bool {
	t := r.transfer
	if t == nil {
		if r.isCollective() && !r.done() {
			r.comm.background.poll()
		}
		return r.isMessage() || r.done()
	}
	if !t.Finished() {
		return false
	}
	var failure *details
	if r.kind == status.Irecv {
		elements, room := t.Wanted()
		s, err := matched(&t.Message, label(elements), room)
		r.setStatus(s)
		if err != nil {
			failure = &details{err: r.comm.Explain(status.Irecv, err)}
		}
	}
	l.Free(t)
	r.end(l, failure)
	return true
}

// poll is collect after moving the traffic that the call needs.
func (r *Request) poll(l *message.Locked) bool {
	if r.transfer != nil {
		l.Move(r.transfer)
	}
	return r.collect(l)
}

// awaited returns what an unfinished call waits for. The caller holds the engine's lock.
func (r *Request) awaited() wait.Awaited {
	if r.transfer == nil {
		return wait.Awaited{Rank: message.Any}
	}
	return r.transfer.Awaited()
}

// end ends a send or a receive. failure is nil, or holds an error that has been through Explain.
func (r *Request) end(l *message.Locked, failure *details) {
	r.comm.requests--
	l.Waits.RemoveUnattended()
	r.details, r.transfer = failure, nil
}

// abandon ends a send or a receive that has not been carried out.
func (r *Request) abandon(l *message.Locked, failure *details) {
	if r.kind == status.Irecv {
		r.setStatus(Status{})
	}
	r.end(l, failure)
}

// awaitWork returns once a request that is not a message has finished.
func (r *Request) awaitWork() {
	if r.isCollective() {
		r.comm.background.await(r)
	} else {
		<-r.details.device.done
	}
}

// fail ends the call with a permanent error, unless it has finished.
func (r *Request) fail(err error) {
	if !r.isMessage() {
		r.awaitWork() // it has finished, or is about to fail too
		return
	}
	l := r.comm.job.engine.Lock()
	defer l.Unlock()
	if r.transfer != nil {
		r.abandon(l, &details{err: r.comm.Explain(r.kind, err)})
	}
}

func (r *Request) valid() bool { return r != nil && r.comm != nil }

// Test reports whether the call has finished and, if so, how.
func (r *Request) Test() (bool, Status, error) {
	if !r.valid() {
		return true, Status{}, errNilRequest
	}
	if !r.done() {
		done, err := r.test()
		if err != nil {
			r.fail(err)
		} else if !done {
			return false, Status{}, nil
		}
	}
	s, err := r.result()
	return true, s, err
}

func (r *Request) test() (done bool, err error) {
	c, engine := r.comm, r.comm.job.engine
	if err := c.checkOpen(); err != nil {
		return false, err
	}
	l := engine.Lock()
	if r.poll(l) {
		l.Unlock()
		return true, nil
	}
	about, peer := c.slot.Waiting(r.call()), r.awaited().Rank
	// For other requests, the status page already shows the waits of the goroutine that does the work.
	if r.isMessage() && l.Err() == nil {
		err = l.Waits.RecordPoll(&about, peer)
	}
	inGoroutine := r.isCollective() && c.background.hasGoroutine()
	l.Unlock()
	if inGoroutine {
		wait.GiveWay()
	}
	err = engine.Waits.EndPoll(&about.Call, peer, err)
	return r.done(), err
}

// Wait returns the call's result or, if ctx ends first, an error that leaves the request as it is.
func (r *Request) Wait(ctx context.Context) (Status, error) {
	if !r.valid() {
		return Status{}, errNilRequest
	}
	if r.isCollective() {
		r.comm.background.noteWait(r)
	}
	switch {
	case r.done():
	case !r.isMessage() && ctx.Done() == nil:
		span := r.comm.tracer.beginCall(&r.details.call, profile.Waiting)
		r.awaitWork()
		r.comm.tracer.end(span, r.comm.tracer.awaitedBy(r), "")
	default:
		set := waitSet{requests: []*Request{r}, count: 1}
		if _, err := set.wait(ctx); err != nil {
			described, _ := r.describe()
			return Status{}, r.comm.ExplainAs(described.Name(), err)
		}
	}
	return r.result()
}

// Cancel ends a receive that no message has matched, and reports whether it did.
func (r *Request) Cancel() bool {
	if !r.valid() {
		return false
	}
	if !r.isMessage() {
		device := r.details.device
		return device != nil && device.withdraw != nil && !r.done() && device.withdraw()
	}
	j := r.comm.job
	l := j.engine.Lock()
	canceled := r.transfer != nil && l.Cancel(r.transfer)
	if canceled {
		if j.canceled == nil {
			j.canceled = &details{err: j.world.Explain(status.Irecv, ErrCanceled)}
		}
		r.abandon(l, j.canceled)
	}
	l.Unlock()
	return canceled
}

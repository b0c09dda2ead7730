package core

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/status"
)

// ErrCanceled is the cause of the error from a receive that the program has cancelled.
var ErrCanceled = errors.New("the request was cancelled")

var errNilRequest = call.Invalidf("collective: the request is nil, or did not come from a non-blocking call")

// A Request is a non-blocking call. It is safe for concurrent use. It has no exported field,
// because collective.Request is defined as this type.
type Request struct {
	comm *Comm
	call status.Call // its Seq is not 0 for a collective, which the communicator's background carries out
	work *deviceWork // for a message that package gpu carries out, and otherwise nil

	// transfer is that of an Isend or an Irecv, until the program has seen it finish. The engine's lock guards it.
	transfer *message.Request

	instant  bool        // it finished in the call that started it, which then need not pay for setting finished
	finished atomic.Bool // set after status and err
	status   Status
	err      error
}

func (r *Request) done() bool { return r.instant || r.finished.Load() }

// A deviceWork is the part of a request that only those from NewRequest need. The others allocate less without it.
type deviceWork struct {
	done     chan struct{} // closed once it has finished
	withdraw func() bool   // implements Cancel; may be nil
}

// NewRequest returns a request for work that a goroutine of the library does. That goroutine ends it by calling
// finish, with an error that has been through Explain.
func (c *Comm) NewRequest(call status.Call) (r *Request, finish func(Status, error)) {
	r = &Request{comm: c, call: call, work: &deviceWork{done: make(chan struct{})}}
	return r, func(s Status, err error) {
		r.status, r.err = s, err
		r.finished.Store(true)
		close(r.work.done)
		l := c.job.engine.Lock()
		defer l.Unlock()
		l.Waits.Moved()
	}
}

// CancelWith sets what Cancel does for a request from NewRequest. Call it before the program gets the request.
// If withdraw reports true, it must have finished the request.
func (r *Request) CancelWith(withdraw func() bool) { r.work.withdraw = withdraw }

// isMessage reports whether r is an Isend or an Irecv on the host.
func (r *Request) isMessage() bool { return r.call.Seq == 0 && r.work == nil }

// Post begins an Isend or an Irecv.
func (c *Comm) Post(kind status.Kind, b *Buffer) (r *Request, err error) {
	if err = c.checkOpen(); err == nil {
		err = c.messenger.check(b, kind == status.Irecv)
	}
	if err != nil {
		return nil, c.Explain(kind, err)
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
	r := c.job.newRequest()
	r.comm, r.transfer, r.instant = c, transfer, transfer == nil
	ms.fillCall(&r.call, kind, b)
	if transfer != nil {
		c.requests++
		l.Waits.AddUnattended(1)
	} else if kind == status.Irecv {
		r.status = fromNoRank
	}
	return r
}

// requestsAtOnce is how many requests are allocated together. One allocation takes longer than sending a short message.
// A request that the program keeps also keeps the others from being collected, but a finished one holds no buffer.
const requestsAtOnce = 16

// newRequest returns a request that has never been used. The caller holds the engine's lock.
func (j *job) newRequest() *Request {
	if j.unusedRequests == 0 {
		j.requests, j.unusedRequests = new([requestsAtOnce]Request), requestsAtOnce
	}
	j.unusedRequests--
	return &j.requests[requestsAtOnce-1-j.unusedRequests]
}

// collect reports whether the call has finished. It ends a send or a receive whose transfer has.
func (r *Request) collect(l *message.Locked) bool {
	t := r.transfer
	if t == nil {
		if r.call.Seq != 0 && !r.done() {
			r.comm.background.poll()
		}
		return r.done()
	}
	if !t.Finished() {
		return false
	}
	var err error
	if r.call.Kind == status.Irecv {
		elements, room := t.Wanted()
		if r.status, err = matched(&t.Message, label(elements), room); err != nil {
			err = r.comm.Explain(status.Irecv, err)
		}
	}
	l.Free(t)
	r.end(l, err)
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

// end ends a send or a receive, with an error that has been through Explain.
func (r *Request) end(l *message.Locked, err error) {
	r.comm.requests--
	l.Waits.AddUnattended(-1)
	r.err, r.transfer = err, nil
	r.finished.Store(true)
}

// awaitWork returns once a request that is not a message has finished.
func (r *Request) awaitWork() {
	if r.work != nil {
		<-r.work.done
	} else {
		r.comm.background.await(r)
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
		r.end(l, r.comm.Explain(r.call.Kind, err))
	}
}

func (r *Request) valid() bool { return r != nil && r.comm != nil }

// Test reports whether the call has finished and, if so, how.
func (r *Request) Test() (bool, Status, error) {
	if !r.valid() {
		return true, Status{}, errNilRequest
	}
	if !r.done() {
		if err := r.test(); err != nil {
			r.fail(err)
		}
	}
	if !r.done() {
		return false, Status{}, nil
	}
	return true, r.status, r.err
}

func (r *Request) test() error {
	c, engine := r.comm, r.comm.job.engine
	if err := c.checkOpen(); err != nil {
		return err
	}
	l := engine.Lock()
	done, peer := r.poll(l), r.awaited().Rank
	var err error
	// For other requests, the status page already shows the waits of the goroutine that does the work.
	if !done && r.isMessage() && l.Err() == nil {
		err = l.Waits.RecordPoll(new(c.slot.Waiting(r.call)), peer)
	}
	inGoroutine := r.call.Seq != 0 && c.background.hasGoroutine()
	l.Unlock()
	if done {
		return nil
	}
	if inGoroutine {
		wait.GiveWay()
	}
	return engine.Waits.EndPoll(&r.call, peer, err)
}

// Wait returns the call's result or, if ctx ends first, an error that leaves the request as it is.
func (r *Request) Wait(ctx context.Context) (Status, error) { return r.wait(ctx, nil) }

// wait is Wait for a caller that will wait for the requests in next afterwards.
func (r *Request) wait(ctx context.Context, next []*Request) (Status, error) {
	if !r.valid() {
		return Status{}, errNilRequest
	}
	if r.call.Seq != 0 {
		r.comm.background.noteWait(r)
	}
	switch {
	case r.done():
	case !r.isMessage() && ctx.Done() == nil:
		span := r.comm.tracer.beginCall(&r.call, profile.Waiting)
		r.awaitWork()
		r.comm.tracer.end(span, r.comm.tracer.awaitedBy(r), "")
	default:
		set := waitSet{requests: []*Request{r}, count: 1, next: next}
		if _, err := set.wait(ctx); err != nil {
			return Status{}, r.comm.ExplainAs(r.call.Name(), err)
		}
	}
	return r.status, r.err
}

// Cancel ends a receive that no message has matched, and reports whether it did.
func (r *Request) Cancel() bool {
	if !r.valid() {
		return false
	}
	if !r.isMessage() {
		return r.work != nil && r.work.withdraw != nil && !r.finished.Load() && r.work.withdraw()
	}
	l := r.comm.job.engine.Lock()
	canceled := r.transfer != nil && l.Cancel(r.transfer)
	if canceled {
		r.end(l, r.comm.job.canceled())
	}
	l.Unlock()
	return canceled
}

package core

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/liveness"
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

	// These are for an Isend or an Irecv, whose work is done by whoever waits for it.
	mu       sync.Mutex // guards transfer, until it has finished
	transfer *message.Request
	elements label
	room     int // the bytes in its buffer

	finished atomic.Bool // set after status and err
	status   Status
	err      error
}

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
		c.job.engine.Waits.Moved()
	}
}

// CancelWith sets what Cancel does for a request from NewRequest. Call it before the program gets the request.
// If withdraw reports true, it must have finished the request.
func (r *Request) CancelWith(withdraw func() bool) { r.work.withdraw = withdraw }

// isMessage reports whether r is an Isend or an Irecv on the host.
func (r *Request) isMessage() bool { return r.call.Seq == 0 && r.work == nil }

// Post begins an Isend or an Irecv.
func (c *Comm) Post(kind status.Kind, b *Buffer) (r *Request, err error) {
	if err = c.enterCall(); err == nil {
		if err = c.messenger.check(b, kind == status.Irecv); err == nil {
			span := c.tracer.beginMessage(kind, len(b.Bytes), b.Peer, b.Tag)
			r = c.post(kind, b)
			c.tracer.end(span, profile.NoRank, "")
		}
		c.exitCall()
	}
	return r, c.Explain(kind, err)
}

func (c *Comm) post(kind status.Kind, b *Buffer) *Request {
	ms := &c.messenger
	var transfer *message.Request
	if kind == status.Irecv {
		transfer = ms.postRecv(b)
	} else if b.Peer != NoRank && !ms.sendNow(b.Bytes, b.label, b.Peer, b.Tag) {
		transfer = ms.postSend(b, false)
	}
	// The request is made after the message has left, so that the peer does not wait for that.
	r := &Request{comm: c, call: ms.callFor(kind, b), transfer: transfer, elements: b.label, room: len(b.Bytes)}
	if transfer != nil {
		c.requests.Add(1)
		c.job.engine.Waits.AddUnattended(1)
		return r
	}
	if kind == status.Irecv {
		r.status = fromNoRank
	}
	r.finished.Store(true)
	return r
}

// finish ends a send or a receive. The caller holds r.mu.
func (r *Request) finish(m *message.Message, err error) {
	if err == nil && r.call.Kind == status.Irecv {
		r.status, err = matched(m, r.elements, r.room)
	}
	r.end(r.comm.Explain(r.call.Kind, err))
}

// end is the last step of finish, for an error that has been through Explain.
func (r *Request) end(err error) {
	r.comm.requests.Add(-1)
	r.comm.job.engine.Waits.AddUnattended(-1)
	r.err, r.transfer = err, nil
	r.finished.Store(true)
}

// poll reports whether the call has finished, and if not what it awaits. The caller must have entered a
// communicator of its job, which keeps the engine open.
func (r *Request) poll(scope message.Scope) (done bool, awaited wait.Awaited) {
	if !r.isMessage() {
		if r.call.Seq != 0 && !r.finished.Load() {
			r.comm.background.startGoroutine()
		}
		return r.finished.Load(), wait.Awaited{Rank: message.Any}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished.Load() {
		return true, awaited
	}
	var m message.Message
	done, awaited = r.comm.job.engine.Poll(r.transfer, &m, scope)
	if done {
		r.finish(&m, nil)
	}
	return done, awaited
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
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.finished.Load() {
		r.finish(nil, err)
	}
}

func (r *Request) valid() bool { return r != nil && r.comm != nil }

// Test reports whether the call has finished and, if so, how.
func (r *Request) Test() (bool, Status, error) {
	if !r.valid() {
		return true, Status{}, errNilRequest
	}
	if !r.finished.Load() {
		if err := r.test(); err != nil {
			r.fail(err)
		}
	}
	if !r.finished.Load() {
		return false, Status{}, nil
	}
	return true, r.status, r.err
}

func (r *Request) test() error {
	c := r.comm
	if err := c.enterCall(); err != nil {
		return err
	}
	defer c.exitCall()
	done, awaited := r.poll(message.AllPeers)
	switch {
	case done:
	case !r.isMessage(): // the status page already shows the waits of the goroutine that does the work
		c.job.engine.Waits.YieldIfOversubscribed()
	default:
		return c.job.engine.Waits.Polled(new(c.slot.Waiting(r.call)), awaited.Rank)
	}
	return nil
}

// Wait returns the call's result or, if ctx ends first, an error that leaves the request as it is.
func (r *Request) Wait(ctx context.Context) (Status, error) {
	if !r.valid() {
		return Status{}, errNilRequest
	}
	if r.call.Seq != 0 {
		r.comm.background.noteWait(r)
	}
	switch {
	case r.finished.Load():
	case !r.isMessage() && ctx.Done() == nil:
		span := r.comm.tracer.beginCall(&r.call, profile.Waiting)
		r.awaitWork()
		r.comm.tracer.end(span, r.comm.tracer.awaitedBy(r), "")
	default:
		if _, err := waitForOne(ctx, r); err != nil {
			return Status{}, r.comm.ExplainAs(r.call.Name(), err)
		}
	}
	return r.status, r.err
}

// WaitAny returns the index and the result of the first request that has finished. nil entries are skipped;
// if all are, the index is -1.
func WaitAny(requests []*Request) (int, Status, error) {
	var common *job
	for i, r := range requests {
		switch {
		case r == nil:
		case !r.valid():
			return i, Status{}, errNilRequest
		case common != nil && common != r.comm.job:
			return -1, Status{}, call.Invalidf("collective: WaitAny: the requests are not all this rank's")
		default:
			common = r.comm.job
		}
	}
	if common == nil {
		return -1, Status{}, call.Invalidf("collective: WaitAny: there is no request to wait for")
	}
	i, _ := waitForOne(context.Background(), requests...)
	return i, requests[i].status, requests[i].err
}

// waitForOne waits until one of the requests has finished, and returns its index. They must be of one job, and at least
// one must not be nil. An error is always ctx's: if the job fails, the first request finishes with that error instead.
func waitForOne(ctx context.Context, requests ...*Request) (index int, err error) {
	first, count := -1, 0
	for i, r := range requests {
		if r == nil {
			continue
		}
		count++
		if count == 1 {
			first = i
		}
	}
	r := requests[first]
	if r.finished.Load() {
		return first, nil
	}
	// Entering any communicator keeps the engine open. The requests may be of different ones, so this enters the world.
	world := r.comm.job.world
	if err := world.enterCall(); err != nil {
		r.fail(err)
		return first, nil
	}
	span, done := world.tracer.beginCall(&r.call, profile.Waiting), false
	if count == 1 { // most waits of a WaitAll end here
		done, _ = r.poll(message.OwnPeer)
	}
	index = first
	if !done {
		index, err = pollUntilOne(ctx, requests, first, count)
	}
	if world.tracer.enabled() {
		finished := requests[max(index, first)]
		world.tracer.end(span, finished.comm.tracer.awaitedBy(finished), "")
	}
	world.exitCall()
	return index, err
}

// fewRequests is the number up to which each request of a wait moves its own traffic. That stops at the request's
// message, where Progress would go on to the next one and copy it aside. With more, one Progress for all costs less.
const fewRequests = 4

// pollUntilOne is the slow part of waitForOne. count of the requests are not nil, and first is the index of the first.
func pollUntilOne(ctx context.Context, requests []*Request, first, count int) (index int, _ error) {
	r := requests[first]
	engine := r.comm.job.engine
	w := engine.Waits.Waiter(r.comm.slot.Waiting(r.call))
	_, w.HasDeadline = ctx.Deadline()
	scope := message.OwnPeer
	var stopWaking chan struct{} // nil until the wait is about to sleep
	defer func() {
		if stopWaking != nil {
			close(stopWaking)
		}
	}()
	for {
		if count > fewRequests {
			engine.Progress()
			scope = message.NoPeers
		}
		i, awaited := pollAll(requests, scope)
		if i >= 0 || ctx.Err() != nil {
			w.End()
			if i >= 0 {
				return i, nil
			}
			return -1, message.Cause(ctx)
		}
		if count > 1 {
			awaited = wait.Awaited{Rank: message.Any}
		}
		if w.WillSleep() && stopWaking == nil && ctx.Done() != nil {
			stopWaking = make(chan struct{})
			go wakeOnContext(ctx, stopWaking, engine)
		}
		if err := w.PauseFor(awaited); err != nil {
			r.fail(err)
			return first, nil
		}
	}
}

// pollAll returns the index of the first request that has finished, or -1 and what the last one awaits.
func pollAll(requests []*Request, scope message.Scope) (index int, awaited wait.Awaited) {
	for i, r := range requests {
		if r == nil {
			continue
		}
		var done bool
		done, awaited = r.poll(scope)
		if done {
			return i, awaited
		}
	}
	return -1, awaited
}

// wakeOnContext wakes the engine's waits when ctx ends, unless stop is closed first.
func wakeOnContext(ctx context.Context, stop <-chan struct{}, engine *message.Engine) {
	if liveness.AwaitContext(ctx, stop) {
		engine.WakeAll()
	}
}

// Cancel ends a receive that no message has matched, and reports whether it did.
func (r *Request) Cancel() bool {
	if !r.valid() {
		return false
	}
	if !r.isMessage() {
		return r.work != nil && r.work.withdraw != nil && !r.finished.Load() && r.work.withdraw()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished.Load() || !r.comm.job.engine.Cancel(r.transfer) {
		return false
	}
	r.end(r.comm.job.canceled())
	return true
}

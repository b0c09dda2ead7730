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
	comm  *Comm
	about status.Waiting

	// These are for a request that a goroutine of the library carries out, such as a non-blocking collective.
	done     chan struct{} // closed once it has finished
	withdraw func() bool   // implements Cancel; may be nil

	// These are for an Isend or an Irecv, whose work is done by whoever waits for it. Its done is nil.
	mu       sync.Mutex // guards these, until it has finished
	transfer *message.Request
	buffer   Buffer

	finished atomic.Bool // set after status and err
	status   Status
	err      error
}

// NewRequest returns a request for work that a goroutine of the library does. That goroutine ends it by calling
// finish, with an error that has been through Explain.
func (c *Comm) NewRequest(call status.Call) (r *Request, finish func(Status, error)) {
	r = &Request{comm: c, about: c.slot.Waiting(call), done: make(chan struct{})}
	return r, func(s Status, err error) {
		r.status, r.err = s, err
		r.finished.Store(true)
		close(r.done)
		c.job.engine.Waits.Moved()
	}
}

// CancelWith sets what Cancel does for a request from NewRequest. Call it before the program gets the request.
// If withdraw reports true, it must have finished the request.
func (r *Request) CancelWith(withdraw func() bool) { r.withdraw = withdraw }

// Post begins an Isend or an Irecv.
func (c *Comm) Post(kind status.Kind, b *Buffer) (*Request, error) {
	if err := c.enterCall(); err != nil {
		return nil, c.Explain(kind, err)
	}
	defer c.exitCall()
	if err := c.messenger.check(b, kind == status.Irecv); err != nil {
		return nil, c.Explain(kind, err)
	}
	defer c.tracer.end(c.tracer.beginMessage(kind, len(b.Bytes), b.Peer, b.Tag), profile.NoRank, "")
	r := &Request{comm: c, about: c.messenger.describe(kind, b), buffer: *b}
	if kind == status.Irecv {
		r.transfer = c.messenger.postRecv(b)
	} else {
		r.transfer = c.messenger.postSend(b, false)
	}
	if r.transfer == nil {
		r.finish(new(message.Message), nil)
		return r, nil
	}
	c.requests.Add(1)
	c.job.engine.Waits.AddUnattended(1)
	return r, nil
}

// finish ends a send or a receive. The caller holds r.mu, unless the program does not have r yet.
func (r *Request) finish(m *message.Message, err error) {
	if r.transfer != nil {
		r.comm.requests.Add(-1)
		r.comm.job.engine.Waits.AddUnattended(-1)
	}
	if err == nil && r.about.Call.Kind == status.Irecv {
		r.status, err = received(&r.buffer, m)
	}
	r.err, r.transfer, r.buffer = r.comm.Explain(r.about.Call.Kind, err), nil, Buffer{}
	r.finished.Store(true)
}

// poll reports whether the call has finished, and if not what it awaits. The caller must have entered a
// communicator of its job, which keeps the engine open.
func (r *Request) poll(scope message.Scope) (done bool, awaited wait.Awaited) {
	if r.done != nil {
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

// fail ends the call with a permanent error, unless it has finished.
func (r *Request) fail(err error) {
	if r.done != nil {
		<-r.done // it has finished, or is about to fail too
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
	case r.done != nil: // the status page already shows the waits of the goroutine that does the work
		c.job.engine.Waits.YieldIfOversubscribed()
	default:
		return c.job.engine.Waits.Polled(&r.about, awaited.Rank)
	}
	return nil
}

// Wait returns the call's result or, if ctx ends first, an error that leaves the request as it is.
func (r *Request) Wait(ctx context.Context) (Status, error) {
	switch {
	case !r.valid():
		return Status{}, errNilRequest
	case r.finished.Load():
	case r.done != nil && ctx.Done() == nil:
		span := r.comm.tracer.beginCall(&r.about.Call, profile.Waiting)
		<-r.done
		r.comm.tracer.end(span, r.comm.tracer.awaitedBy(r), "")
	default:
		if _, err := waitForOne(ctx, r); err != nil {
			return Status{}, r.comm.ExplainAs(r.about.Call.Name(), err)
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
func waitForOne(ctx context.Context, requests ...*Request) (index int, _ error) {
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
	world, engine := r.comm.job.world, r.comm.job.engine
	if err := world.enterCall(); err != nil {
		r.fail(err)
		return first, nil
	}
	defer world.exitCall()
	if world.tracer.enabled() {
		span := world.tracer.beginCall(&r.about.Call, profile.Waiting)
		defer func() {
			finished := requests[max(index, first)]
			world.tracer.end(span, finished.comm.tracer.awaitedBy(finished), "")
		}()
	}

	w := engine.Waits.Waiter(r.about)
	_, w.HasDeadline = ctx.Deadline()
	scope := message.OwnPeer
	var stopWaking chan struct{} // nil until the wait is about to sleep
	defer func() {
		if stopWaking != nil {
			close(stopWaking)
		}
	}()
	for {
		if count > 1 {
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
	if r.done != nil {
		return r.withdraw != nil && !r.finished.Load() && r.withdraw()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished.Load() || !r.comm.job.engine.Cancel(r.transfer) {
		return false
	}
	r.finish(nil, ErrCanceled)
	return true
}

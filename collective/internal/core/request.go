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
	done  chan struct{} // closed by the goroutine that finishes it; nil if whoever waits does the work
	// withdraw is the Cancel of a request with a done, or nil.
	withdraw func() bool

	mu       sync.Mutex // guards what follows, until finished
	transfer *message.Request
	buffer   Buffer

	finished atomic.Bool // set after status and err
	status   Status
	err      error
}

// NewRequest returns a request that a goroutine of the library ends by calling finish, with an error that is explained already.
func (c *Comm) NewRequest(call status.Call) (r *Request, finish func(Status, error)) {
	r = &Request{comm: c, about: c.slot.Waiting(call), done: make(chan struct{})}
	return r, func(s Status, err error) {
		r.status, r.err = s, err
		r.finished.Store(true)
		close(r.done)
		c.job.engine.Waits.Moved()
	}
}

// CancelWith gives a request from NewRequest, which the program does not have yet, its Cancel.
// If withdraw reports true, it has finished the request.
func (r *Request) CancelWith(withdraw func() bool) { r.withdraw = withdraw }

// Post begins an Isend or an Irecv.
func (c *Comm) Post(kind status.Kind, b *Buffer) (*Request, error) {
	if err := c.share(); err != nil {
		return nil, c.Explain(kind, err)
	}
	defer c.unshare()
	if err := c.check(b, kind == status.Irecv); err != nil {
		return nil, c.Explain(kind, err)
	}
	defer c.end(c.beginMessage(kind, len(b.Bytes), b.Peer, b.Tag), profile.Nobody, "")
	r := &Request{comm: c, about: c.describe(kind, b), buffer: *b}
	if kind == status.Irecv {
		r.transfer = c.postRecv(b)
	} else {
		r.transfer = c.postSend(b, false)
	}
	if r.transfer == nil {
		r.finish(new(message.Message), nil)
		return r, nil
	}
	c.requests.Add(1)
	c.job.engine.Waits.AddUnattended(1)
	return r, nil
}

// finish ends a send or a receive, under the lock.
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

// poll reports whether the call has finished, and if not what it awaits. The caller must share a communicator of its job.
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
	if done, awaited = r.comm.job.engine.Poll(r.transfer, &m, scope); done {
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
	if err := c.share(); err != nil {
		return err
	}
	defer c.unshare()
	switch done, awaited := r.poll(message.AllPeers); {
	case done:
	case r.done != nil: // its goroutine's own waits are shown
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
		span := r.comm.beginDescribed(&r.about.Call, profile.Waiting)
		<-r.done
		r.comm.end(span, r.awaited(), "")
	default:
		if _, err := first(ctx, r); err != nil {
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
	i, _ := first(context.Background(), requests...)
	return i, requests[i].status, requests[i].err
}

// first waits until one of some requests of a job has finished, and returns its index. Its error is only ever that of ctx.
func first(ctx context.Context, requests ...*Request) (index int, _ error) {
	oldest, count := -1, 0
	for i, r := range requests {
		if r == nil {
			continue
		}
		if count++; count == 1 {
			oldest = i
		}
	}
	r := requests[oldest]
	if r.finished.Load() {
		return oldest, nil
	}
	// Any communicator keeps the engine open, and this one is open as long as any is.
	world, engine := r.comm.job.world, r.comm.job.engine
	if err := world.share(); err != nil {
		r.fail(err)
		return oldest, nil
	}
	defer world.unshare()
	if world.recorder != nil {
		span := world.beginDescribed(&r.about.Call, profile.Waiting)
		defer func() { world.end(span, requests[max(index, oldest)].awaited(), "") }()
	}

	w := engine.Waits.Waiter(r.about)
	_, w.HasDeadline = ctx.Deadline()
	scope, relayed := message.OwnPeer, ctx.Done() == nil
	var over chan struct{}
	defer func() {
		if over != nil {
			close(over)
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
		if !relayed && w.WillSleep() {
			relayed, over = true, make(chan struct{})
			go wakeOnContext(ctx, over, engine)
		}
		if err := w.PauseFor(awaited); err != nil {
			r.fail(err)
			return oldest, nil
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
		if done, awaited = r.poll(scope); done {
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

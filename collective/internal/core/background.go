package core

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/profile"
)

// atOnce is the most time between the start of a call and its Wait for which a goroutine is not worth waking.
const atOnce = 5 * time.Microsecond

// A background runs a communicator's non-blocking collectives in order. A goroutine that waits for one runs it, and
// those before it. They get a goroutine of their own only if the program does something else first. The scheduler's
// alarm takes a while to find that out, so after such a call the next gets its goroutine from the start.
type background struct {
	queue *Queue
	task  wait.Task

	// These are the number of the latest call that had a goroutine from its start, and the time of that start.
	handedOver   atomic.Uint64
	handedOverAt atomic.Int64

	mu       sync.Mutex // guards what follows; the engine's lock must not be taken while it is held
	changed  sync.Cond  // a call has finished
	pending  []*backgroundCall
	spare    []*backgroundCall
	running  bool // some goroutine is carrying out the calls
	overlaps bool // the program did not wait at once for the last call
}

type backgroundCall struct {
	QueuedCall
	request *Request
}

func newBackground(c *Comm) (*background, error) {
	q, err := newQueue(c, c.layout, true)
	if err != nil {
		return nil, err
	}
	c.group.AddSibling(q.Runner.Group)
	EnsureBackgroundThread()
	b := &background{queue: q}
	b.task.Start, b.changed.L = b.startGoroutine, &b.mu
	return b, nil
}

// Start begins a non-blocking collective.
func (c *Comm) Start(op *Collective) (r *Request, err error) {
	var checked plan
	err = c.runChecked(op, c.runner, &checked, func(*profile.Outcome) (err error) {
		if c.background == nil {
			if c.background, err = newBackground(c); err != nil {
				return err
			}
		}
		r = &Request{comm: c, call: checked.label.Call(c.seq)}
		c.background.add(op, &checked, r)
		return nil
	})
	return r, err
}

func (b *background) add(op *Collective, checked *plan, r *Request) {
	b.mu.Lock()
	if len(b.spare) == 0 {
		b.spare = append(b.spare, new(backgroundCall))
	}
	last := len(b.spare) - 1
	call := b.spare[last]
	call.op, call.plan, call.request = *op, *checked, r
	b.queue.admit(&call.QueuedCall)
	b.spare, b.pending = b.spare[:last], append(b.pending, call)
	overlaps := b.overlaps
	b.mu.Unlock()
	if overlaps {
		b.startGoroutine()
		b.handedOverAt.Store(int64(wait.Now()))
		b.handedOver.Store(r.call.Seq)
	} else {
		b.queue.Engine().Waits.Postpone(&b.task)
	}
}

// startGoroutine leaves the pending calls to a goroutine, unless one is carrying them out already.
func (b *background) startGoroutine() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running || len(b.pending) == 0 {
		return
	}
	b.running, b.overlaps = true, true
	go func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		for len(b.pending) > 0 {
			b.runFirst()
		}
		b.running = false
	}()
}

// noteWait records that the program has begun to wait for one of the calls.
func (b *background) noteWait(r *Request) {
	if b.handedOver.Load() == r.call.Seq {
		b.handedOver.Store(0)
		overlapped := wait.Now()-time.Duration(b.handedOverAt.Load()) > atOnce
		b.mu.Lock()
		defer b.mu.Unlock()
		b.overlaps = overlapped
	}
}

// await returns once one of the calls has finished.
func (b *background) await(r *Request) {
	b.mu.Lock()
	for !r.finished.Load() {
		if b.running {
			b.changed.Wait()
			continue
		}
		b.running = true
		b.runFirst()
		b.running = false
	}
	left := !b.running && len(b.pending) > 0
	b.mu.Unlock()
	if left {
		b.queue.Engine().Waits.Postpone(&b.task)
	}
}

// runFirst carries out the oldest pending call, and releases the lock meanwhile.
func (b *background) runFirst() {
	call, c := b.pending[0], b.queue.comm
	if len(b.pending) == 1 {
		b.pending = b.pending[:0] // which keeps its room for the next call
	} else {
		b.pending = b.pending[1:]
	}
	b.mu.Unlock()
	call.request.err = c.Explain(call.op.Kind, call.runInBackground(nil))
	call.request.finished.Store(true)
	c.job.engine.Waits.Moved()
	call.op, call.request = Collective{}, nil // so that the program's buffers can be collected
	b.mu.Lock()
	b.spare = append(b.spare, call)
	b.changed.Broadcast()
}

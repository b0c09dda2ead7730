package core

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/profile"
)

// atOnce is the most time between the start of a call and its Wait for which a goroutine is not worth waking.
const atOnce = 5 * time.Microsecond

// A background runs a communicator's non-blocking collectives in order. A goroutine that waits for one runs it, and
// those before it. They get a goroutine of their own only if the program does something else first. The scheduler's
// alarm takes a while to find that out, so after such a call the next gets its goroutine from the start.
//
// A call of one step in the window needs less, if no other is pending. It is posted as it starts, and then no rank
// depends on this one. So it needs neither a goroutine nor the alarm, until a test has found it unfinished or the rank
// has stalled in another call. The cause of that stall may be a mismatch, which only a wait for this call can find.
type background struct {
	queue  *Queue
	task   wait.Task
	thread sync.Once // calls EnsureBackgroundThread, which takes too long for a program that has no use for it

	// These are the number of the latest call that had a goroutine from its start, and the time of that start.
	handedOver   atomic.Uint64
	handedOverAt time.Duration

	// The engine's lock guards handedOverAt and what follows. A short call has no time for a second lock.
	lock     engineLock
	changed  sync.Cond // a call has finished
	pending  []*backgroundCall
	spare    []*backgroundCall
	running  bool // some goroutine is carrying out the calls
	starting bool // a goroutine has been started for them, and has not run yet
	overlaps bool // the program did not wait at once for the last call
}

// An engineLock is the engine's lock as a sync.Locker.
type engineLock struct{ *message.Locked }

func (l engineLock) Lock() { (*message.Engine)(l.Locked).Lock() }

type backgroundCall struct {
	plan     plan
	root     int
	dst, src []byte
	request  *Request
	posted   bool // its first half has run; only the oldest pending call can be so
}

func newBackground(c *Comm) (*background, error) {
	q, err := newQueue(c, c.layout, true)
	if err != nil {
		return nil, err
	}
	c.group.AddSibling(q.Runner.Group)
	b := &background{queue: q, lock: engineLock{(*message.Locked)(q.Engine())}}
	b.task.Start, b.changed.L = b.startGoroutine, b.lock
	b.lock.Lock()
	defer b.lock.Unlock()
	b.lock.Waits.StartOnStall(&b.task)
	return b, nil
}

// Start begins a non-blocking collective.
func (c *Comm) Start(op *Collective) (r *Request, err error) {
	if err = c.enterCollective(); err == nil {
		r, err = c.start(op)
		c.exitCollective()
	}
	return r, c.Explain(op.Kind, err)
}

func (c *Comm) start(op *Collective) (r *Request, err error) {
	p, err := c.plan(op)
	if err != nil {
		return nil, err
	}
	c.begin(p.label)
	span := c.tracer.beginCollective(p, c.seq, 0)
	if c.background == nil {
		c.background, err = newBackground(c)
	}
	if err == nil {
		r = c.background.add(op, p)
	}
	c.tracer.end(span, profile.NoRank, "")
	return r, err
}

func (b *background) add(op *Collective, p *plan) *Request {
	c := b.queue.comm
	b.lock.Lock()
	defer b.lock.Unlock()
	// A profile needs a wait in the background, to say which rank was late.
	posted := len(b.pending) == 0 && p.work.OneStep() && b.lock.Err() == nil && !c.tracer.enabled()
	if posted {
		b.queue.Runner.Group.Begin(c.seq, p.label)
		b.queue.Runner.Post(&p.work, op.Root, op.Dst, op.Src)
	}
	r := c.job.requests.take()
	r.comm, r.details = c, c.job.details.take()
	p.label.Unpack(c.seq, &r.details.call)
	c.requests++
	if len(b.spare) == 0 {
		b.spare = append(b.spare, new(backgroundCall))
	}
	last := len(b.spare) - 1
	call := b.spare[last]
	call.plan, call.root, call.dst, call.src, call.request, call.posted = *p, op.Root, op.Dst, op.Src, r, posted
	b.spare, b.pending = b.spare[:last], append(b.pending, call)
	if posted {
		b.tryFinishPosted()
		return r
	}
	b.thread.Do(EnsureBackgroundThread)
	if b.overlaps {
		b.startGoroutine()
		b.handedOverAt = wait.Now()
		b.handedOver.Store(c.seq)
	} else {
		b.lock.Waits.Postpone(&b.task)
	}
	return r
}

// tryFinishPosted finishes the call that has been posted, if there is one and all ranks have posted it. The caller holds the lock.
func (b *background) tryFinishPosted() {
	if b.running || len(b.pending) == 0 {
		return
	}
	call, runner := b.pending[0], b.queue.Runner
	if call.posted && runner.TryFinish(&call.plan.work, call.root, call.dst, call.src) {
		b.endFirst(runner.Group.End())
	}
}

// poll moves the calls along for a goroutine that will not wait in await. The caller holds the lock.
func (b *background) poll() {
	b.tryFinishPosted()
	if len(b.pending) == 1 && b.pending[0].posted && !b.hasGoroutine() {
		// The next poll will probably finish it. If not, only a goroutine's wait can be woken, or find a mismatch or a deadlock.
		b.lock.Waits.Postpone(&b.task)
	} else {
		b.startGoroutine()
	}
}

// hasGoroutine reports whether another goroutine is carrying out the calls, or is about to. The caller holds the lock.
func (b *background) hasGoroutine() bool { return b.running || b.starting }

// startGoroutine leaves the pending calls to a goroutine, unless one is carrying them out already. The caller holds the lock.
func (b *background) startGoroutine() {
	if b.hasGoroutine() || len(b.pending) == 0 {
		return
	}
	b.thread.Do(EnsureBackgroundThread)
	b.starting, b.overlaps = true, true
	go func() {
		b.lock.Lock()
		defer b.lock.Unlock()
		b.starting = false
		if b.running { // a Wait has come first, and postpones whatever it leaves
			return
		}
		b.running = true
		for len(b.pending) > 0 {
			b.runFirst()
		}
		b.running = false
	}()
}

// noteWait records that the program has begun to wait for one of the calls.
func (b *background) noteWait(r *Request) {
	if b.handedOver.Load() == r.details.call.Seq {
		now := wait.Now()
		b.handedOver.Store(0)
		b.lock.Lock()
		defer b.lock.Unlock()
		b.overlaps = now-b.handedOverAt > atOnce
	}
}

// await returns once one of the calls has finished.
func (b *background) await(r *Request) {
	b.lock.Lock()
	for !r.done() {
		b.advance()
	}
	if !b.running && len(b.pending) > 0 {
		b.lock.Waits.Postpone(&b.task)
	}
	b.lock.Unlock()
}

// close finishes the calls that are left. There are none unless the job has failed, and then they fail at once.
func (b *background) close() {
	b.lock.Lock()
	defer b.lock.Unlock()
	for len(b.pending) > 0 {
		b.advance()
	}
	b.lock.Waits.Forget(&b.task)
}

// advance carries out the oldest pending call, or waits for the goroutine that does.
func (b *background) advance() {
	if b.running {
		b.changed.Wait()
		return
	}
	b.running = true
	b.runFirst()
	b.running = false
}

// runFirst carries out the oldest pending call, and releases the lock meanwhile. The profile gets a second record for it.
func (b *background) runFirst() {
	call, c, g := b.pending[0], b.queue.comm, b.queue.Runner.Group
	r := call.request
	b.lock.Unlock()
	span := c.tracer.beginCollective(&call.plan, r.details.call.Seq, profile.Background)
	err := b.queue.Engine().Err()
	switch {
	case err != nil: // the program may have freed the call's buffers since it met this error
	case call.posted:
		b.queue.Runner.Finish(&call.plan.work, call.root, call.dst, call.src)
		err = g.End()
	default:
		g.Begin(r.details.call.Seq, call.plan.label)
		b.queue.Runner.Run(&call.plan.work, call.root, call.dst, call.src)
		err = g.End()
	}
	c.tracer.end(span, g.TakeAwaited(), call.plan.work.Algorithm)
	b.lock.Lock()
	b.endFirst(err)
}

// endFirst finishes the request of the oldest pending call. The caller holds the lock.
func (b *background) endFirst(err error) {
	call, c := b.pending[0], b.queue.comm
	r := call.request
	r.details.err = c.Explain(r.details.call.Kind, err)
	call.dst, call.src, call.request = nil, nil, nil // so that the program's buffers can be collected
	if len(b.pending) == 1 {
		b.pending = b.pending[:0] // which keeps its room for the next call
	} else {
		b.pending = b.pending[1:]
	}
	b.spare = append(b.spare, call)
	c.requests--
	r.details.finished.Store(true)
	b.lock.Waits.Moved()
	b.changed.Broadcast()
}

package core

import (
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A Queue runs some of a communicator's collectives in order. It has message contexts and a window of its own, so that they
// can go on while the program makes other calls. They are checked and numbered together with the communicator's others.
// Each GPU communicator has a queue, and the non-blocking collectives have one inside a background, which orders them itself.
type Queue struct {
	// Runner chooses the algorithms.
	Runner *algorithm.Runner
	// Perform carries out a call, between the group's Begin and End. It calls Runner, unless package gpu has replaced it.
	Perform func(op *Collective, work *algorithm.Call)

	comm *Comm
	last chan struct{}  // closed when the latest call has finished
	busy sync.WaitGroup // counts the work between Retain and Release
}

// A QueuedCall is a collective that has its place in a queue. It must be run, or the later ones never will be.
type QueuedCall struct {
	queue          *Queue
	op             Collective
	plan           plan
	seq            uint64
	previous, done chan struct{}   // closed when the call before it, and this call, have finished
	outcome        profile.Outcome // once it has run
}

func newQueue(c *Comm, layout *group.Layout, inBackground bool) (*Queue, error) {
	// The communicator's own slot shows the calls of its queues, so this one is on a page that nobody reads.
	page, _ := status.Open(nil, 0) // which cannot fail without a file
	runner, err := c.job.newRunner(layout, page.Slot(c.id, c.layout.Size), inBackground)
	if err != nil {
		return nil, c.group.Abort(err)
	}
	q := &Queue{Runner: runner, comm: c}
	q.Perform = func(op *Collective, work *algorithm.Call) { runner.Run(work, op.Root, op.Dst, op.Src) }
	c.queues = append(c.queues, q)
	return q, nil
}

// EnsureBackgroundThread raises a GOMAXPROCS of 1 to 2. With one thread, a goroutine of the library could take only
// one step in each of the program's time slices.
func EnsureBackgroundThread() {
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
}

// NewQueue returns a queue for a GPU. All ranks call it together. setUp runs as the queue's first collective.
func (c *Comm) NewQueue(setUp func(*Queue) error) (*Queue, error) {
	if err := c.enterCollective(); err != nil {
		return nil, err
	}
	defer c.exitCollective()
	s := call.Signature{Kind: status.Dup, Device: true}
	layout, err := c.divideRanks(s, 0, 0)
	if err != nil {
		return nil, err
	}
	q, err := newQueue(c, layout, false)
	if err != nil {
		return nil, err
	}
	g := q.Runner.Group
	g.Begin(c.seq, s.Label(c.planner.digest))
	g.Record()
	if err := setUp(q); err != nil {
		return nil, g.Abort(err)
	}
	c.group.AddSibling(g) // not earlier, because this one collective has rightly run in both groups
	return q, g.End()
}

// Engine returns what carries the queue's messages. It may be used during a call, and between Retain and Release.
func (q *Queue) Engine() *message.Engine { return q.comm.job.engine }

// Waiter starts a wait in one of the queue's calls, on any goroutine.
func (q *Queue) Waiter(call status.Call) wait.Waiter {
	return q.Engine().Waits.Waiter(q.comm.slot.Waiting(call))
}

// Retain counts a piece of unfinished work, which keeps the communicator open until Release. Call it during a call.
func (q *Queue) Retain() {
	q.busy.Add(1)
	q.comm.queued.Add(1)
}

// Release undoes a Retain. Any goroutine may call it.
func (q *Queue) Release() {
	q.comm.queued.Add(-1)
	q.busy.Done()
}

// Run carries out a collective on the caller's goroutine, after those that are in the queue.
func (q *Queue) Run(op *Collective) error {
	queued := &QueuedCall{op: *op}
	return q.comm.runChecked(op, q.Runner, &queued.plan, func(outcome *profile.Outcome) error {
		q.enqueue(queued)
		err := queued.run(nil)
		*outcome = queued.outcome
		return err
	})
}

// Enqueue checks a collective, and gives it the next place in the queue. Unless it fails, the caller must call [QueuedCall.Run].
func (q *Queue) Enqueue(op *Collective) (*QueuedCall, error) {
	queued := &QueuedCall{op: *op}
	return queued, q.comm.runChecked(op, q.Runner, &queued.plan, func(*profile.Outcome) error {
		q.enqueue(queued)
		return nil
	})
}

func (q *Queue) enqueue(qc *QueuedCall) {
	q.Retain()
	qc.queue, qc.seq, qc.outcome.Awaited = q, q.comm.seq, profile.NoRank
	qc.previous, qc.done = q.last, make(chan struct{})
	q.last = qc.done
	work := &qc.plan.work
	work.Dsts, work.Srcs = slices.Clone(work.Dsts), slices.Clone(work.Srcs) // they are in the communicator's scratch space
}

// Run waits for the earlier calls and then runs the collective. Any goroutine may call it. If the caller could not get
// the buffers ready, it passes the reason as bufferErr. That ends the job, because the peers would wait for ever.
// The profile gets a second record for the call, which leaves out the wait for the earlier ones.
func (qc *QueuedCall) Run(bufferErr error) error {
	if qc.previous != nil {
		<-qc.previous
	}
	tracer := &qc.queue.comm.tracer
	span := tracer.beginCollective(&qc.plan, qc.seq, profile.Background)
	err := qc.run(bufferErr)
	tracer.end(span, qc.outcome.Awaited, qc.outcome.Algorithm)
	return qc.queue.comm.ExplainAs(qc.plan.label.Call(0).Name(), err)
}

func (qc *QueuedCall) run(bufferErr error) error {
	if qc.previous != nil {
		<-qc.previous
	}
	q, g := qc.queue, qc.queue.Runner.Group
	defer close(qc.done)
	defer q.Release()
	g.Begin(qc.seq, qc.plan.label)
	if bufferErr != nil {
		return g.FailCall(g.Call(), bufferErr)
	}
	if err := q.Engine().Err(); err != nil {
		return err
	}
	q.Perform(&qc.op, &qc.plan.work)
	qc.outcome = profile.Outcome{Awaited: g.TakeAwaited(), Algorithm: qc.plan.work.Algorithm}
	return g.End()
}

// RunPointToPoint calls run for a send or a receive on the queue's message context, and keeps the communicator open meanwhile.
// Several goroutines may be in it at once.
func (q *Queue) RunPointToPoint(current *status.Call, run func() error) error {
	c := q.comm
	err := c.enterCall()
	if err == nil {
		defer c.exitCall()
		span := c.tracer.beginCall(current, 0)
		err = run()
		c.tracer.end(span, int(current.Peer), "")
	}
	return c.ExplainAs(current.Name(), err)
}

// Close frees a queue whose calls have finished. If the job has failed, it leaves that to the communicator's Close.
func (q *Queue) Close() error {
	c := q.comm
	if err := c.enterCollective(); err != nil {
		if errors.Is(err, ErrClosed) {
			return nil
		}
		return err
	}
	defer c.exitCollective()
	err := checkUnreceived(q.Engine(), q.Runner.Group)
	c.queues = slices.DeleteFunc(c.queues, func(other *Queue) bool { return other == q })
	q.close()
	return err
}

func (q *Queue) close() {
	q.busy.Wait()
	q.Runner.Group.Close()
}

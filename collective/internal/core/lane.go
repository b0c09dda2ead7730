package core

import (
	"errors"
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

// A Queue runs some of a communicator's collectives in order, on contexts and a window of its own, so that they can go on
// behind the program. They are checked and numbered among the communicator's others. The non-blocking collectives
// have one lane, and each GPU communicator another.
type Queue struct {
	// Runner chooses the algorithms.
	Runner *algorithm.Runner
	// Perform carries out a call between the group's Begin and End.
	Perform func(op *Collective, work *algorithm.Call)

	comm *Comm
	last chan struct{} // the done of the latest turn
	busy sync.WaitGroup
}

// A QueuedCall is a collective that has its place in a lane. It must be taken, or the later ones never run.
type QueuedCall struct {
	lane           *Queue
	op             Collective
	plan           plan
	seq            uint64
	previous, done chan struct{}
	outcome        profile.Outcome // once it has been taken
}

// privateSlot returns a slot that nobody reads: the communicator's own shows the calls of its lanes.
func (c *Comm) privateSlot() *status.Slot {
	page, _ := status.Open(nil, 0) // which cannot fail without a file
	return page.Slot(c.id, c.layout.Size)
}

func (c *Comm) newQueue(layout *group.Layout, inBackground bool) (*Queue, error) {
	runner, err := c.job.newRunner(layout, c.privateSlot(), inBackground)
	if err != nil {
		return nil, err
	}
	l := &Queue{Runner: runner, comm: c}
	l.Perform = func(op *Collective, work *algorithm.Call) { runner.Run(work, op.Root, op.Dst, op.Src) }
	c.background.lanes = append(c.background.lanes, l)
	return l, nil
}

// NewQueue returns a lane for a GPU. All ranks call it together. setUp runs as the lane's first collective.
func (c *Comm) NewQueue(setUp func(*Queue) error) (*Queue, error) {
	if err := c.enter(); err != nil {
		return nil, err
	}
	defer c.exit()
	s := call.Signature{Kind: status.Dup, Device: true}
	layout, err := c.divideRanks(s, 0, 0)
	if err != nil {
		return nil, err
	}
	l, err := c.newQueue(layout, false)
	if err != nil {
		return nil, c.runner.Abort(err)
	}
	l.Runner.Begin(c.seq, s.Label(c.job.digest))
	l.Runner.Record()
	if err := setUp(l); err != nil {
		return nil, l.Runner.Abort(err)
	}
	c.runner.AddSibling(l.Runner.Group) // only now, since this collective has run in both
	return l, l.Runner.End()
}

// Engine returns what carries the lane's messages. It may be used during a call, and between Hold and Drop.
func (l *Queue) Engine() *message.Engine { return l.comm.job.engine }

// Waiter starts a wait in one of the lane's calls, on any goroutine.
func (l *Queue) Waiter(call status.Call) wait.Waiter {
	return l.Engine().Waits.Waiter(l.comm.slot.Waiting(call))
}

// Retain counts an unfinished call, which keeps the communicator open until Drop. It is called during a call.
func (l *Queue) Retain() {
	l.busy.Add(1)
	l.comm.background.running.Add(1)
}

// Release ends a Hold, from any goroutine.
func (l *Queue) Release() {
	l.comm.background.running.Add(-1)
	l.busy.Done()
}

// Run carries out a collective, after those that were admitted before it.
func (l *Queue) Run(op *Collective) error {
	turn := &QueuedCall{op: *op}
	return l.comm.call(op, l.Runner, &turn.plan, func(outcome *profile.Outcome) error {
		l.enqueue(turn)
		err := turn.run(nil)
		*outcome = turn.outcome
		return err
	})
}

// Enqueue checks a collective, and gives it the lane's next turn.
func (l *Queue) Enqueue(op *Collective) (*QueuedCall, error) {
	turn := &QueuedCall{op: *op}
	return turn, l.comm.call(op, l.Runner, &turn.plan, func(*profile.Outcome) error {
		l.enqueue(turn)
		return nil
	})
}

func (l *Queue) enqueue(t *QueuedCall) {
	l.Retain()
	t.lane, t.seq, t.previous, t.done = l, l.comm.seq, l.last, make(chan struct{})
	l.last, t.outcome.Awaited = t.done, profile.Nobody
	work := &t.plan.work
	work.Dsts, work.Srcs = slices.Clone(work.Dsts), slices.Clone(work.Srcs) // which were lent for the call
}

// Run waits for the earlier turns and runs the collective, on any goroutine. If its buffers cannot be made ready,
// unready says why, and ends the job, because the peers would wait for ever.
func (t *QueuedCall) Run(unready error) error {
	return t.lane.comm.ExplainAs(t.plan.label.Call(0).Name(), t.runInBackground(unready))
}

// runInBackground is take for a call from which the program has returned.
func (t *QueuedCall) runInBackground(unready error) error {
	if t.previous != nil {
		<-t.previous
	}
	c := t.lane.comm
	span := c.beginCollective(&t.plan, t.seq, profile.Background)
	err := t.run(unready)
	c.end(span, t.outcome.Awaited, t.outcome.Algorithm)
	return err
}

func (t *QueuedCall) run(unready error) error {
	l := t.lane
	if t.previous != nil {
		<-t.previous
	}
	defer close(t.done)
	defer l.Release()
	l.Runner.Begin(t.seq, t.plan.label)
	if unready != nil {
		return l.Runner.FailCall(l.Runner.Call(), unready)
	}
	if err := l.Engine().Err(); err != nil {
		return err
	}
	l.Perform(&t.op, &t.plan.work)
	t.outcome = profile.Outcome{Awaited: l.Runner.TakeAwaited(), Algorithm: t.plan.work.Algorithm}
	return l.Runner.End()
}

// RunPointToPoint is the path of a call of the lane's that is not a collective: it keeps the communicator open around run.
// Several goroutines may be in it at once.
func (l *Queue) RunPointToPoint(current *status.Call, run func() error) error {
	c := l.comm
	err := c.share()
	if err == nil {
		defer c.unshare()
		span := c.beginDescribed(current, 0)
		err = run()
		c.end(span, int(current.Peer), "")
	}
	return c.ExplainAs(current.Name(), err)
}

// Close frees a lane whose calls have finished. If the job has failed, that is left to the communicator's Close.
func (l *Queue) Close() error {
	c := l.comm
	if err := c.enter(); err != nil {
		if errors.Is(err, ErrClosed) {
			return nil
		}
		return err
	}
	defer c.exit()
	err := l.Runner.Audit()
	if err != nil {
		err = l.Runner.Abort(err)
	}
	c.background.lanes = slices.DeleteFunc(c.background.lanes, func(other *Queue) bool { return other == l })
	l.close()
	return err
}

func (l *Queue) close() {
	l.busy.Wait()
	l.Runner.Close()
}

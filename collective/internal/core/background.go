package core

import (
	"runtime"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/internal/profile"
)

// background holds what goes on behind a communicator's program.
type background struct {
	lane    *Queue       // of the non-blocking collectives; nil until the first
	lanes   []*Queue     // all that are open
	running atomic.Int32 // unfinished calls in them
}

func (b *background) close() {
	for _, lane := range b.lanes {
		lane.close()
	}
}

// Start begins a collective, which a goroutine carries on.
func (c *Comm) Start(op *Collective) (r *Request, err error) {
	turn := &QueuedCall{op: *op}
	err = c.call(op, c.runner, &turn.plan, func(*profile.Outcome) (err error) {
		b := &c.background
		if b.lane == nil {
			if b.lane, err = c.newQueue(c.layout, true); err != nil {
				return c.runner.Abort(err)
			}
			c.runner.AddSibling(b.lane.Runner.Group)
			EnsureBackgroundThread()
		}
		b.lane.enqueue(turn)
		var finish func(Status, error)
		r, finish = c.NewRequest(turn.plan.label.Call(turn.seq))
		kind := op.Kind
		go func() { finish(Status{}, c.Explain(kind, turn.runInBackground(nil))) }()
		return nil
	})
	return r, err
}

// EnsureBackgroundThread raises a GOMAXPROCS of 1, with which a goroutine of the library could take only one step
// in each of the program's time slices.
func EnsureBackgroundThread() {
	if runtime.GOMAXPROCS(0) == 1 {
		runtime.GOMAXPROCS(2)
	}
}

package core

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/internal/status"
)

// background runs a communicator's non-blocking collectives in order, on contexts and a window of their own.
type background struct {
	runner  *algorithm.Runner // nil until the first
	last    chan struct{}     // the done of the latest
	running atomic.Int32
	looks   atomic.Uint64 // how often its wait has moved, above its fruitless looks since
}

func (b *background) Stuck(int) { b.looks.Add(1) }
func (b *background) Moved()    { b.looks.Store((b.looks.Load()>>32 + 1) << 32) }

func (b *background) close() {
	if b.runner != nil {
		<-b.last
		b.runner.Close()
	}
}

// Start begins a collective, which a goroutine carries on.
func (c *Comm) Start(op *Collective) (*Request, error) {
	err := c.enter()
	if err != nil {
		return nil, c.Explain(op.Kind, err)
	}
	defer c.exit()
	r, err := c.start(op)
	return r, c.Explain(op.Kind, err)
}

func (c *Comm) start(op *Collective) (*Request, error) {
	p := new(plan)
	err := c.prepare(p, op)
	if err != nil {
		return nil, err
	}
	b := &c.background
	if b.runner == nil {
		// With one thread, the collective could take only one step in each of the program's time slices.
		if runtime.GOMAXPROCS(0) == 1 {
			runtime.GOMAXPROCS(2)
		}
		page, _ := status.Open(nil, 0) // which nobody reads: the communicator's own slot shows these calls
		if b.runner, err = c.job.newRunner(c.layout, page.Slot(c.id, c.layout.Size), b, true); err != nil {
			return nil, c.runner.Abort(err)
		}
	}
	c.begin(p.label)
	r := &Request{comm: c, call: p.label.Call(c.seq), done: make(chan struct{})}
	b.running.Add(1)
	go r.run(b.last, p, op.Root, op.Dst, op.Src)
	b.last = r.done
	return r, nil
}

func (r *Request) run(previous <-chan struct{}, p *plan, root int, dst, src []byte) {
	if previous != nil {
		<-previous
	}
	b := &r.comm.background
	b.runner.Begin(r.call.Seq, p.label)
	b.runner.Run(&p.work, root, dst, src)
	r.failure = b.runner.End()
	b.running.Add(-1)
	close(r.done)
}

// await waits for a collective on the program's behalf, and passes on to the status page what its goroutine finds.
func (r *Request) await() {
	c, ticker := r.comm, time.NewTicker(status.LookInterval)
	defer ticker.Stop()
	defer c.slot.Moved()
	for last := uint64(0); ; {
		select {
		case <-r.done:
			return
		case <-ticker.C:
		}
		now := c.background.looks.Load()
		if now>>32 != last>>32 || uint32(now) == 0 {
			c.slot.Moved()
		} else if now != last {
			c.slot.Stuck(status.Any)
		}
		last = now
	}
}

// foreground watches the program's own waits, which prove nothing while a collective is getting on behind them.
type foreground struct{ *Comm }

func (f foreground) Moved() { f.slot.Moved() }

func (f foreground) Stuck(peer int) {
	switch {
	case f.background.running.Load() == 0:
		f.slot.Stuck(peer)
	case uint32(f.background.looks.Load()) > 0:
		f.slot.Stuck(status.Any)
	default:
		f.slot.Moved()
	}
}

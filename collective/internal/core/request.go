package core

import (
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A Request is a non-blocking call. It has no exported field, because collective.Request is defined as this type.
type Request struct {
	comm *Comm
	call status.Call

	transfer *message.Request // of a send or a receive
	buffer   Buffer

	done    chan struct{} // of a collective; closed once failure is set
	failure error

	finished bool
	status   Status
	err      error
}

// background runs a communicator's non-blocking collectives in order, on contexts and a window of their own.
type background struct {
	runner  *algorithm.Runner // nil until the first
	last    chan struct{}     // the done of the latest
	running atomic.Int32
}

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
	r, err := c.start(op)
	c.exit()
	runtime.Gosched() // so that it begins now, even if the program has one CPU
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
		// Its waits prove nothing about the program, which is free to do other things, so nobody reads its slot.
		page, _ := status.Open(nil, 0)
		if b.runner, err = c.job.newRunner(c.layout, page.Slot(c.id, c.layout.Size), true); err != nil {
			return nil, c.runner.Abort(err)
		}
	}
	c.begin(p.label)
	r := &Request{comm: c, call: p.label.Call(c.seq), done: make(chan struct{})}
	b.running.Add(1)
	c.job.engine.Background(1)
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
	r.comm.job.engine.Background(-1)
	b.running.Add(-1)
	close(r.done)
}

// Post begins an Isend or an Irecv.
func (c *Comm) Post(kind status.Kind, b *Buffer) (*Request, error) {
	if err := c.enter(); err != nil {
		return nil, c.Explain(kind, err)
	}
	defer c.exit()
	if err := c.check(b, kind == status.Irecv); err != nil {
		return nil, c.Explain(kind, err)
	}
	r := &Request{comm: c, call: c.describe(kind, b), buffer: *b}
	if kind == status.Irecv {
		r.transfer = c.postRecv(b)
	} else {
		r.transfer = c.postSend(b, false)
	}
	if r.transfer == nil {
		r.finish(new(message.Message), nil)
		return r, nil
	}
	c.requests++
	c.job.engine.Unattended(1)
	return r, nil
}

func (r *Request) finish(m *message.Message, err error) {
	if err == nil && r.call.Kind == status.Irecv {
		r.status, err = received(&r.buffer, m)
	}
	r.finished, r.err, r.buffer = true, r.comm.Explain(r.call.Kind, err), Buffer{}
}

// Check reports whether the call has finished and, if so, how. If wait is set it returns only then.
func (r *Request) Check(wait bool) (bool, Status, error) {
	if r == nil || r.comm == nil {
		return true, Status{}, errors.New("collective: the request is nil, or did not come from a non-blocking call")
	}
	if !r.finished {
		c := r.comm
		if err := c.enter(); err != nil {
			if errors.Is(err, errBusy) {
				return false, Status{}, c.Explain(r.call.Kind, err)
			}
			if r.done != nil {
				<-r.done // it has failed too, and its buffers are the program's once it returns
			}
			r.finish(nil, err)
			return true, Status{}, r.err
		}
		defer c.exit()
		if c.slot.Enter(&r.call); r.done != nil {
			r.checkCollective(wait)
		} else {
			r.checkTransfer(wait)
		}
	}
	return r.finished, r.status, r.err
}

func (r *Request) checkCollective(wait bool) {
	if !wait {
		select {
		case <-r.done:
		default:
			runtime.Gosched()
			return
		}
	}
	<-r.done
	r.finish(nil, r.failure)
}

func (r *Request) checkTransfer(wait bool) {
	c := r.comm
	var m message.Message
	if !wait && !c.job.engine.Test(r.transfer, &m) {
		return
	}
	c.requests--
	c.job.engine.Unattended(-1)
	var err error
	if wait {
		err = c.await(r.transfer, &m, &r.call)
	}
	r.finish(&m, err)
}

package gpu

import (
	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/device"
	"github.com/gorun-hpc/gorun/internal/status"
)

// Send sends buf to a rank, which may be this one or collective.NoRank. It returns once buf may be changed, which may
// not be until the message is received. Messages with one sender, communicator and tag arrive in order.
func Send[T any](c *Comm, buf Buffer[T], to, tag int) error {
	_, err := exchangeOf[T](status.Send, noEnd, messageEnd{buf.region, to, tag}).run(c)
	return err
}

// Recv receives a message into the start of buf. from and tag may be collective.AnySource and collective.AnyTag.
// A message that is longer than buf or has another element type is dropped, with an error that is not permanent.
// On a stream it returns the zero Status; [Irecv] gives the real one.
func Recv[T any](c *Comm, buf Buffer[T], from, tag int) (collective.Status, error) {
	return exchangeOf[T](status.Recv, messageEnd{buf.region, from, tag}, noEnd).run(c)
}

// Sendrecv is a [Recv] into dst and a [Send] of src at once, so ranks that all call it cannot block each other. dst may be src.
func Sendrecv[T any](c *Comm, dst Buffer[T], from, recvTag int, src Buffer[T], to, sendTag int) (collective.Status, error) {
	return exchangeOf[T](status.Sendrecv, messageEnd{dst.region, from, recvTag}, messageEnd{src.region, to, sendTag}).run(c)
}

// Isend starts a [Send]. On a stream it starts behind the earlier work, and the later work does not wait for it.
func Isend[T any](c *Comm, buf Buffer[T], to, tag int) (*collective.Request, error) {
	return exchangeOf[T](status.Isend, noEnd, messageEnd{buf.region, to, tag}).start(c)
}

// Irecv starts a [Recv], as [Isend] does a Send. A message goes to the earliest receive that it matches.
// Until one has, the request can be cancelled, even while it waits for its stream.
func Irecv[T any](c *Comm, buf Buffer[T], from, tag int) (*collective.Request, error) {
	return exchangeOf[T](status.Irecv, messageEnd{buf.region, from, tag}, noEnd).start(c)
}

// A messageEnd is where a message comes from or goes.
type messageEnd struct {
	buffer    region
	peer, tag int
}

var noEnd = messageEnd{peer: collective.NoRank}

func (e messageEnd) asBuffer(element call.Element) core.Buffer {
	return core.Buffer{Bytes: e.buffer.view(), Element: element, Peer: e.peer, Tag: e.tag}
}

// An exchange is a point-to-point call: a send, a receive, or both.
type exchange struct {
	kind    status.Kind
	element call.Element
	in, out messageEnd

	work device.Exchange
	// A communicator's exchanges are posted in the order of their calls, whatever their streams. Each waits until previous
	// is closed, and then closes posted.
	previous, posted chan struct{}
}

func exchangeOf[T any](kind status.Kind, in, out messageEnd) *exchange {
	return &exchange{kind: kind, element: call.ElementOf[T](), in: in, out: out}
}

// prepare checks the call, and fills in its work.
func (x *exchange) prepare(c *Comm) error {
	w := &x.work
	w.In, w.Out = x.in.asBuffer(x.element), x.out.asBuffer(x.element)
	err := c.check(x.in.buffer, x.out.buffer)
	if err == nil {
		w.Call, err = c.host.CheckMessages(x.kind, &w.In, &w.Out)
	}
	if err != nil {
		return c.explain(x.kind, err)
	}
	return nil
}

// enqueue gives the exchange its place among the communicator's. finish gets its result, and must not block.
func (x *exchange) enqueue(c *Comm, finish func(core.Status, error)) {
	release := c.begin([]region{x.in.buffer, x.out.buffer})
	c.queue.Retain()
	x.work.Finish = func(s core.Status, err error) {
		release()
		finish(s, err)
	}
	posted := make(chan struct{})
	x.posted = posted
	if previous := c.lastPost.Swap(&posted); previous != nil {
		x.previous = *previous
	}
}

func (x *exchange) post(c *Comm, earlierErr error, blocking bool) {
	await(x.previous)
	c.link.Messages.Post(&x.work, earlierErr)
	close(x.posted)
	c.link.Messages.Drive(&x.work, blocking)
	c.queue.Release()
}

// run makes a call that blocks the program, or the stream.
func (x *exchange) run(c *Comm) (collective.Status, error) {
	if err := x.prepare(c); err != nil {
		return collective.Status{}, err
	}
	var s core.Status
	result := make(chan error, 1)
	complete := func(earlierErr error) error {
		x.post(c, earlierErr, true)
		return <-result
	}
	err := c.queue.RunPointToPoint(&x.work.Call, func() error {
		x.enqueue(c, func(got core.Status, err error) {
			s = got
			result <- err
		})
		if c.queued {
			return nil
		}
		return complete(nil)
	})
	if !c.queued {
		return collective.Status(s), err
	}
	if err == nil {
		c.stream.queueHostWork(func(earlierErr error) error { return c.explain(x.kind, complete(earlierErr)) })
	}
	return collective.Status{}, err
}

// start makes a non-blocking call.
func (x *exchange) start(c *Comm) (*collective.Request, error) {
	if err := x.prepare(c); err != nil {
		return nil, err
	}
	request, finish := c.host.NewRequest(x.work.Call)
	err := c.queue.RunPointToPoint(&x.work.Call, func() error {
		x.enqueue(c, func(s core.Status, err error) {
			if x.kind == status.Isend {
				s = core.Status{}
			}
			finish(s, c.explain(x.kind, err))
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	request.CancelWith(func() bool { return c.link.Messages.Cancel(&x.work) })
	core.EnsureBackgroundThread()
	switch {
	case c.queued:
		c.stream.queueHostWork(func(earlierErr error) error {
			x.post(c, earlierErr, false)
			return nil
		})
	case isDone(x.previous):
		x.post(c, nil, false)
	default:
		go x.post(c, nil, false)
	}
	return (*collective.Request)(request), nil
}

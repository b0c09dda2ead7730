package core

import (
	"errors"
	"math"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/status"
)

// NoRank is a peer with which every send and receive succeeds at once and does nothing.
const NoRank = math.MinInt32

// ErrDropped is the cause of the error from a receive whose buffer did not suit its message.
var ErrDropped = errors.New("it was dropped")

// A Buffer is one end of a message. In a message's header, Label[0] holds the element's label
// and Label[1] the sender's rank in the communicator.
type Buffer struct {
	Bytes     []byte
	Element   call.Element
	Peer, Tag int

	label label
}

// A Status describes a message.
type Status struct{ Source, Tag, Count int }

// fromNoRank is the result of a receive from NoRank.
var fromNoRank = Status{Source: NoRank, Tag: message.Any}

// Send sends a message, and returns once its buffer may be changed.
func (c *Comm) Send(e call.Element, buf []byte, to, tag int) error {
	err := c.enterCall()
	if err == nil {
		var span profile.Span
		if c.tracer.enabled() {
			span = c.tracer.beginMessage(status.Send, len(buf), to, tag)
		}
		awaited, sent := NoRank, false
		if label, ok := c.messenger.fastPathLabel(e, to, tag); ok {
			l := c.job.engine.Lock()
			sent = c.messenger.sendNow(l, buf, label, to, tag)
			l.Unlock()
		}
		if !sent {
			awaited, err = to, c.messenger.send(&Buffer{Bytes: buf, Element: e, Peer: to, Tag: tag})
		}
		if c.tracer.enabled() {
			c.tracer.end(span, c.tracer.jobRank(awaited), "")
		}
		c.exitCall()
		if err == nil {
			return nil
		}
	}
	return c.Explain(status.Send, err)
}

// Recv receives a message.
func (c *Comm) Recv(e call.Element, buf []byte, from, tag int) (Status, error) {
	if err := c.enterCall(); err != nil {
		return Status{}, c.Explain(status.Recv, err)
	}
	var span profile.Span
	if c.tracer.enabled() {
		span = c.tracer.beginMessage(status.Recv, len(buf), from, tag)
	}
	if label, ok := c.messenger.fastPathLabel(e, from, tag); ok {
		size := c.messenger.recvNow(buf, label, from, tag)
		if size >= 0 {
			s := Status{from, tag, label.count(size)}
			if c.tracer.enabled() {
				c.tracer.endReceive(span, label, s, nil)
			}
			c.exitCall()
			return s, nil
		}
	}
	b := &Buffer{Bytes: buf, Element: e, Peer: from, Tag: tag}
	s, err := c.messenger.recv(b)
	c.tracer.endReceive(span, b.label, s, err)
	c.exitCall()
	return s, c.Explain(status.Recv, err)
}

// Sendrecv sends one message while it receives another. The two may have the same buffer.
func (c *Comm) Sendrecv(in, out *Buffer) (s Status, err error) {
	if err = c.enterCall(); err == nil {
		span := c.tracer.beginMessage(status.Sendrecv, len(out.Bytes), in.Peer, in.Tag)
		s, err = c.messenger.sendrecv(in, *out)
		c.tracer.endReceive(span, in.label, s, err)
		c.exitCall()
	}
	if err != nil {
		return s, c.Explain(status.Sendrecv, err)
	}
	return s, nil
}

// Probe describes the message that Recv would get. Unless block is set, it reports false if none has arrived.
func (c *Comm) Probe(from, tag int, block bool) (s Status, found bool, err error) {
	if err = c.enterCall(); err == nil {
		s, found, err = c.probe(&Buffer{Peer: from, Tag: tag}, block)
		c.exitCall()
	}
	return s, found, c.Explain(status.Probe, err)
}

func (c *Comm) probe(b *Buffer, block bool) (Status, bool, error) {
	if err := c.messenger.checkPeer(b, true); err != nil || b.Peer == NoRank {
		return fromNoRank, err == nil, err
	}
	about, h, from := c.messenger.describe(status.Probe, b), c.messenger.pattern(b), c.messenger.jobRank(b.Peer)
	var m message.Message
	if !block {
		if c.job.engine.Peek(from, &h, &m) {
			return statusOf(&m), true, nil
		}
		return Status{}, false, c.job.engine.Waits.Polled(&about, from)
	}
	span := c.tracer.beginMessage(status.Probe, 0, b.Peer, b.Tag)
	if err := c.messenger.awaitEarly(from, &h, &m, &about); err != nil {
		c.tracer.end(span, profile.NoRank, "")
		return Status{}, false, err
	}
	c.tracer.end(span, m.From, "")
	return statusOf(&m), true, nil
}

// RecvNew receives a message into the buffer that allocate returns for its count. allocate is called again if another
// goroutine takes the message meanwhile. It is not called for a message of another element type.
func (c *Comm) RecvNew(e call.Element, from, tag int, allocate func(count int) []byte) (Status, error) {
	if err := c.enterCall(); err != nil {
		return Status{}, c.Explain(status.Recv, err)
	}
	defer c.exitCall()
	span, b := c.tracer.beginMessage(status.Recv, 0, from, tag), &Buffer{Element: e, Peer: from, Tag: tag}
	s, err := c.messenger.recvNew(b, allocate)
	c.tracer.endReceive(span, b.label, s, err)
	return s, c.Explain(status.Recv, err)
}

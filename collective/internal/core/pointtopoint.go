package core

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// NoRank is a peer with which every send and receive succeeds at once and does nothing.
const NoRank = math.MinInt32

// A Buffer is one end of a message. In a message's header, Label[0] holds the element's label
// and Label[1] the sender's rank in the communicator.
type Buffer struct {
	Bytes     []byte
	Element   call.Element
	Peer, Tag int

	label label
}

// A label holds an element's type above its size.
type label uint64

func (l label) code() call.Type { return call.Type(l >> 32) }

// count returns the elements in so many bytes.
func (l label) count(bytes int) int {
	size := int(uint32(l))
	if size&(size-1) == 0 {
		return bytes >> bits.TrailingZeros(uint(size))
	}
	return bytes / size
}

type element struct {
	call.Element
	label label
}

// A Status describes a message.
type Status struct{ Source, Tag, Count int }

var nothing = Status{Source: NoRank, Tag: message.Any}

func statusOf(m *message.Message) Status {
	return Status{Source: int(m.Header.Label[1]), Tag: int(m.Header.Tag), Count: label(m.Header.Label[0]).count(m.Size)}
}

// check also fills in b's label.
func (c *Comm) check(b *Buffer, wildcards bool) error {
	if b.Element != c.element.Element {
		code, size, err := b.Element.Describe()
		if err != nil {
			return err
		}
		c.element = element{b.Element, label(code)<<32 | label(uint32(size))}
	}
	b.label = c.element.label
	if b.Peer == NoRank {
		return call.CheckPeer(0, b.Tag, 1, wildcards)
	}
	return call.CheckPeer(b.Peer, b.Tag, c.layout.Size, wildcards)
}

// jobRank turns a checked peer into a rank of the job, or Any.
func (c *Comm) jobRank(peer int) int {
	if peer < 0 && c.layout.Size > 1 {
		return message.Any
	}
	return c.layout.JobRank(max(peer, 0))
}

func (c *Comm) describe(kind status.Kind, b *Buffer) status.Call {
	count, number := len(b.Bytes), b.label.code().Number()
	if number != reduce.Opaque {
		count = b.label.count(count)
	}
	return status.Call{Kind: kind, Type: number, Count: int64(count), Peer: int32(c.jobRank(b.Peer)), Tag: int32(b.Tag)}
}

// postSend and postRecv return nil if there is nothing to wait for.
func (c *Comm) postSend(b *Buffer, idle bool) *message.Request {
	if b.Peer == NoRank {
		return nil
	}
	h := transport.Header{Context: c.layout.Context(b.Peer, group.PointToPoint), Tag: int32(b.Tag), Label: [2]uint64{uint64(b.label), uint64(c.layout.Rank)}}
	return c.job.engine.Send(c.layout.JobRank(b.Peer), &h, b.Bytes, idle)
}

func (c *Comm) postRecv(b *Buffer) *message.Request {
	if b.Peer == NoRank {
		return nil
	}
	h := c.pattern(b)
	return c.job.engine.Recv(c.jobRank(b.Peer), &h, b.Bytes)
}

func (c *Comm) pattern(b *Buffer) transport.Header {
	return transport.Header{Context: c.layout.Context(c.layout.Rank, group.PointToPoint), Tag: int32(b.Tag), Label: [2]uint64{uint64(b.label)}}
}

func (c *Comm) await(r *message.Request, m *message.Message, current *status.Call) error {
	if r == nil {
		return nil
	}
	if err := c.job.engine.Wait(r, m, foreground{c}); err != nil {
		return c.runner.GiveUp(*current, err)
	}
	return nil
}

// received returns the outcome of a receive into b that has matched m.
func received(b *Buffer, m *message.Message) (Status, error) {
	if b.Peer == NoRank {
		return nothing, nil
	}
	s := statusOf(m)
	switch {
	case !m.Dropped:
		return s, nil
	case m.Header.Label[0] != uint64(b.label):
		return s, fmt.Errorf("the message from rank %d with tag %d holds elements of %v, but the buffer is of %v; it was dropped",
			s.Source, s.Tag, label(m.Header.Label[0]).code(), b.label.code())
	}
	return s, fmt.Errorf("the message from rank %d with tag %d has %d elements, but the buffer has room for %d; it was dropped (Probe tells a message's size)",
		s.Source, s.Tag, s.Count, b.label.count(len(b.Bytes)))
}

// usual reports whether a message needs no more checks, and has one peer and one tag.
func (c *Comm) usual(e call.Element, peer, tag int) bool {
	return uint(peer) < uint(c.layout.Size) && uint(tag) <= math.MaxInt32 && e == c.element.Element
}

// Send sends a message, and returns once its buffer may be changed.
func (c *Comm) Send(e call.Element, buf []byte, to, tag int) error {
	err := c.enter()
	if err == nil {
		if !c.usual(e, to, tag) ||
			!c.job.engine.SendNow(c.layout.JobRank(to), c.layout.Context(to, group.PointToPoint), int32(tag), uint64(c.element.label), uint64(c.layout.Rank), buf) {
			err = c.send(&Buffer{Bytes: buf, Element: e, Peer: to, Tag: tag})
		}
		if c.exit(); err == nil {
			return nil
		}
	}
	return c.Explain(status.Send, err)
}

func (c *Comm) send(b *Buffer) error {
	if err := c.check(b, false); err != nil {
		return err
	}
	r := c.postSend(b, true)
	if r == nil {
		return nil
	}
	current := c.describe(status.Send, b)
	c.slot.Enter(&current)
	return c.await(r, new(message.Message), &current)
}

// Recv receives a message.
func (c *Comm) Recv(e call.Element, buf []byte, from, tag int) (Status, error) {
	if err := c.enter(); err != nil {
		return Status{}, c.Explain(status.Recv, err)
	}
	if c.usual(e, from, tag) {
		context := c.layout.Context(c.layout.Rank, group.PointToPoint)
		if size := c.job.engine.RecvNow(c.layout.JobRank(from), context, int32(tag), uint64(c.element.label), buf); size >= 0 {
			count := c.element.label.count(size)
			c.exit()
			return Status{from, tag, count}, nil
		}
	}
	s, err := c.recv(&Buffer{Bytes: buf, Element: e, Peer: from, Tag: tag})
	c.exit()
	return s, c.Explain(status.Recv, err)
}

func (c *Comm) recv(b *Buffer) (Status, error) {
	if err := c.check(b, true); err != nil {
		return Status{}, err
	}
	current := c.describe(status.Recv, b)
	c.slot.Enter(&current)
	var m message.Message
	if err := c.await(c.postRecv(b), &m, &current); err != nil {
		return Status{}, err
	}
	return received(b, &m)
}

// Sendrecv sends one message while it receives another. The two may have the same buffer.
func (c *Comm) Sendrecv(in, out *Buffer) (s Status, err error) {
	if err = c.enter(); err == nil {
		s, err = c.sendrecv(in, *out)
		c.exit()
	}
	if err != nil {
		return s, c.Explain(status.Sendrecv, err)
	}
	return s, nil
}

func (c *Comm) sendrecv(in *Buffer, out Buffer) (Status, error) {
	if err := cmp.Or(c.check(in, true), c.check(&out, false)); err != nil {
		return Status{}, err
	}
	if dst, src := call.SpanOf(in.Bytes), call.SpanOf(out.Bytes); dst.Overlaps(src) && in.Peer != NoRank && out.Peer != NoRank {
		if dst.Address != src.Address {
			return Status{}, errors.New("dst and src overlap; they must be apart, or start together")
		}
		defer c.runner.Release(c.runner.Mark())
		out.Bytes = append(c.runner.Scratch(len(out.Bytes))[:0], out.Bytes...)
	}
	current := c.describe(status.Sendrecv, in)
	c.slot.Enter(&current)
	send := c.postSend(&out, in.Peer == NoRank)
	var m message.Message
	if err := c.await(c.postRecv(in), &m, &current); err != nil {
		return Status{}, err
	}
	if err := c.await(send, new(message.Message), &current); err != nil {
		return Status{}, err
	}
	return received(in, &m)
}

// Probe describes the message that Recv would get. Unless told to wait, it reports false if none has arrived.
func (c *Comm) Probe(from, tag int, wait bool) (s Status, found bool, err error) {
	if err = c.enter(); err == nil {
		s, found, err = c.probe(&Buffer{Element: call.ElementOf[byte](), Peer: from, Tag: tag}, wait)
		c.exit()
	}
	return s, found, c.Explain(status.Probe, err)
}

func (c *Comm) probe(b *Buffer, wait bool) (Status, bool, error) {
	if err := c.check(b, true); err != nil || b.Peer == NoRank {
		return nothing, err == nil, err
	}
	current, h, from := c.describe(status.Probe, b), c.pattern(b), c.jobRank(b.Peer)
	c.slot.Enter(&current)
	w := c.job.engine.Waiter(foreground{c})
	for {
		if m, found := c.job.engine.Peek(from, &h); found {
			w.End()
			return statusOf(&m), true, nil
		}
		if !wait {
			c.job.engine.StepAside()
			return Status{}, false, nil
		}
		if err := w.Pause(from); err != nil {
			return Status{}, false, c.runner.GiveUp(current, err)
		}
	}
}

package core

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"sync"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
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

var elements sync.Map // call.Element to *element

// elementOf allocates only the first time.
func elementOf(e call.Element) (*element, error) {
	if known, ok := elements.Load(e); ok {
		return known.(*element), nil
	}
	code, size, err := e.Describe()
	if err != nil {
		return nil, err
	}
	described := &element{e, label(code)<<32 | label(uint32(size))}
	elements.Store(e, described)
	return described, nil
}

// A Status describes a message.
type Status struct{ Source, Tag, Count int }

var nothing = Status{Source: NoRank, Tag: message.Any}

func statusOf(m *message.Message) Status {
	return Status{Source: int(m.Header.Label[1]), Tag: int(m.Header.Tag), Count: label(m.Header.Label[0]).count(m.Size)}
}

// check also fills in b's label.
func (c *Comm) check(b *Buffer, wildcards bool) error {
	e := c.element.Load()
	if b.Element != e.Element {
		var err error
		if e, err = elementOf(b.Element); err != nil {
			return err
		}
		c.element.Store(e)
	}
	b.label = e.label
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

func (c *Comm) describe(kind status.Kind, b *Buffer) status.Waiting {
	count, number := len(b.Bytes), b.label.code().Number()
	if number != reduce.Opaque {
		count = b.label.count(count)
	}
	return c.slot.Waiting(status.Call{Kind: kind, Type: number, Count: int64(count), Peer: int32(c.jobRank(b.Peer)), Tag: int32(b.Tag)})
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

func (c *Comm) await(r *message.Request, m *message.Message, about *status.Waiting) error {
	if r == nil {
		return nil
	}
	return c.job.engine.Wait(r, m, about)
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
		return s, fmt.Errorf("the message from rank %d with tag %d holds elements of %v, but the buffer is of %v; %w",
			s.Source, s.Tag, label(m.Header.Label[0]).code(), b.label.code(), ErrDropped)
	}
	return s, fmt.Errorf("the message from rank %d with tag %d has %d elements, but the buffer has room for %d; %w (Probe tells a message's size)",
		s.Source, s.Tag, s.Count, b.label.count(len(b.Bytes)), ErrDropped)
}

// usual returns the label of a message that needs no more checks, and has one peer and one tag.
func (c *Comm) usual(e call.Element, peer, tag int) (label, bool) {
	last := c.element.Load()
	return last.label, uint(peer) < uint(c.layout.Size) && uint(tag) <= math.MaxInt32 && e == last.Element
}

// Send sends a message, and returns once its buffer may be changed.
func (c *Comm) Send(e call.Element, buf []byte, to, tag int) error {
	err := c.share()
	if err == nil {
		var span profile.Span
		if c.recorder != nil {
			span = c.beginMessage(status.Send, len(buf), to, tag)
		}
		awaited := NoRank
		if label, usual := c.usual(e, to, tag); !usual ||
			!c.job.engine.SendNow(c.layout.JobRank(to), c.layout.Context(to, group.PointToPoint), int32(tag), uint64(label), uint64(c.layout.Rank), buf) {
			awaited, err = to, c.send(&Buffer{Bytes: buf, Element: e, Peer: to, Tag: tag})
		}
		if c.recorder != nil {
			c.end(span, c.recordedPeer(awaited), "")
		}
		c.unshare()
		if err == nil {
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
	about := c.describe(status.Send, b)
	return c.await(r, new(message.Message), &about)
}

// Recv receives a message.
func (c *Comm) Recv(e call.Element, buf []byte, from, tag int) (Status, error) {
	if err := c.share(); err != nil {
		return Status{}, c.Explain(status.Recv, err)
	}
	var span profile.Span
	if c.recorder != nil {
		span = c.beginMessage(status.Recv, len(buf), from, tag)
	}
	if label, usual := c.usual(e, from, tag); usual {
		context := c.layout.Context(c.layout.Rank, group.PointToPoint)
		if size := c.job.engine.RecvNow(c.layout.JobRank(from), context, int32(tag), uint64(label), buf); size >= 0 {
			s := Status{from, tag, label.count(size)}
			if c.recorder != nil {
				c.endReceive(span, e, s, nil)
			}
			c.unshare()
			return s, nil
		}
	}
	s, err := c.recv(&Buffer{Bytes: buf, Element: e, Peer: from, Tag: tag})
	c.endReceive(span, e, s, err)
	c.unshare()
	return s, c.Explain(status.Recv, err)
}

func (c *Comm) recv(b *Buffer) (Status, error) {
	if err := c.check(b, true); err != nil {
		return Status{}, err
	}
	about := c.describe(status.Recv, b)
	var m message.Message
	if err := c.await(c.postRecv(b), &m, &about); err != nil {
		return Status{}, err
	}
	return received(b, &m)
}

// Sendrecv sends one message while it receives another. The two may have the same buffer.
func (c *Comm) Sendrecv(in, out *Buffer) (s Status, err error) {
	if err = c.share(); err == nil {
		span := c.beginMessage(status.Sendrecv, len(out.Bytes), in.Peer, in.Tag)
		s, err = c.sendrecv(in, *out)
		c.endReceive(span, in.Element, s, err)
		c.unshare()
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
			return Status{}, call.Invalidf("dst and src overlap; they must be apart, or start together")
		}
		scratch := c.scratch.Swap(nil)
		if scratch == nil {
			scratch = new([]byte)
		}
		defer c.scratch.Store(scratch)
		*scratch = append((*scratch)[:0], out.Bytes...)
		out.Bytes = *scratch
	}
	about := c.describe(status.Sendrecv, in)
	send := c.postSend(&out, in.Peer == NoRank)
	var m message.Message
	if err := c.await(c.postRecv(in), &m, &about); err != nil {
		return Status{}, err
	}
	if err := c.await(send, new(message.Message), &about); err != nil {
		return Status{}, err
	}
	return received(in, &m)
}

// Probe describes the message that Recv would get. Unless told to wait, it reports false if none has arrived.
func (c *Comm) Probe(from, tag int, block bool) (s Status, found bool, err error) {
	if err = c.share(); err == nil {
		s, found, err = c.probe(&Buffer{Element: call.ElementOf[byte](), Peer: from, Tag: tag}, block)
		c.unshare()
	}
	return s, found, c.Explain(status.Probe, err)
}

func (c *Comm) probe(b *Buffer, block bool) (Status, bool, error) {
	if err := c.check(b, true); err != nil || b.Peer == NoRank {
		return nothing, err == nil, err
	}
	about, h, from := c.describe(status.Probe, b), c.pattern(b), c.jobRank(b.Peer)
	if !block {
		if m, found := c.job.engine.Peek(from, &h); found {
			return statusOf(&m), true, nil
		}
		return Status{}, false, c.job.engine.Waits.Polled(&about, from)
	}
	span := c.beginMessage(status.Probe, 0, b.Peer, b.Tag)
	m, err := c.awaitEarly(from, &h, &about)
	if err != nil {
		c.end(span, profile.Nobody, "")
		return Status{}, false, err
	}
	c.end(span, m.From, "")
	return statusOf(&m), true, nil
}

// awaitEarly waits until a message has arrived that no receive has matched.
func (c *Comm) awaitEarly(from int, h *transport.Header, about *status.Waiting) (message.Message, error) {
	w := c.job.engine.Waits.Waiter(*about)
	for {
		if m, found := c.job.engine.Peek(from, h); found {
			w.End()
			return m, nil
		}
		if err := w.PauseFor(wait.Awaited{Rank: from, Listening: true}); err != nil {
			return message.Message{}, err
		}
	}
}

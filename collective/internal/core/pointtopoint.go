package core

import (
	"errors"
	"math"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/reduce"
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
	err := c.checkOpen()
	if err != nil {
		return c.Explain(status.Send, err)
	}
	var span profile.Span
	if c.tracer.enabled() {
		span = c.tracer.beginMessage(status.Send, len(buf), to, tag)
	}
	awaited, sent := NoRank, false
	if label, ok := c.messenger.fastPathLabel(e, to, tag); ok {
		l := c.job.engine.Lock()
		sent = !c.isClosed() && c.messenger.sendNow(l, buf, label, to, tag)
		l.Unlock()
	}
	if !sent {
		awaited, err = to, c.Explain(status.Send, c.send(&Buffer{Bytes: buf, Element: e, Peer: to, Tag: tag}))
	}
	if c.tracer.enabled() {
		c.tracer.end(span, c.tracer.jobRank(awaited), "")
	}
	return err
}

func (c *Comm) send(b *Buffer) error {
	ms := &c.messenger
	if err := ms.check(b, false); err != nil {
		return err
	}
	l, err := c.lockOpen()
	if err != nil {
		return err
	}
	r := ms.postSend(l, b, true)
	if r == nil {
		l.Unlock()
		return nil
	}
	c.enterAndUnlock(l)
	defer c.exitCall()
	about := ms.describe(status.Send, b)
	return ms.await(r, new(message.Message), &about)
}

// Recv receives a message.
func (c *Comm) Recv(e call.Element, buf []byte, from, tag int) (Status, error) {
	if err := c.checkOpen(); err != nil {
		return Status{}, c.Explain(status.Recv, err)
	}
	var span profile.Span
	if c.tracer.enabled() {
		span = c.tracer.beginMessage(status.Recv, len(buf), from, tag)
	}
	if label, ok := c.messenger.fastPathLabel(e, from, tag); ok {
		l, size := c.job.engine.Lock(), -1
		if !c.isClosed() {
			size = c.messenger.recvNow(l, buf, label, from, tag)
		}
		l.Unlock()
		if size >= 0 {
			s := Status{from, tag, label.count(size)}
			if c.tracer.enabled() {
				c.tracer.endReceive(span, label, s, nil)
			}
			return s, nil
		}
	}
	b := &Buffer{Bytes: buf, Element: e, Peer: from, Tag: tag}
	s, err := c.recv(b)
	c.tracer.endReceive(span, b.label, s, err)
	return s, c.Explain(status.Recv, err)
}

func (c *Comm) recv(b *Buffer) (Status, error) {
	if err := c.messenger.check(b, true); err != nil {
		return Status{}, err
	}
	l, err := c.lockOpen()
	if err != nil {
		return Status{}, err
	}
	return c.awaitRecv(l, status.Recv, b, nil)
}

// awaitRecv posts a receive, releases the lock from lockOpen, and waits for that receive and for send, which may be nil.
func (c *Comm) awaitRecv(l *message.Locked, kind status.Kind, b *Buffer, send *message.Request) (Status, error) {
	ms := &c.messenger
	var m message.Message
	r := ms.postRecv(l, b)
	if r != nil && send == nil {
		l.MoveSoon(r, l.Spins())
		if l.Done(r, &m) {
			l.Unlock()
			return received(b, &m)
		}
	}
	c.enterAndUnlock(l)
	defer c.exitCall()
	about := ms.describe(kind, b)
	if err := ms.await(r, &m, &about); err != nil {
		return Status{}, err
	}
	if err := ms.await(send, new(message.Message), &about); err != nil {
		return Status{}, err
	}
	return received(b, &m)
}

// Sendrecv sends one message while it receives another. The two may have the same buffer.
func (c *Comm) Sendrecv(in, out *Buffer) (s Status, err error) {
	if err = c.checkOpen(); err == nil {
		span := c.tracer.beginMessage(status.Sendrecv, len(out.Bytes), in.Peer, in.Tag)
		s, err = c.sendrecv(in, out)
		c.tracer.endReceive(span, in.label, s, err)
	}
	if err != nil {
		return s, c.Explain(status.Sendrecv, err)
	}
	return s, nil
}

func (c *Comm) sendrecv(in, out *Buffer) (Status, error) {
	ms := &c.messenger
	inPlace, err := ms.checkPair(in, out)
	if err != nil {
		return Status{}, err
	}
	l, err := c.lockOpen()
	if err != nil {
		return Status{}, err
	}
	var send *message.Request
	if out.Peer != NoRank && !ms.sendNow(l, out.Bytes, out.label, out.Peer, out.Tag) {
		out := *out
		if inPlace {
			scratch := ms.setAside(out.Bytes)
			defer ms.scratch.Store(scratch)
			out.Bytes = *scratch
		}
		send = ms.postSend(l, &out, in.Peer == NoRank)
	}
	if send == nil && in.Peer >= 0 && in.Tag >= 0 {
		if size := ms.recvNow(l, in.Bytes, in.label, in.Peer, in.Tag); size >= 0 {
			l.Unlock()
			return Status{in.Peer, in.Tag, in.label.count(size)}, nil
		}
	}
	return c.awaitRecv(l, status.Sendrecv, in, send)
}

// Probe describes the message that Recv would get. Unless block is set, it reports false if none has arrived.
func (c *Comm) Probe(from, tag int, block bool) (s Status, found bool, err error) {
	b := &Buffer{Peer: from, Tag: tag}
	if err = c.checkOpen(); err == nil {
		err = c.messenger.checkPeer(b, true)
	}
	var m message.Message
	switch {
	case err != nil:
	case from == NoRank:
		return fromNoRank, true, nil
	case block:
		err = c.probe(b, &m)
		found = err == nil
	default:
		found, err = c.iprobe(b, &m)
	}
	if found {
		return statusOf(&m), true, nil
	}
	return Status{}, false, c.Explain(status.Probe, err)
}

func (c *Comm) iprobe(b *Buffer, m *message.Message) (found bool, err error) {
	ms := &c.messenger
	l, err := c.lockOpen()
	if err != nil {
		return false, err
	}
	h, from := ms.pattern(b), ms.jobRank(b.Peer)
	if l.Peek(from, &h, m) {
		l.Unlock()
		return true, nil
	}
	about := ms.describe(status.Probe, b)
	err = l.Waits.RecordPoll(&about, from)
	l.Unlock()
	return false, ms.engine.Waits.EndPoll(&about.Call, from, err)
}

func (c *Comm) probe(b *Buffer, m *message.Message) error {
	span := c.tracer.beginMessage(status.Probe, 0, b.Peer, b.Tag)
	l, err := c.lockWithMessage(status.Probe, b, m)
	if err != nil {
		c.tracer.end(span, profile.NoRank, "")
		return err
	}
	l.Unlock()
	c.tracer.end(span, m.From, "")
	return nil
}

// lockWithMessage waits for a message that a receive into b would match, and describes it in m.
// Unless it fails, it returns with the engine's lock held.
func (c *Comm) lockWithMessage(kind status.Kind, b *Buffer, m *message.Message) (*message.Locked, error) {
	ms := &c.messenger
	h, from := ms.pattern(b), ms.jobRank(b.Peer)
	for { // another goroutine may take the message that this one has waited for
		l, err := c.lockOpen()
		if err != nil || l.PeekSoon(from, &h, m) {
			return l, err
		}
		c.enterAndUnlock(l)
		about := ms.describe(kind, b)
		about.Call.Type = reduce.Opaque // so that the status page shows no count, as none is known yet
		err = ms.awaitEarly(from, &h, m, &about)
		c.exitCall()
		if err != nil {
			return nil, err
		}
	}
}

// RecvNew receives a message into the buffer that allocate returns for its count. allocate runs with the engine's lock
// held, so that no other goroutine takes the message meanwhile. It is not called for a message of another element type.
func (c *Comm) RecvNew(e call.Element, from, tag int, allocate func(count int) []byte) (Status, error) {
	if err := c.checkOpen(); err != nil {
		return Status{}, c.Explain(status.Recv, err)
	}
	span, b := c.tracer.beginMessage(status.Recv, 0, from, tag), &Buffer{Element: e, Peer: from, Tag: tag}
	s, err := c.recvNew(b, allocate)
	c.tracer.endReceive(span, b.label, s, err)
	return s, c.Explain(status.Recv, err)
}

func (c *Comm) recvNew(b *Buffer, allocate func(count int) []byte) (Status, error) {
	if err := c.messenger.check(b, true); err != nil || b.Peer == NoRank {
		return fromNoRank, err
	}
	var m message.Message
	l, err := c.lockWithMessage(status.Recv, b, &m)
	if err != nil {
		return Status{}, err
	}
	if label(m.Header.Label[0]) == b.label {
		b.Bytes = allocate(b.label.count(m.Size))
	}
	return c.awaitRecv(l, status.Recv, b, nil)
}

package core

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// A messenger checks and carries a communicator's point-to-point messages. It is safe for concurrent use.
type messenger struct {
	engine *message.Engine
	layout *group.Layout
	slot   *status.Slot

	lastElement atomic.Pointer[element] // of the last message, since the next is likely to have the same
	scratch     atomic.Pointer[[]byte]  // for an in-place Sendrecv; nil while one is using it
}

// A label describes a message's elements: their call.Type in its upper half, and their size in its lower.
type label uint64

func (l label) code() call.Type { return call.Type(l >> 32) }

func (l label) size() int { return int(uint32(l)) }

// count returns the number of elements in so many bytes.
func (l label) count(bytes int) int {
	size := l.size()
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

// elementOf describes an element type. It allocates only the first time for each.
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

func statusOf(m *message.Message) Status {
	return Status{Source: int(m.Header.Label[1]), Tag: int(m.Header.Tag), Count: label(m.Header.Label[0]).count(m.Size)}
}

// check checks b's element type, peer and tag, and fills in its label. wildcards allows any source and any tag.
func (ms *messenger) check(b *Buffer, wildcards bool) error {
	e := ms.lastElement.Load()
	if b.Element != e.Element {
		var err error
		if e, err = elementOf(b.Element); err != nil {
			return err
		}
		ms.lastElement.Store(e)
	}
	b.label = e.label
	return ms.checkPeer(b, wildcards)
}

func (ms *messenger) checkPeer(b *Buffer, wildcards bool) error {
	if b.Peer == NoRank {
		return call.CheckPeer(0, b.Tag, 1, wildcards)
	}
	return call.CheckPeer(b.Peer, b.Tag, ms.layout.Size, wildcards)
}

// jobRank turns a checked peer into a rank of the job, or Any. In a communicator of one rank, any source means that rank.
func (ms *messenger) jobRank(peer int) int {
	if peer < 0 && ms.layout.Size > 1 {
		return message.Any
	}
	return ms.layout.JobRank(max(peer, 0))
}

// describe returns what the status page shows of a wait for b.
func (ms *messenger) describe(kind status.Kind, b *Buffer) status.Waiting {
	return ms.slot.Waiting(ms.call(kind, b.label.code().Number(), len(b.Bytes), b.Peer, b.Tag))
}

// call describes a call on a buffer of so many bytes.
func (ms *messenger) call(kind status.Kind, elements reduce.Type, bytes, peer, tag int) status.Call {
	count := bytes
	if elements != reduce.Opaque {
		count /= elements.Size()
	}
	return status.Call{Kind: kind, Type: elements, Count: int64(count), Peer: int32(ms.jobRank(peer)), Tag: int32(tag)}
}

// postSend starts a send. Like postRecv, it returns nil if there is nothing to wait for.
func (ms *messenger) postSend(l *message.Locked, b *Buffer, willWait bool) *message.Request {
	if b.Peer == NoRank {
		return nil
	}
	h := transport.Header{Context: ms.layout.Context(b.Peer, group.PointToPoint), Tag: int32(b.Tag), Label: [2]uint64{uint64(b.label), uint64(ms.layout.Rank)}}
	return l.Send(ms.layout.JobRank(b.Peer), &h, b.Bytes, willWait)
}

func (ms *messenger) postRecv(l *message.Locked, b *Buffer) *message.Request {
	if b.Peer == NoRank {
		return nil
	}
	h := ms.pattern(b)
	return l.Recv(ms.jobRank(b.Peer), &h, b.Bytes)
}

// pattern returns the header that a receive into b matches.
func (ms *messenger) pattern(b *Buffer) transport.Header {
	return transport.Header{Context: ms.layout.Context(ms.layout.Rank, group.PointToPoint), Tag: int32(b.Tag), Label: [2]uint64{uint64(b.label)}}
}

func (ms *messenger) await(r *message.Request, m *message.Message, about *status.Waiting) error {
	if r == nil {
		return nil
	}
	return ms.engine.Wait(r, m, about, nil)
}

// received returns the outcome of a receive into b that has matched m.
func received(b *Buffer, m *message.Message) (Status, error) {
	if b.Peer == NoRank {
		return fromNoRank, nil
	}
	return matched(m, b.label, len(b.Bytes))
}

// matched returns the outcome of a receive that has matched m, and whose buffer has so many bytes of the given elements.
func matched(m *message.Message, elements label, room int) (Status, error) {
	s := statusOf(m)
	if !m.Dropped {
		return s, nil
	}
	err := checkFit(s, label(m.Header.Label[0]), m.Size, elements, room)
	if label(m.Header.Label[0]) == elements {
		err = fmt.Errorf("%w (Probe tells a message's size)", err)
	}
	return s, err
}

// Label returns the description of a checked buffer's elements, which travels with a message for Accept.
func (b *Buffer) Label() uint64 { return uint64(b.label) }

// Accept describes a message that has matched a receive into b. If the message does not suit b, it returns ErrDropped.
func (b *Buffer) Accept(source, tag int, sentLabel uint64, bytes int) (Status, error) {
	s := Status{Source: source, Tag: tag, Count: label(sentLabel).count(bytes)}
	return s, checkFit(s, label(sentLabel), bytes, b.label, len(b.Bytes))
}

// checkFit returns ErrDropped unless a message of so many bytes suits a buffer with the given room.
func checkFit(s Status, sent label, bytes int, wanted label, room int) error {
	switch {
	case sent != wanted:
		return fmt.Errorf("the message from rank %d with tag %d holds elements of %v, but the buffer is of %v; %w",
			s.Source, s.Tag, sent.code(), wanted.code(), ErrDropped)
	case bytes > room:
		return fmt.Errorf("the message from rank %d with tag %d has %d elements, but the buffer has room for %d; %w",
			s.Source, s.Tag, s.Count, wanted.count(room), ErrDropped)
	}
	return nil
}

// fastPathLabel returns a message's label, and reports whether the message may take the engine's fast path without
// further checks: it has the last message's element type, and a valid peer and tag that are not wildcards.
func (ms *messenger) fastPathLabel(e call.Element, peer, tag int) (label, bool) {
	last := ms.lastElement.Load()
	return last.label, uint(peer) < uint(ms.layout.Size) && uint(tag) <= math.MaxInt32 && e == last.Element
}

// sendNow sends a checked message on the engine's fast path, or reports false.
func (ms *messenger) sendNow(l *message.Locked, buf []byte, elements label, to, tag int) bool {
	return l.SendNow(ms.layout.JobRank(to), ms.layout.Context(to, group.PointToPoint), int32(tag), uint64(elements), uint64(ms.layout.Rank), buf)
}

// recvNow receives from a checked rank and tag on the engine's fast path. It returns the message's size, or -1.
func (ms *messenger) recvNow(l *message.Locked, buf []byte, elements label, from, tag int) int {
	return l.RecvNow(ms.layout.JobRank(from), ms.layout.Context(ms.layout.Rank, group.PointToPoint), int32(tag), uint64(elements), buf)
}

// checkPair checks a receive and a send that are made together, and reports whether they share their buffer.
func (ms *messenger) checkPair(in, out *Buffer) (inPlace bool, err error) {
	if err := cmp.Or(ms.check(in, true), ms.check(out, false)); err != nil {
		return false, err
	}
	dst, src := call.SpanOf(in.Bytes), call.SpanOf(out.Bytes)
	inPlace = dst.Overlaps(src) && in.Peer != NoRank && out.Peer != NoRank
	if inPlace && dst.Address != src.Address {
		return false, call.Invalidf("dst and src overlap; they must be apart, or start together")
	}
	return inPlace, nil
}

// CheckMessages checks a GPU's point-to-point call by the host's rules, and returns the call as the status page shows it.
// A call that goes one way has NoRank as the peer of its other buffer. The buffers' bytes are not touched.
func (c *Comm) CheckMessages(kind status.Kind, in, out *Buffer) (status.Call, error) {
	if _, err := c.messenger.checkPair(in, out); err != nil {
		return status.Call{}, err
	}
	shown := in
	if kind == status.Send || kind == status.Isend {
		shown = out
	}
	current := c.messenger.describe(kind, shown).Call
	current.Device = true
	return current, nil
}

// setAside returns a copy of buf, which belongs in ms.scratch once the caller has finished with it.
func (ms *messenger) setAside(buf []byte) *[]byte {
	scratch := ms.scratch.Swap(nil)
	if scratch == nil {
		scratch = new([]byte)
	}
	*scratch = append((*scratch)[:0], buf...)
	return scratch
}

// awaitEarly waits until a message has arrived that no receive has matched.
func (ms *messenger) awaitEarly(from int, h *transport.Header, m *message.Message, about *status.Waiting) error {
	w := ms.engine.Waits.Waiter(*about)
	for {
		if ms.engine.Peek(from, h, m) {
			w.End()
			return nil
		}
		if err := w.PauseFor(wait.Awaited{Rank: from, Listening: true}); err != nil {
			return err
		}
	}
}

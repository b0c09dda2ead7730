package device

import (
	"slices"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/transport"
)

// Every message starts with an envelope, which is sent and matched on the host like any other message. A short payload
// travels in the envelope. A longer one moves in chunks, with tags that belong to that transfer alone. For each chunk:
//
//  1. The receiver sends grant when it has room. (Or it sends refuse once, to drop the whole message.)
//  2. The sender sends the chunk's bytes if they are staged, and otherwise the number of the slot in its workspace that
//     holds them.
//  3. If the chunk went by IPC, the receiver sends the slot's number back once it has read it.
//
// A sender fills a slot only for a granted chunk, so every slot is soon free again, however many transfers there are.

const (
	// pipelineDepth is how many chunks are under way at once.
	pipelineDepth = 4
	// maxInline bounds the payload of an envelope. A send of up to this size does not wait for its receive.
	maxInline = 16 << 10
)

// A receiver's answer is one byte: the number of a slot, or one of these.
const (
	grant = pipelineDepth + iota
	refuse
)

type envelope struct {
	size     int
	element  uint64       // the element type, which only the caller interprets
	selfCopy cuda.Pointer // in a message to the sender itself, a copy of the payload
	id       int32        // 0 unless the payload moves in chunks
	from     int32
}

const envelopeBytes = int(unsafe.Sizeof(envelope{}))

func envelopeIn(buf []byte) *envelope { return (*envelope)(unsafe.Pointer(&buf[0])) }

// A transfer is one end of a message. It has finished when nothing is pending and all its chunks have started.
type transfer struct {
	data            []byte
	peer            int
	id              int32
	chunkSize       int
	chunks, started int
	pending         int
	envelope        *message.Request // the receive of the envelope, until it has arrived
	// startChunk starts the next chunk, or reports that it cannot yet.
	startChunk func() bool
	finished   func()
}

func (t *transfer) nextChunk() []byte {
	rest := t.data[t.started*t.chunkSize:]
	return rest[:min(len(rest), t.chunkSize)]
}

func (m *mover) direct(rank int) bool { return m.slots[rank] != 0 }

func (m *mover) divideIntoChunks(t *transfer, id int32) {
	t.id, t.chunkSize = id, m.link.chunk
	if !m.direct(t.peer) {
		t.chunkSize = m.link.stagedChunk()
	}
	t.chunks = (len(t.data) + t.chunkSize - 1) / t.chunkSize
}

func (m *mover) slot(rank, number int) cuda.Pointer { return m.slots[rank].Add(number * m.link.chunk) }

func (m *mover) pinnedSlot(number, bytes int) cuda.Pinned {
	return m.pinned[number*m.link.stagedChunk():][:bytes]
}

func pop(free *[]int) int {
	last := len(*free) - 1
	number := (*free)[last]
	*free = (*free)[:last]
	return number
}

// A transfer's tags are twice its id, plus one of these.
const (
	chunkTag = iota
	answerTag
)

func (m *mover) sendToPeer(t *transfer, tag int32, buf []byte, then func(*message.Message)) {
	m.await(t, m.link.send(t.peer, 2*t.id+tag, buf), then)
}

func (m *mover) receiveFromPeer(t *transfer, tag int32, buf []byte, then func(*message.Message)) {
	m.await(t, m.link.receive(t.peer, 2*t.id+tag, buf), then)
}

// snapshot queues a copy of data into memory that the caller gives back to m.pool.
func (m *mover) snapshot(data []byte) ([]byte, error) {
	start, err := m.pool.get(len(data))
	if err != nil {
		return nil, err
	}
	m.copier.Stream.Copy(start, Address(data), len(data))
	return View(start, len(data)), nil
}

// send starts to send t's data, of which up to inline bytes may travel in the envelope.
func (m *mover) send(t *transfer, h transport.Header, element uint64, inline int) error {
	e, buf := envelope{size: len(t.data), element: element, from: int32(m.group.Rank)}, make([]byte, envelopeBytes)
	switch {
	case e.size == 0:
	case t.peer == m.group.Rank:
		selfCopy, err := m.snapshot(t.data)
		if err != nil {
			return err
		}
		e.selfCopy = Address(selfCopy)
	case e.size <= inline:
		buf = make([]byte, envelopeBytes+e.size)
		m.copier.Download(buf[envelopeBytes:], Address(t.data))
	default:
		e.id = m.link.newID()
		m.divideIntoChunks(t, e.id)
		m.sendChunks(t)
	}
	*envelopeIn(buf) = e
	m.active = append(m.active, t)
	m.afterQueuedWork(t, func() { m.await(t, m.link.engine.Send(m.group.JobRank(t.peer), &h, buf, false), nil) })
	return nil
}

func (m *mover) sendChunks(t *transfer) {
	granted, answers, answer := 0, t.chunks, make([]byte, 1)
	if m.direct(t.peer) {
		answers *= 2
	}
	var onAnswer func(*message.Message)
	onAnswer = func(*message.Message) {
		switch answer[0] {
		case refuse:
			t.chunks = 0
			return
		case grant:
			granted++
		default:
			m.freeDirect = append(m.freeDirect, int(answer[0]))
		}
		answers--
		if answers > 0 {
			m.receiveFromPeer(t, answerTag, answer, onAnswer)
		}
	}
	m.receiveFromPeer(t, answerTag, answer, onAnswer)
	t.startChunk = func() bool { return t.started < granted && m.copyOut(t) }
}

func (m *mover) copyOut(t *transfer) bool {
	chunk, direct := t.nextChunk(), m.direct(t.peer)
	switch {
	case direct && len(m.freeDirect) > 0:
		number := pop(&m.freeDirect)
		m.copier.Stream.Copy(m.slot(m.group.Rank, number), Address(chunk), len(chunk))
		m.afterQueuedWork(t, func() { m.sendToPeer(t, chunkTag, []byte{byte(number)}, nil) })
	case !direct && len(m.freeOut) > 0:
		number := pop(&m.freeOut)
		staged := m.pinnedSlot(number, len(chunk))
		m.copier.Stream.Download(staged, Address(chunk))
		m.afterQueuedWork(t, func() {
			m.sendToPeer(t, chunkTag, staged, func(*message.Message) { m.freeOut = append(m.freeOut, number) })
		})
	default:
		return false
	}
	return true
}

// receive starts to receive into the start of t's data, if accept accepts the envelope that matches h.
// The last copy may still be queued when t finishes.
func (m *mover) receive(t *transfer, h transport.Header, accept func(*message.Message, *envelope) bool) {
	if len(m.envelopes) == 0 {
		m.envelopes = append(m.envelopes, make([]byte, envelopeBytes+m.link.inline()))
	}
	buf := m.envelopes[0]
	m.envelopes = m.envelopes[1:]
	from := message.Any
	if t.peer != message.Any {
		from = m.group.JobRank(t.peer)
	}
	m.active = append(m.active, t)
	t.envelope = m.link.engine.Recv(from, &h, buf)
	m.await(t, t.envelope, func(got *message.Message) {
		t.envelope = nil
		e := envelopeIn(buf)
		if accept(got, e) {
			m.receivePayload(t, e, buf[envelopeBytes:])
		} else if !m.group.Failed() {
			m.drop(t, e)
		}
		m.envelopes = append(m.envelopes, buf)
	})
}

// cancelReceive forgets a receive that no envelope has matched, and reports whether it did.
func (m *mover) cancelReceive(t *transfer) bool {
	if t.envelope == nil || !m.link.engine.Cancel(t.envelope) {
		return false
	}
	m.requests = slices.DeleteFunc(m.requests, func(r request) bool { return r.Request == t.envelope })
	m.active = slices.DeleteFunc(m.active, func(other *transfer) bool { return other == t })
	return true
}

func (m *mover) receivePayload(t *transfer, e *envelope, payload []byte) {
	t.peer, t.data = int(e.from), t.data[:e.size]
	switch {
	case e.selfCopy != 0:
		m.copier.Stream.Copy(Address(t.data), e.selfCopy, e.size)
		m.pool.put(e.selfCopy, e.size)
	case e.id == 0:
		m.copier.Upload(Address(t.data), payload[:e.size])
	default:
		m.divideIntoChunks(t, e.id)
		m.receiveChunks(t)
	}
}

func (m *mover) drop(t *transfer, e *envelope) {
	t.peer, t.id = int(e.from), e.id
	if e.selfCopy != 0 {
		m.pool.put(e.selfCopy, e.size)
	}
	if e.id != 0 {
		m.sendToPeer(t, answerTag, []byte{refuse}, nil)
	}
}

func (m *mover) receiveChunks(t *transfer) {
	arrived := 0
	t.startChunk = func() bool {
		chunk, direct := t.nextChunk(), m.direct(t.peer)
		switch {
		case direct && t.started < arrived+pipelineDepth:
			number := make([]byte, 1)
			m.receiveFromPeer(t, chunkTag, number, func(*message.Message) {
				arrived++
				m.copier.Stream.Copy(Address(chunk), m.slot(t.peer, int(number[0])), len(chunk))
				m.afterQueuedWork(t, func() { m.sendToPeer(t, answerTag, number, nil) })
			})
		case !direct && len(m.freeIn) > 0:
			number := pop(&m.freeIn)
			staged := m.pinnedSlot(number, len(chunk))
			m.receiveFromPeer(t, chunkTag, staged, func(*message.Message) {
				m.copier.Stream.Upload(Address(chunk), staged)
				m.afterQueuedWork(t, func() { m.freeIn = append(m.freeIn, number) })
			})
		default:
			return false
		}
		m.sendToPeer(t, answerTag, []byte{grant}, nil)
		return true
	}
}

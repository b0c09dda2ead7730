package device

import (
	"cmp"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// An Exchange is a call that sends a message, receives one, or does both. It has passed core.Comm.CheckMessages.
type Exchange struct {
	Call    status.Call
	In, Out core.Buffer // whose Bytes are Views
	// Finish is called once, with the device's work complete, on any goroutine. It must not block.
	Finish func(core.Status, error)

	posted, canceled bool
	incoming         *transfer

	unfinished int // transfers
	status     core.Status
	err        error
}

// Messages carries a Link's tagged messages, separately from its collectives. It is safe for concurrent use.
//
// One goroutine at a time drives all the messages. That is the goroutine of a blocking call if there is one, and otherwise
// a background goroutine, which lives for as long as any message is unfinished.
type Messages struct {
	queue *core.Queue

	mu        sync.Mutex // guards what follows
	mover     *mover
	exchanges []*Exchange
	driven    bool // some goroutine is in drive
	failure   error
}

// Post gives an exchange its place in the order of matching. Drive must follow, and the queue must stay retained until
// Drive returns. If earlierErr is not nil, the buffers are not ready, and the job fails with that error.
func (m *Messages) Post(x *Exchange, earlierErr error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if x.canceled {
		return
	}
	x.posted, m.exchanges = true, append(m.exchanges, x)
	m.fail(cmp.Or(earlierErr, m.mover.link.engine.Err()))
	if m.failure == nil {
		m.fail(m.post(x))
	}
}

// Cancel finishes an exchange that only receives, if no message has matched it, and reports whether it did. If the exchange
// has not been posted yet, Post must still be called.
func (m *Messages) Cancel(x *Exchange) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if x.canceled || x.In.Peer == core.NoRank || x.posted && (x.unfinished == 0 || !m.mover.cancelReceive(x.incoming)) {
		return false
	}
	x.canceled, x.unfinished = true, 0
	m.exchanges = slices.DeleteFunc(m.exchanges, func(other *Exchange) bool { return other == x })
	x.Finish(core.Status{}, core.ErrCanceled)
	return true
}

// Drive makes sure that x will finish. A caller that has nothing to do but wait for x passes blocking, which lets Drive do
// the work on the calling goroutine.
func (m *Messages) Drive(x *Exchange, blocking bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.step() { // if the driving goroutine is asleep, what has already arrived will not wake it
	}
	if blocking && !m.driven && x.unfinished > 0 {
		m.driven = true
		m.drive(x)
	}
	if !m.driven && len(m.exchanges) > 0 {
		m.driven = true
		m.queue.Retain()
		go func() {
			defer m.queue.Release()
			m.mu.Lock()
			defer m.mu.Unlock()
			m.drive(nil)
		}()
	}
}

func (m *Messages) post(x *Exchange) error {
	mover := m.mover
	header := func(receiver, tag int) transport.Header {
		return transport.Header{Context: mover.group.Context(receiver, group.PointToPoint), Tag: int32(tag)}
	}
	x.status = core.Status{Source: core.NoRank, Tag: message.Any}
	if x.In.Peer != core.NoRank {
		x.unfinished++
		x.incoming = &transfer{data: x.In.Bytes, peer: x.In.Peer, finished: func() { x.unfinished-- }}
		mover.receive(x.incoming, header(mover.group.Rank, x.In.Tag), x.accept)
	}
	if x.Out.Peer == core.NoRank {
		return nil
	}
	x.unfinished++
	out := &transfer{data: x.Out.Bytes, peer: x.Out.Peer, finished: func() { x.unfinished-- }}
	if x.In.Peer != core.NoRank && call.SpanOf(x.In.Bytes).Overlaps(call.SpanOf(x.Out.Bytes)) {
		saved, err := mover.snapshot(out.data)
		if err != nil {
			return err
		}
		out.data, out.finished = saved, func() {
			mover.pool.put(Address(saved), len(saved))
			x.unfinished--
		}
	}
	return mover.send(out, header(x.Out.Peer, x.Out.Tag), x.Out.Label(), mover.link.inline())
}

func (x *Exchange) accept(got *message.Message, e *envelope) bool {
	x.status, x.err = x.In.Accept(int(e.from), int(got.Header.Tag), e.element, e.size)
	return x.err == nil
}

// drive moves the transfers until x has finished or, if it is nil, until all have. It holds the lock only while it steps.
func (m *Messages) drive(x *Exchange) {
	done := func() bool { return len(m.exchanges) == 0 || x != nil && x.unfinished == 0 }
	for !done() {
		m.mu.Unlock()
		var call status.Call
		err := pollUntilDone(m.queue, &call, func(bool) (bool, bool, wait.Awaited, error) {
			m.mu.Lock()
			defer m.mu.Unlock()
			moved, awaited := m.step(), wait.Awaited{Rank: message.Any}
			if done() {
				return moved, true, awaited, nil
			}
			call = m.exchanges[len(m.exchanges)-1].Call
			awaited.Listening = !slices.ContainsFunc(m.mover.active, func(t *transfer) bool { return t.chunks > 0 })
			if x != nil && len(m.exchanges) == 1 { // only a blocking call counts as waiting for a particular rank
				awaited.Rank = m.mover.awaited()
			}
			return moved, false, awaited, nil
		})
		m.mu.Lock()
		m.fail(err)
		m.step()
	}
	m.driven = false
}

// step advances the transfers and finishes the exchanges that are complete. After a failure it finishes all of them.
func (m *Messages) step() (moved bool) {
	if m.failure == nil {
		var err error
		moved, err = m.mover.step()
		m.fail(err)
	}
	if m.failure == nil && slices.ContainsFunc(m.exchanges, func(x *Exchange) bool { return x.unfinished == 0 }) {
		m.fail(m.mover.copier.Wait())
	}
	m.exchanges = slices.DeleteFunc(m.exchanges, func(x *Exchange) bool {
		if m.failure != nil {
			x.unfinished, x.status, x.err = 0, core.Status{}, m.failure
		}
		if x.unfinished == 0 {
			x.Finish(x.status, x.err)
		}
		return x.unfinished == 0
	})
	return moved
}

// fail ends the job, unless err is nil, because peers may be waiting for this rank.
func (m *Messages) fail(err error) {
	if err == nil || m.failure != nil {
		return
	}
	var latest status.Call
	if n := len(m.exchanges); n > 0 {
		latest = m.exchanges[n-1].Call
	}
	m.failure = m.mover.group.FailCall(latest, err)
	m.mover.abandon()
}

// Package group gives the collective algorithms ranks and bytes: messages between any two ranks of a
// communicator, and a shared window among those of one host. Everything carries the signature of the
// current call, and a disagreement ends the job.
//
// After an error every operation does nothing, so an algorithm need only check where it would
// otherwise act on what a peer wrote. End reports the error.
package group

import (
	"fmt"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// A Group runs one collective at a time. A communicator has one for blocking calls and one for the others.
type Group struct {
	*Layout
	Window Window
	// Sent, if not nil, is told of every message, with ranks of the job.
	Sent func(from, to, bytes int)

	engine  *message.Engine
	slot    *status.Slot
	context uint32
	kin     *kin // nil while its communicator has had no other group

	unrecorded bool // the current call is not yet in history or on the status page
	seq        uint64
	label      call.Label
	history    [32]call.Label // by sequence number
	err        error
	sends      []*message.Request
	recvs      []pendingRecv
	bytes      arena[byte]
	blocks     arena[[]byte]
	longest    struct{ peer, pauses int } // of the waits since TakeAwaited
}

type pendingRecv struct {
	request *message.Request
	size    int
}

// New returns the group for a communicator's blocking calls, or for those that run in the background.
func New(engine *message.Engine, layout *Layout, slot *status.Slot, inBackground bool) (*Group, error) {
	g := &Group{Layout: layout, engine: engine, slot: slot, context: blocking}
	g.Window = Window{group: g, locals: len(layout.Local), spins: engine.Waits.Spins()}
	if inBackground {
		g.context = background
	}
	if layout.HasWindow() {
		var err error
		if g.Window.shared, err = engine.Segment().OpenWindow(layout.window, int(g.context-blocking), layout.inHost, layout.LocalRank); err != nil {
			return nil, err
		}
		g.Window.remote = engine.Segment().NewRemote()
	}
	return g, nil
}

// Close frees the group's shared memory.
func (g *Group) Close() {
	if g.kin != nil {
		g.kin.remove(g)
	}
	if g.Window.shared != nil {
		g.Window.remote.Close()
		g.Window.shared.Close()
	}
}

// Begin starts the communicator's seq'th collective. It must then call Record, or else Meet before anything that may wait.
func (g *Group) Begin(seq uint64, label call.Label) { g.seq, g.label, g.unrecorded = seq, label, true }

// Record shows the current call on the status page, and remembers it.
func (g *Group) Record() {
	g.unrecorded, g.history[g.seq%uint64(len(g.history))] = false, g.label
	var current status.Call
	g.label.Unpack(g.seq, &current)
	g.slot.Enter(&current)
}

// End finishes the collective, and returns the first error that the group has met.
func (g *Group) End() error {
	if g.bytes.used|g.blocks.used != 0 {
		g.Release(Mark{})
	}
	return g.err
}

// Err returns the first error that the group has met.
func (g *Group) Err() error { return g.err }

// Failed reports whether the group has met an error.
func (g *Group) Failed() bool { return g.err != nil }

// PostSend starts to send buf, which must not change until Wait.
func (g *Group) PostSend(to int, buf []byte) { g.postSend(to, buf, false) }

func (g *Group) postSend(to int, buf []byte, idle bool) {
	if g.err != nil {
		return
	}
	if g.Sent != nil {
		g.Sent(g.member.Rank, g.jobRanks[to], len(buf))
	}
	h := g.Header(to)
	if r := g.engine.Send(g.jobRanks[to], &h, buf, idle); r != nil {
		g.sends = append(g.sends, r)
	}
}

// PostRecv starts to receive the next message from a rank, which must fill buf exactly.
// Post a step's sends first: the answer to an offer could otherwise be held up behind the peer's payload.
func (g *Group) PostRecv(from int, buf []byte) {
	if g.err == nil {
		h := g.Header(g.Rank)
		g.recvs = append(g.recvs, pendingRecv{g.engine.Recv(g.jobRanks[from], &h, buf), len(buf)})
	}
}

// Send sends buf, and waits for it and for all that was posted.
func (g *Group) Send(to int, buf []byte) {
	g.postSend(to, buf, true)
	g.Wait()
}

// WaitRecvs waits for the posted receives.
func (g *Group) WaitRecvs() {
	var m message.Message
	for _, r := range g.recvs {
		if !g.await(r.request, &m) {
			break
		}
		if g.Matches(&m) && m.Size != r.size {
			g.wrongSize(m.From, m.Size, r.size)
		}
	}
	g.recvs = g.recvs[:0]
}

// Header returns that of a message of the current collective, for a rank to receive.
func (g *Group) Header(receiver int) transport.Header {
	return transport.Header{Context: g.Context(receiver, g.context), Serial: uint32(g.seq), Label: g.label.Words()}
}

// Matches reports whether a message is of the current collective, and ends the job if not.
func (g *Group) Matches(m *message.Message) bool {
	if m.Header.Serial != uint32(g.seq) || m.Header.Label != g.label.Words() {
		g.mismatch(m.From, g.widen(m.Header.Serial), call.LabelOf(m.Header.Label))
	}
	return g.err == nil
}

// CheckSize reports whether a rank has sent as many bytes as this one expects, and ends the job if not.
func (g *Group) CheckSize(from, sent, expected int) bool {
	if sent != expected {
		g.wrongSize(g.jobRanks[from], sent, expected)
	}
	return g.err == nil
}

func (g *Group) wrongSize(jobRank, sent, expected int) {
	g.err = g.Abort(status.WithKind(status.ErrMismatch, fmt.Sprintf("mismatched counts in %s: rank %d on %s sent %d bytes, but rank %d on %s expected %d",
		g.Call().Name(), jobRank, g.HostName(jobRank), sent, g.member.Rank, g.HostName(g.member.Rank), expected)))
}

// Call returns the current collective.
func (g *Group) Call() status.Call { return g.label.Call(g.seq) }

// Wait waits for all that was posted.
func (g *Group) Wait() {
	g.WaitRecvs()
	var m message.Message
	for _, r := range g.sends {
		g.await(r, &m)
	}
	g.sends = g.sends[:0]
}

func (g *Group) await(r *message.Request, m *message.Message) bool {
	switch {
	case g.err != nil:
	case g.kin != nil:
		g.err = g.awaitAmongKin(r, m)
	default:
		about := g.slot.Waiting(g.Call())
		g.err = g.engine.Wait(r, m, &about)
		g.noteWait(int(m.Awaited), int(m.Pauses))
	}
	return g.err == nil
}

// noteWait compares waits by their pauses, which grow with their time and need no clock.
func (g *Group) noteWait(peer, pauses int) {
	if pauses > g.longest.pauses {
		g.longest.peer, g.longest.pauses = peer, pauses
	}
}

// TakeAwaited returns the rank of the job that the group has waited for longest since it was last asked, or message.Any.
func (g *Group) TakeAwaited() int {
	if g.longest.pauses == 0 {
		return message.Any
	}
	g.longest.pauses = 0
	return g.longest.peer
}

// FailCall records why a wait in the given call has failed, and returns the permanent error.
func (g *Group) FailCall(waiting status.Call, err error) error {
	g.err = g.engine.FailCall(waiting, message.Any, err)
	return g.err
}

// Abort fails this rank's communicators and ends the job, unless they have failed already. It returns the permanent error.
func (g *Group) Abort(err error) error {
	g.err = g.engine.Abort(err)
	return g.err
}

// widen returns the sequence number nearest to the current one that has the given low bits.
func (g *Group) widen(serial uint32) uint64 { return g.seq + uint64(int32(serial-uint32(g.seq))) }

func (g *Group) mismatch(jobRank int, seq uint64, theirs call.Label) {
	g.err = g.Abort(g.describeMismatch(jobRank, seq, theirs))
}

// describeMismatch sets a peer's call against this rank's of the same number, if that is remembered.
func (g *Group) describeMismatch(jobRank int, seq uint64, theirs call.Label) error {
	own := g.Call()
	if g.seq-seq < uint64(len(g.history)) {
		if past := g.history[seq%uint64(len(g.history))]; past != (call.Label{}) {
			own = past.Call(seq)
		}
	}
	text := status.Mismatch(
		status.Caller{Rank: g.member.Rank, Host: g.HostName(g.member.Rank), Call: own},
		status.Caller{Rank: jobRank, Host: g.HostName(jobRank), Call: theirs.Call(seq)})
	if own == theirs.Call(seq) {
		text += " (these differ in element type, in counts or in GORUN_ALGORITHM)"
	}
	return status.WithKind(status.ErrMismatch, text)
}

// Audit looks for a message of a finished collective that nothing has received. That is the only trace
// of a mismatch in which each rank only sent, as when two take themselves for the root of a Bcast.
func (g *Group) Audit() (err error) {
	g.engine.EachEarly(func(from int, h *transport.Header) {
		if seq := g.widen(h.Serial); err == nil && g.err == nil && h.Context == g.Context(g.Rank, g.context) && seq <= g.seq {
			err = g.describeMismatch(from, seq, call.LabelOf(h.Label))
		}
	})
	return err
}

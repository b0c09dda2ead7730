// Package group gives the collective algorithms what they are built from: [Messages] between any two ranks of a
// communicator, a shared [Window] among the ranks of one host, and [Scratch] space. Every message and every step of
// the window carries the label of the current collective, and ranks that disagree about it end the job.
//
// After an error every operation does nothing, so an algorithm needs to check for one only where it would
// otherwise act on what a peer wrote. [Group.End] returns the error.
package group

import (
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// A Group runs one collective at a time, and holds that collective's label and its first error.
// A communicator has one group for its blocking calls, and one more for each of its queues.
type Group struct {
	*Layout
	Messages Messages
	Window   Window
	Scratch  Scratch

	engine   *message.Engine
	slot     *status.Slot
	context  uint32    // counted from the communicator's first
	siblings *siblings // nil while the communicator has had no other group

	seq        uint64 // the number of the current collective
	label      call.Label
	unrecorded bool           // the current collective is not yet in history or on the status page
	history    [32]call.Label // by sequence number
	err        error
	longest    struct{ peer, pauses int } // the longest wait since TakeAwaited
}

// New returns the group for a communicator's blocking calls, or for those that run in the background.
func New(engine *message.Engine, layout *Layout, slot *status.Slot, inBackground bool) (*Group, error) {
	g := &Group{Layout: layout, engine: engine, slot: slot, context: blocking}
	if inBackground {
		g.context = background
	}
	g.Messages.group = g
	if err := g.Window.open(g); err != nil {
		return nil, err
	}
	return g, nil
}

// MessageView returns a group of the same ranks for another goroutine's messages. It has no window. Its Header has a
// context that g's collectives do not use, provided that g was not made for the background.
func (g *Group) MessageView() *Group {
	view := &Group{Layout: g.Layout, engine: g.engine, context: background}
	view.Messages.group = view
	return view
}

// Close frees the group's shared memory.
func (g *Group) Close() {
	if g.siblings != nil {
		g.siblings.remove(g)
	}
	g.Window.close()
}

// Begin starts the communicator's collective number seq. Before anything that may wait, the caller must call either
// Record or Window.Barrier, which records the call while the other ranks are on their way.
func (g *Group) Begin(seq uint64, label call.Label) { g.seq, g.label, g.unrecorded = seq, label, true }

// Record shows the current collective on the status page, and remembers its label.
func (g *Group) Record() {
	g.unrecorded, g.history[g.seq%uint64(len(g.history))] = false, g.label
	var current status.Call
	g.label.Unpack(g.seq, &current)
	g.slot.Enter(&current)
}

// End finishes the collective, and returns the first error that the group has met.
func (g *Group) End() error {
	if g.Scratch.bytes.used|g.Scratch.blocks.used != 0 {
		g.Scratch.Release(Mark{})
	}
	return g.err
}

// Call returns the current collective.
func (g *Group) Call() status.Call { return g.label.Call(g.seq) }

// Header returns the header of a message of the current collective, for the given receiver.
func (g *Group) Header(receiver int) transport.Header {
	return transport.Header{Context: g.Context(receiver, g.context), Serial: uint32(g.seq), Label: g.label.Words()}
}

// Err returns the first error that the group has met.
func (g *Group) Err() error { return g.err }

// Failed reports whether the group has met an error.
func (g *Group) Failed() bool { return g.err != nil }

// FailCall ends the job because the given call has met err. The group keeps and returns the permanent error.
func (g *Group) FailCall(failed status.Call, err error) error {
	g.err = g.engine.FailCall(failed, message.Any, err)
	return g.err
}

// Abort ends the job with err, unless the rank has failed already. The group keeps and returns the permanent error.
func (g *Group) Abort(err error) error {
	g.err = g.engine.Abort(err)
	return g.err
}

// recordWait keeps the longest wait for the profile. Waits are compared by their pauses, which needs no clock.
func (g *Group) recordWait(peer, pauses int) {
	if pauses > g.longest.pauses {
		g.longest.peer, g.longest.pauses = peer, pauses
	}
}

// TakeAwaited returns the job rank that the group has waited for longest since the last call, or message.Any.
func (g *Group) TakeAwaited() int {
	if g.longest.pauses == 0 {
		return message.Any
	}
	g.longest.pauses = 0
	return g.longest.peer
}

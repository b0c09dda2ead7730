// Package channel carries many byte streams over one connection between the launcher and a relay. Each has its own flow
// control, so that one whose reader is stuck holds up no other. Both ends use a Set.
package channel

import (
	"bytes"
	"context"
	"io"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// window is how many bytes may be on their way through a channel, in each direction.
const window = 512 << 10

// A Set holds the open channels of one connection. It is safe for concurrent use.
type Set struct {
	send func(wire.ChannelUpdate)

	mu     sync.Mutex
	open   map[int]*Channel
	broken *string // why the connection has ended, if it has
}

// NewSet returns an empty Set. send must not block.
func NewSet(send func(wire.ChannelUpdate)) *Set { return &Set{send: send, open: map[int]*Channel{}} }

// Open returns this end of a new channel. Both ends must open it before any update for it is delivered.
func (s *Set) Open(id int) *Channel {
	c := &Channel{set: s, id: id, room: window}
	c.changed.L = &s.mu
	c.ctx, c.markClosed = context.WithCancel(context.Background())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[id] = c
	if s.broken != nil {
		c.drop(*s.broken)
	}
	return c
}

// Deliver takes an update from the other end. It never blocks.
func (s *Set) Deliver(update wire.ChannelUpdate) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.open[update.ID]
	if c == nil { // this end has closed it
		return
	}
	c.unread.Write(update.Data)
	c.room += update.Credit
	c.ended = c.ended || update.End
	c.changed.Broadcast()
	if update.Closed {
		c.drop(update.Diagnostics)
	}
}

// Break closes every channel, and those that are opened later, because the connection has ended.
func (s *Set) Break(diagnostics string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.broken = &diagnostics
	for _, c := range s.open {
		c.drop(diagnostics)
	}
}

// A Channel is one end of a byte stream. One goroutine may read while another writes, and any may close it.
type Channel struct {
	set        *Set
	id         int
	ctx        context.Context
	markClosed func()

	// These are guarded by set.mu.
	changed     sync.Cond
	unread      bytes.Buffer
	owed        int  // bytes that have been read, and for which no credit has been sent yet
	room        int  // bytes that the other end can take
	ended       bool // no more data will arrive
	hasSent     bool
	diagnostics string
}

// send sends an update to the other end. The caller holds set.mu.
func (c *Channel) send(update wire.ChannelUpdate) {
	update.ID, update.First, c.hasSent = c.id, !c.hasSent, true
	c.set.send(update)
}

// Read returns io.EOF once all has been read and the other end has ended, or either end has closed the channel.
func (c *Channel) Read(p []byte) (int, error) {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	for c.unread.Len() == 0 && !c.ended {
		c.changed.Wait()
	}
	n, err := c.unread.Read(p)
	c.owed += n
	if c.owed >= window/2 {
		c.send(wire.ChannelUpdate{Credit: c.owed})
		c.owed = 0
	}
	return n, err
}

// Write waits for the other end to have room.
func (c *Channel) Write(p []byte) (written int, err error) {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	for written < len(p) {
		switch {
		case c.ctx.Err() != nil:
			return written, io.ErrClosedPipe
		case c.room == 0:
			c.changed.Wait()
		default:
			n := min(len(p)-written, c.room)
			c.send(wire.ChannelUpdate{Data: bytes.Clone(p[written : written+n])})
			c.room -= n
			written += n
		}
	}
	return written, nil
}

// CloseWrite tells the other end that no more data follows.
func (c *Channel) CloseWrite() error {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	c.send(wire.ChannelUpdate{End: true})
	return nil
}

// Close closes both directions. The other end can still read what was written before.
func (c *Channel) Close() error {
	c.CloseWith("")
	return nil
}

// CloseWith is like Close, and sets what Diagnostics returns at both ends.
func (c *Channel) CloseWith(diagnostics string) {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	if c.ctx.Err() == nil {
		c.send(wire.ChannelUpdate{Closed: true, Diagnostics: diagnostics})
		c.drop(diagnostics)
	}
}

// drop closes this end. The caller holds set.mu.
func (c *Channel) drop(diagnostics string) {
	delete(c.set.open, c.id)
	c.ended, c.diagnostics = true, diagnostics
	c.markClosed()
	c.changed.Broadcast()
}

// Context ends when either end closes the channel.
func (c *Channel) Context() context.Context { return c.ctx }

// Diagnostics returns the reason that the channel was closed with, if any.
func (c *Channel) Diagnostics() string {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	return c.diagnostics
}

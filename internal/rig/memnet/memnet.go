// Package memnet is a network in memory, for tests of code that uses one. It is as awkward as transport.Network allows:
// it has little room, reads come in small pieces, and it keeps no copy of a long payload.
package memnet

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/transport"
)

const (
	depth = 4 // frames in flight in one direction
	// LendFrom is the size from which a payload goes straight from its sender's buffer to its receiver's.
	LendFrom = 4 << 10
	maxRead  = 1500 // the most that one Read returns
)

// A Fabric connects the ranks of one job. The zero Fabric is ready to use.
type Fabric struct {
	mu         sync.Mutex // guards the fabric and all its parts
	nodes      map[int]*node
	directions map[[2]int]*direction
}

// A direction leads from one rank to another.
type direction struct {
	frames []*frame
	used   bool
	held   bool
	end    error // the error that follows the frames
}

type frame struct {
	header transport.Header
	begun  bool // its header has been read
	unread []byte
	lent   bool
}

func (f *Fabric) direction(from, to int) *direction {
	if f.directions == nil {
		f.directions = map[[2]int]*direction{}
	}
	key := [2]int{from, to}
	if f.directions[key] == nil {
		f.directions[key] = new(direction)
	}
	return f.directions[key]
}

func (f *Fabric) wake(rank int) {
	if n := f.nodes[rank]; n != nil && !n.closed {
		_, _ = unix.Write(n.eventFD, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	}
}

// Hold delays what one rank sends to another, or lets it arrive again.
func (f *Fabric) Hold(from, to int, held bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.direction(from, to).held = held
	f.wake(to)
}

// Break ends the connection between two ranks for the given cause, and loses what is in flight.
func (f *Fabric) Break(a, b int, cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	ends := map[[2]int]error{}
	for _, way := range [][2]int{{a, b}, {b, a}} {
		ends[way] = cause
		if len(f.direction(way[1], way[0]).frames) > 0 {
			ends[way] = errors.Join(cause, transport.ErrUndelivered)
		}
	}
	for way, end := range ends {
		*f.direction(way[0], way[1]) = direction{used: true, end: end}
		f.wake(way[1])
	}
}

// Open is a transport.Opener.
func (f *Fabric) Open(config transport.Config) (transport.Network, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.nodes == nil {
		f.nodes = map[int]*node{}
	}
	n := &node{fabric: f, rank: config.Rank, size: config.Size, eventFD: bell, reported: map[int]bool{}}
	f.nodes[n.rank] = n
	return n, nil
}

type node struct {
	fabric              *Fabric
	rank, size, eventFD int
	reported            map[int]bool
	abandoned, closed   bool
}

// each visits both directions between this rank and every other, under the lock.
func (n *node) each(visit func(peer int, out, in *direction)) {
	n.fabric.mu.Lock()
	defer n.fabric.mu.Unlock()
	for peer := range n.size {
		visit(peer, n.fabric.direction(n.rank, peer), n.fabric.direction(peer, n.rank))
	}
}

func (n *node) Contact() string { return strconv.Itoa(n.rank) }
func (n *node) Check()          {}

func (n *node) Connect(rank int) transport.Conn {
	n.fabric.mu.Lock()
	defer n.fabric.mu.Unlock()
	return &conn{node: n, peer: rank, out: n.fabric.direction(n.rank, rank), in: n.fabric.direction(rank, n.rank)}
}

func (n *node) Poll(ranks []int) []int {
	n.each(func(peer int, _, in *direction) {
		if in.used && !n.reported[peer] {
			n.reported[peer], ranks = true, append(ranks, peer)
		}
	})
	return ranks
}

func (n *node) Watch() int {
	_, _ = unix.Read(n.eventFD, make([]byte, 8))
	n.each(func(_ int, _, in *direction) {
		if in.arrived() != nil {
			n.fabric.wake(n.rank)
		}
	})
	return n.eventFD
}

func (n *node) Settled() bool {
	settled := true
	n.each(func(_ int, out, _ *direction) { settled = settled && (!out.held || len(out.frames) == 0) })
	return settled
}

func (n *node) Abandon() {
	n.each(func(_ int, out, _ *direction) {
		n.abandoned = true
		if i := slices.IndexFunc(out.frames, func(p *frame) bool { return p.lent }); i >= 0 {
			out.frames, out.end = out.frames[:i], context.Canceled
		}
	})
}

func (n *node) Shutdown() {
	n.each(func(peer int, out, _ *direction) {
		if out.end == nil {
			out.end = transport.ErrHungUp
			n.fabric.wake(peer)
		}
	})
}

func (n *node) Discard() { n.each(func(_ int, _, in *direction) { in.frames = nil }) }

func (n *node) Close() {
	n.Shutdown()
	n.each(func(int, *direction, *direction) { n.closed = true })
	_ = unix.Close(n.eventFD)
}

func (l *direction) arrived() *frame {
	if l.held || len(l.frames) == 0 {
		return nil
	}
	return l.frames[0]
}

// ended returns the direction's error once all that came before it has been read.
func (l *direction) ended() error {
	if len(l.frames) > 0 {
		return nil
	}
	return l.end
}

type conn struct {
	node    *node
	peer    int
	out, in *direction
	lent    *frame
}

// lock returns the function that unlocks.
func (c *conn) lock() func() {
	c.node.fabric.mu.Lock()
	if c.node.abandoned {
		panic("memnet: a connection is used after Abandon")
	}
	return c.node.fabric.mu.Unlock
}

func (c *conn) Send(f *transport.Frame) (moved, done bool) {
	defer c.lock()()
	if f.Sent > 0 {
		done = len(c.lent.unread) == 0
		return done, done
	}
	if c.out.end != nil || len(c.out.frames) == depth {
		return false, false
	}
	p := &frame{header: f.Header, unread: f.Payload, lent: len(f.Payload) >= LendFrom}
	if !p.lent {
		p.unread = slices.Clone(p.unread)
	}
	c.lent, f.Sent = p, 1
	c.out.frames, c.out.used = append(c.out.frames, p), true
	c.node.fabric.wake(c.peer)
	return true, !p.lent
}

func (c *conn) Next(h *transport.Header) (bool, error) {
	defer c.lock()()
	p := c.in.arrived()
	if p == nil {
		return false, c.in.ended()
	}
	if p.begun {
		panic("memnet: Next is called before the last payload has been read")
	}
	*h, p.begun = p.header, true
	c.consume(p, 0)
	return true, nil
}

func (c *conn) Read(buf []byte) (int, error) {
	defer c.lock()()
	p := c.in.arrived()
	if p == nil {
		return 0, c.in.ended()
	}
	if !p.begun || len(buf) > len(p.unread) {
		panic("memnet: Read asks for more than remains of the payload")
	}
	n := copy(buf, p.unread[:min(len(p.unread), maxRead)])
	c.consume(p, n)
	return n, nil
}

func (c *conn) consume(p *frame, bytes int) {
	p.unread = p.unread[bytes:]
	if len(p.unread) == 0 {
		c.in.frames = c.in.frames[1:]
		c.node.fabric.wake(c.peer)
	}
}

func (c *conn) Ready() bool {
	defer c.lock()()
	return c.in.arrived() != nil || c.in.ended() != nil
}

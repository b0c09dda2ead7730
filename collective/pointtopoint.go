package collective

import (
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

const (
	// AnySource lets a receive take a message from any rank.
	AnySource = -1
	// AnyTag lets a receive take a message with any tag.
	AnyTag = -1
	// NoRank is a peer with which a send or a receive succeeds at once and does nothing, as at the edge of a grid.
	NoRank = core.NoRank
)

// A Status describes a message.
type Status struct {
	Source int
	Tag    int
	Count  int // elements
}

// Send sends buf to a rank, with a tag from 0 to 2³¹−1. It returns once buf may be changed,
// which may not be until the message is received. Messages with one sender, communicator and tag arrive in order.
func Send[T any](c *Comm, buf []T, to, tag int) error {
	return c.core().Send(call.ElementOf[T](), reduce.Bytes(buf), to, tag)
}

// Recv waits for a message from a rank or [AnySource], with a tag or [AnyTag], and puts it at the start of buf.
// A message that is longer than buf or has another element type is dropped, with an error that is not permanent.
func Recv[T any](c *Comm, buf []T, from, tag int) (Status, error) {
	s, err := c.core().Recv(call.ElementOf[T](), reduce.Bytes(buf), from, tag)
	return Status(s), err
}

// Sendrecv receives into dst while it sends src, so ranks that all call it cannot block each other. dst may be src.
func Sendrecv[T any](c *Comm, dst []T, from, recvTag int, src []T, to, sendTag int) (Status, error) {
	element := call.ElementOf[T]()
	s, err := c.core().Sendrecv(
		&core.Buffer{Bytes: reduce.Bytes(dst), Element: element, Peer: from, Tag: recvTag},
		&core.Buffer{Bytes: reduce.Bytes(src), Element: element, Peer: to, Tag: sendTag})
	return Status(s), err
}

// Probe waits for a message that [Recv] would take, and describes it without receiving it.
func (c *Comm) Probe(from, tag int) (Status, error) {
	s, _, err := c.core().Probe(from, tag, true)
	return Status(s), err
}

// Iprobe is like [Comm.Probe], but reports false at once if no such message has arrived.
func (c *Comm) Iprobe(from, tag int) (bool, Status, error) {
	s, found, err := c.core().Probe(from, tag, false)
	return found, Status(s), err
}

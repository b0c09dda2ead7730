package collective

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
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

func bufferOf[T any](buf []T, peer, tag int) (core.Buffer, error) {
	code, err := call.TypeOf[T]()
	return core.Buffer{Bytes: reduce.Bytes(buf), Element: int(unsafe.Sizeof(buf[0])), Type: code, Peer: peer, Tag: tag}, err
}

// Send sends buf to a rank, with a tag from 0 to 2³¹−1. It returns once buf may be changed,
// which may not be until the message is received. Messages with one sender, communicator and tag arrive in order.
func Send[T any](c *Comm, buf []T, to, tag int) error {
	out, err := bufferOf(buf, to, tag)
	if err != nil {
		return c.core().Explain(status.Send, err)
	}
	return c.core().Send(&out)
}

// Recv waits for a message from a rank or [AnySource], with a tag or [AnyTag], and puts it at the start of buf.
// A message that is longer than buf or has another element type is dropped, with an error that is not permanent.
func Recv[T any](c *Comm, buf []T, from, tag int) (Status, error) {
	in, err := bufferOf(buf, from, tag)
	if err != nil {
		return Status{}, c.core().Explain(status.Recv, err)
	}
	s, err := c.core().Recv(&in)
	return Status(s), err
}

// Sendrecv receives into dst while it sends src, so ranks that all call it cannot block each other. dst may be src.
func Sendrecv[T any](c *Comm, dst []T, from, recvTag int, src []T, to, sendTag int) (Status, error) {
	in, err := bufferOf(dst, from, recvTag)
	if err != nil {
		return Status{}, c.core().Explain(status.Sendrecv, err)
	}
	out := in
	out.Bytes, out.Peer, out.Tag = reduce.Bytes(src), to, sendTag
	s, err := c.core().Sendrecv(&in, &out)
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

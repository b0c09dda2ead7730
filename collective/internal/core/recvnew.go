package core

import (
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/status"
)

// RecvNew receives a message into the buffer that room returns for its count. room is called again
// if another goroutine takes the message meanwhile, and never for one of another element type.
func (c *Comm) RecvNew(e call.Element, from, tag int, room func(count int) []byte) (Status, error) {
	if err := c.share(); err != nil {
		return Status{}, c.Explain(status.Recv, err)
	}
	defer c.unshare()
	span := c.beginMessage(status.Recv, 0, from, tag)
	b := &Buffer{Element: e, Peer: from, Tag: tag}
	s, err := c.recvNew(b, room)
	c.endReceive(span, e, s, err)
	return s, c.Explain(status.Recv, err)
}

func (c *Comm) recvNew(b *Buffer, room func(count int) []byte) (Status, error) {
	if err := c.check(b, true); err != nil || b.Peer == NoRank {
		return nothing, err
	}
	about, h := c.describe(status.Recv, b), c.pattern(b)
	about.Call.Type = 0 // as it has no count
	for {
		m, err := c.awaitEarly(c.jobRank(b.Peer), &h, &about)
		if err != nil {
			return Status{}, err
		}
		if b.Bytes = nil; label(m.Header.Label[0]) == b.label {
			b.Bytes = room(b.label.count(m.Size))
		}
		if r := c.job.engine.RecvPeeked(&m, &h, b.Bytes); r != nil {
			var got message.Message
			if err := c.await(r, &got, &about); err != nil {
				return Status{}, err
			}
			return received(b, &got)
		}
		if err := c.job.engine.Err(); err != nil {
			return Status{}, err
		}
	}
}

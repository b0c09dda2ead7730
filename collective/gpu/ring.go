package gpu

import (
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

// The collectives here pass blocks round the router's ring, which enters each host once. Each link is IPC or
// staged. A lap takes P-1 steps, in which each rank sends (P-1)/P of the message.

// ringAllreduce makes two laps: one to reduce each block on its way to its owner, and one to share it.
func (c *Comm) ringAllreduce(o operation, dst, src cuda.Pointer, bytes int) error {
	from := src
	for step := range c.ring.Steps() {
		send, receive := c.ring.ReduceStep(step)
		sendLo, sendHi := c.slice(bytes, send)
		lo, hi := c.slice(bytes, receive)
		out := cudaipc.Transfer{Peer: c.ring.Next, Data: from.Add(sendLo), Bytes: sendHi - sendLo}
		if err := c.receiveAndCombine(o, out, c.ring.Prev, dst.Add(lo), src.Add(lo), hi-lo); err != nil {
			return err
		}
		from = dst
	}
	return c.ringShare(dst, func(rank int) (lo, hi int) { return c.slice(bytes, rank) })
}

// ringShare gives every rank the block of buf that each holds.
func (c *Comm) ringShare(buf cuda.Pointer, blockOf func(rank int) (lo, hi int)) error {
	transfer := func(peer, block int) cudaipc.Transfer {
		lo, hi := blockOf(block)
		return cudaipc.Transfer{Peer: peer, Data: buf.Add(lo), Bytes: hi - lo}
	}
	for step := range c.ring.Steps() {
		send, receive := c.ring.GatherStep(step)
		if err := c.endpoint.Exchange(transfer(c.ring.Next, send), transfer(c.ring.Prev, receive), nil); err != nil {
			return err
		}
	}
	return nil
}

// ringReduceScatter makes a lap for each chunk of a block. Partial results take turns in the halves of the scratch.
func (c *Comm) ringReduceScatter(o operation, dst, src cuda.Pointer, block int) error {
	chunk := c.endpoint.ChunkSize()
	for at, size := range chunks(block, chunk) {
		first, _ := c.ring.ReduceStep(0)
		out := cudaipc.Transfer{Peer: c.ring.Next, Data: src.Add(first*block + at), Bytes: size}
		for step := range c.ring.Steps() {
			_, receive := c.ring.ReduceStep(step)
			into := c.scratch.Add(step % 2 * chunk)
			if step == c.ring.Steps()-1 {
				into = dst.Add(at)
			}
			if err := c.receiveAndCombine(o, out, c.ring.Prev, into, src.Add(receive*block+at), size); err != nil {
				return err
			}
			out.Data = into
		}
	}
	return nil
}

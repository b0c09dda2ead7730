package gpu

import (
	"iter"

	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

func (c *Comm) send(data cuda.Pointer, bytes, to int) error {
	return c.endpoint.Exchange(cudaipc.Transfer{Peer: to, Data: data, Bytes: bytes}, cudaipc.Transfer{}, nil)
}

func (c *Comm) receive(data cuda.Pointer, bytes, from int) error {
	return c.endpoint.Exchange(cudaipc.Transfer{}, cudaipc.Transfer{Peer: from, Data: data, Bytes: bytes}, nil)
}

// receiveAndCombine sets dst to a message combined with own, while it sends out.
func (c *Comm) receiveAndCombine(o operation, out cudaipc.Transfer, from int, dst, own cuda.Pointer, bytes int) error {
	return c.endpoint.Exchange(out, cudaipc.Transfer{Peer: from, Bytes: bytes}, func(at int, chunk cuda.Pointer, size int) {
		c.reducer.combine(o, dst.Add(at), 0, size, chunk, own.Add(at))
	})
}

// chunks yields the offset and size of each part of a message.
func chunks(bytes, most int) iter.Seq2[int, int] {
	return func(yield func(at, size int) bool) {
		for at := 0; at < bytes; at += most {
			if !yield(at, min(most, bytes-at)) {
				return
			}
		}
	}
}

// slice returns a rank's share of a message. Shares start on whole vectors, so that kernels can use wide loads.
func (c *Comm) slice(bytes, rank int) (lo, hi int) {
	lo, hi = schedule.Block((bytes+vectorBytes-1)/vectorBytes, c.Size(), rank)
	return min(lo*vectorBytes, bytes), min(hi*vectorBytes, bytes)
}

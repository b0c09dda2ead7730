package algorithm

import (
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A shortcut is a window algorithm for a call so small that it takes one step. It skips the loops and lists of the
// general one, which would show in its time. It runs only when all ranks are on one host.
type shortcut func(w *hostWindow, root int, dst, src []byte)

var shortcuts = [algotable.Collectives]shortcut{
	algotable.Barrier: shortBarrier, algotable.Bcast: shortBcast, algotable.Reduce: shortReduce, algotable.Allreduce: shortAllreduce,
	algotable.Allgather: shortAllgather, algotable.Alltoall: shortAlltoall, algotable.Scan: shortScan,
	algotable.Gather: shortGather, algotable.Scatter: shortScatter, algotable.ReduceScatter: shortReduceScatter,
}

func shortBarrier(w *hostWindow, _ int, _, _ []byte) { w.window.Barrier() }

func shortBcast(w *hostWindow, root int, buf, _ []byte) {
	if w.group.Rank == root {
		shm.Copy(w.window.Out(len(buf)), buf)
		w.window.Barrier()
	} else if w.window.Barrier() {
		shm.Copy(buf, w.window.In(root, len(buf)))
	}
}

func shortReduce(w *hostWindow, root int, dst, src []byte) {
	if w.group.Rank != root {
		shm.Copy(w.window.Out(len(src)), src)
		w.window.Barrier()
	} else if w.window.Barrier() {
		w.foldPublished(dst, src, w.group.Size)
	}
}

func shortAllreduce(w *hostWindow, _ int, dst, src []byte) {
	shm.Copy(w.window.Out(len(src)), src)
	if w.window.Barrier() {
		w.foldPublished(dst, src, w.group.Size)
	}
}

func shortScan(w *hostWindow, _ int, dst, src []byte) {
	if w.group.Rank < w.group.Size-1 {
		shm.Copy(w.window.Out(len(src)), src)
	}
	if w.window.Barrier() && w.scanned() > 0 {
		w.foldPublished(dst, src, w.scanned())
	}
}

func shortGather(w *hostWindow, root int, dst, src []byte) {
	if w.group.Rank != root {
		shm.Copy(w.window.Out(len(src)), src)
		w.window.Barrier()
	} else {
		w.collect(dst, src)
	}
}

func shortAllgather(w *hostWindow, _ int, dst, src []byte) {
	shm.Copy(w.window.Out(len(src)), src)
	w.collect(dst, src)
}

// collect passes the barrier, and fills dst with what each other rank has published, and with src for this one.
func (w *hostWindow) collect(dst, src []byte) {
	n := len(src)
	if !w.window.BarrierCopying(dst[w.group.Rank*n:], src) {
		return
	}
	for rank := range w.group.Size {
		if rank != w.group.Rank {
			shm.Copy(dst[rank*n:], w.window.In(rank, n))
		}
	}
}

// publishBlocks publishes src, which has a block for each rank, without this rank's own block.
func (w *hostWindow) publishBlocks(src []byte) {
	n := w.mem.call.Block
	out, own := w.window.Out(len(src)-n), w.group.Rank*n
	shm.Copy(out, src[:own])
	shm.Copy(out[own:], src[own+n:])
}

// blockFrom returns this rank's block of those that another has given to publishBlocks.
func (w *hostWindow) blockFrom(rank int) []byte {
	n := w.mem.call.Block
	return w.window.In(rank, (w.group.Size-1)*n)[w.entryFrom(rank)*n:][:n]
}

func shortScatter(w *hostWindow, root int, dst, src []byte) {
	if w.group.Rank == root {
		w.publishBlocks(src)
		w.window.BarrierCopying(dst, src[root*len(dst):][:len(dst)])
	} else if w.window.Barrier() {
		shm.Copy(dst, w.blockFrom(root))
	}
}

func shortAlltoall(w *hostWindow, _ int, dst, src []byte) {
	w.publishBlocks(src)
	n := w.mem.call.Block
	if !w.window.BarrierCopying(dst[w.group.Rank*n:], src[w.group.Rank*n:][:n]) {
		return
	}
	for rank := range w.group.Size {
		if rank != w.group.Rank {
			shm.Copy(dst[rank*n:], w.blockFrom(rank))
		}
	}
}

func shortReduceScatter(w *hostWindow, _ int, dst, src []byte) {
	w.publishBlocks(src)
	if !w.window.Barrier() {
		return
	}
	own := src[w.group.Rank*len(dst):][:len(dst)]
	if w.group.Size == 2 { // a rank's one block is all that it has published
		w.foldPublished(dst, own, 2)
		return
	}
	inputs := w.group.Scratch.Blocks(w.group.Size)
	for rank := range inputs {
		inputs[rank] = own
		if rank != w.group.Rank {
			inputs[rank] = w.blockFrom(rank)
		}
	}
	w.fold(dst, nil, inputs)
}

package algorithm

import "github.com/gorun-hpc/gorun/internal/algotable"

// A shortcut is a window algorithm for a call so small that it takes one step. It skips the loops and lists of the
// general one, which would show in its time. It runs only when all ranks are on one host.
type shortcut func(w *hostWindow, root int, dst, src []byte)

var shortcuts = [algotable.Collectives]shortcut{
	algotable.Barrier: shortBarrier, algotable.Bcast: shortBcast, algotable.Reduce: shortReduce, algotable.Allreduce: shortAllreduce,
	algotable.Allgather: shortAllgather, algotable.Alltoall: shortAlltoall,
}

func shortBarrier(w *hostWindow, _ int, _, _ []byte) { w.window.Barrier() }

func shortBcast(w *hostWindow, root int, buf, _ []byte) {
	if w.group.Rank == root {
		copy(w.window.Out(len(buf)), buf)
		w.window.Barrier()
	} else if w.window.Barrier() {
		copy(buf, w.window.In(root, len(buf)))
	}
}

func shortReduce(w *hostWindow, root int, dst, src []byte) {
	if w.group.Rank != root {
		copy(w.window.Out(len(src)), src)
		w.window.Barrier()
	} else if w.window.Barrier() {
		w.foldPublished(dst, src, w.group.Size)
	}
}

func shortAllreduce(w *hostWindow, _ int, dst, src []byte) {
	copy(w.window.Out(len(src)), src)
	if w.window.Barrier() {
		w.foldPublished(dst, src, w.group.Size)
	}
}

func shortAllgather(w *hostWindow, _ int, dst, src []byte) {
	n := len(src)
	copy(w.window.Out(n), src)
	if !w.window.Barrier() {
		return
	}
	move(dst[w.group.Rank*n:], src)
	for rank := range w.group.Size {
		if rank != w.group.Rank {
			copy(dst[rank*n:], w.window.In(rank, n))
		}
	}
}

func shortAlltoall(w *hostWindow, _ int, dst, src []byte) {
	// What is published leaves out the rank's own block.
	n := w.mem.call.Block
	out, own := w.window.Out(len(src)-n), w.group.Rank*n
	copy(out, src[:own])
	copy(out[own:], src[own+n:])
	if !w.window.Barrier() {
		return
	}
	move(dst[own:][:n], src[own:])
	for rank := range w.group.Size {
		if rank < w.group.Rank {
			copy(dst[rank*n:][:n], w.window.In(rank, len(out))[own-n:])
		} else if rank > w.group.Rank {
			copy(dst[rank*n:][:n], w.window.In(rank, len(out))[own:])
		}
	}
}

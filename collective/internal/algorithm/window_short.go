package algorithm

import (
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A shortcut is a window algorithm for a call so small that it takes one step. It skips the loops and lists of the
// general one, which would show in its time. It runs only when all ranks are on one host.
//
// Neither of its halves waits. post does all that the other ranks need of this one, and read runs once all have posted.
type shortcut struct{ post, read windowFunc }

// A windowFunc takes its arguments in registers. Copying a call's args would show in its time.
type windowFunc func(w *hostWindow, root int, dst, src []byte)

var shortcuts = [algotable.Collectives]shortcut{
	algotable.Barrier:       {postBarrier, func(*hostWindow, int, []byte, []byte) {}},
	algotable.Bcast:         {postBcast, readBcast},
	algotable.Reduce:        {postReduce, readReduce},
	algotable.Allreduce:     {postAllreduce, readAllreduce},
	algotable.ReduceScatter: {postReduceScatter, readReduceScatter},
	algotable.Scan:          {postScan, readScan},
	algotable.Gather:        {postGather, readGather},
	algotable.Scatter:       {postScatter, readScatter},
	algotable.Allgather:     {postAllgather, readAllgather},
	algotable.Alltoall:      {postAlltoall, readAlltoall},
}

func postBarrier(w *hostWindow, _ int, _, _ []byte) { w.window.Post() }

func postBcast(w *hostWindow, root int, buf, _ []byte) {
	if w.group.Rank == root {
		shm.Copy(w.window.Out(len(buf)), buf)
	}
	w.window.Post()
}

func readBcast(w *hostWindow, root int, buf, _ []byte) {
	if w.group.Rank != root {
		shm.Copy(buf, w.window.In(root, len(buf)))
	}
}

func postReduce(w *hostWindow, root int, _, src []byte) {
	if w.group.Rank != root {
		shm.Copy(w.window.Out(len(src)), src)
	}
	w.window.Post()
}

func readReduce(w *hostWindow, root int, dst, src []byte) {
	if w.group.Rank == root {
		w.foldPublished(dst, src, w.group.Size)
	}
}

func postAllreduce(w *hostWindow, _ int, _, src []byte) {
	shm.Copy(w.window.Out(len(src)), src)
	w.window.Post()
}

func readAllreduce(w *hostWindow, _ int, dst, src []byte) { w.foldPublished(dst, src, w.group.Size) }

func postScan(w *hostWindow, _ int, _, src []byte) {
	if w.group.Rank < w.group.Size-1 {
		shm.Copy(w.window.Out(len(src)), src)
	}
	w.window.Post()
}

func readScan(w *hostWindow, _ int, dst, src []byte) {
	if w.scanned() > 0 {
		w.foldPublished(dst, src, w.scanned())
	}
}

func postGather(w *hostWindow, root int, dst, src []byte) {
	if w.group.Rank != root {
		shm.Copy(w.window.Out(len(src)), src)
	}
	w.window.Post()
	if w.group.Rank == root {
		move(dst[root*len(src):], src)
	}
}

func readGather(w *hostWindow, root int, dst, src []byte) {
	if w.group.Rank == root {
		readAllgather(w, root, dst, src)
	}
}

func postAllgather(w *hostWindow, _ int, dst, src []byte) {
	shm.Copy(w.window.Out(len(src)), src)
	w.window.Post()
	move(dst[w.group.Rank*len(src):], src)
}

func readAllgather(w *hostWindow, _ int, dst, src []byte) {
	n := len(src)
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

func postScatter(w *hostWindow, root int, dst, src []byte) {
	if w.group.Rank == root {
		w.publishBlocks(src)
	}
	w.window.Post()
	if w.group.Rank == root {
		move(dst, src[root*len(dst):][:len(dst)])
	}
}

func readScatter(w *hostWindow, root int, dst, _ []byte) {
	if w.group.Rank != root {
		shm.Copy(dst, w.blockFrom(root))
	}
}

func postAlltoall(w *hostWindow, _ int, dst, src []byte) {
	w.publishBlocks(src)
	w.window.Post()
	n := w.mem.call.Block
	move(dst[w.group.Rank*n:], src[w.group.Rank*n:][:n])
}

func readAlltoall(w *hostWindow, _ int, dst, _ []byte) {
	n := w.mem.call.Block
	for rank := range w.group.Size {
		if rank != w.group.Rank {
			shm.Copy(dst[rank*n:], w.blockFrom(rank))
		}
	}
}

func postReduceScatter(w *hostWindow, _ int, _, src []byte) {
	w.publishBlocks(src)
	w.window.Post()
}

func readReduceScatter(w *hostWindow, _ int, dst, src []byte) {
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

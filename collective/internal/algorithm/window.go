package algorithm

import (
	"math/bits"

	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A hostWindow runs the window algorithms on host memory. They run among the ranks of one host, numbered by their
// index there, and only those in window_irregular.go send messages. A small call takes one step at any P: all ranks
// publish, pass a barrier, and read. A large one goes through the window in chunks, each written while the one before
// is read, unless the ranks can use each other's buffers directly.
type hostWindow struct {
	group  *group.Group
	window *group.Window
	mem    *memory
}

// chunk returns the bytes to publish in one step.
func (w *hostWindow) chunk() int { return min(w.mem.sizes.Chunk, w.window.Capacity()) }

// piece is chunk for data that flows one way. The readers are idle during the first step and the writer during the last,
// and each step costs a barrier, so the best size grows as a square root. Where ranks outnumber CPUs, a step costs a
// round of the scheduler.
func (w *hostWindow) piece(bytes int) int {
	if w.group.Oversubscribed() {
		return w.chunk()
	}
	return min(w.chunk(), max(32*kib, 1<<(bits.Len(uint(bytes)*4*kib)/2)))
}

// slot returns the bytes to publish in one step for each other rank.
func (w *hostWindow) slot() int {
	return w.mem.call.wholeElements(min(w.chunk(), w.window.Capacity()/len(w.group.Local)))
}

// mapped reports whether the ranks are to use each other's buffers, which came from Alloc, and then call UnshareBuffers.
func (w *hostWindow) mapped(bytes int, dst, src []byte) bool {
	return w.share(bytes, dst, src, group.Mapped, group.Mapped)
}

// share reports whether the ranks have at least the given access to each other's buffers, if this one allows up to limit.
// Finding that out takes a step, which a small call would not repay.
func (w *hostWindow) share(bytes int, dst, src []byte, limit, least group.Access) bool {
	switch {
	case bytes < w.mem.sizes.Direct || len(w.group.Local) == 1:
		return false
	case least == group.Mapped && !w.window.MayMap() && bytes < w.mem.sizes.Segment:
		return false // a longer buffer is shared all the same, because that may move it to huge pages
	}
	return w.window.ShareBuffers(dst, src, limit) >= least
}

func copyOut(dst, src []byte, streaming bool) {
	if streaming {
		reduce.CopyStreaming(dst, src)
	} else {
		shm.Copy(dst, src)
	}
}

// barrierCopying passes the barrier, and copies a piece of this rank's own block while the other ranks are on their way.
func (w *hostWindow) barrierCopying(dst, src []byte, streaming bool) bool {
	w.window.Post()
	if !same(dst, src) {
		copyOut(dst, src, streaming)
	}
	return w.window.Await()
}

func (w *hostWindow) barrier(_ args) { w.window.Barrier() }

func (w *hostWindow) bcast(a args) {
	buf, isRoot := a.dst, w.group.LocalRank == a.root
	if len(w.group.Local) == 1 {
		return
	}
	if w.mapped(len(buf), buf, nil) {
		w.bcastDirectly(buf, a.root)
		return
	}
	size := w.piece(len(buf))
	for at := 0; at == 0 || at < len(buf); at += size {
		piece := cut(buf, at, size)
		if isRoot {
			shm.Copy(w.window.Out(len(piece)), piece)
		}
		if !w.window.Barrier() {
			return
		}
		if !isRoot {
			shm.Copy(piece, w.window.In(a.root, len(piece)))
		}
	}
}

// bcastDirectly copies from the root's buffer. If there is only one other rank, the root copies half, as it is otherwise idle.
func (w *hostWindow) bcastDirectly(buf []byte, root int) {
	lo, hi := 0, len(buf)
	if len(w.group.Local) == 2 {
		if middle := len(buf) / 2 &^ 63; w.group.LocalRank == 0 {
			hi = middle
		} else {
			lo = middle
		}
	}
	if w.group.LocalRank != root {
		w.window.Pull(buf[lo:hi], root, group.Dst, lo)
	} else if len(w.group.Local) == 2 {
		w.window.Push(1-root, lo, buf[lo:hi])
	}
	w.window.UnshareBuffers()
}

func (w *hostWindow) gather(a args) {
	size := w.piece(a.block)
	for at := 0; at == 0 || at < a.block; at += size {
		piece := cut(a.src, at, size)
		if w.group.LocalRank != a.root {
			shm.Copy(w.window.Out(len(piece)), piece)
		}
		if !w.window.Barrier() {
			return
		}
		if w.group.LocalRank == a.root {
			move(a.dstBlock(a.root)[at:], piece)
			for i := 1; i < len(w.group.Local); i++ {
				shm.Copy(a.dstBlock(w.group.LocalAfter(i))[at:], w.window.In(w.group.LocalAfter(i), len(piece)))
			}
		}
	}
}

func (w *hostWindow) scatter(a args) {
	size, ranks := w.slot(), len(w.group.Local)
	for at := 0; at == 0 || at < a.block; at += size {
		n := min(size, a.block-at)
		if w.group.LocalRank == a.root {
			out := w.window.Out(ranks * n)
			for i := 1; i < ranks; i++ {
				shm.Copy(out[w.group.LocalAfter(i)*n:], cut(a.srcBlock(w.group.LocalAfter(i)), at, n))
			}
			move(cut(a.dst, at, n), cut(a.srcBlock(a.root), at, n))
		}
		if !w.window.Barrier() {
			return
		}
		if w.group.LocalRank != a.root {
			shm.Copy(cut(a.dst, at, n), w.window.In(a.root, ranks*n)[w.group.LocalRank*n:])
		}
	}
}

func (w *hostWindow) allgather(a args) {
	longest, own := a.longestDst(), a.dstBlock(w.group.LocalRank)
	if w.mapped(longest, nil, a.src) {
		move(own, a.src)
		for i := 1; i < len(w.group.Local); i++ {
			w.window.Pull(a.dstBlock(w.group.LocalAfter(i)), w.group.LocalAfter(i), group.Src, 0)
		}
		w.window.UnshareBuffers()
		return
	}
	size, streaming := w.chunk(), w.mem.streams(longest*len(w.group.Local))
	for at := 0; at == 0 || at < longest; at += size {
		piece := cut(a.src, at, size)
		shm.Copy(w.window.Out(len(piece)), piece)
		if !w.barrierCopying(cut(own, at, size), piece, streaming) {
			return
		}
		for i := 1; i < len(w.group.Local); i++ {
			piece := cut(a.dstBlock(w.group.LocalAfter(i)), at, size)
			copyOut(piece, w.window.In(w.group.LocalAfter(i), len(piece)), streaming)
		}
	}
}

func (w *hostWindow) alltoall(a args) {
	ranks, self, limit := len(w.group.Local), w.group.LocalRank, group.Mapped
	if same(a.dst, a.src) {
		limit = group.Staged
	}
	// A copy through the kernel is slower than two through the window, except where the window is divided among many.
	least := group.Mapped
	if ranks > 2 {
		least = group.Copied
	}
	if w.share(a.block, nil, a.src, limit, least) {
		shm.Copy(a.dstBlock(self), a.srcBlock(self))
		for i := 1; i < ranks; i++ {
			w.window.Pull(a.dstBlock(w.group.LocalAfter(i)), w.group.LocalAfter(i), group.Src, self*a.block)
		}
		w.window.UnshareBuffers()
		return
	}
	size, streaming := w.slot(), w.mem.streams(len(a.dst))
	for at := 0; at == 0 || at < a.block; at += size {
		// Slot i-1 is for the rank i places after this one.
		n := min(size, a.block-at)
		out := w.window.Out((ranks - 1) * n)
		for i := 1; i < ranks; i++ {
			shm.Copy(out[(i-1)*n:], cut(a.srcBlock(w.group.LocalAfter(i)), at, n))
		}
		if !w.barrierCopying(cut(a.dstBlock(self), at, n), cut(a.srcBlock(self), at, n), streaming) {
			return
		}
		for i := 1; i < ranks; i++ {
			copyOut(cut(a.dstBlock(w.group.LocalAfter(i)), at, n), w.window.In(w.group.LocalAfter(i), len(out))[(ranks-i-1)*n:], streaming)
		}
	}
}

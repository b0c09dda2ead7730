package algorithm

import (
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A hostWindow runs the window algorithms on host memory. They run among the ranks of one host, numbered by their
// index there, and only those in window_irregular.go send messages.
// A small call takes one step at any P: all ranks publish, pass a barrier, and read.
// A large one goes through the window in chunks, each written while the one before is read, unless the ranks can use
// each other's buffers directly.
type hostWindow struct {
	runner *Runner
	group  *group.Group
	window *group.Window
	mem    *memory
}

// chunk returns the bytes to publish in one step. It is larger where ranks outnumber CPUs, because each step
// then costs a round of the scheduler.
func (w *hostWindow) chunk() int {
	if w.group.Oversubscribed() {
		return min(4*w.mem.sizes.Chunk, w.window.Capacity())
	}
	return min(w.mem.sizes.Chunk, w.window.Capacity())
}

// slot returns the bytes to publish in one step for each other rank.
func (w *hostWindow) slot() int {
	return w.mem.call.wholeElements(min(w.chunk(), w.window.Capacity()/len(w.group.Local)))
}

// share calls ShareBuffers if the call is large enough to repay the extra steps.
func (w *hostWindow) share(bytes int, dst, src []byte, limit group.Access) group.Access {
	if bytes < w.mem.sizes.Direct {
		return group.Staged
	}
	return w.window.ShareBuffers(dst, src, limit)
}

// direct reports whether ranks should copy from each other's buffers. A copy through the kernel is usually slower than
// two copies through the window. kernelWins marks the exceptions, where each byte has only one reader and the window's
// two copies would not overlap well.
func direct(access group.Access, kernelWins bool) bool {
	return access == group.Mapped || access == group.Copied && kernelWins
}

func copyOut(dst, src []byte, streaming bool) {
	if streaming {
		reduce.CopyStreaming(dst, src)
	} else {
		copy(dst, src)
	}
}

func (w *hostWindow) barrier(_ args) { w.window.Barrier() }

func (w *hostWindow) bcast(a args) {
	buf, isRoot := a.dst, w.group.LocalRank == a.root
	if len(w.group.Local) == 1 {
		return
	}
	// Two chunks pass through the window sooner than through the kernel.
	if direct(w.share(len(buf), buf, nil, group.Mapped), len(w.group.Local) == 2 && len(buf) > 2*w.mem.sizes.Chunk) {
		w.bcastDirectly(buf, a.root)
		return
	}
	size := w.chunk()
	for at := 0; at == 0 || at < len(buf); at += size {
		piece := cut(buf, at, size)
		if isRoot {
			copy(w.window.Out(len(piece)), piece)
		}
		if !w.window.Barrier() {
			return
		}
		if !isRoot {
			copy(piece, w.window.In(a.root, len(piece)))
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
	if w.mem.call.Irregular {
		w.gatherIrregular(&a)
		return
	}
	size := w.chunk()
	for at := 0; at == 0 || at < a.block; at += size {
		piece := cut(a.src, at, size)
		if w.group.LocalRank != a.root {
			copy(w.window.Out(len(piece)), piece)
		}
		if !w.window.Barrier() {
			return
		}
		if w.group.LocalRank == a.root {
			move(a.dstBlock(a.root)[at:], piece)
			for i := 1; i < len(w.group.Local); i++ {
				copy(a.dstBlock(w.group.LocalAfter(i))[at:], w.window.In(w.group.LocalAfter(i), len(piece)))
			}
		}
	}
}

func (w *hostWindow) scatter(a args) {
	if w.mem.call.Irregular {
		w.scatterIrregular(&a)
		return
	}
	size, ranks := w.slot(), len(w.group.Local)
	for at := 0; at == 0 || at < a.block; at += size {
		n := min(size, a.block-at)
		if w.group.LocalRank == a.root {
			out := w.window.Out(ranks * n)
			for i := 1; i < ranks; i++ {
				copy(out[w.group.LocalAfter(i)*n:], cut(a.srcBlock(w.group.LocalAfter(i)), at, n))
			}
			move(cut(a.dst, at, n), cut(a.srcBlock(a.root), at, n))
		}
		if !w.window.Barrier() {
			return
		}
		if w.group.LocalRank != a.root {
			copy(cut(a.dst, at, n), w.window.In(a.root, ranks*n)[w.group.LocalRank*n:])
		}
	}
}

func (w *hostWindow) allgather(a args) {
	longest, own := a.longestDst(), a.dstBlock(w.group.LocalRank)
	if len(w.group.Local) > 1 && w.share(longest, nil, a.src, group.Mapped) == group.Mapped {
		move(own, a.src)
		for i := 1; i < len(w.group.Local); i++ {
			w.window.Pull(a.dstBlock(w.group.LocalAfter(i)), w.group.LocalAfter(i), group.Src, 0)
		}
		w.window.UnshareBuffers()
		return
	}
	size, inPlace, streaming := w.chunk(), same(own, a.src), w.mem.streams(longest*len(w.group.Local))
	for at := 0; at == 0 || at < longest; at += size {
		if piece := cut(a.src, at, size); inPlace {
			copy(w.window.Out(len(piece)), piece)
		} else {
			reduce.CopyTwice(cut(own, at, size), w.window.Out(len(piece)), piece, streaming)
		}
		if !w.window.Barrier() {
			return
		}
		for i := 1; i < len(w.group.Local); i++ {
			piece := cut(a.dstBlock(w.group.LocalAfter(i)), at, size)
			copyOut(piece, w.window.In(w.group.LocalAfter(i), len(piece)), streaming)
		}
	}
}

func (w *hostWindow) alltoall(a args) {
	if w.mem.call.Irregular {
		w.alltoallIrregular(&a)
		return
	}
	ranks, self, limit := len(w.group.Local), w.group.LocalRank, group.Mapped
	if same(a.dst, a.src) {
		limit = group.Staged
	}
	if direct(w.share(a.block, nil, a.src, limit), ranks > 2) {
		copy(a.dstBlock(self), a.srcBlock(self))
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
			copy(out[(i-1)*n:], cut(a.srcBlock(w.group.LocalAfter(i)), at, n))
		}
		if limit != group.Staged {
			copyOut(cut(a.dstBlock(self), at, n), cut(a.srcBlock(self), at, n), streaming)
		}
		if !w.window.Barrier() {
			return
		}
		for i := 1; i < ranks; i++ {
			copyOut(cut(a.dstBlock(w.group.LocalAfter(i)), at, n), w.window.In(w.group.LocalAfter(i), len(out))[(ranks-i-1)*n:], streaming)
		}
	}
}

package algorithm

import (
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// The window algorithms run among the ranks of one host, numbered by their place there, and send no messages.
// A small call takes one step at any P: all publish, meet, and read. A large one goes through the window in chunks,
// with each chunk written while the last is read, unless the ranks can use each other's buffers directly.

// chunk returns the bytes to publish in one step. Where each step costs a round of the scheduler, that is all that fits.
func (t *team) chunk() int {
	if t.group.Oversubscribed() {
		return min(4*t.sizes.Chunk, t.group.Window.Capacity())
	}
	return min(t.sizes.Chunk, t.group.Window.Capacity())
}

// slot returns the bytes to publish in one step for each other rank.
func (t *team) slot() int {
	return t.whole(min(t.chunk(), t.group.Window.Capacity()/len(t.group.Local)))
}

// expose is Expose for calls that are large enough to repay its extra steps.
func (t *team) expose(bytes int, dst, src []byte, limit group.Access) group.Access {
	if bytes < t.sizes.Direct {
		return group.Staged
	}
	return t.group.Window.ShareBuffers(dst, src, limit)
}

// direct reports whether ranks should copy from each other's buffers. Through the kernel that is slower than two copies
// through the window, unless it is favoured: each byte has one reader, and the window's two copies would not overlap well.
func direct(access group.Access, favoured bool) bool {
	return access == group.Mapped || access == group.Copied && favoured
}

// streams reports whether dst is too large to stay in the cache, so that it is best written round it.
func (t *team) streams(dstBytes int) bool { return dstBytes >= t.sizes.Stream && t.device == nil }

func copyOut(dst, src []byte, streaming bool) {
	if streaming {
		reduce.CopyStreaming(dst, src)
	} else {
		copy(dst, src)
	}
}

// nextTo returns the rank i places after this one, so that ranks do not all read from the same one at once.
func (t *team) nextTo(i int) int {
	if i += t.group.LocalRank; i >= len(t.group.Local) {
		return i - len(t.group.Local)
	}
	return i
}

func windowBarrier(t *team, _ args) { t.group.Window.Barrier() }

func windowBcast(t *team, a args) {
	buf, isRoot := a.dst, t.group.LocalRank == a.root
	if len(t.group.Local) == 1 {
		return
	}
	// Two chunks pass through the window sooner than through the kernel.
	if direct(t.expose(len(buf), buf, nil, group.Mapped), len(t.group.Local) == 2 && len(buf) > 2*t.sizes.Chunk) {
		t.bcastDirectly(buf, a.root)
		return
	}
	size := t.chunk()
	for at := 0; at == 0 || at < len(buf); at += size {
		piece := cut(buf, at, size)
		if isRoot {
			copy(t.group.Window.Out(len(piece)), piece)
		}
		if !t.group.Window.Barrier() {
			return
		}
		if !isRoot {
			copy(piece, t.group.Window.In(a.root, len(piece)))
		}
	}
}

// bcastDirectly has the root, which would otherwise be idle, copy half if there is only one other rank.
func (t *team) bcastDirectly(buf []byte, root int) {
	lo, hi := 0, len(buf)
	if len(t.group.Local) == 2 {
		if middle := len(buf) / 2 &^ 63; t.group.LocalRank == 0 {
			hi = middle
		} else {
			lo = middle
		}
	}
	if t.group.LocalRank != root {
		t.group.Window.Pull(buf[lo:hi], root, group.Dst, lo)
	} else if len(t.group.Local) == 2 {
		t.group.Window.Push(1-root, lo, buf[lo:hi])
	}
	t.group.Window.UnshareBuffers()
}

func windowGather(t *team, a args) {
	size := t.chunk()
	for at := 0; at == 0 || at < a.block; at += size {
		piece := cut(a.src, at, size)
		if t.group.LocalRank != a.root {
			copy(t.group.Window.Out(len(piece)), piece)
		}
		if !t.group.Window.Barrier() {
			return
		}
		if t.group.LocalRank == a.root {
			move(a.dstBlock(a.root)[at:], piece)
			for i := 1; i < len(t.group.Local); i++ {
				copy(a.dstBlock(t.nextTo(i))[at:], t.group.Window.In(t.nextTo(i), len(piece)))
			}
		}
	}
}

func windowScatter(t *team, a args) {
	size, ranks := t.slot(), len(t.group.Local)
	for at := 0; at == 0 || at < a.block; at += size {
		n := min(size, a.block-at)
		if t.group.LocalRank == a.root {
			out := t.group.Window.Out(ranks * n)
			for i := 1; i < ranks; i++ {
				copy(out[t.nextTo(i)*n:], cut(a.srcBlock(t.nextTo(i)), at, n))
			}
			move(cut(a.dst, at, n), cut(a.srcBlock(a.root), at, n))
		}
		if !t.group.Window.Barrier() {
			return
		}
		if t.group.LocalRank != a.root {
			copy(cut(a.dst, at, n), t.group.Window.In(a.root, ranks*n)[t.group.LocalRank*n:])
		}
	}
}

func windowAllgather(t *team, a args) {
	longest, own := a.longestDst(), a.dstBlock(t.group.LocalRank)
	if len(t.group.Local) > 1 && t.expose(longest, nil, a.src, group.Mapped) == group.Mapped {
		move(own, a.src)
		for i := 1; i < len(t.group.Local); i++ {
			t.group.Window.Pull(a.dstBlock(t.nextTo(i)), t.nextTo(i), group.Src, 0)
		}
		t.group.Window.UnshareBuffers()
		return
	}
	size, inPlace, streaming := t.chunk(), same(own, a.src), t.streams(longest*len(t.group.Local))
	for at := 0; at == 0 || at < longest; at += size {
		if piece := cut(a.src, at, size); inPlace {
			copy(t.group.Window.Out(len(piece)), piece)
		} else {
			reduce.CopyTwice(cut(own, at, size), t.group.Window.Out(len(piece)), piece, streaming)
		}
		if !t.group.Window.Barrier() {
			return
		}
		for i := 1; i < len(t.group.Local); i++ {
			piece := cut(a.dstBlock(t.nextTo(i)), at, size)
			copyOut(piece, t.group.Window.In(t.nextTo(i), len(piece)), streaming)
		}
	}
}

func windowAlltoall(t *team, a args) {
	ranks, self, limit := len(t.group.Local), t.group.LocalRank, group.Mapped
	if same(a.dst, a.src) {
		limit = group.Staged
	}
	if direct(t.expose(a.block, nil, a.src, limit), ranks > 2) {
		copy(a.dstBlock(self), a.srcBlock(self))
		for i := 1; i < ranks; i++ {
			t.group.Window.Pull(a.dstBlock(t.nextTo(i)), t.nextTo(i), group.Src, self*a.block)
		}
		t.group.Window.UnshareBuffers()
		return
	}
	size, streaming := t.slot(), t.streams(len(a.dst))
	for at := 0; at == 0 || at < a.block; at += size {
		// Slot i-1 is for the rank i places on.
		n := min(size, a.block-at)
		out := t.group.Window.Out((ranks - 1) * n)
		for i := 1; i < ranks; i++ {
			copy(out[(i-1)*n:], cut(a.srcBlock(t.nextTo(i)), at, n))
		}
		if limit != group.Staged {
			copyOut(cut(a.dstBlock(self), at, n), cut(a.srcBlock(self), at, n), streaming)
		}
		if !t.group.Window.Barrier() {
			return
		}
		for i := 1; i < ranks; i++ {
			copyOut(cut(a.dstBlock(t.nextTo(i)), at, n), t.group.Window.In(t.nextTo(i), len(out))[(ranks-i-1)*n:], streaming)
		}
	}
}

package algorithm

import (
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// Reductions in the window always combine in rank order, so the result does not depend on size or on where
// the buffers lie. In a large one each rank reduces one slice for all, and so reads about 2n bytes at any P.

// foldRun is the stretch that fold takes through all its inputs at once, while the sum is in the nearest cache.
const foldRun = 8 * kib

// fold combines inputs from left to right into dst and, unless it is nil, into also. Either may be an input.
func (t *team) fold(dst, also []byte, inputs [][]byte) {
	last := len(inputs) - 1
	switch last {
	case 0:
		move(dst, inputs[0])
		copy(also, inputs[0])
		return
	case 1:
		t.combineTwice(dst, also, inputs[0], inputs[1])
		return
	}
	defer t.group.Release(t.group.Mark())
	size := t.whole(foldRun)
	sum := t.group.Scratch(min(size, len(dst)))
	for at := 0; at < len(dst); at += size {
		sum = sum[:min(size, len(dst)-at)]
		t.combine(sum, inputs[0][at:], inputs[1][at:])
		for _, input := range inputs[2:last] {
			t.combine(sum, sum, input[at:])
		}
		t.combineTwice(cut(dst, at, size), cut(also, at, size), sum, inputs[last][at:])
	}
}

func (t *team) combineTwice(dst, also, a, b []byte) {
	if len(also) > 0 && t.runner.call.Kernel == nil {
		reduce.ApplyTwice(t.runner.call.Op, t.runner.call.Type, dst, also, a, b)
		return
	}
	t.combine(dst, a, b)
	copy(also, dst)
}

// foldPublished folds into dst what the first ranks have published whole. This rank's own is still in own.
func (t *team) foldPublished(dst, own []byte, ranks int) {
	if len(t.group.Local) == 2 && ranks == 2 { // the common case needs no list
		if theirs := t.group.Window.In(1-t.group.LocalRank, len(own)); t.group.LocalRank == 0 {
			t.combine(dst, own, theirs)
		} else {
			t.combine(dst, theirs, own)
		}
		return
	}
	mark, inputs := t.group.Mark(), t.group.Blocks(ranks)
	for rank := range inputs {
		inputs[rank] = own
		if rank != t.group.LocalRank {
			inputs[rank] = t.group.Window.In(rank, len(own))
		}
	}
	t.fold(dst, nil, inputs)
	t.group.Release(mark)
}

// reduceWhole has every rank publish all of src. If ranks is positive, this one folds that many into dst.
// unread says that no other rank looks at this one's data.
func (t *team) reduceWhole(dst, src []byte, ranks int, unread bool) {
	size := t.whole(t.chunk())
	for at := 0; at == 0 || at < len(src); at += size {
		own := cut(src, at, size)
		if !unread {
			copy(t.group.Window.Out(len(own)), own)
		}
		if !t.group.Window.Barrier() {
			return
		}
		if ranks > 0 {
			t.foldPublished(cut(dst, at, size), own, ranks)
		}
	}
}

func windowScan(t *team, a args) {
	ranks := t.group.LocalRank + 1
	if t.runner.call.Exclusive {
		ranks--
	}
	t.reduceWhole(a.dst, a.src, ranks, t.group.LocalRank == len(t.group.Local)-1)
}

const everyRank = -1

func windowReduce(t *team, a args) {
	ranks, isRoot := len(t.group.Local), t.group.LocalRank == a.root
	if !isRoot {
		a.dst = nil
	}
	switch {
	case ranks > 1 && t.expose(len(a.src), a.dst, a.src, group.Mapped) == group.Mapped:
		t.reduceDirectly(a.dst, a.src, a.root)
	case ranks > 1 && len(a.src) > t.sizes.Whole && !t.group.Oversubscribed():
		t.reduceInSlices(a.dst, a.src)
	case isRoot:
		t.reduceWhole(a.dst, a.src, ranks, true)
	default:
		t.reduceWhole(nil, a.src, 0, false)
	}
}

func windowAllreduce(t *team, a args) {
	if t.expose(len(a.src), a.dst, a.src, group.Mapped) == group.Mapped {
		t.reduceDirectly(a.dst, a.src, everyRank)
	} else {
		t.reduceInSlices(a.dst, a.src)
	}
}

// reduceInSlices gives the result to the ranks whose dst is not nil. In each step a rank publishes a piece of every
// other rank's slice, and in its own slot the sum of the pieces that the others published in the step before.
func (t *team) reduceInSlices(dst, src []byte) {
	ranks, self := len(t.group.Local), t.group.LocalRank
	_, longest := t.part(len(src), ranks, 0)
	size := min(t.slot(), t.whole(longest))
	piece := func(buf []byte, rank, step int) []byte {
		lo, hi := t.part(len(src), ranks, rank)
		return cut(cut(buf, lo, hi-lo), step*size, size)
	}
	inputs, steps := t.group.Blocks(ranks), pieces(longest, size)
	for step := 0; step <= steps; step++ {
		out := t.group.Window.Out(ranks * size)
		for i := 1; i < ranks; i++ {
			copy(out[t.nextTo(i)*size:], piece(src, t.nextTo(i), step))
		}
		if !t.group.Window.Barrier() {
			return
		}
		own := piece(src, self, step)
		for rank := range inputs {
			inputs[rank] = t.group.Window.In(rank, len(out))[self*size:]
		}
		inputs[self] = own
		t.fold(t.group.Window.Out(len(out))[self*size:][:len(own)], piece(dst, self, step), inputs)
		for i := 1; i < ranks && step > 0; i++ {
			copyOut(piece(dst, t.nextTo(i), step-1), t.group.Window.In(t.nextTo(i), len(out))[t.nextTo(i)*size:], t.streams(len(dst)))
		}
	}
}

// reduceDirectly reads this rank's slice from every src, and writes the sum to the root's dst or to everyRank's.
func (t *team) reduceDirectly(dst, src []byte, root int) {
	ranks := len(t.group.Local)
	lo, hi := t.part(len(src), ranks, t.group.LocalRank)
	srcs, inputs, dsts := t.group.Blocks(ranks), t.group.Blocks(ranks), t.group.Blocks(ranks)[:0]
	for i := range ranks {
		rank := t.nextTo(i)
		srcs[rank] = src
		if i > 0 {
			srcs[rank] = t.group.Window.View(rank, group.Src, len(src))
		}
		if root == everyRank || root == rank {
			dsts = append(dsts, dst)
			if i > 0 {
				dsts[len(dsts)-1] = t.group.Window.View(rank, group.Dst, len(src))
			}
		}
	}
	size := t.whole(t.sizes.Chunk)
	for at := lo; at < hi && !t.group.Failed(); at += size {
		n := min(size, hi-at)
		for rank := range inputs {
			inputs[rank] = srcs[rank][at:]
		}
		var second []byte
		if len(dsts) > 1 {
			second = cut(dsts[1], at, n)
		}
		t.fold(cut(dsts[0], at, n), second, inputs)
		for i := 2; i < len(dsts); i++ {
			copy(dsts[i][at:], cut(dsts[0], at, n))
		}
	}
	t.group.Window.UnshareBuffers()
}

// windowReduceScatter also takes blocks of different sizes, of which a.block is the longest.
func windowReduceScatter(t *team, a args) {
	ranks, self := len(t.group.Local), t.group.LocalRank
	size, inputs := min(t.slot(), t.whole(a.block)), t.group.Blocks(ranks)
	for at := 0; at == 0 || at < a.block; at += size {
		out := t.group.Window.Out(ranks * size)
		for i := 1; i < ranks; i++ {
			copy(out[t.nextTo(i)*size:], cut(a.srcBlock(t.nextTo(i)), at, size))
		}
		if !t.group.Window.Barrier() {
			return
		}
		for rank := range inputs {
			inputs[rank] = t.group.Window.In(rank, len(out))[self*size:]
		}
		inputs[self] = cut(a.srcBlock(self), at, size)
		t.fold(cut(a.dst, at, size), nil, inputs)
	}
}

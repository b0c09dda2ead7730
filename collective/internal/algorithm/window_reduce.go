package algorithm

import (
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// Reductions in the window always combine in rank order, so the result does not depend on size or on where
// the buffers lie. In a large one each rank reduces one slice for all, and so reads about 2n bytes at any P.

// foldRun is how many bytes fold takes through all its inputs at a time, so that the partial sum stays in the L1 cache.
const foldRun = 8 * kib

// fold combines inputs from left to right into dst and, unless it is nil, into also. Either may be an input.
func (w *hostWindow) fold(dst, also []byte, inputs [][]byte) {
	last := len(inputs) - 1
	switch last {
	case 0:
		move(dst, inputs[0])
		shm.Copy(also, inputs[0])
		return
	case 1:
		w.combineTwice(dst, also, inputs[0], inputs[1])
		return
	}
	defer w.group.Scratch.Release(w.group.Scratch.Mark())
	size := w.mem.call.wholeElements(foldRun)
	sum := w.group.Scratch.Bytes(min(size, len(dst)))
	for at := 0; at < len(dst); at += size {
		sum = sum[:min(size, len(dst)-at)]
		w.combine(sum, inputs[0][at:], inputs[1][at:])
		for _, input := range inputs[2:last] {
			w.combine(sum, sum, input[at:])
		}
		w.combineTwice(cut(dst, at, size), cut(also, at, size), sum, inputs[last][at:])
	}
}

// combine is memory.combine without the call through an interface, which would show in the time of a short collective.
func (w *hostWindow) combine(dst, a, b []byte) {
	switch c := w.mem.call; {
	case len(dst) == 0 || w.group.Failed():
	case c.Kernel == nil:
		reduce.Apply(c.Op, c.Type, dst, a, b)
	default:
		c.Kernel.Apply(dst, a[:len(dst)], b[:len(dst)])
	}
}

// combineTwice writes the result to also as well as to dst.
func (w *hostWindow) combineTwice(dst, also, a, b []byte) {
	if len(also) > 0 && w.mem.call.Kernel == nil {
		reduce.ApplyTwice(w.mem.call.Op, w.mem.call.Type, dst, also, a, b)
		return
	}
	w.combine(dst, a, b)
	shm.Copy(also, dst)
}

// foldPublished folds into dst what the given number of ranks, from the first on, have published.
// This rank's input is read from own instead.
func (w *hostWindow) foldPublished(dst, own []byte, ranks int) {
	input := func(rank int) []byte {
		if rank == w.group.LocalRank {
			return own
		}
		return w.window.In(rank, len(own))
	}
	switch ranks { // the common cases need no list
	case 1:
		move(dst, input(0))
	case 2:
		w.combine(dst, input(0), input(1))
	default:
		mark, inputs := w.group.Scratch.Mark(), w.group.Scratch.Blocks(ranks)
		for rank := range inputs {
			inputs[rank] = input(rank)
		}
		w.fold(dst, nil, inputs)
		w.group.Scratch.Release(mark)
	}
}

// reduceWhole has every rank publish all of src. If ranks is positive, this rank folds the inputs of that many into dst.
// unread says that no other rank looks at this one's data.
func (w *hostWindow) reduceWhole(dst, src []byte, ranks int, unread bool) {
	size := w.mem.call.wholeElements(w.piece(len(src)))
	for at := 0; at == 0 || at < len(src); at += size {
		own := cut(src, at, size)
		if !unread {
			shm.Copy(w.window.Out(len(own)), own)
		}
		if !w.window.Barrier() {
			return
		}
		if ranks > 0 {
			w.foldPublished(cut(dst, at, size), own, ranks)
		}
	}
}

// scanned returns how many ranks' inputs make up this rank's result in a Scan or an Exscan.
func (w *hostWindow) scanned() int {
	if w.mem.call.Exclusive {
		return w.group.LocalRank
	}
	return w.group.LocalRank + 1
}

func (w *hostWindow) scan(a args) {
	w.reduceWhole(a.dst, a.src, w.scanned(), w.group.LocalRank == len(w.group.Local)-1)
}

const everyRank = -1

func (w *hostWindow) reduce(a args) {
	ranks, isRoot := len(w.group.Local), w.group.LocalRank == a.root
	if !isRoot {
		a.dst = nil
	}
	// A vector kernel combines one other rank's data as fast as that rank can publish it.
	rootKeepsUp := ranks == 2 && w.mem.call.Kernel == nil
	switch {
	case w.mapped(len(a.src), a.dst, a.src):
		w.reduceDirectly(a.dst, a.src, a.root)
	case ranks > 1 && len(a.src) > w.mem.sizes.Whole && !rootKeepsUp && !w.group.Oversubscribed():
		w.reduceInSlices(a.dst, a.src)
	case isRoot:
		w.reduceWhole(a.dst, a.src, ranks, true)
	default:
		w.reduceWhole(nil, a.src, 0, false)
	}
}

func (w *hostWindow) allreduce(a args) {
	if w.mapped(len(a.src), a.dst, a.src) {
		w.reduceDirectly(a.dst, a.src, everyRank)
	} else {
		w.reduceInSlices(a.dst, a.src)
	}
}

// reduceInSlices gives the result to the ranks whose dst is not nil. In each step a rank publishes a piece of every
// other rank's slice, and in its own slot the sum of the pieces that the others published in the step before.
func (w *hostWindow) reduceInSlices(dst, src []byte) {
	ranks, self := len(w.group.Local), w.group.LocalRank
	_, longest := w.mem.part(len(src), ranks, 0)
	size := min(w.slot(), w.mem.call.wholeElements(longest))
	piece := func(buf []byte, rank, step int) []byte {
		lo, hi := w.mem.part(len(src), ranks, rank)
		return cut(cut(buf, lo, hi-lo), step*size, size)
	}
	inputs, steps := w.group.Scratch.Blocks(ranks), pieces(longest, size)
	for step := 0; step <= steps; step++ {
		out := w.window.Out(ranks * size)
		for i := 1; i < ranks; i++ {
			shm.Copy(out[w.group.LocalAfter(i)*size:], piece(src, w.group.LocalAfter(i), step))
		}
		if !w.window.Barrier() {
			return
		}
		own := piece(src, self, step)
		for rank := range inputs {
			inputs[rank] = w.window.In(rank, len(out))[self*size:]
		}
		inputs[self] = own
		w.fold(w.window.Out(len(out))[self*size:][:len(own)], piece(dst, self, step), inputs)
		for i := 1; i < ranks && step > 0; i++ {
			copyOut(piece(dst, w.group.LocalAfter(i), step-1), w.window.In(w.group.LocalAfter(i), len(out))[w.group.LocalAfter(i)*size:], w.mem.streams(len(dst)))
		}
	}
}

// reduceDirectly reads this rank's slice from every rank's src, and writes the sum to the root's dst.
// If root is everyRank, it writes to all of them.
func (w *hostWindow) reduceDirectly(dst, src []byte, root int) {
	ranks := len(w.group.Local)
	lo, hi := w.mem.part(len(src), ranks, w.group.LocalRank)
	srcs, inputs, dsts := w.group.Scratch.Blocks(ranks), w.group.Scratch.Blocks(ranks), w.group.Scratch.Blocks(ranks)[:0]
	for i := range ranks {
		rank := w.group.LocalAfter(i)
		srcs[rank] = src
		if i > 0 {
			srcs[rank] = w.window.View(rank, group.Src, len(src))
		}
		if root == everyRank || root == rank {
			dsts = append(dsts, dst)
			if i > 0 {
				dsts[len(dsts)-1] = w.window.View(rank, group.Dst, len(src))
			}
		}
	}
	size := w.mem.call.wholeElements(w.mem.sizes.Chunk / 4) // a sum is still in the cache when it is copied
	for at := lo; at < hi && !w.group.Failed(); at += size {
		n := min(size, hi-at)
		for rank := range inputs {
			inputs[rank] = srcs[rank][at:]
		}
		var second []byte
		if len(dsts) > 1 {
			second = cut(dsts[1], at, n)
		}
		w.fold(cut(dsts[0], at, n), second, inputs)
		for i := 2; i < len(dsts); i++ {
			shm.Copy(dsts[i][at:], cut(dsts[0], at, n))
		}
	}
	w.window.UnshareBuffers()
}

// reduceScatter also takes blocks of different sizes, of which a.block is the longest.
func (w *hostWindow) reduceScatter(a args) {
	ranks, self := len(w.group.Local), w.group.LocalRank
	size, inputs := min(w.slot(), w.mem.call.wholeElements(a.block)), w.group.Scratch.Blocks(ranks)
	for at := 0; at == 0 || at < a.block; at += size {
		out := w.window.Out(ranks * size)
		for i := 1; i < ranks; i++ {
			shm.Copy(out[w.group.LocalAfter(i)*size:], cut(a.srcBlock(w.group.LocalAfter(i)), at, size))
		}
		if !w.window.Barrier() {
			return
		}
		for rank := range inputs {
			inputs[rank] = w.window.In(rank, len(out))[self*size:]
		}
		inputs[self] = cut(a.srcBlock(self), at, size)
		w.fold(cut(a.dst, at, size), nil, inputs)
	}
}

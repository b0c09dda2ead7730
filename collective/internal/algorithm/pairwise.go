package algorithm

import (
	"math"

	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// In a pairwise exchange every block goes straight to its owner, in P-1 steps in which no two ranks send to the same one.

// batch is how many steps are under way at once, so that one slow pair does not hold up the rest.
const batch = 8

func pairwiseAlltoall(t *team, a args) {
	// Between two ranks, blocks are cut into pieces so that they stay in the cache on their way through the kernel.
	// Among more ranks that only adds steps. It is still done where memory is scarce, because an in-place call
	// then needs a copy of only one piece of each block.
	size, count := math.MaxInt, 1
	if a.dsts == nil && (t.size == 2 || t.mem.scarce) {
		size, count = 2*t.mem.sizes.Piece, pieces(a.block, 2*t.mem.sizes.Piece)
	}
	outs, inPlace := t.group.Scratch.Blocks(t.size), same(a.dst, a.src)
	for i := range count {
		mark := t.mem.mark()
		for rank := range outs {
			outs[rank] = cut(a.srcBlock(rank), i*size, size)
			if inPlace {
				outs[rank] = t.mem.saved(outs[rank])
			}
		}
		for first := 1; first < t.size; first += batch {
			for step := first; step < min(first+batch, t.size); step++ {
				to, _ := schedule.Pairwise(t.size, t.rank, step)
				t.postSend(to, outs[to])
			}
			for step := first; step < min(first+batch, t.size); step++ {
				_, from := schedule.Pairwise(t.size, t.rank, step)
				t.postRecv(from, cut(a.dstBlock(from), i*size, size))
			}
			t.wait()
		}
		if own := cut(a.dstBlock(t.rank), i*size, size); t.mem.streams(len(a.dst)) {
			reduce.CopyStreaming(own, outs[t.rank])
		} else {
			t.mem.copy(own, outs[t.rank])
		}
		t.mem.release(mark)
	}
}

func pairwiseReduceScatter(t *team, a args) {
	size := t.mem.call.wholeElements(min(t.mem.sizes.Segment, a.block))
	incoming, sum := t.mem.scratch(size), t.mem.scratch(size)
	for i := range pieces(a.block, size) {
		partial := cut(a.srcBlock(t.rank), i*size, size)
		for step := 1; step < t.size; step++ {
			to, from := schedule.Pairwise(t.size, t.rank, step)
			t.exchange(to, cut(a.srcBlock(to), i*size, size), from, incoming[:len(partial)])
			t.mem.combine(sum[:len(partial)], partial, incoming)
			partial = sum[:len(partial)]
		}
		t.mem.copy(cut(a.dst, i*size, size), partial)
	}
}

package algorithm

import (
	"math"

	"github.com/gorun-hpc/gorun/collective/internal/schedule"
)

// In a pairwise exchange every block goes straight to its owner, in P-1 steps in which no two ranks send to the same one.

// batch steps are under way at once, so that one slow pair does not hold up the rest.
const batch = 8

func pairwiseAlltoall(t *team, a args) {
	if same(a.dst, a.src) {
		saved := t.Blocks(t.size)
		for rank := range saved {
			saved[rank] = t.Scratch(len(a.srcBlock(rank)))
			copy(saved[rank], a.srcBlock(rank))
		}
		a.srcs = saved
	}
	// Between two ranks, pieces stay in the cache on their way through the kernel. Among more they only add steps.
	size, count := math.MaxInt, 1
	if t.size == 2 && a.dsts == nil {
		size, count = 2*t.sizes.Piece, pieces(a.block, 2*t.sizes.Piece)
	}
	for first := 1; first < t.size; first += batch {
		for i := range count {
			for step := first; step < min(first+batch, t.size); step++ {
				to, _ := schedule.Pairwise(t.size, t.rank, step)
				t.postSend(to, cut(a.srcBlock(to), i*size, size))
			}
			for step := first; step < min(first+batch, t.size); step++ {
				_, from := schedule.Pairwise(t.size, t.rank, step)
				t.postRecv(from, cut(a.dstBlock(from), i*size, size))
			}
			t.Wait()
		}
	}
	copyOut(a.dstBlock(t.rank), a.srcBlock(t.rank), t.streams(len(a.dst)))
}

func pairwiseReduceScatter(t *team, a args) {
	size := t.whole(min(t.sizes.Segment, a.block))
	incoming, sum := t.Scratch(size), t.Scratch(size)
	for i := range pieces(a.block, size) {
		partial := cut(a.srcBlock(t.rank), i*size, size)
		for step := 1; step < t.size; step++ {
			to, from := schedule.Pairwise(t.size, t.rank, step)
			t.exchange(to, cut(a.srcBlock(to), i*size, size), from, incoming[:len(partial)])
			t.combine(sum[:len(partial)], partial, incoming)
			partial = sum[:len(partial)]
		}
		move(cut(a.dst, i*size, size), partial)
	}
}

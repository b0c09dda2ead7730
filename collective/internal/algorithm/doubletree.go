package algorithm

import "github.com/gorun-hpc/gorun/collective/internal/schedule"

// Two binary trees each carry half of the data, in pieces. A rank forwards in at most one of them,
// so it sends n bytes in all, and the last piece is log P steps behind the first.
//
// Both ends of an edge handle a piece in the same step, which they work out from their depth.
// That lets a rank wait for all of a step's messages together.

// halves divides a buffer between the trees, and each half into pieces.
type halves struct{ middle, size, count int }

func halvesOf(t *team, bytes int) halves {
	_, middle := t.mem.part(bytes, 2, 0)
	size := t.mem.call.wholeElements(min(t.mem.pipelinePiece(middle, 4), t.mem.sizes.Piece/2, middle))
	return halves{middle, size, pieces(middle, size)}
}

func (h halves) has(i int) bool { return 0 <= i && i < h.count }

func (h halves) piece(buf []byte, which, i int) []byte {
	if which == 0 {
		return cut(buf[:h.middle], i*h.size, h.size)
	}
	return cut(buf[h.middle:], i*h.size, h.size)
}

func doubleTreeBcast(t *team, a args) {
	height, h := t.ring().DoubleTree(a.root, &t.trees), halvesOf(t, len(a.dst))
	for step := range h.count + height - 1 {
		for which, tree := range &t.trees {
			if i := step - tree.Depth; h.has(i) {
				for _, child := range tree.Children {
					t.postSend(child, h.piece(a.dst, which, i))
				}
			}
		}
		for which, tree := range &t.trees {
			if i := step - tree.Depth + 1; h.has(i) && tree.Parent >= 0 {
				t.postRecv(tree.Parent, h.piece(a.dst, which, i))
			}
		}
		t.wait()
	}
}

func doubleTreeReduce(t *team, a args) {
	if t.size == 1 {
		t.mem.copy(a.dst, a.src)
		return
	}
	height, h := t.ring().DoubleTree(a.root, &t.trees), halvesOf(t, len(a.src))
	var incoming [2][2][]byte
	var sums, partials [2][]byte // partials holds what each tree sends in the next step
	for which := range t.trees {
		sums[which], incoming[which] = t.mem.scratch(h.size), [2][]byte{t.mem.scratch(h.size), t.mem.scratch(h.size)}
	}
	arriving := func(tree *schedule.Tree, step int) int { return step - (height - tree.Depth) + 1 }
	for step := -1; step < h.count+height-1; step++ {
		for which := range t.trees {
			if tree := &t.trees[which]; h.has(arriving(tree, step)-1) && tree.Parent >= 0 {
				t.postSend(tree.Parent, partials[which])
			}
		}
		for which := range t.trees {
			if i := arriving(&t.trees[which], step); h.has(i) {
				partials[which] = h.piece(a.src, which, i)
				for c, child := range t.trees[which].Children {
					t.postRecv(child, incoming[which][c][:len(partials[which])])
				}
			}
		}
		t.wait()
		for which := range t.trees {
			if i := arriving(&t.trees[which], step); h.has(i) {
				sum := sums[which][:len(partials[which])]
				if t.rank == a.root {
					sum = h.piece(a.dst, which, i)
				}
				for c := range t.trees[which].Children {
					t.mem.combine(sum, partials[which], incoming[which][c])
					partials[which] = sum
				}
			}
		}
	}
}

func doubleTreeAllreduce(t *team, a args) {
	doubleTreeReduce(t, a)
	doubleTreeBcast(t, a)
}

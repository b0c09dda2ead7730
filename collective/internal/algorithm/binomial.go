package algorithm

import "github.com/gorun-hpc/gorun/collective/internal/schedule"

// A binomial tree reaches every rank in log P steps. Bcast and Reduce move n bytes on each edge,
// so the root handles n log P. Gather and Scatter move a subtree's blocks together, through scratch space.

func binomialTree(t *team, root int) *schedule.Tree {
	t.ring().Binomial(root, &t.trees[0])
	return &t.trees[0]
}

func binomialBcast(t *team, a args)  { bcastAlong(t, binomialTree(t, a.root), a.dst) }
func binomialReduce(t *team, a args) { reduceAlong(t, binomialTree(t, a.root), a.dst, a.src) }

func binomialAllreduce(t *team, a args) {
	tree := binomialTree(t, 0)
	reduceAlong(t, tree, a.dst, a.src)
	bcastAlong(t, tree, a.dst)
}

// subtree returns the blocks of a child's subtree. held has the blocks of this rank's subtree, in ring order.
func subtree(t *team, held []byte, a *args, child int) []byte {
	ring := t.ring()
	return cut(held, ring.Distance(t.rank, child)*a.block, ring.BinomialSize(a.root, child)*a.block)
}

func binomialGather(t *team, a args) {
	tree, ring := binomialTree(t, a.root), t.ring()
	held := t.mem.scratch(ring.BinomialSize(a.root, t.rank) * a.block)
	t.mem.copy(held, a.src)
	for _, child := range tree.Children {
		t.postRecv(child, subtree(t, held, &a, child))
	}
	t.wait()
	if tree.Parent >= 0 {
		t.send(tree.Parent, held)
		return
	}
	for rank := range t.size {
		t.mem.copy(a.dstBlock(rank), held[ring.Distance(a.root, rank)*a.block:])
	}
}

func binomialScatter(t *team, a args) {
	tree, ring := binomialTree(t, a.root), t.ring()
	held := t.mem.scratch(ring.BinomialSize(a.root, t.rank) * a.block)
	if tree.Parent >= 0 {
		t.recv(tree.Parent, held)
	} else {
		for rank := range t.size {
			t.mem.copy(held[ring.Distance(a.root, rank)*a.block:], a.srcBlock(rank))
		}
	}
	for _, child := range tree.Children {
		t.postSend(child, subtree(t, held, &a, child))
	}
	t.mem.copy(a.dst, held)
	t.wait()
}

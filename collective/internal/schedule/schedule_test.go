package schedule

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// eachJob visits every rank's view of a shuffled ring, for each size and root.
func eachJob(visit func(rings []Ring, root int)) {
	random := rand.New(rand.NewPCG(1, 2))
	for size := 1; size <= 40; size++ {
		order, rings := random.Perm(size), make([]Ring, size)
		for rank := range rings {
			rings[rank] = NewRing(order, rank)
		}
		for root := range size {
			visit(rings, root)
		}
	}
}

// reached counts the ranks below one, itself included, and checks that children and parents agree.
func reached(t *testing.T, trees []Tree, rank int) int {
	count := 1
	for _, child := range trees[rank].Children {
		if trees[child].Parent != rank {
			t.Fatalf("of %d ranks, %d has the child %d, whose parent is %d", len(trees), rank, child, trees[child].Parent)
		}
		count += reached(t, trees, child)
	}
	return count
}

func TestTreesSpanAllRanks(t *testing.T) {
	eachJob(func(rings []Ring, root int) {
		size := len(rings)
		binomial, chain, first, second := make([]Tree, size), make([]Tree, size), make([]Tree, size), make([]Tree, size)
		for rank, ring := range rings {
			var both [2]Tree
			ring.Binomial(root, &binomial[rank])
			ring.Chain(root, &chain[rank])
			height := ring.DoubleTree(root, &both)
			first[rank], second[rank] = both[0], both[1]
			if rank != root && len(both[0].Children) > 0 && len(both[1].Children) > 0 || max(both[0].Depth, both[1].Depth) > height {
				t.Errorf("of %d ranks, %d has the trees %+v with height %d", size, rank, both, height)
			}
		}
		for _, trees := range [][]Tree{binomial, chain, first, second} {
			if reached(t, trees, root) != size || trees[root].Parent != -1 {
				t.Fatalf("the tree from %d is %+v", root, trees)
			}
		}
		for rank := range size {
			if got, want := rings[0].BinomialSize(root, rank), reached(t, binomial, rank); got != want {
				t.Errorf("of %d ranks, %d has a subtree of %d, not %d", size, rank, want, got)
			}
		}
	})
}

func TestPairwiseMeetsEveryRankOnce(t *testing.T) {
	eachJob(func(rings []Ring, rank int) {
		met := []int{rank}
		for step := 1; step < len(rings); step++ {
			to, _ := Pairwise(len(rings), rank, step)
			if _, from := Pairwise(len(rings), to, step); from != rank || slices.Contains(met, to) {
				t.Fatalf("of %d ranks, %d sends to %d in step %d", len(rings), rank, to, step)
			}
			met = append(met, to)
		}
	})
}

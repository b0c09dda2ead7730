package schedule

import "math/bits"

// A Tree is one rank's place in a tree. The functions that fill it in reuse its Children.
type Tree struct {
	Parent   int   // -1 at the root
	Children []int // in the order to send to them, which is the largest subtree first
	Depth    int   // set only by DoubleTree
}

func (t *Tree) reset() { t.Parent, t.Children, t.Depth = -1, t.Children[:0], 0 }

// Binomial fills in the binomial tree from root. Each subtree is a stretch of the ring that starts at its own root.
func (r *Ring) Binomial(root int, t *Tree) {
	t.reset()
	size := len(r.order)
	distance, start := r.fromRoot(root)
	if distance > 0 {
		t.Parent = r.at(start + distance&(distance-1))
	}
	for reach := binomialSpan(distance, size) / 2; reach > 0; reach /= 2 {
		if distance+reach < size {
			t.Children = append(t.Children, r.at(start+distance+reach))
		}
	}
}

// BinomialSize returns the number of ranks in a rank's subtree of the binomial tree from root.
func (r *Ring) BinomialSize(root, rank int) int {
	distance := r.Distance(root, rank)
	return min(binomialSpan(distance, len(r.order)), len(r.order)-distance)
}

// binomialSpan returns the size that the subtree at a distance from the root has unless the ring ends first.
func binomialSpan(distance, size int) int {
	if distance == 0 {
		return 1 << bits.Len(uint(size-1))
	}
	return distance & -distance
}

// Chain fills in the tree that follows the ring from root.
func (r *Ring) Chain(root int, t *Tree) {
	t.reset()
	distance, _ := r.fromRoot(root)
	if distance > 0 {
		t.Parent = r.Prev
	}
	if distance < r.Steps() {
		t.Children = append(t.Children, r.Next)
	}
}

// DoubleTree fills in two binary trees below root, such that the inner ranks of each are leaves of the other.
// It returns a bound on their depth.
func (r *Ring) DoubleTree(root int, trees *[2]Tree) (height int) {
	others := r.Steps()
	distance, start := r.fromRoot(root)
	for which := range trees {
		// The ranks after root are numbered from 1 in order, and odd numbers are leaves.
		// The second tree numbers them one further on.
		rank := func(number int) int { return r.at(start + (number-1+others-which)%others + 1) }
		t := &trees[which]
		t.reset()
		if others == 0 {
			continue
		}
		number := 1 << (bits.Len(uint(others)) - 1)
		if distance == 0 {
			t.Children = append(t.Children, rank(number))
			continue
		}
		t.Parent, t.Depth = root, 1
		for own := (distance-1+which)%others + 1; number != own; t.Depth++ {
			t.Parent = rank(number)
			if left, right := inOrderChildren(number, others); own < number {
				number = left
			} else {
				number = right
			}
		}
		left, right := inOrderChildren(number, others)
		for _, child := range [...]int{left, right} {
			if child != 0 {
				t.Children = append(t.Children, rank(child))
			}
		}
	}
	return bits.Len(uint(others))
}

// inOrderChildren returns the children of a node in the binary search tree of 1 to last, or 0 where there is none.
func inOrderChildren(number, last int) (left, right int) {
	reach := (number & -number) / 2
	if reach > 0 {
		left = number - reach
	}
	for ; reach > 0; reach /= 2 {
		if number+reach <= last {
			return left, number + reach
		}
	}
	return left, 0
}

// FromParents returns a rank's place in the tree that gives each rank's parent.
func FromParents(parents []int, rank int) *Tree {
	t := &Tree{Parent: parents[rank]}
	for child, parent := range parents {
		if parent == rank {
			t.Children = append(t.Children, child)
		}
	}
	return t
}

// Graft adds the edges of another tree, and uses rename to turn that tree's ranks into this one's.
func (t *Tree) Graft(other *Tree, rename func(int) int) {
	if other.Parent >= 0 {
		t.Parent = rename(other.Parent)
	}
	for _, child := range other.Children {
		t.Children = append(t.Children, rename(child))
	}
}

// Package schedule says who sends what to whom in the classic collective algorithms. It moves no data,
// so that host and GPU collectives can share it.
package schedule

// Block returns the bounds of part i when n elements are divided into parts that differ by at most one.
func Block(n, parts, i int) (lo, hi int) {
	size, extra := n/parts, n%parts
	return i*size + min(i, extra), (i+1)*size + min(i+1, extra)
}

// Pairwise returns whom a rank sends to and receives from in step 1 to size-1 of an exchange among all.
func Pairwise(size, rank, step int) (to, from int) {
	if size&(size-1) == 0 {
		return rank ^ step, rank ^ step
	}
	return (rank + step) % size, (rank - step + size) % size
}

// A Ring is an order of all ranks, seen from one of them. The trees in tree.go are built on the same order.
type Ring struct {
	Next, Prev int

	order     []int
	positions []int // by rank
	position  int   // of this rank
}

// NewRing returns rank's view of order, which holds each of the ranks from 0 up once and must not change.
func NewRing(order []int, rank int) Ring {
	r := Ring{order: order, positions: make([]int, len(order))}
	for position, member := range order {
		r.positions[member] = position
	}
	r.position = r.positions[rank]
	r.Next, r.Prev = r.at(r.position+1), r.at(r.position-1)
	return r
}

// at returns the rank at a position, which wraps round and may be negative by up to two laps.
func (r *Ring) at(position int) int { return r.order[(position+2*len(r.order))%len(r.order)] }

// Order returns the ranks in ring order.
func (r *Ring) Order() []int { return r.order }

// Steps returns the number of steps in one pass round the ring.
func (r *Ring) Steps() int { return len(r.order) - 1 }

// ReduceStep returns the block to send to Next and the one to get from Prev and add to, in a step from 0.
// A block is named by the rank that holds its full reduction after the last step.
func (r *Ring) ReduceStep(step int) (send, recv int) {
	return r.at(r.position - step - 1), r.at(r.position - step - 2)
}

// GatherStep is like ReduceStep for the pass that gives every rank every block. Each starts with its own.
func (r *Ring) GatherStep(step int) (send, recv int) {
	return r.at(r.position - step), r.at(r.position - step - 1)
}

// Distance returns the steps round the ring from one rank to another.
func (r *Ring) Distance(from, to int) int {
	return (r.positions[to] - r.positions[from] + len(r.order)) % len(r.order)
}

// fromRoot returns how far round the ring this rank is from root, and root's position.
func (r *Ring) fromRoot(root int) (distance, start int) {
	start = r.positions[root]
	return (r.position - start + len(r.order)) % len(r.order), start
}

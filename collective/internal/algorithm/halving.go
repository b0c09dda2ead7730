package algorithm

import "github.com/gorun-hpc/gorun/internal/algotable"

// Rabenseifner's allreduce is a reduce-scatter by recursive halving and then an allgather by recursive doubling.
// It takes 2 log P steps and sends about 2n bytes a rank, or 3n where P is not a power of two.

func halvingAllreduce(t *team, a args) {
	t.inSegments(a, 2*t.mem.sizes.Segment, func(t *team, a args) { allreduceOnHypercube(t, a, halve) })
}

func halve(t *team, cube hypercube, dst, partial, incoming []byte) {
	halveFrom(t, cube, 1, dst, partial, incoming)
}

func halveFrom(t *team, cube hypercube, bit int, dst, partial, incoming []byte) {
	if bit >= cube.size {
		return
	}
	corner := cube.corner(t.rank)
	partner := cube.rank(corner ^ bit)
	_, middle := t.mem.part(len(dst), 2, 0)
	kept, given, own, theirs := dst[:middle], dst[middle:], partial[:middle], partial[middle:]
	if corner&bit != 0 {
		kept, given, own, theirs = given, kept, theirs, own
	}
	t.exchange(partner, theirs, partner, incoming[:len(kept)])
	t.mem.combine(kept, own, incoming)
	halveFrom(t, cube, 2*bit, kept, kept, incoming)
	t.exchange(partner, kept, partner, given)
}

// reduceScatterByAllreduce suits small blocks, where the number of steps matters more than the bytes.
func reduceScatterByAllreduce(t *team, a args) {
	all := args{dst: t.mem.scratch(len(a.src)), src: a.src, block: len(a.src)}
	t.run(algotable.Allreduce, all)
	t.mem.copy(a.dst, all.dst[t.rank*a.block:])
}

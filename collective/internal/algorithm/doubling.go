package algorithm

import "math/bits"

// In recursive doubling, ranks swap all their data with a partner that is 1, 2, 4... away: log P steps of n bytes.
// Lower ranks always stay on the left of the operator, so it need not commute.

// A hypercube arranges any number of ranks on a power of two of corners. To make the numbers fit, the first ranks
// are paired up, and in each pair the even rank sits out while the odd one acts for both.
type hypercube struct{ size, pairs int }

func hypercubeOf(ranks int) hypercube {
	size := 1 << (bits.Len(uint(ranks)) - 1)
	return hypercube{size, ranks - size}
}

func (h hypercube) rank(corner int) int {
	if corner < h.pairs {
		return 2*corner + 1
	}
	return corner + h.pairs
}

func (h hypercube) corner(rank int) int {
	if rank < 2*h.pairs {
		return rank / 2
	}
	return rank - h.pairs
}

// allreduceOnHypercube first combines the inputs of each pair. The corners then call reduce, which turns their
// partial results into the whole one in dst. Last, each pair shares that result.
func allreduceOnHypercube(t *team, a args, reduce func(t *team, cube hypercube, dst, partial, incoming []byte)) {
	cube := hypercubeOf(t.size)
	paired := t.rank < 2*cube.pairs
	if paired && t.rank%2 == 0 {
		t.send(t.rank+1, a.src)
		t.recv(t.rank+1, a.dst)
		return
	}
	partial, incoming := a.src, t.mem.scratch(len(a.src))
	if paired {
		t.recv(t.rank-1, incoming)
		t.mem.combine(a.dst, incoming, partial)
		partial = a.dst
	}
	if t.size == 1 {
		t.mem.copy(a.dst, partial)
	}
	reduce(t, cube, a.dst, partial, incoming)
	if paired {
		t.send(t.rank-1, a.dst)
	}
}

func doublingAllreduce(t *team, a args) {
	t.inSegments(a, t.mem.sizes.Piece, func(t *team, a args) { allreduceOnHypercube(t, a, double) })
}

func double(t *team, cube hypercube, dst, partial, incoming []byte) {
	for bit := 1; bit < cube.size; bit *= 2 {
		partner := cube.rank(cube.corner(t.rank) ^ bit)
		t.exchange(partner, partial, partner, incoming)
		if partner < t.rank {
			t.mem.combine(dst, incoming, partial)
		} else {
			t.mem.combine(dst, partial, incoming)
		}
		partial = dst
	}
}

func doublingReduce(t *team, a args) { t.inSegments(a, t.mem.sizes.Piece, doublingReduceSegment) }

// doublingReduceSegment merges neighbouring runs of 1, 2, 4... ranks. Only one rank of a run holds its result: the root
// if that is in the run, and otherwise the first.
func doublingReduceSegment(t *team, a args) {
	holder := func(member, run int) int {
		if first := member &^ (run - 1); first != a.root&^(run-1) {
			return first
		}
		return a.root
	}
	partial, sum := a.src, a.dst
	var incoming []byte
	for run := 1; run < t.size; run *= 2 {
		if to := holder(t.rank, 2*run); to != t.rank {
			t.send(to, partial)
			return
		}
		from := holder(t.rank^run, run)
		if from >= t.size {
			continue
		}
		if incoming == nil {
			incoming = t.mem.scratch(len(a.src))
			if t.rank != a.root {
				sum = t.mem.scratch(len(a.src))
			}
		}
		t.recv(from, incoming)
		if from < t.rank {
			t.mem.combine(sum, incoming, partial)
		} else {
			t.mem.combine(sum, partial, incoming)
		}
		partial = sum
	}
	t.mem.copy(a.dst, partial)
}

func doublingScan(t *team, a args) { t.inSegments(a, t.mem.sizes.Segment, doublingScanSegment) }

// doublingScanSegment has each rank send to the one 1, 2, 4... above it. No data goes down, since none is needed there.
func doublingScanSegment(t *team, a args) {
	// total covers this rank and those that it has heard from so far. In an Exscan, dst covers only the latter.
	total, room, exclusive := a.src, a.dst, t.mem.call.Exclusive
	var incoming []byte
	if t.rank > 0 {
		incoming = t.mem.scratch(len(a.src))
		if exclusive {
			room = t.mem.scratch(len(a.src))
		}
	}
	for bit := 1; bit < t.size; bit *= 2 {
		if t.rank+bit < t.size {
			t.postSend(t.rank+bit, total)
		}
		if t.rank < bit {
			t.wait()
			continue
		}
		t.postRecv(t.rank-bit, incoming)
		t.wait()
		if !exclusive || t.rank+2*bit < t.size {
			t.mem.combine(room, incoming, total)
			total = room
		}
		if exclusive && bit == 1 {
			t.mem.copy(a.dst, incoming)
		} else if exclusive {
			t.mem.combine(a.dst, incoming, a.dst)
		}
	}
	if t.rank == 0 && !exclusive {
		t.mem.copy(a.dst, a.src)
	}
}

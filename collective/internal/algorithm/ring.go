package algorithm

// A ring takes P-1 steps for each pass, and each rank talks only to its two neighbours.
// Allreduce makes two passes, to reduce and then to share, and sends 2n(P-1)/P bytes a rank, which is the least possible.
// Bcast and Reduce send pieces down the ring as a chain.

func ringBcast(t *team, a args) {
	t.ring().Chain(a.root, &t.trees[0])
	bcastAlong(t, &t.trees[0], a.dst)
}

func ringReduce(t *team, a args) {
	t.ring().Chain(a.root, &t.trees[0])
	reduceAlong(t, &t.trees[0], a.dst, a.src)
}

// inFlight is how many pieces of each block travel at once, so that one is on the wire while another is being reduced.
const inFlight = 2

func ringAllreduce(t *team, a args) {
	t.inSegments(a, inFlight*t.size*t.mem.sizes.Piece, ringAllreduceSegment)
}

func ringAllreduceSegment(t *team, a args) {
	ring := t.ring()
	if t.size == 1 {
		t.mem.copy(a.dst, a.src)
		return
	}
	piece := func(buf []byte, block, i int) []byte {
		lo, hi := t.mem.part(len(buf), inFlight*t.size, inFlight*block+i)
		return buf[lo:hi]
	}
	incoming := t.mem.scratch(len(piece(a.src, 0, 0)))
	first, _ := ring.ReduceStep(0)
	for i := range inFlight {
		t.postSend(ring.Next, piece(a.src, first, i))
	}
	// A piece that was sent is not written again until it has been all round the ring.
	for step := range ring.Steps() {
		_, block := ring.ReduceStep(step)
		for i := range inFlight {
			sum := piece(a.dst, block, i)
			t.recv(ring.Prev, incoming[:len(sum)])
			t.mem.combine(sum, incoming, piece(a.src, block, i))
			t.postSend(ring.Next, sum)
		}
	}
	for step := range ring.Steps() {
		_, block := ring.GatherStep(step)
		for i := range inFlight {
			t.recv(ring.Prev, piece(a.dst, block, i))
			if step < ring.Steps()-1 {
				t.postSend(ring.Next, piece(a.dst, block, i))
			}
		}
	}
	t.wait()
}

func ringReduceScatter(t *team, a args) {
	ring, size := t.ring(), t.mem.call.wholeElements(min(t.mem.sizes.Segment, a.block))
	incoming, sum := t.mem.scratch(size), t.mem.scratch(size)
	for i := range pieces(a.block, size) {
		first, _ := ring.ReduceStep(0)
		partial := cut(a.srcBlock(first), i*size, size)
		for step := range ring.Steps() {
			_, block := ring.ReduceStep(step)
			t.exchange(ring.Next, partial, ring.Prev, incoming[:len(partial)])
			partial = sum[:len(partial)]
			if step == ring.Steps()-1 {
				partial = cut(a.dst, i*size, size)
			}
			t.mem.combine(partial, incoming, a.srcBlock(block)[i*size:])
		}
		t.mem.copy(cut(a.dst, i*size, size), partial)
	}
}

func ringAllgather(t *team, a args) {
	ring, size := t.ring(), 2*t.mem.sizes.Piece
	for i := range pieces(a.longestDst(), size) {
		out := cut(a.src, i*size, size)
		for step := range ring.Steps() {
			_, block := ring.GatherStep(step)
			in := cut(a.dstBlock(block), i*size, size)
			t.exchange(ring.Next, out, ring.Prev, in)
			out = in
		}
		t.mem.copy(cut(a.dstBlock(t.rank), i*size, size), cut(a.src, i*size, size))
	}
}

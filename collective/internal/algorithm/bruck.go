package algorithm

// In Bruck's algorithms each rank talks to those 1, 2, 4... away, which takes log P steps for any P.
// Allgather and Alltoall go through scratch space, and Alltoall sends each block up to log P times, so they suit small blocks.

func (t *team) ahead(distance int) int { return (t.rank + distance + t.size) % t.size }

// bruckBarrier is also known as the dissemination barrier.
func bruckBarrier(t *team, _ args) {
	for distance := 1; distance < t.size; distance *= 2 {
		t.exchange(t.ahead(-distance), nil, t.ahead(distance), nil)
	}
}

func bruckAllgather(t *team, a args) {
	// held has the blocks of this rank and of those after it, in that order.
	bytesOfFirst := func(blocks int) int {
		if a.dsts == nil {
			return blocks * a.block
		}
		bytes := 0
		for i := range blocks {
			bytes += len(a.dsts[t.ahead(i)])
		}
		return bytes
	}
	held := t.mem.scratch(bytesOfFirst(t.size))
	t.mem.copy(held, a.src)
	for distance := 1; distance < t.size; distance *= 2 {
		blocks := min(distance, t.size-distance)
		t.exchange(t.ahead(-distance), held[:bytesOfFirst(blocks)], t.ahead(distance), held[bytesOfFirst(distance):bytesOfFirst(distance+blocks)])
	}
	for i := range t.size {
		held = held[t.mem.copy(a.dstBlock(t.ahead(i)), held):]
	}
}

func bruckAlltoall(t *team, a args) {
	// Block i of held has i ranks to travel in all, and moves in the steps of the bits of i.
	held, out, in := t.mem.scratch(t.size*a.block), t.mem.scratch(t.size/2*a.block), t.mem.scratch(t.size/2*a.block)
	block := func(i int) []byte { return held[i*a.block:][:a.block] }
	for i := range t.size {
		t.mem.copy(block(i), a.srcBlock(t.ahead(i)))
	}
	for bit := 1; bit < t.size; bit *= 2 {
		bytes := 0
		for i := bit; i < t.size; i = (i + 1) | bit {
			bytes += t.mem.copy(out[bytes:], block(i))
		}
		t.exchange(t.ahead(bit), out[:bytes], t.ahead(-bit), in[:bytes])
		bytes = 0
		for i := bit; i < t.size; i = (i + 1) | bit {
			bytes += t.mem.copy(block(i), in[bytes:])
		}
	}
	for i := range t.size {
		t.mem.copy(a.dstBlock(t.ahead(-i)), block(i))
	}
}

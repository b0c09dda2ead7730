package algorithm

// The root has a message to or from every other rank: P-1 of them, with no byte sent twice and no scratch space.

func linearGather(t *team, a args) {
	if t.rank != a.root {
		t.send(a.root, a.src)
		return
	}
	for rank := range t.size {
		if rank != t.rank {
			t.postRecv(rank, a.dstBlock(rank))
		}
	}
	t.mem.copy(a.dstBlock(t.rank), a.src)
	t.wait()
}

func linearScatter(t *team, a args) {
	if t.rank != a.root {
		t.recv(a.root, a.dst)
		return
	}
	for rank := range t.size {
		if rank != t.rank {
			t.postSend(rank, a.srcBlock(rank))
		}
	}
	// The root copies its own block while the others are on their way.
	if same(a.dst, a.src) { // dst may be another rank's block
		t.wait()
	}
	t.mem.copy(a.dst, a.srcBlock(t.rank))
	t.wait()
}

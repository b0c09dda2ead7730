package algorithm

// A shortcut is a window algorithm for a call so small that it takes one step, and that the time to set up
// loops and lists would show. It runs only when all ranks are on one host.
type shortcut func(t *team, root int, dst, src []byte)

var shortcuts = [collectives]shortcut{
	Barrier: shortBarrier, Bcast: shortBcast, Reduce: shortReduce, Allreduce: shortAllreduce,
	Allgather: shortAllgather, Alltoall: shortAlltoall,
}

func shortBarrier(t *team, _ int, _, _ []byte) { t.group.Window.Barrier() }

func shortBcast(t *team, root int, buf, _ []byte) {
	if t.rank == root {
		copy(t.group.Window.Out(len(buf)), buf)
		t.group.Window.Barrier()
	} else if t.group.Window.Barrier() {
		copy(buf, t.group.Window.In(root, len(buf)))
	}
}

func shortReduce(t *team, root int, dst, src []byte) {
	if t.rank != root {
		copy(t.group.Window.Out(len(src)), src)
		t.group.Window.Barrier()
	} else if t.group.Window.Barrier() {
		t.foldPublished(dst, src, t.size)
	}
}

func shortAllreduce(t *team, _ int, dst, src []byte) {
	copy(t.group.Window.Out(len(src)), src)
	if t.group.Window.Barrier() {
		t.foldPublished(dst, src, t.size)
	}
}

func shortAllgather(t *team, _ int, dst, src []byte) {
	n := len(src)
	copy(t.group.Window.Out(n), src)
	if !t.group.Window.Barrier() {
		return
	}
	move(dst[t.rank*n:], src)
	for rank := range t.size {
		if rank != t.rank {
			copy(dst[rank*n:], t.group.Window.In(rank, n))
		}
	}
}

func shortAlltoall(t *team, _ int, dst, src []byte) {
	// What is published leaves out the rank's own block.
	n := t.runner.call.Block
	out, own := t.group.Window.Out(len(src)-n), t.rank*n
	copy(out, src[:own])
	copy(out[own:], src[own+n:])
	if !t.group.Window.Barrier() {
		return
	}
	move(dst[own:][:n], src[own:])
	for rank := range t.size {
		if rank < t.rank {
			copy(dst[rank*n:][:n], t.group.Window.In(rank, len(out))[own-n:])
		} else if rank > t.rank {
			copy(dst[rank*n:][:n], t.group.Window.In(rank, len(out))[own:])
		}
	}
}

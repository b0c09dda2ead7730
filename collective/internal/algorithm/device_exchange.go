package algorithm

import "encoding/binary"

// In Gather, Scatter and Alltoall each block has one sender and one receiver. On a GPU they are one algorithm,
// in which a window has a piece for each receiver.

func deviceGather(t *team, a args)  { t.deviceExchange(Gather, a) }
func deviceScatter(t *team, a args) { t.deviceExchange(Scatter, a) }

func deviceAlltoall(t *team, a args) {
	if a.srcs != nil && same(a.dst, a.src) { // one block could land on a later piece of another
		saved := t.group.Blocks(len(a.srcs))
		for rank := range saved {
			saved[rank] = t.saved(a.srcs[rank])
		}
		a.srcs = saved
	}
	t.deviceExchange(Alltoall, a)
}

// between returns the blocks that one rank has for a peer and gets from it.
func (a *args) between(c Collective, self, peer int) (out, in []byte) {
	switch {
	case c == Alltoall:
		return a.srcBlock(peer), a.dstBlock(peer)
	case c == Gather && self == a.root:
		in = a.dstBlock(peer)
	case c == Scatter && self == a.root:
		out = a.srcBlock(peer)
	}
	switch {
	case c == Gather && peer == a.root:
		out = a.src
	case c == Scatter && peer == a.root:
		in = a.dst
	}
	return out, in
}

func (t *team) deviceExchange(c Collective, a args) {
	self, piece, longest := t.group.LocalRank, t.devicePiece(), a.block
	if t.runner.call.Irregular {
		longest = t.compareCounts(c, &a)
	}
	for i := range pieces(longest, piece) {
		for step := 1; step < len(t.group.Local); step++ {
			out, _ := a.between(c, self, t.nextTo(step))
			t.copy(t.device.Window()[t.nextTo(step)*piece:], cut(out, i*piece, piece))
		}
		if !t.device.Publish() {
			return
		}
		for step := 1; step < len(t.group.Local); step++ {
			_, in := a.between(c, self, t.nextTo(step))
			t.copy(cut(in, i*piece, piece), t.device.Published(t.nextTo(step))[self*piece:])
		}
	}
	out, in := a.between(c, self, self)
	t.copy(in, out) // last, because a Scatter's dst may be another rank's block
}

// compareCounts checks, on the host, that every block of an irregular call has one size at both its ends.
// It returns the longest of them all.
func (t *team) compareCounts(c Collective, a *args) (longest int) {
	const record = 16 // the size of a block, and of its sender's longest
	host := t.runner.onHost
	defer host.Release(host.Mark())
	told, heard := host.Scratch(record*t.size), host.Scratch(record*t.size)
	for peer := range t.size {
		out, _ := a.between(c, t.rank, peer)
		binary.NativeEndian.PutUint64(told[record*peer:], uint64(len(out)))
		longest = max(longest, len(out))
	}
	for peer := range t.size {
		binary.NativeEndian.PutUint64(told[record*peer+8:], uint64(longest))
	}
	host.call = &bytesOnly
	host.all.run(Alltoall, args{dst: heard, src: told, block: record})
	for peer := 0; peer < t.size && !t.group.Failed(); peer++ {
		_, in := a.between(c, t.rank, peer)
		t.group.CheckSize(peer, int(binary.NativeEndian.Uint64(heard[record*peer:])), len(in))
		longest = max(longest, int(binary.NativeEndian.Uint64(heard[record*peer+8:])))
	}
	return longest
}

var bytesOnly = Call{Element: 1}

// CheckAgreement moves no data, but fails as Run would if the ranks' calls differ. It is for a GPU's runner, ahead of a library
// that takes its callers on trust.
func (r *Runner) CheckAgreement(c *Call, root int, dst, src []byte) {
	r.Record()
	if c.Irregular && c.Collective != Allgather { // whose counts are in its label
		r.all.compareCounts(c.Collective, &args{dst: dst, src: src, dsts: c.Dsts, srcs: c.Srcs, root: root})
	}
	r.onHost.all.run(Barrier, args{})
}

package algorithm

import (
	"encoding/binary"

	"github.com/gorun-hpc/gorun/internal/algotable"
)

// In Gather, Scatter and Alltoall each block has one sender and one receiver. On a GPU they are one algorithm,
// in which a window has a piece for each receiver.

func (w *deviceWindow) gather(a args)  { w.exchange(algotable.Gather, a) }
func (w *deviceWindow) scatter(a args) { w.exchange(algotable.Scatter, a) }

func (w *deviceWindow) alltoall(a args) {
	if a.srcs != nil && same(a.dst, a.src) { // one block could land on a later piece of another
		saved := w.group.Scratch.Blocks(len(a.srcs))
		for rank := range saved {
			saved[rank] = w.mem.saved(a.srcs[rank])
		}
		a.srcs = saved
	}
	w.exchange(algotable.Alltoall, a)
}

// between returns the blocks that one rank has for a peer and gets from it.
func (a *args) between(c algotable.Collective, self, peer int) (out, in []byte) {
	switch {
	case c == algotable.Alltoall:
		return a.srcBlock(peer), a.dstBlock(peer)
	case c == algotable.Gather && self == a.root:
		in = a.dstBlock(peer)
	case c == algotable.Scatter && self == a.root:
		out = a.srcBlock(peer)
	}
	switch {
	case c == algotable.Gather && peer == a.root:
		out = a.src
	case c == algotable.Scatter && peer == a.root:
		in = a.dst
	}
	return out, in
}

func (w *deviceWindow) exchange(c algotable.Collective, a args) {
	self, piece, longest := w.group.LocalRank, w.piece(), a.block
	if w.mem.call.Irregular {
		longest = w.compareCounts(c, &a)
	}
	for i := range pieces(longest, piece) {
		for step := 1; step < len(w.group.Local); step++ {
			out, _ := a.between(c, self, w.group.LocalAfter(step))
			w.mem.copy(w.device.Window()[w.group.LocalAfter(step)*piece:], cut(out, i*piece, piece))
		}
		if !w.device.Publish() {
			return
		}
		for step := 1; step < len(w.group.Local); step++ {
			_, in := a.between(c, self, w.group.LocalAfter(step))
			w.mem.copy(cut(in, i*piece, piece), w.device.Published(w.group.LocalAfter(step))[self*piece:])
		}
	}
	out, in := a.between(c, self, self)
	w.mem.copy(in, out) // last, because a Scatter's dst may be another rank's block
}

// compareCounts checks, on the host, that every block of an irregular call has one size at both its ends.
// It returns the longest of them all.
func (w *deviceWindow) compareCounts(c algotable.Collective, a *args) (longest int) {
	const record = 16 // two words: the size of a block, and the size of its sender's longest block
	host := w.onHost
	defer w.group.Scratch.Release(w.group.Scratch.Mark())
	sent, received := w.group.Scratch.Bytes(record*w.group.Size), w.group.Scratch.Bytes(record*w.group.Size)
	for peer := range w.group.Size {
		out, _ := a.between(c, w.group.Rank, peer)
		binary.NativeEndian.PutUint64(sent[record*peer:], uint64(len(out)))
		longest = max(longest, len(out))
	}
	for peer := range w.group.Size {
		binary.NativeEndian.PutUint64(sent[record*peer+8:], uint64(longest))
	}
	host.mem.call = &bytesOnly
	host.all.run(algotable.Alltoall, args{dst: received, src: sent, block: record})
	for peer := 0; peer < w.group.Size && !w.group.Failed(); peer++ {
		_, in := a.between(c, w.group.Rank, peer)
		w.group.CheckSize(peer, int(binary.NativeEndian.Uint64(received[record*peer:])), len(in))
		longest = max(longest, int(binary.NativeEndian.Uint64(received[record*peer+8:])))
	}
	return longest
}

var bytesOnly = Call{Element: 1}

// CheckAgreement moves no data, but fails as Run would if the ranks' calls differ. A GPU's runner calls it before it
// hands a collective to NCCL, which does not check that.
func (r *Runner) CheckAgreement(c *Call, root int, dst, src []byte) {
	r.Group.Record()
	if c.Irregular && c.Collective != algotable.Allgather { // an Allgatherv's label includes a digest of its counts
		r.deviceWindow.compareCounts(c.Collective, &args{dst: dst, src: src, dsts: c.Dsts, srcs: c.Srcs, root: root})
	}
	r.deviceWindow.onHost.all.run(algotable.Barrier, args{})
}

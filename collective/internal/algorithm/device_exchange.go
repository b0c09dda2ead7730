package algorithm

import (
	"cmp"
	"encoding/binary"
	"math/bits"

	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// In Gather, Scatter and Alltoall each block has one sender and one receiver. On a GPU they are one algorithm,
// in which a window has a piece for each receiver.

func (w *deviceWindow) gather(a args)  { w.exchange(algotable.Gather, a) }
func (w *deviceWindow) scatter(a args) { w.exchange(algotable.Scatter, a) }

func (w *deviceWindow) alltoall(a args) {
	if a.srcs != nil && same(a.dst, a.src) {
		a.srcs = w.mem.savedBlocks(a.srcs)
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

// CheckCounts begins a collective that a GPU's runner hands to NCCL, which does not check that the ranks' calls agree.
// It moves no data. Together with a MinOnHost after it, it fails as Run would if the calls differ.
func (r *Runner) CheckCounts(c *Call, root int, dst, src []byte) {
	r.Group.Record()
	if c.Irregular && c.Collective != algotable.Allgather { // an Allgatherv's label includes a digest of its counts
		r.deviceWindow.compareCounts(c.Collective, &args{dst: dst, src: src, dsts: c.Dsts, srcs: c.Srcs, root: root})
	}
}

// MinOnHost replaces each value with its minimum over all ranks, as a step of a collective on a GPU.
func (r *Runner) MinOnHost(values []int) error {
	host, bytes := cmp.Or(r.deviceWindow.onHost, r), reduce.Bytes(values)
	host.mem.call = &Call{Element: bits.UintSize / 8, Op: reduce.Min, Type: reduce.TypeOf[int]()}
	host.all.run(algotable.Allreduce, args{dst: bytes, src: bytes, block: len(bytes)})
	return r.Group.Err()
}

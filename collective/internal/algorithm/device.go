package algorithm

import "github.com/gorun-hpc/gorun/collective/internal/group"

// VectorBytes is what a GPU's kernels load at once, if their buffers start on a multiple of it.
const VectorBytes = 16

// A Device is a GPU's Steps and its window. Windows work in rounds: a rank queues writes to its Window, calls Publish,
// and then queues reads of what any rank of its host Published. Ranks are numbered by their index on the host.
type Device interface {
	Steps
	Window() []byte
	// Publish finishes the queued work, and then passes the barrier of the group's window.
	Publish() bool
	// Published returns a rank's window, which stays valid until the next Publish. What a peer writes there is in
	// that rank's Window after it.
	Published(local int) []byte
	// Fold combines inputs from left to right into dst and, unless it is empty, into also. Either may be an input.
	Fold(c *Call, dst, also []byte, inputs [][]byte)
}

// A deviceWindow runs the window algorithms on GPU memory. Each round costs a synchronization, and also a time slice
// where ranks share a GPU, so they take as few rounds as they can: one for whatever fits a window. They combine in rank order.
type deviceWindow struct {
	group  *group.Group
	device Device
	mem    *memory
	onHost *Runner // carries what the ranks tell each other in host memory
}

// piece returns the size of each rank's piece of a window.
func (w *deviceWindow) piece() int {
	return len(w.device.Window()) / len(w.group.Local) &^ (VectorBytes - 1)
}

// foldWindows folds what the given number of ranks, from the first on, have published at an offset.
// This rank's input is read from own instead.
func (w *deviceWindow) foldWindows(dst, also, own []byte, offset, ranks int) {
	if len(dst) == 0 || ranks == 0 {
		return
	}
	defer w.mem.release(w.mem.mark())
	inputs := w.group.Scratch.Blocks(ranks)
	for rank := range inputs {
		inputs[rank] = own
		if rank != w.group.LocalRank {
			inputs[rank] = w.device.Published(rank)[offset:]
		}
	}
	w.device.Fold(w.mem.call, dst, also, inputs)
}

// oneShot has every rank publish all of src, and then folds the inputs of the given number of ranks into dst,
// unless dst is nil.
func (w *deviceWindow) oneShot(dst, src []byte, ranks int) {
	size := len(w.device.Window())
	for i := range pieces(len(src), size) {
		own := cut(src, i*size, size)
		w.mem.copy(w.device.Window(), own)
		if !w.device.Publish() {
			return
		}
		w.foldWindows(cut(dst, i*size, size), nil, own, 0, ranks)
	}
}

// share returns the bounds of a rank's share of the part at an offset, which is empty outside a message of that many bytes.
func (w *deviceWindow) share(bytes, at, part, rank int) (offset, size int) {
	if at < 0 || at >= bytes {
		return 0, 0
	}
	lo, hi := w.mem.part(min(part, bytes-at), len(w.group.Local), rank)
	return at + lo, hi - lo
}

// twoShot has each rank work out one slice of the result, and then gather the others' slices, so that each reads
// 2(P-1)/P times the message from its peers. A rank with no input passes a nil src, and one that wants no result a nil dst.
//
// Three parts of the message share each round: one is published, the one before is worked on, and the one before that
// is gathered. A rank needs no copy of its own slice of input, so its own piece of the window carries its result.
// work computes this rank's slice from own and from what the others published at offset, and writes it to result and also.
func (w *deviceWindow) twoShot(dst, src []byte, bytes int, work func(result, also, own []byte, offset int)) {
	ranks, self, piece := len(w.group.Local), w.group.LocalRank, w.piece()
	part := piece * ranks
	for at := 0; ; at += part {
		for i := 1; i < ranks; i++ {
			peer := w.group.LocalAfter(i)
			offset, size := w.share(bytes, at, part, peer)
			w.mem.copy(w.device.Window()[peer*piece:], cut(src, offset, size))
			offset, size = w.share(bytes, at-2*part, part, peer)
			w.mem.copy(cut(dst, offset, size), w.device.Published(peer)[peer*piece:])
		}
		if at-part >= bytes {
			return
		}
		offset, size := w.share(bytes, at-part, part, self)
		work(w.device.Window()[self*piece:][:size], cut(dst, offset, size), cut(src, offset, size), self*piece)
		if !w.device.Publish() {
			return
		}
	}
}

// twoShotForPair is twoShot's reduction on two ranks, in half as many rounds. A result has only one other reader, so it
// replaces the input in that rank's window, and the whole window can carry input.
func (w *deviceWindow) twoShotForPair(dst, src []byte) {
	self, peer, part := w.group.LocalRank, w.group.LocalAfter(1), 2*len(w.device.Window())
	share := func(buf []byte, at, rank int) []byte {
		offset, size := w.share(len(src), at, part, rank)
		return cut(buf, offset, size)
	}
	for at := 0; ; at += part {
		w.mem.copy(share(dst, at-2*part, peer), w.device.Window())
		if at-part >= len(src) {
			return
		}
		w.mem.copy(w.device.Window(), share(src, at, peer))
		own := share(src, at-part, self)
		w.foldWindows(w.device.Published(peer)[:len(own)], share(dst, at-part, self), own, 0, 2)
		if !w.device.Publish() {
			return
		}
	}
}

func (w *deviceWindow) allreduce(a args) {
	switch ranks := len(w.group.Local); {
	case len(a.src) <= w.mem.sizes.Whole:
		w.oneShot(a.dst, a.src, ranks)
	case ranks == 2:
		w.twoShotForPair(a.dst, a.src)
	default:
		w.twoShot(a.dst, a.src, len(a.src), func(result, also, own []byte, offset int) {
			w.foldWindows(result, also, own, offset, ranks)
		})
	}
}

func (w *deviceWindow) reduce(a args) {
	if w.group.LocalRank != a.root {
		a.dst = nil
	}
	w.allreduce(a)
}

func (w *deviceWindow) scan(a args) {
	ranks := w.group.LocalRank + 1
	if w.mem.call.Exclusive {
		ranks--
	}
	w.oneShot(a.dst, a.src, ranks)
}

// reduceScatter also takes blocks of different sizes, of which a.block is the longest.
func (w *deviceWindow) reduceScatter(a args) {
	self, piece := w.group.LocalRank, w.piece()
	for i := range pieces(a.block, piece) {
		for step := 1; step < len(w.group.Local); step++ {
			peer := w.group.LocalAfter(step)
			w.mem.copy(w.device.Window()[peer*piece:], cut(a.srcBlock(peer), i*piece, piece))
		}
		if !w.device.Publish() {
			return
		}
		w.foldWindows(cut(a.dst, i*piece, piece), nil, cut(a.srcBlock(self), i*piece, piece), self*piece, len(w.group.Local))
	}
}

// bcast sends a large message out of the root's GPU only once: each rank fetches a slice, for all to gather.
func (w *deviceWindow) bcast(a args) {
	var dst, src []byte
	switch {
	case len(w.group.Local) == 1:
		return
	case w.group.LocalRank == a.root:
		src = a.dst
	default:
		dst = a.dst
	}
	if len(a.dst) > w.mem.sizes.Whole && len(w.group.Local) > 2 {
		w.twoShot(dst, src, len(a.dst), func(result, also, own []byte, offset int) {
			if w.group.LocalRank != a.root {
				own = w.device.Published(a.root)[offset:]
			}
			w.mem.copy(result, own)
			w.mem.copy(also, result)
		})
		return
	}
	size := len(w.device.Window())
	for i := range pieces(len(a.dst), size) {
		w.mem.copy(w.device.Window(), cut(src, i*size, size))
		if !w.device.Publish() {
			return
		}
		w.mem.copy(cut(dst, i*size, size), w.device.Published(a.root))
	}
}

func (w *deviceWindow) allgather(a args) {
	w.mem.copy(a.dstBlock(w.group.LocalRank), a.src)
	if len(w.group.Local) == 1 {
		return
	}
	size := len(w.device.Window())
	for i := range pieces(a.longestDst(), size) {
		w.mem.copy(w.device.Window(), cut(a.src, i*size, size))
		if !w.device.Publish() {
			return
		}
		for step := 1; step < len(w.group.Local); step++ {
			w.mem.copy(cut(a.dstBlock(w.group.LocalAfter(step)), i*size, size), w.device.Published(w.group.LocalAfter(step)))
		}
	}
}

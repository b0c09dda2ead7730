package algorithm

import (
	"encoding/binary"

	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// In Gatherv, Scatterv and Alltoallv a block's size is known only at its two ends, so the ranks cannot agree on a number
// of steps. There is one. In it a rank publishes an entry for each block that it sends, followed by the short blocks.
// The long ones then go as messages. These algorithms run only when all ranks are on one host.

// irregulars take the place of the window algorithms for these calls. Allgatherv needs none, as all ranks know its sizes.
var irregulars = [algotable.Collectives]windowFunc{
	algotable.Gather: (*hostWindow).gatherv, algotable.Scatter: (*hostWindow).scatterv, algotable.Alltoall: (*hostWindow).alltoallv,
}

// An entry is a word that has a block's size above offsetBits. Below is where the block starts, or 0 if it is a message.
const (
	entryBytes = 8
	offsetBits = 24
)

// oneWay returns the longest block that is worth publishing if data flows one way. The reader is idle while a block is
// published, whereas it copies the first pieces of a message while the rest are written.
func (w *hostWindow) oneWay() int { return w.mem.sizes.Direct / 2 }

// publish fills this rank's Out with those of the blocks that have room and are no longer than limit, leaving out
// number skip. It returns the length above which a block must be sent as a message.
func (w *hostWindow) publish(blocks [][]byte, skip, limit int) (short int) {
	short = min(limit, w.window.Capacity()/len(blocks)-entryBytes)
	tableBytes, size := 0, 0
	for i, block := range blocks {
		if i != skip {
			tableBytes += entryBytes
			if len(block) <= short {
				size += len(block)
			}
		}
	}
	out := w.window.Out(tableBytes + size)
	table, at := out, tableBytes
	for i, block := range blocks {
		if i == skip {
			continue
		}
		entry := uint64(len(block)) << offsetBits
		if len(block) <= short {
			entry |= uint64(at)
			at += shm.Copy(out[at:], block)
		}
		binary.NativeEndian.PutUint64(table, entry)
		table = table[entryBytes:]
	}
	return short
}

// sendLong starts to send the blocks that publish has left out. There is one for each rank.
func (w *hostWindow) sendLong(blocks [][]byte, short int) {
	for i := 1; i < len(blocks); i++ {
		if to := w.group.LocalAfter(i); len(blocks[to]) > short {
			w.group.Messages.PostSend(to, blocks[to])
		}
	}
}

// take fills dst with the block of a rank's entry number index, or starts to receive it.
func (w *hostWindow) take(dst []byte, from, index int) {
	in := w.window.Published(from)
	entry := binary.NativeEndian.Uint64(in[index*entryBytes:])
	switch offset := entry & (1<<offsetBits - 1); {
	case !w.group.CheckSize(from, int(entry>>offsetBits), len(dst)):
	case offset == 0:
		w.group.Messages.PostRecv(from, dst)
	default:
		shm.Copy(dst, in[offset:])
	}
}

// entryFrom returns the index of this rank's entry among those of a rank that has one for every other.
func (w *hostWindow) entryFrom(sender int) int {
	if w.group.Rank > sender {
		return w.group.Rank - 1
	}
	return w.group.Rank
}

func (w *hostWindow) gatherv(root int, dst, src []byte) {
	if w.group.Rank != root {
		short := w.publish([][]byte{src}, -1, w.oneWay())
		if w.window.Barrier() && len(src) > short {
			w.group.Messages.Send(root, src)
		}
		return
	}
	dsts := w.mem.call.Dsts
	if same(dst, src) { // src must move before another rank's block overwrites it
		w.mem.copy(dsts[root], src)
		src = dsts[root]
	}
	if !w.window.Barrier() {
		return
	}
	for i := 1; i < w.group.Size; i++ {
		w.take(dsts[w.group.LocalAfter(i)], w.group.LocalAfter(i), 0)
	}
	move(dsts[root], src)
	w.group.Messages.Wait()
}

func (w *hostWindow) scatterv(root int, dst, src []byte) {
	if w.group.Rank != root {
		if w.window.Barrier() {
			w.take(dst, root, w.entryFrom(root))
			w.group.Messages.Wait()
		}
		return
	}
	srcs := w.mem.call.Srcs
	short := w.publish(srcs, root, w.oneWay())
	if !w.window.Barrier() {
		return
	}
	w.sendLong(srcs, short)
	if same(dst, src) { // dst may be another rank's block
		w.group.Messages.Wait()
		w.mem.copy(dst, srcs[root])
		return
	}
	move(dst, srcs[root])
	w.group.Messages.Wait()
}

func (w *hostWindow) alltoallv(_ int, dst, src []byte) {
	dsts, srcs := w.mem.call.Dsts, w.mem.call.Srcs
	if same(dst, src) {
		srcs = w.mem.savedBlocks(srcs)
	}
	short := w.publish(srcs, w.group.Rank, w.chunk())
	if !w.window.Barrier() {
		return
	}
	w.sendLong(srcs, short)
	for i := w.group.Size - 1; i > 0; i-- { // the rank before this one sends to it first
		from := w.group.LocalAfter(i)
		w.take(dsts[from], from, w.entryFrom(from))
	}
	shm.Copy(dsts[w.group.Rank], srcs[w.group.Rank])
	w.group.Messages.Wait()
}

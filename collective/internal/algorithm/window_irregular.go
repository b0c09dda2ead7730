package algorithm

import (
	"encoding/binary"

	"github.com/gorun-hpc/gorun/transport/shm"
)

// In Gatherv, Scatterv and Alltoallv a block's size is known only at its two ends, so the ranks cannot agree on a number
// of steps. There is one. In it a rank publishes an entry for each block that it sends, followed by the short blocks.
// The long ones then go as messages. These algorithms run only when all ranks are on one host.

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

func (w *hostWindow) gatherIrregular(a *args) {
	if w.group.Rank != a.root {
		short := w.publish([][]byte{a.src}, -1, w.oneWay())
		if w.window.Barrier() && len(a.src) > short {
			w.group.Messages.Send(a.root, a.src)
		}
		return
	}
	if !w.window.Barrier() {
		return
	}
	for i := 1; i < w.group.Size; i++ {
		w.take(a.dsts[w.group.LocalAfter(i)], w.group.LocalAfter(i), 0)
	}
	move(a.dsts[a.root], a.src)
	w.group.Messages.Wait()
}

func (w *hostWindow) scatterIrregular(a *args) {
	if w.group.Rank != a.root {
		if w.window.Barrier() {
			w.take(a.dst, a.root, w.entryFrom(a.root))
			w.group.Messages.Wait()
		}
		return
	}
	short := w.publish(a.srcs, a.root, w.oneWay())
	if w.window.Barrier() {
		w.sendLong(a.srcs, short)
		finishScatter(&w.runner.all, a)
	}
}

func (w *hostWindow) alltoallIrregular(a *args) {
	a.saveOverlappedSources(w.mem)
	short := w.publish(a.srcs, w.group.Rank, w.chunk())
	if !w.window.Barrier() {
		return
	}
	w.sendLong(a.srcs, short)
	for i := w.group.Size - 1; i > 0; i-- { // the rank before this one sends to it first
		from := w.group.LocalAfter(i)
		w.take(a.dsts[from], from, w.entryFrom(from))
	}
	shm.Copy(a.dsts[w.group.Rank], a.srcs[w.group.Rank])
	w.group.Messages.Wait()
}

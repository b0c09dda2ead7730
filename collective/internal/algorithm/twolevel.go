package algorithm

import (
	"slices"

	"github.com/gorun-hpc/gorun/internal/algotable"
)

// The two-level algorithms use the window within each host, and messages only between hosts, so that data crosses
// the network once for each host instead of once for each rank. Hosts may have different numbers of ranks.
//
// One rank of each host speaks for it: its first, or the root. In a large Bcast, Reduce, Allreduce or Allgather several do,
// each with a share of the data on connections of its own, because one CPU does not fill a fast network.

// inWindow runs a collective among the ranks of this host, on whichever memory the call uses.
func (t *team) inWindow(c Collective, a args) {
	choose(c, t.runner.all.facts&algotable.OnDevice|algotable.OneHost|algotable.Regular|algotable.Commutes, 0, "").run(t, a)
}

func twoLevelBarrier(t *team, a args) {
	t.group.Window.Barrier()
	if t.group.LocalRank == 0 {
		t.runner.lane(0).run(Barrier, a)
	}
	t.group.Window.Barrier()
}

// speaker returns the local rank that speaks for this host in a call with a root.
func (t *team) speaker(root int) int {
	local, _ := slices.BinarySearch(t.group.Local, root)
	if t.group.HostOf[root] != t.group.HostOf[t.group.Rank] {
		return 0
	}
	return local
}

// betweenHosts runs a collective among the speakers.
func (t *team) betweenHosts(c Collective, a args) {
	speakers, host := t.runner.lane(0), t.group.HostOf[a.root]
	speakers.members[host], a.root = a.root, host
	speakers.run(c, a)
	speakers.members[host] = t.group.Hosts[host][0]
}

// stride is the segment for calls that are pipelined between hosts, where each must fill the pipeline anew.
func (t *team) stride() int { return t.sizes.Segment * min(len(t.group.Hosts)-1, 8) }

// shares divides buf among the first local ranks, which each have a lane.
func (t *team) shares(buf []byte, lanes int) [][]byte {
	shares := t.group.Blocks(len(t.group.Local))
	for k := range lanes {
		lo, hi := t.part(len(buf), lanes, k)
		shares[k] = buf[lo:hi]
	}
	return shares
}

// rootedLanes returns how many ranks of a host speak in a call with a root.
func (t *team) rootedLanes(bytes int) int {
	if t.sizes.Rooted == 0 {
		return 1
	}
	return min(t.group.MinPerHost, bytes/t.sizes.Rooted)
}

func bcastInLanes(t *team, a args, lanes int) {
	shares, host, k := t.shares(a.dst, lanes), t.group.HostOf[a.root], t.group.LocalRank
	atRoot := host == t.group.HostOf[t.group.Rank]
	if atRoot {
		t.inWindow(Bcast, args{dst: a.dst, block: a.block, root: t.speaker(a.root)})
	}
	if k < lanes {
		t.runner.lane(k).run(Bcast, args{dst: shares[k], block: len(shares[k]), root: host})
	}
	if !atRoot {
		t.inWindow(Allgather, args{dsts: shares, src: shares[k]})
	}
}

func reduceInLanes(t *team, a args, lanes int) {
	host, k := t.group.HostOf[a.root], t.group.LocalRank
	if t.group.Rank != a.root {
		a.dst = t.steps.Scratch(a.block)
	}
	dsts, srcs := t.shares(a.dst, lanes), t.shares(a.src, lanes)
	t.inWindow(ReduceScatter, args{dst: dsts[k], srcs: srcs, block: len(srcs[0])})
	if k < lanes {
		t.runner.lane(k).run(Reduce, args{dst: dsts[k], src: dsts[k], block: len(dsts[k]), root: host})
	}
	if host == t.group.HostOf[t.group.Rank] {
		t.inWindow(Allgather, args{dsts: dsts, src: dsts[k]})
	}
}

func twoLevelBcast(t *team, a args) {
	if lanes := t.rootedLanes(a.block); lanes > 1 {
		t.inSegments(a, t.stride()*lanes, func(t *team, a args) { bcastInLanes(t, a, lanes) })
		return
	}
	t.inSegments(a, t.stride(), func(t *team, a args) {
		speaker := t.speaker(a.root)
		if t.group.LocalRank == speaker {
			t.betweenHosts(Bcast, a)
		}
		a.root = speaker
		t.inWindow(Bcast, a)
	})
}

func twoLevelReduce(t *team, a args) {
	if lanes := t.rootedLanes(a.block); lanes > 1 {
		t.inSegments(a, t.sizes.Segment*lanes, func(t *team, a args) { reduceInLanes(t, a, lanes) })
		return
	}
	t.inSegments(a, t.stride(), func(t *team, a args) {
		local := a
		local.root = t.speaker(a.root)
		if t.group.LocalRank == local.root && t.group.Rank != a.root {
			local.dst = t.steps.Scratch(len(a.src))
		}
		if len(t.group.Local) > 1 {
			t.inWindow(Reduce, local)
			a.src = local.dst
		}
		if t.group.LocalRank == local.root {
			t.betweenHosts(Reduce, a)
		}
	})
}

func twoLevelAllreduce(t *team, a args) {
	t.inSegments(a, t.stride()*t.group.MinPerHost, twoLevelAllreduceSegment)
}

func twoLevelAllreduceSegment(t *team, a args) {
	lanes := min(t.group.MinPerHost, a.block/t.sizes.Rail)
	if lanes <= 1 {
		if len(t.group.Local) > 1 {
			t.inWindow(Reduce, a)
			a.src = a.dst
		}
		if t.group.LocalRank == 0 {
			t.runner.lane(0).run(Allreduce, a)
		}
		t.inWindow(Bcast, a)
		return
	}
	dsts, srcs := t.shares(a.dst[:a.block], lanes), t.shares(a.src, lanes)
	share := dsts[t.group.LocalRank]
	t.inWindow(ReduceScatter, args{dst: share, srcs: srcs, block: len(srcs[0])})
	if t.group.LocalRank < lanes {
		t.runner.lane(t.group.LocalRank).run(Allreduce, args{dst: share, src: share, block: len(share)})
	}
	t.inWindow(Allgather, args{dsts: dsts, src: share})
}

func twoLevelAllgather(t *team, a args) {
	if a.block*t.group.Size <= t.sizes.Rail {
		allgatherThroughSpeakers(t, a)
	} else {
		allgatherInLanes(t, a)
	}
}

func allgatherThroughSpeakers(t *team, a args) {
	total := len(a.dst)
	packed, byHost, locals := t.steps.Scratch(total), t.group.Blocks(len(t.group.Hosts)), t.group.Blocks(len(t.group.Local))
	host, at := t.group.HostOf[t.group.Rank], 0
	for h, ranks := range t.group.Hosts {
		start := at
		for i, rank := range ranks {
			size := len(a.dstBlock(rank))
			if h == host {
				locals[i] = packed[at:][:size]
			}
			at += size
		}
		byHost[h] = packed[start:at]
	}
	t.inWindow(Allgather, args{dsts: locals, src: a.src})
	if t.group.LocalRank == 0 {
		t.runner.lane(0).run(Allgather, args{dsts: byHost, src: byHost[host], block: total / len(t.group.Hosts)})
	}
	t.inWindow(Bcast, args{dst: packed})
	for _, ranks := range t.group.Hosts {
		for _, rank := range ranks {
			packed = packed[t.copy(a.dstBlock(rank), packed):]
		}
	}
}

// allgatherInLanes needs no scratch space. Lane k brings every host the blocks of the k'th ranks, and the local ranks then share what they hold.
func allgatherInLanes(t *team, a args) {
	blocks, shared := t.group.Blocks(len(t.group.Hosts)), t.group.Blocks(len(t.group.Local))
	blockOf := func(host, k int) []byte {
		if k >= len(t.group.Hosts[host]) {
			return nil
		}
		return a.dstBlock(t.group.Hosts[host][k])
	}
	own := t.group.HostOf[t.group.Rank]
	for k := t.group.LocalRank; k < t.group.MaxPerHost; k += len(t.group.Local) {
		for host := range blocks {
			blocks[host] = blockOf(host, k)
		}
		var src []byte
		if k == t.group.LocalRank {
			src = a.src
		}
		t.runner.lane(k).run(Allgather, args{dsts: blocks, src: src, block: a.block})
	}
	if len(t.group.Local) == 1 {
		return
	}
	for i := range t.group.Hosts {
		host := (own + i) % len(t.group.Hosts)
		for first := 0; first < len(t.group.Hosts[host]); first += len(t.group.Local) {
			for local := range shared {
				shared[local] = blockOf(host, first+local)
			}
			t.inWindow(Allgather, args{dsts: shared, src: shared[t.group.LocalRank]})
		}
	}
}

// twoLevelAlltoall sends one message between each pair of hosts, which the speaker puts together in scratch space.
func twoLevelAlltoall(t *team, a args) {
	row := t.group.Size * a.block
	var rows []byte // a row of blocks for each local rank
	if t.group.LocalRank == 0 {
		rows = t.steps.Scratch(len(t.group.Local) * row)
	}
	t.inWindow(Gather, args{dst: rows, src: a.src, block: row})
	if t.group.LocalRank == 0 {
		outs, ins := t.group.Blocks(len(t.group.Hosts)), t.group.Blocks(len(t.group.Hosts))
		block := func(local, rank int) []byte { return rows[local*row+rank*a.block:][:a.block] }
		for host, ranks := range t.group.Hosts {
			size := len(t.group.Local) * len(ranks) * a.block
			outs[host], ins[host] = t.steps.Scratch(size), t.steps.Scratch(size)
			out := outs[host]
			for _, to := range ranks {
				for from := range t.group.Local {
					out = out[t.copy(out, block(from, to)):]
				}
			}
		}
		pairwiseAlltoall(t.runner.lane(0), args{dsts: ins, srcs: outs})
		for host, ranks := range t.group.Hosts {
			in := ins[host]
			for to := range t.group.Local {
				for _, from := range ranks {
					in = in[t.copy(block(to, from), in):]
				}
			}
		}
	}
	t.inWindow(Scatter, args{dst: a.dst, src: rows, block: row})
}

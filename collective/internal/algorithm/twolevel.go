package algorithm

import "github.com/gorun-hpc/gorun/internal/algotable"

// The two-level algorithms use the window within each host, and messages only between hosts, so that data crosses
// the network once for each host instead of once for each rank. Hosts may have different numbers of ranks.
//
// One rank of each host, its leader, sends and receives for it. A large Bcast, Reduce, Allreduce or Allgather uses
// several rails instead, because one CPU does not fill a fast network. Rail k is the k'th rank of every host, and
// carries its own share of the data on its own connections.

// onThisHost runs a collective among the ranks of this host, on whichever memory the call uses.
func onThisHost(t *team, c algotable.Collective, a args) {
	choose(c, t.runner.all.facts&algotable.OnDevice|algotable.OneHost|algotable.Regular|algotable.Commutes, 0, "").run(t, a)
}

func twoLevelBarrier(t *team, a args) {
	t.group.Window.Barrier()
	if t.group.LocalRank == 0 {
		t.runner.rail(0).run(algotable.Barrier, a)
	}
	t.group.Window.Barrier()
}

// betweenHosts runs a collective among the leaders.
func betweenHosts(t *team, c algotable.Collective, a args) {
	leaders, host := t.runner.rail(0), t.group.HostOf[a.root]
	leaders.members[host], a.root = a.root, host
	leaders.run(c, a)
	leaders.members[host] = t.group.Hosts[host][0]
}

// pipelineSegment returns the segment size for calls that are pipelined between hosts. It grows with the number of
// hosts, because each segment has to fill the pipeline again.
func pipelineSegment(t *team) int { return t.mem.sizes.Segment * min(len(t.group.Hosts)-1, 8) }

// railShares divides buf among the first local ranks, one for each rail.
func railShares(t *team, buf []byte, rails int) [][]byte {
	shares := t.group.Scratch.Blocks(len(t.group.Local))
	for k := range rails {
		lo, hi := t.mem.part(len(buf), rails, k)
		shares[k] = buf[lo:hi]
	}
	return shares
}

// rootedRails returns how many rails a call with a root uses.
func rootedRails(t *team, bytes int) int {
	if t.mem.sizes.Rooted == 0 {
		return 1
	}
	return min(t.group.MinPerHost, bytes/t.mem.sizes.Rooted)
}

func bcastInRails(t *team, a args, rails int) {
	shares, host, k := railShares(t, a.dst, rails), t.group.HostOf[a.root], t.group.LocalRank
	atRoot := host == t.group.HostOf[t.group.Rank]
	if atRoot {
		onThisHost(t, algotable.Bcast, args{dst: a.dst, block: a.block, root: t.group.LocalLeader(a.root)})
	}
	if k < rails {
		t.runner.rail(k).run(algotable.Bcast, args{dst: shares[k], block: len(shares[k]), root: host})
	}
	if !atRoot {
		onThisHost(t, algotable.Allgather, args{dsts: shares, src: shares[k]})
	}
}

func reduceInRails(t *team, a args, rails int) {
	host, k := t.group.HostOf[a.root], t.group.LocalRank
	if t.group.Rank != a.root {
		a.dst = t.mem.scratch(a.block)
	}
	dsts, srcs := railShares(t, a.dst, rails), railShares(t, a.src, rails)
	onThisHost(t, algotable.ReduceScatter, args{dst: dsts[k], srcs: srcs, block: len(srcs[0])})
	if k < rails {
		t.runner.rail(k).run(algotable.Reduce, args{dst: dsts[k], src: dsts[k], block: len(dsts[k]), root: host})
	}
	if host == t.group.HostOf[t.group.Rank] {
		onThisHost(t, algotable.Allgather, args{dsts: dsts, src: dsts[k]})
	}
}

func twoLevelBcast(t *team, a args) {
	if rails := rootedRails(t, a.block); rails > 1 {
		t.inSegments(a, pipelineSegment(t)*rails, func(t *team, a args) { bcastInRails(t, a, rails) })
		return
	}
	t.inSegments(a, pipelineSegment(t), func(t *team, a args) {
		leader := t.group.LocalLeader(a.root)
		if t.group.LocalRank == leader {
			betweenHosts(t, algotable.Bcast, a)
		}
		a.root = leader
		onThisHost(t, algotable.Bcast, a)
	})
}

func twoLevelReduce(t *team, a args) {
	if rails := rootedRails(t, a.block); rails > 1 {
		t.inSegments(a, t.mem.sizes.Segment*rails, func(t *team, a args) { reduceInRails(t, a, rails) })
		return
	}
	t.inSegments(a, pipelineSegment(t), func(t *team, a args) {
		local := a
		local.root = t.group.LocalLeader(a.root)
		if t.group.LocalRank == local.root && t.group.Rank != a.root {
			local.dst = t.mem.scratch(len(a.src))
		}
		if len(t.group.Local) > 1 {
			onThisHost(t, algotable.Reduce, local)
			a.src = local.dst
		}
		if t.group.LocalRank == local.root {
			betweenHosts(t, algotable.Reduce, a)
		}
	})
}

func twoLevelAllreduce(t *team, a args) {
	t.inSegments(a, pipelineSegment(t)*t.group.MinPerHost, twoLevelAllreduceSegment)
}

func twoLevelAllreduceSegment(t *team, a args) {
	rails := min(t.group.MinPerHost, a.block/t.mem.sizes.Rail)
	if rails <= 1 {
		if len(t.group.Local) > 1 {
			onThisHost(t, algotable.Reduce, a)
			a.src = a.dst
		}
		if t.group.LocalRank == 0 {
			t.runner.rail(0).run(algotable.Allreduce, a)
		}
		onThisHost(t, algotable.Bcast, a)
		return
	}
	dsts, srcs := railShares(t, a.dst[:a.block], rails), railShares(t, a.src, rails)
	share := dsts[t.group.LocalRank]
	onThisHost(t, algotable.ReduceScatter, args{dst: share, srcs: srcs, block: len(srcs[0])})
	if t.group.LocalRank < rails {
		t.runner.rail(t.group.LocalRank).run(algotable.Allreduce, args{dst: share, src: share, block: len(share)})
	}
	onThisHost(t, algotable.Allgather, args{dsts: dsts, src: share})
}

func twoLevelAllgather(t *team, a args) {
	if a.block*t.group.Size <= t.mem.sizes.Rail {
		allgatherThroughLeaders(t, a)
	} else {
		allgatherInRails(t, a)
	}
}

func allgatherThroughLeaders(t *team, a args) {
	total := len(a.dst)
	packed, byHost, locals := t.mem.scratch(total), t.group.Scratch.Blocks(len(t.group.Hosts)), t.group.Scratch.Blocks(len(t.group.Local))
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
	onThisHost(t, algotable.Allgather, args{dsts: locals, src: a.src})
	if t.group.LocalRank == 0 {
		t.runner.rail(0).run(algotable.Allgather, args{dsts: byHost, src: byHost[host], block: total / len(t.group.Hosts)})
	}
	onThisHost(t, algotable.Bcast, args{dst: packed})
	for _, ranks := range t.group.Hosts {
		for _, rank := range ranks {
			packed = packed[t.mem.copy(a.dstBlock(rank), packed):]
		}
	}
}

// allgatherInRails needs no scratch space. Rail k brings every host the blocks of the k'th ranks, and the local ranks then share what they hold.
func allgatherInRails(t *team, a args) {
	blocks, shared := t.group.Scratch.Blocks(len(t.group.Hosts)), t.group.Scratch.Blocks(len(t.group.Local))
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
		t.runner.rail(k).run(algotable.Allgather, args{dsts: blocks, src: src, block: a.block})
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
			onThisHost(t, algotable.Allgather, args{dsts: shared, src: shared[t.group.LocalRank]})
		}
	}
}

// twoLevelAlltoall sends one message between each pair of hosts, which the leader puts together in scratch space.
func twoLevelAlltoall(t *team, a args) {
	row := t.group.Size * a.block
	var rows []byte // a row of blocks for each local rank
	if t.group.LocalRank == 0 {
		rows = t.mem.scratch(len(t.group.Local) * row)
	}
	onThisHost(t, algotable.Gather, args{dst: rows, src: a.src, block: row})
	if t.group.LocalRank == 0 {
		outs, ins := t.group.Scratch.Blocks(len(t.group.Hosts)), t.group.Scratch.Blocks(len(t.group.Hosts))
		block := func(local, rank int) []byte { return rows[local*row+rank*a.block:][:a.block] }
		for host, ranks := range t.group.Hosts {
			size := len(t.group.Local) * len(ranks) * a.block
			outs[host], ins[host] = t.mem.scratch(size), t.mem.scratch(size)
			out := outs[host]
			for _, to := range ranks {
				for from := range t.group.Local {
					out = out[t.mem.copy(out, block(from, to)):]
				}
			}
		}
		pairwiseAlltoall(t.runner.rail(0), args{dsts: ins, srcs: outs})
		for host, ranks := range t.group.Hosts {
			in := ins[host]
			for to := range t.group.Local {
				for _, from := range ranks {
					in = in[t.mem.copy(block(to, from), in):]
				}
			}
		}
	}
	onThisHost(t, algotable.Scatter, args{dst: a.dst, src: rows, block: row})
}

package algorithm

import "github.com/gorun-hpc/gorun/collective/internal/schedule"

// The routed tree enters each host once, and within it each PCIe switch or NVLink island once.
// Data flows along it in pieces, so a large call costs about n times the most children of a rank.

func routedBcast(t *team, a args)  { bcastAlong(t, t.runner.Tree(a.root), a.dst) }
func routedReduce(t *team, a args) { reduceAlong(t, t.runner.Tree(a.root), a.dst, a.src) }

func routedAllreduce(t *team, a args) {
	reduceAlong(t, t.runner.Tree(0), a.dst, a.src)
	bcastAlong(t, t.runner.Tree(0), a.dst)
}

// bcastAlong passes buf down any tree. A rank receives each piece while it sends on the one before.
func bcastAlong(t *team, tree *schedule.Tree, buf []byte) {
	size := t.mem.pipelinePiece(len(buf), t.size-2)
	if t.size == 2 { // nobody forwards
		size = max(len(buf), 1)
	}
	for i := range pieces(len(buf), size) {
		piece := cut(buf, i*size, size)
		if tree.Parent >= 0 {
			t.postRecv(tree.Parent, piece)
		}
		t.wait()
		for _, child := range tree.Children {
			t.postSend(child, piece)
		}
	}
	t.wait()
}

// reduceAlong combines src up any tree. Only the root's dst is written.
func reduceAlong(t *team, tree *schedule.Tree, dst, src []byte) {
	size := t.mem.call.wholeElements(min(t.mem.pipelinePiece(len(src), t.size-2), len(src)))
	var incoming, sums []byte
	if len(tree.Children) > 0 {
		incoming, sums = t.mem.scratch(size), t.mem.scratch(2*size)
	}
	for i := range pieces(len(src), size) {
		partial := cut(src, i*size, size)
		// One half of sums is filled while the other is on its way to the parent.
		sum := cut(sums, i%2*size, len(partial))
		if tree.Parent < 0 {
			sum = cut(dst, i*size, size)
		}
		for c := len(tree.Children) - 1; c >= 0; c-- { // the smallest subtree is ready first
			t.recv(tree.Children[c], incoming[:len(partial)])
			t.mem.combine(sum, partial, incoming)
			partial = sum
		}
		t.wait()
		if tree.Parent >= 0 {
			t.postSend(tree.Parent, partial)
		} else {
			t.mem.copy(sum, partial)
		}
	}
	t.wait()
}

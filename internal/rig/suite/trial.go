package suite

import (
	"cmp"
	"slices"

	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A trial is one call's arguments on one rank. Every rank can work out every other's input, and so the answer.
type trial struct {
	Memory
	n, root int
	layout  sharing
	pool    *pool
}

// A sharing says how dst and src lie.
type sharing int

const (
	apart    sharing = iota
	inPlace          // one is the other, or this rank's block of it
	together         // they start at the same element
)

// buffers returns a dst of dstLen that holds rubbish and a src that holds input. own is the offset of the rank's block in the longer.
func (t trial) buffers(dstLen int, input []int64, own int) (dst, src []int64) {
	long := t.pool.take(max(dstLen, len(input)))
	switch {
	case t.layout == apart:
		dst, src = long[:dstLen], t.pool.take(len(input))
	case t.layout == together || dstLen == len(input):
		dst, src = long[:dstLen], long[:len(input)]
	case dstLen > len(input):
		dst, src = long, long[own:][:len(input)]
	default:
		dst, src = long[own:][:dstLen], long
	}
	copy(src, input)
	return dst, src
}

func (t trial) input(rank, n int) []int64 { return Pattern(rank, t.n+t.root, n) }

func (t trial) sum(end, n int) []int64 { return Sum(end, t.n+t.root, n) }

// counts returns the size of each rank's block, which for an irregular call depends on salt and is often 0.
func (t trial) counts(irregular bool, salt int) (counts, offsets []int) {
	offsets = []int{0}
	for rank := range t.Size() {
		count := t.n
		if irregular {
			count = t.n * ((rank + salt) % 3)
		}
		counts, offsets = append(counts, count), append(offsets, offsets[rank]+count)
	}
	return counts, offsets
}

func (t trial) gathered(counts []int) (all []int64) {
	for rank, count := range counts {
		all = append(all, t.input(rank, count)...)
	}
	return all
}

func (t trial) isRoot() bool { return t.Rank() == t.root }

// do makes a call, and leaves its results in the pool.
func (t trial) do(call Call) error {
	call.Root = t.root
	if err := t.Load(t.pool.taken()); err != nil {
		return err
	}
	_, _, err := t.Do(call)
	return cmp.Or(err, t.Unload())
}

func checkBarrier(t trial) error { return t.do(Call{Kind: status.Barrier}) }

func checkBcast(t trial) error {
	buf := t.pool.take(t.n)
	if t.isRoot() {
		copy(buf, t.input(t.root, t.n))
	}
	return cmp.Or(t.do(Call{Kind: status.Bcast, Dst: buf}), Expect("Bcast", buf, t.input(t.root, t.n)))
}

func checkReduce(t trial) error {
	dst, src := t.buffers(t.n, t.input(t.Rank(), t.n), 0)
	if !t.isRoot() {
		return cmp.Or(t.do(Call{Kind: status.Reduce, Src: src}), Expect("Reduce's src", src, t.input(t.Rank(), t.n)))
	}
	return cmp.Or(t.do(Call{Kind: status.Reduce, Dst: dst, Src: src}), Expect("Reduce", dst, t.sum(t.Size(), t.n)))
}

func checkAllreduce(t trial) error {
	dst, src := t.buffers(t.n, t.input(t.Rank(), t.n), 0)
	err := cmp.Or(t.do(Call{Kind: status.Allreduce, Dst: dst, Src: src}), Expect("Allreduce", dst, t.sum(t.Size(), t.n)))
	if t.layout == apart {
		return cmp.Or(err, Expect("Allreduce's src", src, t.input(t.Rank(), t.n)))
	}
	return err
}

func checkReduceScatter(t trial) error {
	all, own := t.n*t.Size(), t.n*t.Rank()
	dst, src := t.buffers(t.n, t.input(t.Rank(), all), own)
	return cmp.Or(t.do(Call{Kind: status.ReduceScatter, Dst: dst, Src: src}), Expect("ReduceScatter", dst, t.sum(t.Size(), all)[own:][:t.n]))
}

func checkScan(t trial) error {
	dst, src := t.buffers(t.n, t.input(t.Rank(), t.n), 0)
	if err := cmp.Or(t.do(Call{Kind: status.Scan, Dst: dst, Src: src}), Expect("Scan", dst, t.sum(t.Rank()+1, t.n))); err != nil {
		return err
	}
	dst, src = t.buffers(t.n, t.input(t.Rank(), t.n), 0)
	want := t.sum(t.Rank(), t.n)
	if t.Rank() == 0 {
		want = slices.Clone(dst)
	}
	return cmp.Or(t.do(Call{Kind: status.Exscan, Dst: dst, Src: src}), Expect("Exscan", dst, want))
}

func checkGather(t trial, irregular bool) error {
	counts, offsets := t.counts(irregular, t.root)
	want := t.gathered(counts)
	dst, src := t.buffers(len(want), t.input(t.Rank(), counts[t.Rank()]), offsets[t.Rank()])
	if !t.isRoot() {
		dst, counts, want = nil, nil, nil
	}
	if irregular {
		return cmp.Or(t.do(Call{Kind: status.Gatherv, Dst: dst, Src: src, DstCounts: counts}), Expect("Gatherv", dst, want))
	}
	return cmp.Or(t.do(Call{Kind: status.Gather, Dst: dst, Src: src}), Expect("Gather", dst, want))
}

func checkScatter(t trial, irregular bool) error {
	counts, offsets := t.counts(irregular, t.root)
	want := t.input(t.Rank(), counts[t.Rank()])
	dst, src := t.buffers(len(want), t.gathered(counts), offsets[t.Rank()])
	if !t.isRoot() {
		dst, src, counts = t.pool.take(len(want)), nil, nil
	}
	if irregular {
		return cmp.Or(t.do(Call{Kind: status.Scatterv, Dst: dst, Src: src, SrcCounts: counts}), Expect("Scatterv", dst, want))
	}
	return cmp.Or(t.do(Call{Kind: status.Scatter, Dst: dst, Src: src}), Expect("Scatter", dst, want))
}

func checkAllgather(t trial, irregular bool) error {
	counts, offsets := t.counts(irregular, t.root)
	want := t.gathered(counts)
	dst, src := t.buffers(len(want), t.input(t.Rank(), counts[t.Rank()]), offsets[t.Rank()])
	if irregular {
		return cmp.Or(t.do(Call{Kind: status.Allgatherv, Dst: dst, Src: src, DstCounts: counts}), Expect("Allgatherv", dst, want))
	}
	return cmp.Or(t.do(Call{Kind: status.Allgather, Dst: dst, Src: src}), Expect("Allgather", dst, want))
}

func checkAlltoall(t trial, irregular bool) error {
	var want []int64
	var dstCounts []int
	for from := range t.Size() {
		counts, offsets := t.counts(irregular, 2*from+1)
		want = append(want, t.input(from, offsets[t.Size()])[offsets[t.Rank()]:offsets[t.Rank()+1]]...)
		dstCounts = append(dstCounts, counts[t.Rank()])
	}
	srcCounts, offsets := t.counts(irregular, 2*t.Rank()+1)
	dst, src := t.buffers(len(want), t.input(t.Rank(), offsets[t.Size()]), 0)
	if irregular {
		return cmp.Or(t.do(Call{Kind: status.Alltoallv, Dst: dst, Src: src, DstCounts: dstCounts, SrcCounts: srcCounts}), Expect("Alltoallv", dst, want))
	}
	return cmp.Or(t.do(Call{Kind: status.Alltoall, Dst: dst, Src: src}), Expect("Alltoall", dst, want))
}

func bothForms(check func(trial, bool) error) func(trial) error {
	return func(t trial) error {
		if err := check(t, false); err != nil {
			return err
		}
		return check(t, true)
	}
}

var checks = []func(trial) error{
	algotable.Barrier: checkBarrier, algotable.Bcast: checkBcast, algotable.Reduce: checkReduce, algotable.Allreduce: checkAllreduce,
	algotable.ReduceScatter: checkReduceScatter, algotable.Scan: checkScan,
	algotable.Gather: bothForms(checkGather), algotable.Scatter: bothForms(checkScatter),
	algotable.Allgather: bothForms(checkAllgather), algotable.Alltoall: bothForms(checkAlltoall),
}

// lastSharing leaves out the ways of sharing that make no difference to a collective.
var lastSharing = []sharing{
	algotable.Reduce: inPlace, algotable.Allreduce: inPlace, algotable.Scan: inPlace, algotable.Alltoall: inPlace,
	algotable.ReduceScatter: together, algotable.Gather: together, algotable.Scatter: together, algotable.Allgather: together,
}

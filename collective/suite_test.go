package collective_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/inprocess"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
)

var placements = []string{
	"a", "aa", "aaa", "aaaa", "aaaaa", "aaaaaa", "aaaaaaa", "aaaaaaaa", "aaaaaaaaa", // shared memory
	"ab", "abc", "abcd", "abcde", "abcdef", "abcdefg", "abcdefgh", "abcdefghi", // TCP
	"aab", "abb", "abab", "aabbb", "abcabc", "aaaabbc", "abaabcba", "aaabbbccc", // both
}

// shortPlacements are those for go test -short.
var shortPlacements = []string{"a", "aa", "aaa", "aaaaaaaaa", "ab", "abcde", "abb", "abaabcba"}

// A trial is one call's arguments on one rank. Every rank can work out every other's input, and so the answer.
type trial struct {
	*collective.Comm
	n, root int
	layout  sharing
	buffer  func(n int) []int64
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
	long := t.buffer(max(dstLen, len(input)))
	switch {
	case t.layout == apart:
		dst, src = long[:dstLen], t.buffer(len(input))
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

func (t trial) input(rank, n int) []int64 { return pattern(rank, t.n+t.root, n) }

// sum adds the inputs of the ranks below end.
func (t trial) sum(end, n int) []int64 {
	total := make([]int64, n)
	for rank := range end {
		for i, value := range t.input(rank, n) {
			total[i] += value
		}
	}
	return total
}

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

func checkBarrier(t trial) error { return t.Barrier() }

func checkBcast(t trial) error {
	buf := t.buffer(t.n)
	if t.isRoot() {
		copy(buf, t.input(t.root, t.n))
	}
	return cmp.Or(collective.Bcast(t.Comm, buf, t.root), expect("Bcast", buf, t.input(t.root, t.n)))
}

func checkReduce(t trial) error {
	dst, src := t.buffers(t.n, t.input(t.Rank(), t.n), 0)
	if !t.isRoot() {
		return cmp.Or(collective.Reduce(t.Comm, nil, src, collective.Sum, t.root), expect("Reduce's src", src, t.input(t.Rank(), t.n)))
	}
	return cmp.Or(collective.Reduce(t.Comm, dst, src, collective.Sum, t.root), expect("Reduce", dst, t.sum(t.Size(), t.n)))
}

func checkAllreduce(t trial) error {
	dst, src := t.buffers(t.n, t.input(t.Rank(), t.n), 0)
	err := cmp.Or(collective.Allreduce(t.Comm, dst, src, collective.Sum), expect("Allreduce", dst, t.sum(t.Size(), t.n)))
	if t.layout == apart {
		return cmp.Or(err, expect("Allreduce's src", src, t.input(t.Rank(), t.n)))
	}
	return err
}

func checkReduceScatter(t trial) error {
	all, own := t.n*t.Size(), t.n*t.Rank()
	dst, src := t.buffers(t.n, t.input(t.Rank(), all), own)
	return cmp.Or(collective.ReduceScatter(t.Comm, dst, src, collective.Sum), expect("ReduceScatter", dst, t.sum(t.Size(), all)[own:][:t.n]))
}

func checkScan(t trial) error {
	dst, src := t.buffers(t.n, t.input(t.Rank(), t.n), 0)
	if err := cmp.Or(collective.Scan(t.Comm, dst, src, collective.Sum), expect("Scan", dst, t.sum(t.Rank()+1, t.n))); err != nil {
		return err
	}
	dst, src = t.buffers(t.n, t.input(t.Rank(), t.n), 0)
	want := t.sum(t.Rank(), t.n)
	if t.Rank() == 0 {
		want = slices.Clone(dst)
	}
	return cmp.Or(collective.Exscan(t.Comm, dst, src, collective.Sum), expect("Exscan", dst, want))
}

func checkGather(t trial, irregular bool) error {
	counts, offsets := t.counts(irregular, t.root)
	want := t.gathered(counts)
	dst, src := t.buffers(len(want), t.input(t.Rank(), counts[t.Rank()]), offsets[t.Rank()])
	if !t.isRoot() {
		dst, counts, want = nil, nil, nil
	}
	if irregular {
		return cmp.Or(collective.Gatherv(t.Comm, dst, src, counts, t.root), expect("Gatherv", dst, want))
	}
	return cmp.Or(collective.Gather(t.Comm, dst, src, t.root), expect("Gather", dst, want))
}

func checkScatter(t trial, irregular bool) error {
	counts, offsets := t.counts(irregular, t.root)
	want := t.input(t.Rank(), counts[t.Rank()])
	dst, src := t.buffers(len(want), t.gathered(counts), offsets[t.Rank()])
	if !t.isRoot() {
		dst, src, counts = t.buffer(len(want)), nil, nil
	}
	if irregular {
		return cmp.Or(collective.Scatterv(t.Comm, dst, src, counts, t.root), expect("Scatterv", dst, want))
	}
	return cmp.Or(collective.Scatter(t.Comm, dst, src, t.root), expect("Scatter", dst, want))
}

func checkAllgather(t trial, irregular bool) error {
	counts, offsets := t.counts(irregular, t.root)
	want := t.gathered(counts)
	dst, src := t.buffers(len(want), t.input(t.Rank(), counts[t.Rank()]), offsets[t.Rank()])
	if irregular {
		return cmp.Or(collective.Allgatherv(t.Comm, dst, src, counts), expect("Allgatherv", dst, want))
	}
	return cmp.Or(collective.Allgather(t.Comm, dst, src), expect("Allgather", dst, want))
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
		return cmp.Or(collective.Alltoallv(t.Comm, dst, dstCounts, src, srcCounts), expect("Alltoallv", dst, want))
	}
	return cmp.Or(collective.Alltoall(t.Comm, dst, src), expect("Alltoall", dst, want))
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
	algorithm.Barrier: checkBarrier, algorithm.Bcast: checkBcast, algorithm.Reduce: checkReduce, algorithm.Allreduce: checkAllreduce,
	algorithm.ReduceScatter: checkReduceScatter, algorithm.Scan: checkScan,
	algorithm.Gather: bothForms(checkGather), algorithm.Scatter: bothForms(checkScatter),
	algorithm.Allgather: bothForms(checkAllgather), algorithm.Alltoall: bothForms(checkAlltoall),
}

// lastSharing leaves out the ways of sharing that make no difference to a collective.
var lastSharing = []sharing{
	algorithm.Reduce: inPlace, algorithm.Allreduce: inPlace, algorithm.Scan: inPlace, algorithm.Alltoall: inPlace,
	algorithm.ReduceScatter: together, algorithm.Gather: together, algorithm.Scatter: together, algorithm.Allgather: together,
}

// canRun reports whether forcing an algorithm changes anything on a placement.
func canRun(name, placement string) bool {
	hosts := slices.Max(hostsOf(placement)) + 1
	return (name != "window" || hosts == 1) && (name != "twolevel" || 1 < hosts && hosts < len(placement))
}

func algorithmNames() (names []string) {
	for c := range checks {
		names = append(names, algorithm.Names(algorithm.Collective(c))...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// runSuite checks each collective that has the named algorithm, or all of them for "", at each length.
func runSuite(t *testing.T, job inprocess.Job, name string, lengths []int, shared bool) {
	t.Helper()
	mustRun(t, forcing(t, job, name), func(c *collective.Comm) (err error) {
		pool := make([]int64, 16*c.Size()*slices.Max(lengths)+8)
		if shared {
			if pool, err = collective.Alloc[int64](c, len(pool)); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, collective.Free(c, pool)) }()
		}
		for kind, check := range checks {
			if name != "" && !slices.Contains(algorithm.Names(algorithm.Collective(kind)), name) {
				continue
			}
			for i, n := range lengths {
				for layout := range lastSharing[kind] + 1 {
					if err := runTrial(trial{Comm: c, n: n, root: (i + 2*int(layout)) % c.Size(), layout: layout}, check, pool); err != nil {
						return fmt.Errorf("%v of %d with sharing %d: %w", algorithm.Collective(kind), n, layout, err)
					}
				}
			}
		}
		return nil
	})
}

// runTrial cuts the trial's buffers from pool, with a guard after each.
func runTrial(t trial, check func(trial) error, pool []int64) error {
	const rubbish = -7
	var guards []*int64
	t.buffer = func(n int) []int64 {
		buf := pool[:n+1]
		for i := range buf {
			buf[i] = rubbish
		}
		guards, pool = append(guards, &buf[n]), pool[n+1:]
		return buf[:n]
	}
	if err := check(t); err != nil {
		return err
	}
	if slices.ContainsFunc(guards, func(guard *int64) bool { return *guard != rubbish }) {
		return errors.New("it wrote past the end of a buffer")
	}
	return nil
}

var shortLengths = []int{0, 1, 7, 61, 301}

func TestEveryAlgorithm(t *testing.T) {
	for _, name := range append(algorithmNames(), "") {
		for _, placement := range placements {
			if !canRun(name, placement) || testing.Short() && !slices.Contains(shortPlacements, placement) {
				continue
			}
			t.Run(cmp.Or(name, "chosen")+"/"+placement, func(t *testing.T) {
				runSuite(t, shrunk(jobOf(placement)), name, shortLengths, false)
			})
		}
	}
}

func TestOtherWaysThroughMemory(t *testing.T) {
	for _, placement := range []string{"aa", "aaa", "abaab"} {
		for _, name := range []string{"", "ring"} {
			t.Run("Alloc/"+name+"/"+placement, func(t *testing.T) { runSuite(t, shrunk(jobOf(placement)), name, shortLengths, true) })
			t.Run("no single copy/"+name+"/"+placement, func(t *testing.T) {
				job := shrunk(jobOf(placement))
				job.Config.SingleCopy = false
				runSuite(t, job, name, shortLengths, false)
			})
		}
		t.Run("crowded/"+placement, func(t *testing.T) {
			job := shrunk(jobOf(placement))
			job.Adjust = func(m *bootstrap.Member, _ *core.Config) { m.Crowded = true }
			runSuite(t, job, "", shortLengths, false)
		})
		t.Run("one rank refuses single copies/"+placement, func(t *testing.T) {
			job := shrunk(jobOf(placement))
			job.Adjust = func(m *bootstrap.Member, config *core.Config) { config.SingleCopy = m.Rank != 0 }
			runSuite(t, job, "", shortLengths, false)
		})
	}
}

func TestRealThresholds(t *testing.T) {
	lengths := []int{1031, 40_009}
	if testing.Short() {
		lengths = []int{2503}
	}
	for _, placement := range []string{"aa", "aaa", "ab", "abc", "aabb"} {
		t.Run(placement, func(t *testing.T) { runSuite(t, jobOf(placement), "", lengths, false) })
	}
}

func TestElementsLargerThanTheWindow(t *testing.T) {
	type large [40_000]float64
	for _, placement := range []string{"aa", "aaa", "aabb"} {
		mustRun(t, forcing(t, jobOf(placement), "window,alltoall=twolevel"), func(c *collective.Comm) error {
			buf, own := make([]large, c.Size()), make([]large, 1)
			for to := range buf {
				buf[to][39_999] = float64(10*c.Rank() + to)
			}
			err := cmp.Or(collective.Alltoall(c, buf, buf), collective.Scatter(c, own, buf, 1))
			return cmp.Or(err, expect("last value", own[0][39_999:], []float64{float64(10*c.Rank() + 1)}))
		})
	}
}

package collective_test

import (
	"cmp"
	"errors"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/inprocess"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/rig/suite"
)

var placements = []string{
	"a", "aa", "aaa", "aaaa", "aaaaa", "aaaaaa", "aaaaaaa", "aaaaaaaa", "aaaaaaaaa", // shared memory
	"ab", "abc", "abcd", "abcde", "abcdef", "abcdefg", "abcdefgh", "abcdefghi", // TCP
	"aab", "abb", "abab", "aabbb", "abcabc", "aaaabbc", "abaabcba", "aaabbbccc", // both
}

// shortPlacements are those for go test -short.
var shortPlacements = []string{"a", "aa", "aaa", "aaaaaaaaa", "ab", "abcde", "abb", "abaabcba"}

// canRun reports whether forcing an algorithm changes anything on a placement.
func canRun(name, placement string) bool {
	hosts := slices.Max(hostsOf(placement)) + 1
	return (name != "window" || hosts == 1) && (name != "twolevel" || 1 < hosts && hosts < len(placement))
}

// runSuite checks each collective that has the named algorithm, or all of them for "", at each length.
func runSuite(t *testing.T, job inprocess.Job, name string, lengths []int, shared bool) {
	t.Helper()
	mustRun(t, forcing(t, job, name), func(c *collective.Comm) (err error) {
		m := suite.Host(c)
		space := make([]int64, suite.Room(m, lengths))
		if shared {
			if space, err = collective.Alloc[int64](c, len(space)); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, collective.Free(c, space)) }()
		}
		return suite.Run(m, name, lengths, space)
	})
}

var shortLengths = []int{0, 1, 7, 61, 301}

func TestEveryAlgorithm(t *testing.T) {
	for _, name := range append(suite.Algorithms(), "") {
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
			job.Adjust = func(m *bootstrap.Member, _ *core.Config) { m.Oversubscribed = true }
			runSuite(t, job, "", shortLengths, false)
		})
		t.Run("one rank refuses single copies/"+placement, func(t *testing.T) {
			job := shrunk(jobOf(placement))
			job.Adjust = func(m *bootstrap.Member, config *core.Config) { config.SingleCopy = m.Rank != 0 }
			runSuite(t, job, "", shortLengths, false)
		})
	}
}

// Ranks look for buffers from Alloc only once one of them has called it, and must all begin to at the same step.
func TestRanksTurnToAllocOneByOne(t *testing.T) {
	for _, placement := range []string{"aa", "aaa"} {
		mustRun(t, shrunk(jobOf(placement)), func(c *collective.Comm) (err error) {
			const n = 100
			buf := make([]int, n)
			for round := 0; round < 3*c.Size() && err == nil; round++ {
				if round == 2*c.Rank()+1 {
					if buf, err = collective.Alloc[int](c, n); err != nil {
						return err
					}
					defer func() { err = errors.Join(err, collective.Free(c, buf)) }()
				}
				copy(buf, slices.Repeat([]int{round}, n))
				err = cmp.Or(collective.Allreduce(c, buf, buf, collective.Sum), expect("the sum", buf, slices.Repeat([]int{round * c.Size()}, n)))
			}
			return err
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

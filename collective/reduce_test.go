package collective_test

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/algotable"
)

// reducesTo checks one operator on three ranks, of which rank i gives inputs[i].
func reducesTo[T collective.Number](c *collective.Comm, op collective.Op, want T, inputs ...T) error {
	buf := slices.Repeat(inputs[c.Rank():][:1], 100)
	return cmp.Or(collective.Allreduce(c, buf, buf, op), expect(fmt.Sprintf("%v of %T", op, want), buf, slices.Repeat([]T{want}, 100)))
}

func TestOperatorsAndTypes(t *testing.T) {
	type celsius float64
	half, brain := collective.NewFloat16, collective.NewBFloat16
	mustRun(t, jobOf("aab"), func(c *collective.Comm) error {
		nan := []float64{1, math.NaN(), 2}[c.Rank():][:1]
		least, greatest := []float64{0}, []float64{0}
		err := errors.Join(
			reducesTo[uint8](c, collective.Sum, 44, 100, 100, 100),
			reducesTo[int16](c, collective.Prod, -30, 2, -3, 5),
			reducesTo[int](c, collective.Min, -3, 2, -3, 5),
			reducesTo[celsius](c, collective.Max, 5.5, 2, -3, 5.5),
			reducesTo[uint32](c, collective.And, 0b100, 0b110, 0b101, 0b111),
			reducesTo[int8](c, collective.Or, 0b111, 0b100, 0b001, 0b010),
			reducesTo[uint64](c, collective.Xor, 0b100, 0b110, 0b101, 0b111),
			reducesTo[complex128](c, collective.Prod, -2, 1i, 1i, 2),
			reducesTo(c, collective.Sum, half(0.75), half(1.5), half(-1), half(0.25)),
			reducesTo(c, collective.Min, brain(-1), brain(1.5), brain(-1), brain(0.25)),
			collective.Allreduce(c, least, nan, collective.Min), collective.Allreduce(c, greatest, nan, collective.Max))
		if !math.IsNaN(least[0]) || !math.IsNaN(greatest[0]) {
			return fmt.Errorf("with a NaN, Min is %v and Max %v", least, greatest)
		}
		type located = collective.Located[float32]
		own := []located{{Value: []float32{4, 2, 2}[c.Rank()], Index: c.Rank()}}
		found := make([]located, 2)
		return errors.Join(err, collective.AllreduceFunc(c, found[:1], own, collective.MinLoc), collective.AllreduceFunc(c, found[1:], own, collective.MaxLoc),
			expect("located", found, []located{{Value: 2, Index: 1}, {Value: 4, Index: 0}}))
	})
}

// A span is a run of ranks. Joining two does not commute, and is valid only if the second follows the first.
type span[Padding any] struct {
	First, Last int32
	Valid       bool
	Padding     Padding
}

func joinSpans[P any](dst, a, b []span[P]) {
	for i := range dst {
		dst[i] = span[P]{First: a[i].First, Last: b[i].Last, Valid: a[i].Valid && b[i].Valid && a[i].Last+1 == b[i].First}
	}
}

func checkRankOrder[P comparable](c *collective.Comm, n int) error {
	upTo := func(first, last int) []span[P] {
		return slices.Repeat([]span[P]{{First: int32(first), Last: int32(last), Valid: true}}, n)
	}
	own, all, below := upTo(c.Rank(), c.Rank()), upTo(0, 0), upTo(0, 0)
	err := errors.Join(
		collective.AllreduceFunc(c, all, own, joinSpans), expect("AllreduceFunc", all, upTo(0, c.Size()-1)),
		collective.ScanFunc(c, below, own, joinSpans), expect("ScanFunc", below, upTo(0, c.Rank())))
	for root := range c.Size() {
		atRoot := upTo(0, c.Size()-1)
		if c.Rank() == root {
			clear(atRoot)
		}
		err = errors.Join(err, collective.ReduceFunc(c, atRoot, own, joinSpans, root), expect("ReduceFunc", atRoot, upTo(0, c.Size()-1)))
	}
	return err
}

func TestOwnOperatorKeepsRankOrder(t *testing.T) {
	for _, placement := range []string{"a", "aa", "aaaaa", "abc", "abaabcb"} {
		for _, name := range []string{"", "ring"} {
			mustRun(t, forcing(t, shrunk(jobOf(placement)), name), func(c *collective.Comm) error {
				return errors.Join(checkRankOrder[byte](c, 1), checkRankOrder[byte](c, 333), checkRankOrder[[70_000]byte](c, 3))
			})
		}
	}
}

func TestAllreduceGivesTheSameBitsEverywhere(t *testing.T) {
	for _, name := range algotable.Names(algotable.Allreduce) {
		for _, placement := range []string{"aaaaa", "abaabcb"} {
			var mu sync.Mutex
			var results [][]float32
			for _, shared := range []bool{false, true} {
				mustRun(t, forcing(t, shrunk(jobOf(placement)), name), func(c *collective.Comm) (err error) {
					buf := make([]float32, 777)
					if shared {
						buf, err = collective.Alloc[float32](c, len(buf))
					}
					for i, value := range pattern(c.Rank(), 0, len(buf)) {
						buf[i] = float32(value) / 7
					}
					err = cmp.Or(err, collective.Allreduce(c, buf, buf, collective.Sum))
					mu.Lock()
					defer mu.Unlock()
					results = append(results, buf)
					return err
				})
			}
			for _, result := range results {
				if err := expect(name+" on "+placement, result, results[0]); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
}

package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// A comparison is the libraries' times in one setting.
type comparison struct {
	setting
	libraries []library // gorun first
	batches   []batch
	cells     []*cell // by operation, then by size
}

type cell struct {
	point
	times [][]float64 // microseconds, by library and then by round
}

func newComparison(s setting, libraries []library, ops []string, sizes []bench.Size) *comparison {
	c := &comparison{setting: s, batches: s.batches(ops, slices.Compact(slices.Sorted(slices.Values(sizes))))}
	c.libraries, _ = partition(libraries, func(l library) bool { return l.command(s, batch{}) != nil })
	for _, h := range c.batches {
		for _, p := range h.points() {
			c.cells = append(c.cells, &cell{p, make([][]float64, len(c.libraries))})
		}
	}
	slices.SortStableFunc(c.cells, func(a, b *cell) int { return slices.Index(ops, a.op) - slices.Index(ops, b.op) })
	return c
}

// rows returns the cells of each operation.
func (c *comparison) rows() (rows [][]*cell) {
	for i, cell := range c.cells {
		if i == 0 || cell.op != c.cells[i-1].op {
			rows = append(rows, nil)
		}
		rows[len(rows)-1] = append(rows[len(rows)-1], cell)
	}
	return rows
}

// addRound times every library once more. Each round starts with a different library.
func (c *comparison) addRound(ctx context.Context, round int) error {
	start := time.Now()
	for _, h := range c.batches {
		if h.once && round > 0 {
			continue
		}
		for turn := range c.libraries {
			l := (round + turn) % len(c.libraries)
			times, err := c.libraries[l].time(ctx, c.setting, h)
			if err != nil {
				return err
			}
			for _, cell := range c.cells {
				if i := slices.Index(h.points(), cell.point); i >= 0 {
					cell.times[l] = append(cell.times[l], times[i])
				}
			}
		}
	}
	fmt.Fprintf(os.Stderr, "round %d: %s took %v\n", round+1, c.name, time.Since(start).Round(time.Second))
	return nil
}

func (c *cell) median(library int) float64 { return bench.Median(c.times[library]) }

// ratio is gorun's time over the best peer's.
func (c *cell) ratio() float64 {
	best := math.Inf(1)
	for l := 1; l < len(c.times); l++ {
		best = min(best, c.median(l))
	}
	return c.median(0) / best
}

// score returns the geometric mean of the ratios, and the cell with the highest.
func (c *comparison) score() (mean float64, worst *cell) {
	var logs float64
	for _, cell := range c.cells {
		logs += math.Log(cell.ratio())
		if worst == nil || cell.ratio() > worst.ratio() {
			worst = cell
		}
	}
	return math.Exp(logs / float64(len(c.cells))), worst
}

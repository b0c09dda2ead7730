package main

import (
	"math"

	"github.com/gorun-hpc/gorun/collective"
)

type metric string

const (
	l1 metric = "l1"
	l2 metric = "l2"
)

// A cpuEngine works on the strip where it lies.
type cpuEngine struct {
	comm         *collective.Comm
	layout       layout
	strip, panel matrix // panel holds the pivots' rows
}

func (e *cpuEngine) distances(strip, points matrix, m metric) error {
	l := e.layout
	for i := range strip.cells {
		strip.cells[i] = math.Inf(1)
	}
	for top := l.first; top < min(l.first+l.rows, l.points); top += tile {
		for column := 0; column < l.points; column += tile {
			for i := top; i < min(top+tile, l.points) && computesTile(top, column); i++ {
				distances := m.between(points.row(i), points.slice(column, tile))
				copy(strip.row(i - l.first)[column:l.points], distances[:])
			}
		}
	}
	return nil
}

// between returns the distances from one point to a tile's worth of others. Four sums at once keep the CPU busy,
// while each still adds its features in order, as SciPy's does.
func (m metric) between(a []float64, others matrix) [tile]float64 {
	b0, b1, b2, b3 := others.row(0)[:len(a)], others.row(1)[:len(a)], others.row(2)[:len(a)], others.row(3)[:len(a)]
	var s0, s1, s2, s3 float64
	if m == l1 {
		for f, x := range a {
			s0 += math.Abs(x - b0[f])
			s1 += math.Abs(x - b1[f])
			s2 += math.Abs(x - b2[f])
			s3 += math.Abs(x - b3[f])
		}
		return [tile]float64{s0, s1, s2, s3}
	}
	for f, x := range a {
		s0 += square(x - b0[f])
		s1 += square(x - b1[f])
		s2 += square(x - b2[f])
		s3 += square(x - b3[f])
	}
	return [tile]float64{math.Sqrt(s0), math.Sqrt(s1), math.Sqrt(s2), math.Sqrt(s3)}
}

// square converts so that no machine fuses it with the sum, which would round differently.
func square(x float64) float64 { return float64(x * x) }

func (e *cpuEngine) load(strip matrix) error {
	e.strip, e.panel = strip, newMatrix(maxPivots, strip.columns)
	return nil
}

func (e *cpuEngine) sharePivots(first, count, owner int) error {
	panel := e.panel.slice(0, count)
	if owner == e.comm.Rank() {
		copy(panel.cells, e.strip.slice(first-e.layout.first, count).cells)
		for k := range count {
			relax(panel, panel.slice(k, 1), first+k)
		}
	}
	return collective.Bcast(e.comm, panel.cells, owner)
}

func (e *cpuEngine) relax(first, count int) error {
	relax(e.strip, e.panel.slice(0, count), first)
	return nil
}

// relax shortens the paths in rows through the pivots from first on, whose own rows are in panel.
func relax(rows, panel matrix, first int) {
	var toPivots [maxPivots]float64
	for i := range rows.rows {
		row := rows.row(i)
		copy(toPivots[:panel.rows], row[first:])
		for k, toPivot := range toPivots[:panel.rows] {
			if math.IsInf(toPivot, 1) {
				continue
			}
			for j, onward := range panel.row(k)[:len(row)] {
				if through := toPivot + onward; through < row[j] {
					row[j] = through
				}
			}
		}
	}
}

func (*cpuEngine) unload(matrix) error { return nil }
func (*cpuEngine) close() error        { return nil }

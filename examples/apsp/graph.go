package main

import (
	"cmp"
	"math"
	"slices"

	"github.com/gorun-hpc/gorun/collective"
)

// mirror sets each cell to the lesser of itself and its mirror image, so that every edge goes in both directions.
func mirror(c *collective.Comm, strip matrix) error {
	// Each rank is sent the transpose of the square of this strip that lies in its columns.
	squares := newMatrix(strip.columns, strip.rows)
	const rowsAtOnce = 16 // enough to fill whole cache lines of squares
	for top := 0; top < strip.rows; top += rowsAtOnce {
		for j := range strip.columns {
			column := squares.row(j)
			for i := top; i < min(top+rowsAtOnce, strip.rows); i++ {
				column[i] = strip.cells[i*strip.columns+j]
			}
		}
	}
	if err := collective.Alltoall(c, squares.cells, squares.cells); err != nil {
		return err
	}
	for r := range squares.rows {
		rank, i := r/strip.rows, r%strip.rows
		row := strip.row(i)[rank*strip.rows:]
		for j, distance := range squares.row(r) {
			row[j] = min(row[j], distance)
		}
	}
	return nil
}

// keepNearest removes all but each point's k shortest edges.
func keepNearest(strip matrix, l layout, k int) {
	for i := range min(l.rows, l.points-l.first) {
		row := strip.row(i)[:l.points]
		self := l.first + i
		kept := nearest(row, self, k)
		kept = append(kept, edge{self, row[self]})
		for j := range row {
			row[j] = math.Inf(1)
		}
		for _, e := range kept {
			row[e.to] = e.length
		}
	}
}

type edge struct {
	to     int
	length float64
}

// nearest returns the k shortest edges to points other than self, shortest first. Ties go to the lower index.
func nearest(distances []float64, self, k int) []edge {
	var edges []edge
	limit := math.NaN() // an edge this long or longer is not among the k shortest; no length compares with NaN
	trim := func() {
		slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(cmp.Compare(a.length, b.length), a.to-b.to) })
		edges = edges[:min(k, len(edges))]
	}
	for to, length := range distances {
		if to == self || length >= limit {
			continue
		}
		edges = append(edges, edge{to, length})
		if len(edges)/2 >= k {
			trim()
			limit = edges[k-1].length
		}
	}
	trim()
	return edges
}

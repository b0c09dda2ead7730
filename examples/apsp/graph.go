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
	for i := range strip.rows {
		for j, distance := range strip.row(i) {
			squares.row(j)[i] = distance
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
		others := byDistance(row, l.first+i)
		for _, j := range others[min(k, len(others)):] {
			row[j] = math.Inf(1)
		}
	}
}

// byDistance returns the points other than self, nearest first. Ties go to the lower index.
func byDistance(distances []float64, self int) []int {
	others := make([]int, 0, len(distances))
	for j := range distances {
		if j != self {
			others = append(others, j)
		}
	}
	slices.SortFunc(others, func(a, b int) int { return cmp.Or(cmp.Compare(distances[a], distances[b]), a-b) })
	return others
}

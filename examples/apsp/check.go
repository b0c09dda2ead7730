package main

import (
	"fmt"
	"math"
)

// check tests the paths from the last point against its distances: no path is shorter than the straight line, one
// along an edge is just as long, and the way back is the same.
func check(paths, points matrix, m metric, neighbors int) error {
	const rounding = 1 + 1e-9
	from := points.rows - 1
	direct := make([]float64, points.rows)
	for to := range direct {
		direct[to] = m.between(points.row(from), points.row(to))
	}
	for place, e := range nearest(direct, from, len(direct)) {
		to := e.to
		there, back := paths.row(from)[to], paths.row(to)[from]
		isEdge := neighbors == 0 || place < neighbors
		// Squares can overflow or vanish, and then the straight line need not be the shortest.
		bounded := m == l1 || (direct[to] > 1e-140 && direct[to] < 1e140)
		if (bounded && direct[to] > there*rounding) || (isEdge && there > direct[to]) || max(there, back) > min(there, back)*rounding {
			return fmt.Errorf("wrong result: points %d and %d are %g apart, but have paths of %g and %g", from, to, direct[to], there, back)
		}
	}
	return nil
}

func (m metric) between(a, b []float64) (sum float64) {
	for f, x := range a {
		sum += term(x-b[f], m == l2)
	}
	if m == l2 {
		return math.Sqrt(sum)
	}
	return sum
}

func summarize(paths matrix) string {
	longest, unreachable := 0.0, 0
	for _, length := range paths.cells {
		if math.IsInf(length, 1) {
			unreachable++
		} else {
			longest = max(longest, length)
		}
	}
	return fmt.Sprintf("the longest path is %.6g, and %d pairs have none", longest, unreachable/2)
}

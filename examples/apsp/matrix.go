package main

import "fmt"

// A matrix holds its cells row by row.
type matrix struct {
	rows, columns int
	cells         []float64
}

func newMatrix(rows, columns int) matrix {
	return matrix{rows, columns, make([]float64, rows*columns)}
}

func (m matrix) row(i int) []float64 { return m.cells[i*m.columns:][:m.columns] }

// slice returns count rows from first on, which share m's memory.
func (m matrix) slice(first, count int) matrix {
	return matrix{count, m.columns, m.cells[first*m.columns:][:count*m.columns]}
}

// These keep the points, and the matrix of paths, within 2 GiB each.
const (
	maxPoints = 1 << 14
	maxValues = 1 << 28
)

func checkShape(points, features int) error {
	switch {
	case points < 1 || features < 1:
		return fmt.Errorf("%d points × %d features is no data: both must be at least 1", points, features)
	case points > maxPoints:
		return fmt.Errorf("%d points are too many: the limit is %d", points, maxPoints)
	case features > maxValues/points:
		return fmt.Errorf("%d points × %d features are too many values: the limit is %d", points, features, maxValues)
	}
	return nil
}

package main

import "math"

type metric string

const (
	l1 metric = "l1"
	l2 metric = "l2"
)

// The CPU spends its time in these two loops. On amd64 versions in assembly, which give the same bits, replace them.
var (
	sumDifferences = sumDifferencesGo
	shorten        = shortenGo
)

// A square has a cell for each pair of points from two tiles.
type square = [tile][tile]float64

// betweenTiles returns the distances from each point of one interleaved tile to each of another.
func (m metric) betweenTiles(a, b []float64) square {
	sums := sumDifferences(a, b, m == l2)
	if m == l2 {
		for i := range tile * tile {
			sums[i/tile][i%tile] = math.Sqrt(sums[i/tile][i%tile])
		}
	}
	return sums
}

// sumDifferencesGo keeps the CPU busy with several sums at once. Each adds its features in order, as SciPy's does.
func sumDifferencesGo(a, b []float64, squared bool) (sums square) {
	for i := range tile {
		var s0, s1, s2, s3 float64
		for f := 0; f < len(a); f += tile {
			x, y := a[f+i], b[f:f+tile]
			s0 += term(x-y[0], squared)
			s1 += term(x-y[1], squared)
			s2 += term(x-y[2], squared)
			s3 += term(x-y[3], squared)
		}
		sums[i] = [tile]float64{s0, s1, s2, s3}
	}
	return sums
}

func term(difference float64, squared bool) float64 {
	if squared {
		// The conversion keeps any machine from fusing this with the sum, which would round differently.
		return float64(difference * difference)
	}
	return math.Abs(difference)
}

// shortenGo shortens the paths in row that are better through a pivot. onward is the pivot's own row.
// The length of both is a multiple of tile.
func shortenGo(row, onward []float64, toPivot float64) {
	for j, rest := range onward[:len(row)] {
		if through := toPivot + rest; through < row[j] {
			row[j] = through
		}
	}
}

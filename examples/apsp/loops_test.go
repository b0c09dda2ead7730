package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestLoopsMatchTheirGoTwins(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for n := tile; n < 20*tile; n += tile {
		// The slices are not aligned, and have a cell on each side that must not change.
		a, b := make([]float64, n+2), make([]float64, n+2)
		for i := range a {
			a[i], b[i] = random.NormFloat64(), random.NormFloat64()
		}
		for _, squared := range []bool{false, true} {
			if got, want := sumDifferences(a[1:n+1], b[1:n+1], squared), sumDifferencesGo(a[1:n+1], b[1:n+1], squared); got != want {
				t.Errorf("%d values, squared %v: got %v, want %v", n, squared, got, want)
			}
		}
		a[1], a[2], b[2], b[3] = math.Inf(1), math.Inf(1), math.Inf(1), math.Inf(1)
		want := slices.Clone(a)
		shorten(a[1:n+1], b[1:n+1], 0.25)
		shortenGo(want[1:n+1], b[1:n+1], 0.25)
		if !slices.Equal(a, want) {
			t.Errorf("%d paths: got %v, want %v", n, a, want)
		}
	}
}

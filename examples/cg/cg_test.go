package main

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/collectivetest"
)

const side = 11 // a prime, so that blocks differ

func source(i, j, k int) float64 { return math.Sin(float64(i + 2*j*j + 3*k*i)) }

// serial is the textbook method on the whole cube. It shares no code with the solver.
func serial() (x []float64, steps int) {
	const n = side * side * side
	dot := func(a, b []float64) (sum float64) {
		for i := range a {
			sum += a[i] * b[i]
		}
		return sum
	}
	x, r, q := make([]float64, n), make([]float64, n), make([]float64, n)
	for i := range r {
		r[i] = source(i/side/side, i/side%side, i%side)
	}
	p, rr := slices.Clone(r), dot(r, r)
	for goal := rr * tolerance * tolerance; rr > goal; steps++ {
		for i := range q {
			q[i] = 6 * p[i]
			for _, stride := range []int{1, side, side * side} {
				if i/stride%side > 0 {
					q[i] -= p[i-stride]
				}
				if i/stride%side < side-1 {
					q[i] -= p[i+stride]
				}
			}
		}
		alpha, old := rr/dot(p, q), rr
		for i := range x {
			x[i], r[i] = x[i]+alpha*p[i], r[i]-alpha*q[i]
		}
		rr = dot(r, r)
		for i := range p {
			p[i] = r[i] + rr/old*p[i]
		}
	}
	return x, steps
}

func TestMatchesASerialRun(t *testing.T) {
	want, wantSteps := serial()
	for ranks := 1; ranks <= 9; ranks++ {
		for _, hostOf := range [][]int{make([]int, 9), {0, 1, 0, 0, 2, 1, 0, 0, 3}} {
			t.Run(fmt.Sprint(hostOf[:ranks]), func(t *testing.T) {
				collectivetest.RunHosts(t, hostOf[:ranks], func(c *collective.Comm) error {
					b, err := newBlock(c, side)
					if err != nil {
						return err
					}
					r := make([]float64, b.length)
					b.eachPoint(func(at, i, j, k int) { r[at] = source(i, j, k) })
					x, steps, err := b.solve(r)
					if err != nil {
						return err
					}
					worst, points := 0.0, 0
					b.eachPoint(func(at, i, j, k int) {
						worst, points = max(worst, math.Abs(x[at]-want[(i*side+j)*side+k])), points+1
					})
					if points, err = collective.AllreduceOne(c, points, collective.Sum); err != nil {
						return err
					}
					if math.IsNaN(worst) || worst > 1e-12 || steps != wantSteps || points != len(want) {
						return fmt.Errorf("%d points are off by %g after %d steps; alone, %d take %d", points, worst, steps, len(want), wantSteps)
					}
					return nil
				})
			})
		}
	}
}

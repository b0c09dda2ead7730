// Stencil solves Poisson's equation on a cylinder by Jacobi iteration. Each rank holds a band of rows and
// swaps its edge rows with its neighbours; an Allreduce tells all ranks when to stop.
//
//	gorun -n 4 bin/examples/stencil
package main

import (
	"context"
	"fmt"
	"math"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

const (
	rows, columns = 8, 12
	tolerance     = 1e-9
)

// A band holds a rank's rows, with a border of one point. Its first and last columns stay zero.
type band []float64

const rowLength = columns + 2

func newBand() band { return make(band, (rows+2)*rowLength) }

func main() { collective.Main(run) }

func run(_ context.Context, c *collective.Comm) error {
	ring, err := c.Cart([]int{c.Size()}, []bool{true})
	if err != nil {
		return err
	}
	halo, err := collective.NewHalo[float64](ring, []int{rows, rowLength}, 1)
	if err != nil {
		return err
	}

	// Choose the solution first and compute the source term from it, so that the result can be checked.
	answer, source, u, old := newBand(), newBand(), newBand(), newBand()
	first := ring.Coords(c.Rank())[0] * rows
	eachPoint(func(at int) {
		answer[at] = math.Sin(2*math.Pi*float64(first+at/rowLength)/float64(c.Size()*rows) + float64(at%rowLength))
	})
	if err := halo.Exchange(answer); err != nil {
		return err
	}
	eachPoint(func(at int) { source[at] = 4*answer[at] - answer.neighbours(at) })

	steps := 0
	for change := math.Inf(1); change > tolerance; steps++ {
		if err := halo.Exchange(u); err != nil {
			return err
		}
		old, u = u, old
		eachPoint(func(at int) { u[at] = (old.neighbours(at) + source[at]) / 4 })
		change, err = collective.AllreduceOne(c, u.distance(old), collective.Max)
		if err != nil {
			return err
		}
	}

	worst, err := collective.AllreduceOne(c, u.distance(answer), collective.Max)
	if err != nil {
		return err
	}
	if math.IsNaN(worst) || worst > 1000*tolerance {
		return fmt.Errorf("the solution is off by %g after %d steps", worst, steps)
	}
	if c.Rank() == 0 {
		fmt.Printf("stencil converged in %d steps on %d ranks: ok\n", steps, c.Size())
	}
	return nil
}

// eachPoint visits the points that a rank computes.
func eachPoint(visit func(at int)) {
	for i := 1; i <= rows; i++ {
		for j := 1; j <= columns; j++ {
			visit(i*rowLength + j)
		}
	}
}

func (b band) neighbours(at int) float64 {
	return b[at-rowLength] + b[at+rowLength] + b[at-1] + b[at+1]
}

func (b band) distance(other band) (largest float64) {
	eachPoint(func(at int) { largest = max(largest, math.Abs(b[at]-other[at])) })
	return largest
}

// Stencil solves Poisson's equation on a cylinder by Jacobi iteration. Each rank holds a band of rows and
// swaps its edge rows with its neighbours; an Allreduce tells all ranks when to stop.
//
//	gorun -n 4 bin/examples/stencil
package main

import (
	"context"
	"fmt"
	"log"
	"math"

	"github.com/gorun-hpc/gorun/collective"
)

const (
	rows, columns = 8, 12
	tolerance     = 1e-9
)

// A band holds a rank's rows, between a copy of the row above them and one of the row below.
// Its first and last columns stay zero.
type band [rows + 2][columns + 2]float64

func main() {
	c, err := collective.Init(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	if err := run(c); err != nil {
		log.Fatal(err)
	}
	if err := c.Close(); err != nil {
		log.Fatal(err)
	}
}

func run(c *collective.Comm) error {
	// Choose the answer, and derive from it the source term that leads there.
	var answer, source, u band
	for i := range rows + 2 {
		angle := 2 * math.Pi * float64(c.Rank()*rows+i) / float64(c.Size()*rows)
		for j := 1; j <= columns; j++ {
			answer[i][j] = math.Sin(angle + float64(j))
		}
	}
	each(func(i, j int) { source[i][j] = 4*answer[i][j] - answer.neighbours(i, j) })

	steps := 0
	for change := []float64{math.Inf(1)}; change[0] > tolerance; steps++ {
		if err := swapEdges(c, &u); err != nil {
			return err
		}
		old := u
		each(func(i, j int) { u[i][j] = (old.neighbours(i, j) + source[i][j]) / 4 })
		if err := collective.Allreduce(c, change, []float64{u.distance(&old)}, collective.Max); err != nil {
			return err
		}
	}

	worst := []float64{u.distance(&answer)}
	if err := collective.Allreduce(c, worst, worst, collective.Max); err != nil {
		return err
	}
	if math.IsNaN(worst[0]) || worst[0] > 1000*tolerance {
		return fmt.Errorf("the solution is off by %g after %d steps", worst[0], steps)
	}
	if c.Rank() == 0 {
		fmt.Printf("stencil converged in %d steps on %d ranks: ok\n", steps, c.Size())
	}
	return nil
}

// swapEdges passes rows down the ring of ranks, and then up. Sendrecv cannot deadlock as a ring of Sends can.
func swapEdges(c *collective.Comm, u *band) error {
	const downward, upward = 0, 1 // tags
	above, below := (c.Rank()+c.Size()-1)%c.Size(), (c.Rank()+1)%c.Size()
	if _, err := collective.Sendrecv(c, u[0][:], above, downward, u[rows][:], below, downward); err != nil {
		return err
	}
	_, err := collective.Sendrecv(c, u[rows+1][:], below, upward, u[1][:], above, upward)
	return err
}

// each visits the points that a rank computes.
func each(visit func(i, j int)) {
	for i := 1; i <= rows; i++ {
		for j := 1; j <= columns; j++ {
			visit(i, j)
		}
	}
}

func (b *band) neighbours(i, j int) float64 { return b[i-1][j] + b[i+1][j] + b[i][j-1] + b[i][j+1] }

func (b *band) distance(other *band) (largest float64) {
	each(func(i, j int) { largest = max(largest, math.Abs(b[i][j]-other[i][j])) })
	return largest
}

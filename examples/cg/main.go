// Cg solves Poisson's equation in a cube by conjugate gradients. Each rank holds a block of the cube,
// swaps its faces with its neighbours once a step, and joins in two dot products.
//
//	gorun -n 8 bin/examples/cg --side 96
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"os/signal"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

const tolerance = 1e-10 // how small the residual must become, relative to the initial one

func main() {
	side := flag.Int("side", 30, "points along each edge of the cube")
	flag.Parse()
	collective.Main(func(_ context.Context, c *collective.Comm) error {
		signal.Reset(syscall.SIGTERM) // there is no state to save, so let SIGTERM end the program at once
		b, err := newBlock(c, *side)
		if err != nil {
			return err
		}
		// Choose the solution first and compute the source term from it, so that the result can be checked.
		want, source := make([]float64, b.length), make([]float64, b.length)
		b.eachPoint(func(at, i, j, k int) { want[at] = float64((7*i+13*j+29*k+i*j*k)%17) / 17 })
		if _, err := b.apply(source, want); err != nil {
			return err
		}
		start := time.Now()
		x, steps, err := b.solve(source)
		if err != nil {
			return err
		}
		elapsed, worst := time.Since(start), 0.0
		b.eachPoint(func(at, _, _, _ int) { worst = max(worst, math.Abs(x[at]-want[at])) })
		worst, err = collective.AllreduceOne(c, worst, collective.Max)
		if err != nil {
			return err
		}
		if math.IsNaN(worst) || worst > 1e-5 {
			return fmt.Errorf("the solution is off by %g after %d steps", worst, steps)
		}
		if c.Rank() == 0 {
			fmt.Printf("cg took %d steps and %.6f s on %d ranks: ok\n", steps, elapsed.Seconds(), c.Size())
		}
		return nil
	})
}

// A block is a rank's part of the cube. A field is a slice with a value for each of the block's points, and for a
// border one point wide. The border stays zero where it lies outside the cube.
type block struct {
	c                        *collective.Comm
	halo                     *collective.Halo[float64]
	first, shape             [3]int
	rowLength, plane, length int   // the points in a row, in a plane and in all of a field
	rows                     []int // where each of the block's rows starts in a field
}

func newBlock(c *collective.Comm, side int) (*block, error) {
	b, dims := &block{c: c}, collective.Dims(c.Size(), 3)
	grid, err := c.Cart(dims, nil)
	if err != nil {
		return nil, err
	}
	for d, at := range grid.Coords(c.Rank()) {
		b.first[d], b.shape[d] = at*side/dims[d], (at+1)*side/dims[d]-at*side/dims[d]
	}
	b.rowLength, b.plane = b.shape[2]+2, (b.shape[1]+2)*(b.shape[2]+2)
	b.length = (b.shape[0] + 2) * b.plane
	for n := range b.shape[0] * b.shape[1] {
		b.rows = append(b.rows, (n/b.shape[1]+1)*b.plane+(n%b.shape[1]+1)*b.rowLength+1)
	}
	b.halo, err = collective.NewHalo[float64](grid, b.shape[:], 1)
	return b, err
}

// eachPoint visits the block's points, with their index in a field and their coordinates in the cube.
func (b *block) eachPoint(visit func(at, i, j, k int)) {
	for n, row := range b.rows {
		for k := range b.shape[2] {
			visit(row+k, b.first[0]+n/b.shape[1], b.first[1]+n%b.shape[1], b.first[2]+k)
		}
	}
}

// solve returns the x for which apply gives r, and leaves the residual in r.
func (b *block) solve(r []float64) (_ []float64, steps int, _ error) {
	x, p, q := make([]float64, b.length), make([]float64, b.length), make([]float64, b.length)
	inner := func(field []float64) []float64 { return field[b.plane : b.length-b.plane] }
	rr, err := collective.AllreduceOne(b.c, descend(inner(x), inner(r), inner(p), inner(q), 0), collective.Sum)
	if err != nil {
		return nil, 0, err
	}
	goal, beta := rr*tolerance*tolerance, 0.0
	for ; rr > goal; steps++ {
		updateDirection(inner(p), inner(r), beta)
		pq, err := b.apply(q, p)
		if err != nil {
			return nil, steps, err
		}
		next, err := collective.AllreduceOne(b.c, descend(inner(x), inner(r), inner(p), inner(q), rr/pq), collective.Sum)
		if err != nil {
			return nil, steps, err
		}
		rr, beta = next, next/rr
	}
	return x, steps, nil
}

// apply sets q to the operator applied to p, and returns p·q.
// The neighbours are read through slices of equal length, so that the compiler drops the bounds checks.
func (b *block) apply(q, p []float64) (dot float64, _ error) {
	if err := b.halo.Exchange(p); err != nil {
		return 0, err
	}
	n := b.length - 2*b.plane
	q, east := q[b.plane:][:n], p[b.plane+1:][:n]
	north, south, up, down := p[b.plane-b.rowLength:][:n], p[b.plane+b.rowLength:][:n], p[:n], p[2*b.plane:][:n]
	for _, at := range b.rows {
		west, centre := p[at-1], p[at]
		for k, end := uint(at-b.plane), min(uint(at-b.plane+b.shape[2]), uint(n)); k < end; k++ {
			next := east[k]
			q[k] = 6*centre - (west + next + north[k] + south[k] + up[k] + down[k])
			dot, west, centre = dot+centre*q[k], centre, next
		}
	}
	return collective.AllreduceOne(b.c, dot, collective.Sum)
}

// descend moves x by alpha·p and r by -alpha·q, and returns r·r. It can run across the borders, where r and q are zero.
func descend(x, r, p, q []float64, alpha float64) (dot float64) {
	x, p, q = x[:len(r)], p[:len(r)], q[:len(r)]
	for k, residual := range r {
		residual -= alpha * q[k]
		x[k], r[k], dot = x[k]+alpha*p[k], residual, dot+residual*residual
	}
	return dot
}

// updateDirection makes p the next direction.
func updateDirection(p, r []float64, beta float64) {
	for k, residual := range r[:len(p)] {
		p[k] = residual + beta*p[k]
	}
}

// Transpose transposes a matrix whose rows are spread over the ranks, with one Alltoall.
//
//	gorun -n 4 bin/examples/transpose
package main

import (
	"context"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

// Each rank holds this many rows. It divides them into square tiles, one for each rank.
const rows = 32

func main() { collective.Main(run) }

func run(_ context.Context, c *collective.Comm) error {
	n, firstRow := rows*c.Size(), rows*c.Rank()
	entry := func(row, column int) int { return row*n + column }
	matrix := make([]int, rows*n)
	for i := range matrix {
		matrix[i] = entry(firstRow+i/n, i%n)
	}

	if err := transpose(c, matrix); err != nil {
		return err
	}

	for i, got := range matrix {
		if want := entry(i%n, firstRow+i/n); got != want {
			return fmt.Errorf("row %d, column %d is %d, want %d", firstRow+i/n, i%n, got, want)
		}
	}
	// Rank 0 reports success only after every rank has checked its result.
	if err := c.Barrier(); err != nil {
		return err
	}
	if c.Rank() == 0 {
		fmt.Printf("transpose of a %d×%[1]d matrix on %d ranks: ok\n", n, c.Size())
	}
	return nil
}

func transpose(c *collective.Comm, matrix []int) error {
	n := len(matrix) / rows

	// Storing the rows column by column makes each tile contiguous, and transposes it.
	outgoing, incoming := make([]int, len(matrix)), make([]int, len(matrix))
	for i, value := range matrix {
		outgoing[i%n*rows+i/n] = value
	}
	if err := collective.Alltoall(c, incoming, outgoing); err != nil {
		return err
	}
	for rank := range c.Size() {
		tile := incoming[rank*rows*rows:]
		for row := range rows {
			copy(matrix[row*n+rank*rows:], tile[row*rows:][:rows])
		}
	}
	return nil
}

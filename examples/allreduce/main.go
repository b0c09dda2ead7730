// Allreduce sums a vector over all ranks, as data-parallel training does with gradients.
//
//	gorun -n 4 bin/examples/allreduce
package main

import (
	"context"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

const length = 100_000

func main() { collective.Main(run) }

func run(_ context.Context, c *collective.Comm) error {
	vector := make([]float64, length)
	for i := range vector {
		vector[i] = float64(c.Rank() + i)
	}

	// The destination comes first, as in copy, and may be the same slice as the source.
	if err := collective.Allreduce(c, vector, vector, collective.Sum); err != nil {
		return err
	}

	ranks := c.Size()
	for i, got := range vector {
		if want := float64(ranks*(ranks-1)/2 + ranks*i); got != want {
			return fmt.Errorf("rank %d: element %d is %v, want %v", c.Rank(), i, got, want)
		}
	}
	// Rank 0 reports success only after every rank has checked its result.
	if err := c.Barrier(); err != nil {
		return err
	}
	if c.Rank() == 0 {
		fmt.Printf("allreduce of %d elements on %d ranks: ok\n", length, ranks)
	}
	return nil
}

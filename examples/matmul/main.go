// Matmul multiplies two matrices: rank 0 scatters the rows of A, broadcasts B and gathers the rows of A×B.
//
//	gorun -n 4 bin/examples/matmul
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

const (
	n    = 211 // a prime, so the ranks get unequal shares
	root = 0
)

func main() { collective.Main(run) }

func run(_ context.Context, c *collective.Comm) error {
	// Only the root has the matrices, and the others need not know their sizes.
	var a, b []float64
	var bands [][]float64
	if c.Rank() == root {
		a, b = randomMatrix(1), randomMatrix(2)
		for rank := range c.Size() {
			bands = append(bands, a[rank*n/c.Size()*n:(rank+1)*n/c.Size()*n])
		}
	}
	rows, err := collective.ScatterValues(c, bands, root)
	if err != nil {
		return err
	}
	if err := collective.BcastValue(c, &b, root); err != nil {
		return err
	}
	product, err := collective.GatherValues(c, multiply(rows, b), root)
	if err != nil {
		return err
	}

	if c.Rank() == root {
		if !slices.Equal(slices.Concat(product...), multiply(a, b)) {
			return errors.New("the product differs from one computed on a single rank")
		}
		fmt.Printf("product of %d×%[1]d matrices on %d ranks: ok\n", n, c.Size())
	}
	return nil
}

// multiply returns rows×b. Matrices are stored row by row.
func multiply(rows, b []float64) []float64 {
	product := make([]float64, len(rows))
	for i := 0; i < len(rows); i += n {
		for k := range n {
			for j := range n {
				product[i+j] += rows[i+k] * b[k*n+j]
			}
		}
	}
	return product
}

// randomMatrix returns a matrix of small whole numbers, so that products are exact on any machine.
func randomMatrix(seed uint64) []float64 {
	random := rand.New(rand.NewPCG(seed, 0))
	matrix := make([]float64, n*n)
	for i := range matrix {
		matrix[i] = float64(random.IntN(19) - 9)
	}
	return matrix
}

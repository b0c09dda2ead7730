// Hello prints each rank's host and GPU.
//
//	gorun -n 4 bin/examples/hello
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

func main() { collective.Main(run) }

func run(_ context.Context, c *collective.Comm) error {
	gpu := "no GPU"
	if indexes := os.Getenv("GORUN_GPUS"); indexes != "" {
		gpu = "GPU " + indexes
		if uuids := os.Getenv("CUDA_VISIBLE_DEVICES"); uuids != "" {
			gpu += " (CUDA_VISIBLE_DEVICES=" + uuids + ")"
		}
	}
	fmt.Printf("rank %d of %d on %s, %s\n", c.Rank(), c.Size(), cmp.Or(os.Getenv("GORUN_HOST"), "localhost"), gpu)
	return nil
}

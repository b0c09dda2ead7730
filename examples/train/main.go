// Train fits a small neural network on all ranks' GPUs, each with its own share of every batch. While a GPU works back
// through the layers, the gradients that it has finished are summed over all ranks, a bucket at a time, on a second
// stream. Rank 0 then trains alone on the whole batches, and checks that it comes to the same weights.
//
//	gorun -n 40 --hostfile nodes.txt train
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

var (
	width  = flag.Int("width", 64, "neurons in each layer")
	layers = flag.Int("layers", 6, "layers in the network")
	batch  = flag.Int("batch", 8, "examples that each rank takes in a step")
	steps  = flag.Int("steps", 10, "steps of gradient descent")
	bucket = flag.Int("bucket", 2, "layers whose gradients are summed in one call")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if min(*width, *layers, *batch, *steps, *bucket) < 1 || flag.NArg() > 0 {
		log.Fatal("train: it takes only flags, each at least 1; see train -h")
	}
	collective.Main(run)
}

func run(_ context.Context, host *collective.Comm) error {
	signal.Reset(syscall.SIGTERM) // there is no state to save, so let SIGTERM end the program at once
	device, err := gpu.Open()
	if err != nil {
		return err
	}
	c, err := gpu.NewComm(host, device)
	if err != nil {
		return err
	}

	start := time.Now()
	together, err := train(device, c, c.Rank()**batch, *batch, c.Size()**batch)
	if err != nil {
		return err
	}
	elapsed := time.Since(start)

	first := slices.Clone(together)
	if err := collective.Bcast(host, first, 0); err != nil {
		return err
	}
	if !slices.Equal(together, first) {
		return fmt.Errorf("rank %d has other weights than rank 0", c.Rank())
	}
	if c.Rank() == 0 {
		alone, err := train(device, nil, 0, c.Size()**batch, c.Size()**batch)
		if err != nil {
			return err
		}
		if err := check(initialWeights(), together, alone); err != nil {
			return err
		}
		fmt.Printf("%d ranks trained %d weights for %d steps on %s by %s in %.2f s: the same as one rank\n",
			c.Size(), len(together), *steps, device.Name(), c.Path(), elapsed.Seconds())
	}
	return errors.Join(c.Close(), device.Close())
}

// check compares the weights of training together and alone. It allows for the rounding that comes from summing in a
// different order. A lost gradient would shift the weights by far more.
func check(initial, together, alone []float32) error {
	var moved, apart float64
	for i := range initial {
		moved = max(moved, math.Abs(float64(alone[i]-initial[i])))
		apart = max(apart, math.Abs(float64(alone[i]-together[i])))
	}
	if apart < moved/1000 {
		return nil
	}
	return fmt.Errorf("training moved weights by up to %.3g, and all ranks end up to %.3g away from one alone", moved, apart)
}

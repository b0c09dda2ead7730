// Gpu-allreduce sums a vector over all ranks without taking it off their GPUs, and checks the answer.
//
//	gorun -n 4 gpu-allreduce
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // importing this enables RDMA on hosts that have it
)

const length = 1 << 20

func main() { collective.Main(run) }

func run(_ context.Context, host *collective.Comm) error {
	device, err := gpu.Open()
	if err != nil {
		return err
	}
	c, err := gpu.NewComm(host, device)
	if err != nil {
		return err
	}

	values := make([]float32, length)
	for i := range values {
		values[i] = float32(i%100 + c.Rank())
	}
	buf, err := gpu.Alloc[float32](device, length)
	if err != nil {
		return err
	}
	if err := buf.CopyFrom(values); err != nil {
		return err
	}
	if err := gpu.Allreduce(c, buf, buf, collective.Sum); err != nil {
		return err
	}
	if err := buf.CopyTo(values); err != nil {
		return err
	}

	ranks := c.Size()
	for i, got := range values {
		if want := float32(i%100*ranks + ranks*(ranks-1)/2); got != want {
			return fmt.Errorf("rank %d: element %d is %v, want %v", c.Rank(), i, got, want)
		}
	}
	if c.Rank() == 0 {
		fmt.Printf("%d ranks summed %d floats on %s by %s: correct\n", ranks, length, device.Name(), c.Path())
	}
	return errors.Join(buf.Free(), c.Close(), device.Close())
}

// Command documented is made of the fragments of Go in the user docs of the latest release.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	_ "github.com/gorun-hpc/gorun/collective/ucx"
)

func main() { collective.Main(run) }

func run(ctx context.Context, c *collective.Comm) error {
	file, err := os.Create(fmt.Sprintf("cpu.%d.pprof", c.Rank()))
	if err != nil {
		return err
	}
	defer file.Close()
	if err := pprof.StartCPUProfile(file); err != nil {
		return err
	}
	defer pprof.StopCPUProfile()

	gradient := []float32{1}
	if err := errors.Join(collective.Allreduce(c, gradient, gradient, collective.Sum), onGrid(c)); err != nil {
		return err
	}
	stop := 0
	if ctx.Err() != nil {
		stop = 1
	}
	if stop, err = collective.AllreduceOne(c, stop, collective.Max); err == nil && stop == 0 && c.Rank() == 0 {
		fmt.Printf("documented on %v ranks: ok\n", gradient[0])
	}
	return err
}

func onGrid(c *collective.Comm) error {
	const rows, columns = 3, 4
	g, err := c.Cart(collective.Dims(c.Size(), 2), []bool{false, true})
	if err != nil {
		return err
	}
	at := g.Coords(c.Rank())
	from, to := g.Shift(0, 1)
	row, err := g.Sub(1)
	if err != nil || row.Comm().Rank() != at[1] || from == c.Rank() || to == c.Rank() {
		return errors.Join(err, errors.New("the grid is wrong"))
	}
	halo, err := collective.NewHalo[float64](g, []int{rows, columns}, 1)
	if err != nil {
		return err
	}
	return halo.Exchange(make([]float64, (rows+2)*(columns+2)))
}

// onGPU is only compiled.
func onGPU(ctx context.Context, values []float32, backward *gpu.Kernel) error {
	host, err := collective.Init(ctx)
	device, err := gpu.Open()
	c, err := gpu.NewComm(host, device)
	buf, err := gpu.Alloc[float32](device, len(values))
	err = buf.CopyFrom(values)
	err = gpu.Allreduce(c, buf, buf, collective.Sum)
	err = buf.CopyTo(values)

	compute, err := device.NewStream()
	traffic, err := device.NewStream()
	err = backward.On(compute).Launch(gpu.Dim{X: 1}, gpu.Dim{X: 1}, buf, gpu.Value(int32(1)))
	err = traffic.After(compute)
	err = gpu.Allreduce(c.On(traffic), buf, buf, collective.Sum)
	return errors.Join(err, compute.Wait(), traffic.Wait(), buf.Free(), c.Close(), device.Close(), host.Close())
}

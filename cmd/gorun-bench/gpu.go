package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/bench"
)

// sweepGPU measures the calls on device buffers, each beside its two yardsticks.
func sweepGPU(host *collective.Comm, s settings, out io.Writer) error {
	device, err := gpu.Open()
	if err != nil {
		return err
	}
	best, err := gpu.NewComm(host, device)
	if err != nil {
		return err
	}
	staging, err := gpu.NewComm(host, device, gpu.WithHostStaging())
	if err != nil {
		return err
	}
	mem := gpuMemory(device, best)
	mem.compare = func(m meter, op *operation, result *bench.Result) error {
		staged, err := m.measure(gpuMemory(device, staging), op, result.Bytes)
		if err != nil {
			return err
		}
		copied, err := m.measure(mem, &deviceCopy, result.Bytes)
		result.StagedMicroseconds, result.CopyMicroseconds = staged.Microseconds, copied.Microseconds
		result.Wrong += staged.Wrong + copied.Wrong
		return err
	}
	if err := sweep(host, mem, s, out); err != nil {
		return err
	}
	return errors.Join(staging.Close(), best.Close(), device.Close())
}

// gpuMemory has buffers on a device, and the calls of c.
func gpuMemory(device *gpu.Device, c *gpu.Comm) memory {
	name := fmt.Sprintf("%s; path: %s", device.Name(), c.Path())
	return memory{name: name, prepare: func(op *operation, inLength, outLength int) (trial, error) {
		in, inErr := gpu.Alloc[float32](device, inLength)
		out, outErr := gpu.Alloc[float32](device, outLength)
		free := func() error { return errors.Join(in.Free(), out.Free()) }
		if err := cmp.Or(inErr, outErr); err != nil {
			return trial{}, errors.Join(err, free())
		}
		visit := func(f func(in, out []float32)) error {
			hostIn, hostOut := make([]float32, inLength), make([]float32, outLength)
			if err := errors.Join(in.CopyTo(hostIn), out.CopyTo(hostOut)); err != nil {
				return err
			}
			f(hostIn, hostOut)
			return errors.Join(in.CopyFrom(hostIn), out.CopyFrom(hostOut))
		}
		return trial{call: gpuCalls(c, in, out)[op.name], visit: visit, free: free}, nil
	}}
}

// deviceCopy has every rank copy a block within its own GPU.
var deviceCopy = operation{name: "copy", want: func(p place, i int) float32 { return input(p.rank, i) }}

func gpuCalls(c *gpu.Comm, in, out gpu.Buffer[float32]) map[string]func(root int) error {
	return map[string]func(root int) error{
		"copy":          func(int) error { return gpu.Copy(out, in) },
		"pingpong":      func(int) error { return pingPong(c, in, out, gpu.Send[float32], gpu.Recv[float32]) },
		"bcast":         func(root int) error { return gpu.Bcast(c, in, root) },
		"reduce":        func(root int) error { return gpu.Reduce(c, out, in, collective.Sum, root) },
		"allreduce":     func(int) error { return gpu.Allreduce(c, out, in, collective.Sum) },
		"allgather":     func(int) error { return gpu.Allgather(c, out, in) },
		"alltoall":      func(int) error { return gpu.Alltoall(c, out, in) },
		"reducescatter": func(int) error { return gpu.ReduceScatter(c, out, in, collective.Sum) },
		"scatter":       func(root int) error { return gpu.Scatter(c, out, in, root) },
		"gather":        func(root int) error { return gpu.Gather(c, out, in, root) },
	}
}

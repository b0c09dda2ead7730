package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
	"github.com/gorun-hpc/gorun/internal/bench"
	"github.com/gorun-hpc/gorun/internal/dl"
)

// sweepGPU measures the calls on device buffers, each beside its baselines.
func sweepGPU(host *collective.Comm, s settings, out io.Writer) error {
	device, err := gpu.Open()
	if err != nil {
		return err
	}
	best, err := gpu.NewComm(host, device)
	if err != nil {
		return err
	}
	staging, err := newComm(host, device, "native", gpu.WithHostStaging())
	if err != nil {
		return err
	}
	other, err := otherBackend(host, device, best)
	if err != nil {
		return err
	}
	mem := gpuMemory(device, best)
	mem.baselines = []baseline{
		{name: "staged", memory: gpuMemory(device, staging), field: func(r *bench.Result) *float64 { return &r.StagedMicroseconds }},
		{name: "copy", memory: mem, op: &deviceCopy, field: func(r *bench.Result) *float64 { return &r.CopyMicroseconds }},
	}
	if other != nil {
		native := baseline{name: "native", field: func(r *bench.Result) *float64 { return &r.NativeMicroseconds }}
		byNCCL := baseline{name: "NCCL", field: func(r *bench.Result) *float64 { return &r.NCCLMicroseconds }}
		if other.Path() == gpu.NCCL {
			byNCCL.memory = gpuMemory(device, other)
		} else {
			native.memory = gpuMemory(device, other)
		}
		mem.baselines = append(mem.baselines, native, byNCCL)
	}
	if err := sweep(host, *mem, s, out); err != nil {
		return err
	}
	if other != nil {
		err = other.Close()
	}
	return errors.Join(err, staging.Close(), best.Close(), device.Close())
}

// newComm makes a Comm with the given back end.
func newComm(host *collective.Comm, device *gpu.Device, backend string, opts ...gpu.Option) (*gpu.Comm, error) {
	if err := os.Setenv("GORUN_GPU_BACKEND", backend); err != nil {
		return nil, err
	}
	return gpu.NewComm(host, device, opts...)
}

// otherBackend returns a Comm with the back end that c does not have, or nil if NCCL is not there or refuses.
func otherBackend(host *collective.Comm, device *gpu.Device, c *gpu.Comm) (*gpu.Comm, error) {
	if c.Path() == gpu.NCCL {
		return newComm(host, device, "native")
	}
	// Asking for an NCCL that is not installed would print a notice in every run.
	missing := []int{0}
	if _, err := dl.Open("libnccl.so.2"); err != nil {
		missing[0] = 1
	}
	if err := collective.Allreduce(host, missing, missing, collective.Sum); err != nil || missing[0] > 0 {
		return nil, err
	}
	other, err := newComm(host, device, "nccl")
	if err == nil && other.Path() != gpu.NCCL {
		return nil, other.Close()
	}
	return other, err
}

// gpuMemory returns the memory whose buffers are on a device, and whose calls are c's.
func gpuMemory(device *gpu.Device, c *gpu.Comm) *memory {
	name := fmt.Sprintf("%s; path: %s", device.Name(), c.Path())
	return &memory{name: name, prepare: func(op *operation, inLength, outLength int) (benchCase, error) {
		in, inErr := gpu.Alloc[float32](device, inLength)
		out, outErr := gpu.Alloc[float32](device, outLength)
		free := func() error { return errors.Join(in.Free(), out.Free()) }
		if err := cmp.Or(inErr, outErr); err != nil {
			return benchCase{}, errors.Join(err, free())
		}
		visit := func(f func(in, out []float32)) error {
			hostIn, hostOut := make([]float32, inLength), make([]float32, outLength)
			if err := errors.Join(in.CopyTo(hostIn), out.CopyTo(hostOut)); err != nil {
				return err
			}
			f(hostIn, hostOut)
			return errors.Join(in.CopyFrom(hostIn), out.CopyFrom(hostOut))
		}
		return benchCase{call: gpuCalls(c, in, out)[op.name], visit: visit, free: free}, nil
	}}
}

// deviceCopy has every rank copy a block within its own GPU.
var deviceCopy = operation{name: "copy", want: func(p position, i int) float32 { return input(p.rank, i) }}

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

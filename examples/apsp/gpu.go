package main

import (
	_ "embed"
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
)

//go:embed kernels.ptx
var kernelsPTX string

// A gpuEngine keeps the strip on the rank's GPU while Floyd–Warshall runs.
type gpuEngine struct {
	host   *collective.Comm
	comm   *gpu.Comm // nil if some rank has no GPU
	device *gpu.Device
	layout layout

	distancesKernel, relaxKernel *gpu.Kernel
	// Each relaxation reads strip and writes next, so that no thread reads what another changes.
	strip, next, panel gpu.Buffer[float64]
}

// newEngine picks this rank's GPU if it has one, and describes what all the ranks picked.
func newEngine(c *collective.Comm, l layout) (engine, string, error) {
	withGPU := []int{1}
	device, err := gpu.Open()
	if errors.Is(err, gpu.ErrNoDevice) {
		withGPU[0] = 0
	} else if err != nil {
		return nil, "", err
	}
	if err := collective.Allreduce(c, withGPU, withGPU, collective.Sum); err != nil {
		return nil, "", err
	}
	where := fmt.Sprintf("%d on GPUs", withGPU[0])
	if withGPU[0] == 0 {
		where = "on CPUs"
	}
	if device == nil {
		return &cpuEngine{comm: c, layout: l}, where, nil
	}

	e := &gpuEngine{host: c, device: device, layout: l}
	if withGPU[0] == c.Size() {
		if e.comm, err = gpu.NewComm(c, device, gpu.WithWorkspace(16<<20)); err != nil {
			return nil, "", err
		}
		where += ", by " + string(e.comm.Path())
	}
	return e, where, e.prepare()
}

func (e *gpuEngine) prepare() error {
	module, err := e.device.Load(kernelsPTX)
	if err != nil {
		return err
	}
	var errs [5]error
	e.distancesKernel, errs[0] = module.Kernel("distances")
	e.relaxKernel, errs[1] = module.Kernel("relax")
	e.strip, errs[2] = gpu.Alloc[float64](e.device, e.layout.rows*e.layout.width)
	e.next, errs[3] = gpu.Alloc[float64](e.device, e.layout.rows*e.layout.width)
	e.panel, errs[4] = gpu.Alloc[float64](e.device, maxPivots*e.layout.width)
	return errors.Join(errs[:]...)
}

// launch runs a kernel with at least the given number of threads.
func launch(kernel *gpu.Kernel, threads int, args ...gpu.Arg) error {
	const block = 128
	return kernel.Launch(gpu.Dim{X: (threads + block - 1) / block}, gpu.Dim{X: block}, args...)
}

func (e *gpuEngine) distances(strip, tiles matrix, m metric) error {
	onDevice, err := gpu.Alloc[float64](e.device, len(tiles.cells))
	if err != nil {
		return err
	}
	if err := onDevice.CopyFrom(tiles.cells); err != nil {
		return err
	}
	l, euclidean := e.layout, 0
	if m == l2 {
		euclidean = 1
	}
	err = launch(e.distancesKernel, e.strip.Len()/(tile*tile), e.strip, onDevice, gpu.Value(l.first), gpu.Value(l.rows),
		gpu.Value(l.width), gpu.Value(l.points), gpu.Value(tiles.columns/tile), gpu.Value(euclidean))
	if err != nil {
		return err
	}
	return errors.Join(e.strip.CopyTo(strip.cells), onDevice.Free())
}

func (e *gpuEngine) load(strip matrix) error   { return e.strip.CopyFrom(strip.cells) }
func (e *gpuEngine) unload(strip matrix) error { return e.strip.CopyTo(strip.cells) }

func (e *gpuEngine) rows(b gpu.Buffer[float64], first, count int) gpu.Buffer[float64] {
	return b.Slice(first*e.layout.width, (first+count)*e.layout.width)
}

func (e *gpuEngine) sharePivots(first, count, owner int) error {
	panel := e.rows(e.panel, 0, count)
	if owner == e.host.Rank() {
		if err := gpu.Copy(panel, e.rows(e.strip, first-e.layout.first, count)); err != nil {
			return err
		}
		for k := range count {
			if err := e.relaxInto(panel, panel, e.rows(panel, k, 1), first+k); err != nil {
				return err
			}
		}
	}
	if e.comm != nil {
		return gpu.Bcast(e.comm, panel, owner)
	}

	// Ranks on CPUs take part, so the rows are broadcast through host memory.
	cells := make([]float64, panel.Len())
	if err := panel.CopyTo(cells); err != nil {
		return err
	}
	if err := collective.Bcast(e.host, cells, owner); err != nil {
		return err
	}
	return panel.CopyFrom(cells)
}

func (e *gpuEngine) relax(first, count int) error {
	err := e.relaxInto(e.next, e.strip, e.rows(e.panel, 0, count), first)
	e.strip, e.next = e.next, e.strip
	return err
}

func (e *gpuEngine) relaxInto(dst, src, panel gpu.Buffer[float64], first int) error {
	width := e.layout.width
	return launch(e.relaxKernel, src.Len(), dst, src, panel,
		gpu.Value(src.Len()/width), gpu.Value(width), gpu.Value(first), gpu.Value(panel.Len()/width))
}

// close closes the device, which frees its buffers and kernels too.
func (e *gpuEngine) close() error {
	if e.comm != nil {
		if err := e.comm.Close(); err != nil {
			return err
		}
	}
	return e.device.Close()
}

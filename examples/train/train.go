package main

import (
	_ "embed"
	"errors"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/collective/gpu"
)

//go:embed kernels.ptx
var ptx string

const learningRate = 0.3

type vector = gpu.Buffer[float32]

// A trainer queues work and never waits for it. After its first error it queues nothing more.
type trainer struct {
	device          *gpu.Device
	comm            *gpu.Comm // nil to train alone
	compute, reduce *gpu.Stream
	kernels         map[string]*gpu.Kernel

	rows, allRows      int      // of a batch: on this rank, and on all
	weights, gradients vector   // of one layer after another
	outputs            []vector // of each layer
	delta, earlier     vector

	releases []func() error
	err      error
}

// train trains on the given rows of each batch of allRows rows, and returns the final weights.
func train(device *gpu.Device, c *gpu.Comm, firstRow, rows, allRows int) ([]float32, error) {
	t := &trainer{device: device, comm: c, rows: rows, allRows: allRows}
	weights, values := initialWeights(), rows**width
	t.compute, t.reduce = t.newStream(), t.newStream()
	t.loadKernels("forward", "last_delta", "backward", "gradient", "descend")
	t.weights, t.gradients = t.upload(weights), t.alloc(len(weights))
	t.delta, t.earlier = t.alloc(values), t.alloc(values)
	for range *layers {
		t.outputs = append(t.outputs, t.alloc(values))
	}
	hostInputs, hostTargets := examples(firstRow, rows)
	inputs, targets := t.upload(hostInputs), t.upload(hostTargets)

	for step := 0; step < *steps && t.err == nil; step++ {
		t.step(inputs.Slice(step*values, (step+1)*values), targets.Slice(step*values, (step+1)*values))
	}
	t.do(t.compute.Wait)
	t.do(t.reduce.Wait)
	t.do(func() error { return t.weights.CopyTo(weights) })
	for _, release := range t.releases {
		t.do(release)
	}
	return weights, t.err
}

func (t *trainer) step(input, target vector) {
	values, size := t.rows**width, layerSize()
	rows, columns := gpu.Value(int64(t.rows)), gpu.Value(int64(*width))
	ofLayers := func(v vector, from, to int) vector { return v.Slice(from*size, to*size) }
	inputs := append([]vector{input}, t.outputs...)

	for l := range *layers {
		t.launch("forward", values, t.outputs[l], inputs[l], ofLayers(t.weights, l, l+1), rows, columns)
	}
	t.launch("last_delta", values, t.delta, t.outputs[*layers-1], target, gpu.Value(int64(values)))

	for l, unsummed := *layers-1, *layers; l >= 0; l-- {
		t.launch("gradient", size, ofLayers(t.gradients, l, l+1), t.delta, inputs[l], rows, columns)
		if unsummed-l == *bucket || l == 0 {
			t.sum(ofLayers(t.gradients, l, unsummed))
			unsummed = l
		}
		if l > 0 {
			t.launch("backward", values, t.earlier, t.delta, inputs[l], ofLayers(t.weights, l, l+1), rows, columns)
			t.delta, t.earlier = t.earlier, t.delta
		}
	}

	t.do(func() error { return t.compute.After(t.reduce) })
	rate := gpu.Value(learningRate / float32(t.allRows))
	t.launch("descend", t.weights.Len(), t.weights, t.gradients, rate, gpu.Value(int64(t.weights.Len())))
}

// sum reduces a bucket once the kernels so far have filled it. Later kernels do not wait for the reduction.
func (t *trainer) sum(gradients vector) {
	if t.comm == nil {
		return
	}
	t.do(func() error { return t.reduce.After(t.compute) })
	t.do(func() error { return gpu.Allreduce(t.comm.On(t.reduce), gradients, gradients, collective.Sum) })
}

func (t *trainer) launch(kernel string, threads int, args ...gpu.Arg) {
	const block = 128
	t.do(func() error {
		return t.kernels[kernel].On(t.compute).Launch(gpu.Dim{X: (threads + block - 1) / block}, gpu.Dim{X: block}, args...)
	})
}

func (t *trainer) do(work func() error) {
	if t.err == nil {
		t.err = work()
	}
}

func (t *trainer) newStream() (s *gpu.Stream) {
	t.do(func() (err error) {
		s, err = t.device.NewStream()
		t.releases = append(t.releases, s.Close)
		return err
	})
	return s
}

func (t *trainer) loadKernels(names ...string) {
	t.do(func() error {
		module, err := t.device.Load(ptx)
		if err != nil {
			return err
		}
		t.kernels, t.releases = map[string]*gpu.Kernel{}, append(t.releases, module.Close)
		errs := make([]error, len(names))
		for i, name := range names {
			t.kernels[name], errs[i] = module.Kernel(name)
		}
		return errors.Join(errs...)
	})
}

func (t *trainer) alloc(length int) (v vector) {
	t.do(func() (err error) {
		v, err = gpu.Alloc[float32](t.device, length)
		t.releases = append(t.releases, v.Free)
		return err
	})
	return v
}

func (t *trainer) upload(values []float32) vector {
	v := t.alloc(len(values))
	t.do(func() error { return v.CopyFrom(values) })
	return v
}

package main

import (
	"errors"

	"github.com/gorun-hpc/gorun/collective"
)

func sliceMemory(c *collective.Comm) memory {
	return memory{name: "ordinary slices", prepare: func(op *operation, in, out int) (benchCase, error) {
		return hostCase(c, op, make([]float32, in), make([]float32, out)), nil
	}}
}

func allocMemory(c *collective.Comm) memory {
	return memory{name: "Alloc buffers", prepare: func(op *operation, inLength, outLength int) (benchCase, error) {
		in, err := collective.Alloc[float32](c, inLength)
		if err != nil {
			return benchCase{}, err
		}
		out, err := collective.Alloc[float32](c, outLength)
		if err != nil {
			return benchCase{}, errors.Join(err, collective.Free(c, in))
		}
		t := hostCase(c, op, in, out)
		t.free = func() error { return errors.Join(collective.Free(c, in), collective.Free(c, out)) }
		return t, nil
	}}
}

func hostCase(c *collective.Comm, op *operation, in, out []float32) benchCase {
	calls := map[string]func(root int) error{
		"pingpong":      func(int) error { return pingPong(c, in, out, collective.Send[float32], collective.Recv[float32]) },
		"barrier":       func(int) error { return c.Barrier() },
		"bcast":         func(root int) error { return collective.Bcast(c, in, root) },
		"reduce":        func(root int) error { return collective.Reduce(c, out, in, collective.Sum, root) },
		"allreduce":     func(int) error { return collective.Allreduce(c, out, in, collective.Sum) },
		"allgather":     func(int) error { return collective.Allgather(c, out, in) },
		"alltoall":      func(int) error { return collective.Alltoall(c, out, in) },
		"reducescatter": func(int) error { return collective.ReduceScatter(c, out, in, collective.Sum) },
		"scatter":       func(root int) error { return collective.Scatter(c, out, in, root) },
		"gather":        func(root int) error { return collective.Gather(c, out, in, root) },
	}
	return benchCase{
		call:  calls[op.name],
		visit: func(f func(in, out []float32)) error { f(in, out); return nil },
		free:  func() error { return nil },
	}
}

// pingPong makes one round trip between ranks 0 and 1, with the Send and Recv of either package.
func pingPong[C interface{ Rank() int }, B any](
	c C, in, out B, send func(C, B, int, int) error, receive func(C, B, int, int) (collective.Status, error),
) error {
	switch c.Rank() {
	case 0:
		if err := send(c, in, 1, 0); err != nil {
			return err
		}
		_, err := receive(c, out, 1, 0)
		return err
	case 1:
		if _, err := receive(c, out, 0, 0); err != nil {
			return err
		}
		return send(c, in, 0, 0)
	}
	return nil
}

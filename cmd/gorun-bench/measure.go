package main

import (
	"errors"
	"runtime"
	"time"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/bench"
)

const (
	batches          = 9
	defaultBatchTime = 30 * time.Millisecond
)

// A timer times cases. Every rank must make the same calls on it.
type timer struct {
	*collective.Comm
	batchTime time.Duration
}

// measure times op on blocks of the given size, and then checks one more call.
func (m timer) measure(mem memory, op *operation, size bench.Size) (_ bench.Result, err error) {
	n := int(size) / 4
	in, out := op.lengths(n, m.Size())
	runtime.GC() // collects the last case's buffers
	t, err := mem.prepare(op, in, out)
	if err != nil {
		return bench.Result{}, err
	}
	defer func() { err = errors.Join(err, t.free()) }()
	own := float32(m.Rank() + 1)
	if err := t.visit(func(in, out []float32) { fill(in, own); fill(out, own) }); err != nil {
		return bench.Result{}, err
	}
	runtime.GC() // otherwise a collection that these buffers trigger would run during the timing

	seconds, err := m.median(t.call)
	if err != nil {
		return bench.Result{}, err
	}
	if op.name == "pingpong" {
		seconds /= 2
	}
	result := bench.Result{Op: op.name, Bytes: size, Microseconds: seconds * 1e6}
	result.Bandwidth = float64(4*max(in, out)) / seconds / 1e9
	result.BusBandwidth = result.Bandwidth
	if op.bus != nil {
		result.BusBandwidth *= op.bus(float64(m.Size()))
	}
	result.Wrong, err = m.check(t, op, n)
	return result, err
}

// median returns the seconds that a call takes: the median of batches that each last about batchTime.
func (m timer) median(call func(root int) error) (seconds float64, err error) {
	calls := 4
	if _, err := m.batch(call, calls); err != nil {
		return 0, err
	}
	for _, length := range []time.Duration{m.batchTime / 10, m.batchTime} {
		seconds, err = m.batch(call, calls)
		if err != nil {
			return 0, err
		}
		calls = int(length.Seconds()/seconds) + 2
	}
	times := make([]float64, batches)
	for i := range times {
		if times[i], err = m.batch(call, calls); err != nil {
			return 0, err
		}
	}
	return bench.Median(times), nil
}

// batch returns the slowest rank's mean time for a call, in seconds. The root changes with each call, so that calls
// cannot simply pile up in a queue.
func (m timer) batch(call func(root int) error, calls int) (float64, error) {
	if err := m.Barrier(); err != nil {
		return 0, err
	}
	ranks := m.Size()
	start := time.Now()
	for i := range calls {
		if err := call(i % ranks); err != nil {
			return 0, err
		}
	}
	mean := []float64{max(time.Since(start), 1).Seconds() / float64(calls)}
	err := collective.Allreduce(m.Comm, mean, mean, collective.Max)
	return mean[0], err
}

// check makes one call on known data, and counts the wrong elements on all ranks.
func (m timer) check(t benchCase, op *operation, n int) (int, error) {
	if op.want == nil {
		return 0, nil
	}
	p := position{rank: m.Rank(), ranks: m.Size(), root: m.Size() - 1, n: n}
	err := t.visit(func(in, out []float32) {
		for i := range in {
			in[i] = input(p.rank, i)
		}
		fill(out, unwritten)
	})
	if err == nil {
		err = t.call(p.root)
	}
	wrong := []int{0}
	if err == nil {
		err = t.visit(func(in, out []float32) {
			if op.name == "bcast" {
				out = in
			}
			for i, got := range out {
				if got != op.want(p, i) {
					wrong[0]++
				}
			}
		})
	}
	if err == nil {
		err = collective.Allreduce(m.Comm, wrong, wrong, collective.Sum)
	}
	return wrong[0], err
}

func fill(buf []float32, value float32) {
	for i := range buf {
		buf[i] = value
	}
}

package gpu

import (
	"github.com/gorun-hpc/gorun/collective/internal/nccl"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/status"
)

// maxReductionScratch bounds the scratch memory of a reduction that our own kernel combines.
const maxReductionScratch = 32 << 20

func (b *ncclBackend) reduce(s *cuda.Stream, k *ncclCall) error {
	r := nccl.Reduction{Op: k.op, Element: k.element}
	switch {
	case !r.Supported() && k.kind == status.ReduceScatter:
		return b.reduceScatterByKernel(s, k)
	case !r.Supported():
		return b.reduceByKernel(s, k)
	case k.kind == status.Allreduce:
		return b.comm.AllReduce(s, r, k.dst.start, k.src.start, k.src.bytes)
	case k.kind == status.Reduce:
		return b.comm.Reduce(s, r, k.dst.start, k.src.start, k.src.bytes, k.root)
	case k.dst.start != k.src.start || b.rank == 0:
		return b.comm.ReduceScatter(s, r, k.dst.start, k.src.start, k.dst.bytes)
	}
	// In place, dst is block 0 of src. NCCL allows that only on rank 0.
	scratch, err := b.scratch(k.dst.bytes)
	if err == nil {
		err = b.comm.ReduceScatter(s, r, scratch, k.src.start, k.dst.bytes)
	}
	if err == nil {
		s.Copy(k.dst.start, scratch, k.dst.bytes)
	}
	return err
}

// The rest of this file serves Min and Max of floats, in which NCCL would drop NaN. NCCL only carries the data, as much of
// it as a ring would, and gorun's kernel combines it.

func (b *ncclBackend) pieceBytes() int {
	return max(maxReductionScratch/b.size/vectorBytes, 1) * vectorBytes
}

func (b *ncclBackend) reduceScatterByKernel(s *cuda.Stream, k *ncclCall) error {
	block, out := k.dst.bytes, make([]extent, b.size)
	for at := 0; at < block; at += b.pieceBytes() {
		for rank := range out {
			out[rank] = extent{k.src.start.Add(rank*block + at), min(b.pieceBytes(), block-at)}
		}
		if _, err := b.exchangeAndCombine(s, k, k.dst.start.Add(at), out); err != nil {
			return err
		}
	}
	return nil
}

// reduceByKernel has each rank combine a slice of everyone's input, and send that to those who want the result.
func (b *ncclBackend) reduceByKernel(s *cuda.Stream, k *ncclCall) error {
	wants := func(rank int) bool { return k.kind == status.Allreduce || rank == k.root }
	piece := min(b.pieceBytes(), (k.src.bytes/b.size/vectorBytes+1)*vectorBytes)
	for at := 0; at < k.src.bytes; at += piece * b.size {
		inputs, results, mine := make([]extent, b.size), make([]extent, b.size), make([]extent, b.size)
		for rank := range inputs {
			offset := min(at+rank*piece, k.src.bytes)
			inputs[rank] = extent{k.src.start.Add(offset), min(piece, k.src.bytes-offset)}
			if wants(b.rank) {
				results[rank] = extent{k.dst.start.Add(offset), inputs[rank].bytes}
			}
		}
		result, err := b.exchangeAndCombine(s, k, results[b.rank].start, inputs)
		if err != nil {
			return err
		}
		for rank := range mine {
			if wants(rank) {
				mine[rank] = result
			}
		}
		if err := b.exchange(s, mine, results); err != nil {
			return err
		}
	}
	return nil
}

// exchangeAndCombine sends each rank its part, and combines the parts meant for this rank in rank order. It returns where
// the result is: at dst or, if dst is zero, in scratch memory.
func (b *ncclBackend) exchangeAndCombine(s *cuda.Stream, k *ncclCall, dst cuda.Pointer, parts []extent) (extent, error) {
	bytes := parts[b.rank].bytes
	stride := (bytes/vectorBytes + 1) * vectorBytes
	scratch, err := b.scratch(stride * b.size)
	if err != nil {
		return extent{}, err
	}
	in, sources := make([]extent, b.size), make([]cuda.Pointer, b.size)
	for rank := range in {
		sources[rank] = scratch.Add(rank * stride)
		in[rank] = extent{sources[rank], bytes}
	}
	if err := b.exchange(s, parts, in); err != nil {
		return extent{}, err
	}
	partial := sources[b.rank] // nothing arrives there
	sources[b.rank] = parts[b.rank].start
	o := operation{k.op, k.element}
	for len(sources) > maxSources {
		b.reducer.combineOn(s, o, partial, 0, bytes, sources[:maxSources]...)
		sources = sources[maxSources-1:]
		sources[0] = partial
	}
	if dst == 0 {
		dst = partial
	}
	b.reducer.combineOn(s, o, dst, 0, bytes, sources...)
	return extent{dst, bytes}, nil
}

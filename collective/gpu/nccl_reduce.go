package gpu

import (
	"github.com/gorun-hpc/gorun/collective/internal/nccl"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/status"
)

// maxReductionScratch bounds the scratch memory of a reduction that our own kernel combines.
const maxReductionScratch = 32 << 20

func (b *ncclBackend) reduce(k *ncclCall) error {
	r := nccl.Reduction{Op: k.op, Element: k.element}
	switch {
	case !r.Supported() && k.kind == status.ReduceScatter:
		return b.reduceScatterByKernel(k)
	case !r.Supported():
		return b.reduceByKernel(k)
	case k.kind == status.Allreduce:
		return b.comm.AllReduce(r, k.dst.Start, k.src.Start, k.src.Bytes)
	case k.kind == status.Reduce:
		return b.comm.Reduce(r, k.dst.Start, k.src.Start, k.src.Bytes, k.root)
	case k.dst.Start != k.src.Start || b.rank == 0:
		return b.comm.ReduceScatter(r, k.dst.Start, k.src.Start, k.dst.Bytes)
	}
	// In place, dst is block 0 of src. NCCL allows that only on rank 0.
	scratch, err := b.scratch(k.dst.Bytes)
	if err == nil {
		err = b.comm.ReduceScatter(r, scratch, k.src.Start, k.dst.Bytes)
	}
	if err == nil {
		b.stream.Copy(k.dst.Start, scratch, k.dst.Bytes)
	}
	return err
}

// The rest of this file serves Min and Max of floats, in which NCCL would drop NaN. NCCL only carries the data, as much of
// it as a ring would, and gorun's kernel combines it.

func (b *ncclBackend) pieceBytes() int {
	return max(maxReductionScratch/b.size/vectorBytes, 1) * vectorBytes
}

func (b *ncclBackend) reduceScatterByKernel(k *ncclCall) error {
	block, out := k.dst.Bytes, make([]nccl.Extent, b.size)
	for at := 0; at < block; at += b.pieceBytes() {
		for rank := range out {
			out[rank] = nccl.Extent{Start: k.src.Start.Add(rank*block + at), Bytes: min(b.pieceBytes(), block-at)}
		}
		if _, err := b.exchangeAndCombine(k, k.dst.Start.Add(at), out); err != nil {
			return err
		}
	}
	return nil
}

// reduceByKernel has each rank combine a slice of everyone's input, and send that to those who want the result.
func (b *ncclBackend) reduceByKernel(k *ncclCall) error {
	wants := func(rank int) bool { return k.kind == status.Allreduce || rank == k.root }
	piece := min(b.pieceBytes(), (k.src.Bytes/b.size/vectorBytes+1)*vectorBytes)
	for at := 0; at < k.src.Bytes; at += piece * b.size {
		inputs, results, mine := make([]nccl.Extent, b.size), make([]nccl.Extent, b.size), make([]nccl.Extent, b.size)
		for rank := range inputs {
			offset := min(at+rank*piece, k.src.Bytes)
			inputs[rank] = nccl.Extent{Start: k.src.Start.Add(offset), Bytes: min(piece, k.src.Bytes-offset)}
			if wants(b.rank) {
				results[rank] = nccl.Extent{Start: k.dst.Start.Add(offset), Bytes: inputs[rank].Bytes}
			}
		}
		result, err := b.exchangeAndCombine(k, results[b.rank].Start, inputs)
		if err != nil {
			return err
		}
		for rank := range mine {
			if wants(rank) {
				mine[rank] = result
			}
		}
		if err := b.comm.Exchange(mine, results); err != nil {
			return err
		}
	}
	return nil
}

// exchangeAndCombine sends each rank its part, and combines the parts meant for this rank in rank order. It returns where
// the result is: at dst or, if dst is zero, in scratch memory.
func (b *ncclBackend) exchangeAndCombine(k *ncclCall, dst cuda.Pointer, parts []nccl.Extent) (nccl.Extent, error) {
	bytes := parts[b.rank].Bytes
	stride := (bytes/vectorBytes + 1) * vectorBytes
	scratch, err := b.scratch(stride * b.size)
	if err != nil {
		return nccl.Extent{}, err
	}
	in, sources := make([]nccl.Extent, b.size), make([]cuda.Pointer, b.size)
	for rank := range in {
		sources[rank] = scratch.Add(rank * stride)
		in[rank] = nccl.Extent{Start: sources[rank], Bytes: bytes}
	}
	if err := b.comm.Exchange(parts, in); err != nil {
		return nccl.Extent{}, err
	}
	partial := sources[b.rank] // nothing arrives there
	sources[b.rank] = parts[b.rank].Start
	o := operation{k.op, k.element}
	for len(sources) > maxSources {
		b.reducer.combine(o, partial, 0, bytes, sources[:maxSources]...)
		sources = sources[maxSources-1:]
		sources[0] = partial
	}
	if dst == 0 {
		dst = partial
	}
	b.reducer.combine(o, dst, 0, bytes, sources...)
	return nccl.Extent{Start: dst, Bytes: bytes}, nil
}

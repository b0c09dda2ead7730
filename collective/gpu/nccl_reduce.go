package gpu

import (
	"github.com/gorun-hpc/gorun/collective/internal/nccl"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/status"
)

// foldBytes bounds the spare memory of a reduction that our own kernel combines.
const foldBytes = 32 << 20

func (b *ncclBackend) reduce(s *cuda.Stream, k *deviceCall) error {
	r := nccl.Reduction{Op: k.op, Element: k.element}
	switch {
	case !r.Faithful() && k.kind == status.ReduceScatter:
		return b.foldScatter(s, k)
	case !r.Faithful():
		return b.foldAll(s, k)
	case k.kind == status.Allreduce:
		return b.comm.AllReduce(s, r, k.dst.start, k.src.start, k.src.bytes)
	case k.kind == status.Reduce:
		return b.comm.Reduce(s, r, k.dst.start, k.src.start, k.src.bytes, k.root)
	case k.dst.start != k.src.start || b.rank == 0:
		return b.comm.ReduceScatter(s, r, k.dst.start, k.src.start, k.dst.bytes)
	}
	// NCCL cannot write over another rank's block.
	spare, err := b.spare(k.dst.bytes)
	if err == nil {
		err = b.comm.ReduceScatter(s, r, spare, k.src.start, k.dst.bytes)
	}
	if err == nil {
		s.Copy(k.dst.start, spare, k.dst.bytes)
	}
	return err
}

// The rest serves Min and Max of floats, in which NCCL would drop NaN. It only carries the data, as much of it as in
// a ring, and our kernel combines it.

func (b *ncclBackend) foldPiece() int { return max(foldBytes/b.size/vectorBytes, 1) * vectorBytes }

func (b *ncclBackend) foldScatter(s *cuda.Stream, k *deviceCall) error {
	block, out := k.dst.bytes, make([]extent, b.size)
	for at := 0; at < block; at += b.foldPiece() {
		for rank := range out {
			out[rank] = extent{k.src.start.Add(rank*block + at), min(b.foldPiece(), block-at)}
		}
		if _, err := b.fold(s, k, k.dst.start.Add(at), out); err != nil {
			return err
		}
	}
	return nil
}

// foldAll has each rank combine a slice of everyone's input, and send that to those who want the result.
func (b *ncclBackend) foldAll(s *cuda.Stream, k *deviceCall) error {
	wants := func(rank int) bool { return k.kind == status.Allreduce || rank == k.root }
	piece := min(b.foldPiece(), (k.src.bytes/b.size/vectorBytes+1)*vectorBytes)
	for at := 0; at < k.src.bytes; at += piece * b.size {
		inputs, results, mine := make([]extent, b.size), make([]extent, b.size), make([]extent, b.size)
		for rank := range inputs {
			offset := min(at+rank*piece, k.src.bytes)
			inputs[rank] = extent{k.src.start.Add(offset), min(piece, k.src.bytes-offset)}
			if wants(b.rank) {
				results[rank] = extent{k.dst.start.Add(offset), inputs[rank].bytes}
			}
		}
		result, err := b.fold(s, k, results[b.rank].start, inputs)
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

// fold sends each rank its part, and combines those meant for this one, in rank order, into dst, or if that is zero,
// into spare memory. It returns where the result is.
func (b *ncclBackend) fold(s *cuda.Stream, k *deviceCall, dst cuda.Pointer, parts []extent) (extent, error) {
	bytes := parts[b.rank].bytes
	stride := (bytes/vectorBytes + 1) * vectorBytes
	spare, err := b.spare(stride * b.size)
	if err != nil {
		return extent{}, err
	}
	in, sources := make([]extent, b.size), make([]cuda.Pointer, b.size)
	for rank := range in {
		sources[rank] = spare.Add(rank * stride)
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

package gpu

import (
	"fmt"

	"github.com/gorun-hpc/gorun/collective/internal/nccl"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/status"
)

// An ncclBackend hands collectives to NCCL, and makes up for where its rules differ from ours.
type ncclBackend struct {
	comm       *nccl.Comm
	device     *cuda.Device
	reducer    *reducer
	rank, size int

	spareStart cuda.Pointer // see spare
	spareBytes int
}

// queue puts a collective on a stream. Its buffers must be ready, and all ranks must have agreed on the call.
func (b *ncclBackend) queue(k *deviceCall, s *cuda.Stream) error {
	switch k.kind {
	case status.Bcast:
		return b.comm.Broadcast(s, k.dst.start, k.dst.bytes, k.root)
	case status.Allgather:
		src := k.src.start
		if overlap(k.dst, k.src) {
			src = k.dst.start.Add(b.rank * k.src.bytes)
			s.Copy(src, k.src.start, k.src.bytes)
		}
		return b.comm.AllGather(s, k.dst.start, src, k.src.bytes)
	case status.Reduce, status.Allreduce, status.ReduceScatter:
		return b.reduce(s, k)
	case status.Scatter, status.Scatterv, status.Gather, status.Gatherv, status.Allgatherv, status.Alltoall, status.Alltoallv:
		return b.deal(s, k)
	}
	return fmt.Errorf("the NCCL back end has no %v", k.kind)
}

func overlap(a, b extent) bool {
	return a.bytes > 0 && b.bytes > 0 && a.start < b.start.Add(b.bytes) && b.start < a.start.Add(a.bytes)
}

// spare returns memory that is free until the next call.
func (b *ncclBackend) spare(bytes int) (cuda.Pointer, error) {
	if bytes > b.spareBytes {
		bytes = max(bytes, 2*b.spareBytes)
		memory, err := b.device.Alloc(bytes)
		if err != nil {
			return 0, fmt.Errorf("this call needs spare GPU memory with NCCL: %w", err)
		}
		b.dropSpare()
		b.spareStart, b.spareBytes = memory, bytes
	}
	return b.spareStart, nil
}

// dropSpare gives up the spare memory, which the call in progress may still be using.
func (b *ncclBackend) dropSpare() {
	if b.spareBytes > 0 {
		b.device.FreeLater(b.spareStart)
	}
}

// blocks returns each rank's part of a buffer: those that a v form gives, or else equal ones.
func (b *ncclBackend) blocks(whole extent, given []extent) []extent {
	if given != nil {
		return given
	}
	parts, bytes := make([]extent, b.size), whole.bytes/b.size
	for rank := range parts {
		parts[rank] = extent{whole.start.Add(rank * bytes), bytes}
	}
	return parts
}

// deal runs the calls that NCCL has only as a group of sends and receives.
func (b *ncclBackend) deal(s *cuda.Stream, k *deviceCall) error {
	out, in := make([]extent, b.size), make([]extent, b.size)
	switch k.kind {
	case status.Scatter, status.Scatterv:
		in[k.root] = k.dst
		if b.rank == k.root {
			out = b.blocks(k.src, k.srcs)
		}
	case status.Gather, status.Gatherv:
		out[k.root] = k.src
		if b.rank == k.root {
			in = b.blocks(k.dst, k.dsts)
		}
	case status.Allgatherv:
		in = k.dsts
		for rank := range out {
			out[rank] = k.src
		}
	default:
		out, in = b.blocks(k.src, k.srcs), b.blocks(k.dst, k.dsts)
	}
	out, err := b.setAside(s, k.src, out, in)
	if err != nil {
		return err
	}
	s.Copy(in[b.rank].start, out[b.rank].start, out[b.rank].bytes)
	return b.exchange(s, out, in)
}

// setAside returns out, or where it lies in a copy of src if a receive would overwrite some of it.
func (b *ncclBackend) setAside(s *cuda.Stream, src extent, out, in []extent) ([]extent, error) {
	sends, overwritten := false, false
	for rank := range out {
		sends = sends || out[rank].bytes > 0
		overwritten = overwritten || overlap(in[rank], src) && (rank != b.rank || in[rank] != out[rank])
	}
	if !sends || !overwritten {
		return out, nil
	}
	spare, err := b.spare(src.bytes)
	if err != nil {
		return nil, err
	}
	s.Copy(spare, src.start, src.bytes)
	moved := make([]extent, len(out))
	for rank, part := range out {
		moved[rank] = extent{spare + (part.start - src.start), part.bytes}
	}
	return moved, nil
}

// exchange sends out[r] to each other rank r, and receives in[r] from it.
func (b *ncclBackend) exchange(s *cuda.Stream, out, in []extent) error {
	transfers := func(parts []extent) (all []nccl.Transfer) {
		for rank, part := range parts {
			if rank != b.rank {
				all = append(all, nccl.Transfer{Peer: rank, Data: part.start, Bytes: part.bytes})
			}
		}
		return all
	}
	return b.comm.Exchange(s, transfers(out), transfers(in))
}

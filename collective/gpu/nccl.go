package gpu

import (
	"fmt"

	"github.com/gorun-hpc/gorun/collective/internal/device"
	"github.com/gorun-hpc/gorun/collective/internal/nccl"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// An ncclCall is a checked collective. Bcast has only dst, and the buffers may share memory as on the host.
type ncclCall struct {
	kind       status.Kind
	op         reduce.Op
	element    reduce.Type
	root       int
	dst, src   nccl.Extent
	dsts, srcs []nccl.Extent // each rank's block, in a call that has counts
}

func extentOf(view []byte) nccl.Extent {
	return nccl.Extent{Start: device.Address(view), Bytes: len(view)}
}

func extentsOf(views [][]byte) (extents []nccl.Extent) {
	for _, view := range views {
		extents = append(extents, extentOf(view))
	}
	return extents
}

// An ncclBackend runs collectives on NCCL, and makes up for the differences between NCCL's rules and gorun's.
type ncclBackend struct {
	comm       *nccl.Comm
	device     *cuda.Device
	stream     *cuda.Stream // of the Comm, and of the reducer
	reducer    *reducer
	rank, size int

	scratchStart cuda.Pointer // see scratch
	scratchBytes int
}

// queue puts a collective on the stream. Its buffers must be ready, and all ranks must have agreed on the call.
func (b *ncclBackend) queue(k *ncclCall) error {
	switch k.kind {
	case status.Bcast:
		return b.comm.Broadcast(k.dst.Start, k.dst.Bytes, k.root)
	case status.Allgather:
		src := k.src.Start
		if overlap(k.dst, k.src) {
			src = k.dst.Start.Add(b.rank * k.src.Bytes)
			b.stream.Copy(src, k.src.Start, k.src.Bytes)
		}
		return b.comm.AllGather(k.dst.Start, src, k.src.Bytes)
	case status.Reduce, status.Allreduce, status.ReduceScatter:
		return b.reduce(k)
	case status.Scatter, status.Scatterv, status.Gather, status.Gatherv, status.Allgatherv, status.Alltoall, status.Alltoallv:
		return b.sendAndReceive(k)
	}
	return fmt.Errorf("the NCCL back end has no %v", k.kind)
}

func overlap(a, b nccl.Extent) bool {
	return a.Bytes > 0 && b.Bytes > 0 && a.Start < b.Start.Add(b.Bytes) && b.Start < a.Start.Add(a.Bytes)
}

// scratch returns temporary device memory, which is valid until it is called again.
func (b *ncclBackend) scratch(bytes int) (cuda.Pointer, error) {
	if bytes > b.scratchBytes {
		bytes = max(bytes, 2*b.scratchBytes)
		memory, err := b.device.Alloc(bytes)
		if err != nil {
			return 0, fmt.Errorf("this call needs spare GPU memory with NCCL: %w", err)
		}
		b.dropScratch()
		b.scratchStart, b.scratchBytes = memory, bytes
	}
	return b.scratchStart, nil
}

// dropScratch gives up the scratch memory, which the call in progress may still be using.
func (b *ncclBackend) dropScratch() {
	if b.scratchBytes > 0 {
		b.device.FreeLater(b.scratchStart)
	}
}

// blocks returns each rank's part of a buffer: the given ones if the call has counts, and otherwise equal ones.
func (b *ncclBackend) blocks(whole nccl.Extent, given []nccl.Extent) []nccl.Extent {
	if given != nil {
		return given
	}
	parts, bytes := make([]nccl.Extent, b.size), whole.Bytes/b.size
	for rank := range parts {
		parts[rank] = nccl.Extent{Start: whole.Start.Add(rank * bytes), Bytes: bytes}
	}
	return parts
}

// sendAndReceive runs the collectives that NCCL lacks, as one group of sends and receives.
func (b *ncclBackend) sendAndReceive(k *ncclCall) error {
	out, in := make([]nccl.Extent, b.size), make([]nccl.Extent, b.size)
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
	out, err := b.copyIfOverwritten(k.src, out, in)
	if err != nil {
		return err
	}
	b.stream.Copy(in[b.rank].Start, out[b.rank].Start, out[b.rank].Bytes)
	return b.comm.Exchange(out, in)
}

// copyIfOverwritten returns the blocks to send. If a receive would overwrite part of src, it first copies src to scratch
// memory, and returns the same blocks of that copy.
func (b *ncclBackend) copyIfOverwritten(src nccl.Extent, out, in []nccl.Extent) ([]nccl.Extent, error) {
	sends, overwritten := false, false
	for rank := range out {
		sends = sends || out[rank].Bytes > 0
		overwritten = overwritten || overlap(in[rank], src) && (rank != b.rank || in[rank] != out[rank])
	}
	if !sends || !overwritten {
		return out, nil
	}
	scratch, err := b.scratch(src.Bytes)
	if err != nil {
		return nil, err
	}
	b.stream.Copy(scratch, src.Start, src.Bytes)
	moved := make([]nccl.Extent, len(out))
	for rank, part := range out {
		moved[rank] = nccl.Extent{Start: scratch + (part.Start - src.Start), Bytes: part.Bytes}
	}
	return moved, nil
}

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
	dst, src   extent
	dsts, srcs []extent // each rank's block, in a call that has counts
}

// An extent is a range of device memory.
type extent struct {
	start cuda.Pointer
	bytes int
}

func extentOf(view []byte) extent { return extent{device.Address(view), len(view)} }

func extentsOf(views [][]byte) (extents []extent) {
	for _, view := range views {
		extents = append(extents, extentOf(view))
	}
	return extents
}

// An ncclBackend runs collectives on NCCL, and makes up for the differences between NCCL's rules and gorun's.
type ncclBackend struct {
	comm       *nccl.Comm
	device     *cuda.Device
	reducer    *reducer
	rank, size int

	scratchStart cuda.Pointer // see scratch
	scratchBytes int
}

// queue puts a collective on a stream. Its buffers must be ready, and all ranks must have agreed on the call.
func (b *ncclBackend) queue(k *ncclCall, s *cuda.Stream) error {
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
		return b.sendAndReceive(s, k)
	}
	return fmt.Errorf("the NCCL back end has no %v", k.kind)
}

func overlap(a, b extent) bool {
	return a.bytes > 0 && b.bytes > 0 && a.start < b.start.Add(b.bytes) && b.start < a.start.Add(a.bytes)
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

// sendAndReceive runs the collectives that NCCL lacks, as one group of sends and receives.
func (b *ncclBackend) sendAndReceive(s *cuda.Stream, k *ncclCall) error {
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
	out, err := b.copyIfOverwritten(s, k.src, out, in)
	if err != nil {
		return err
	}
	s.Copy(in[b.rank].start, out[b.rank].start, out[b.rank].bytes)
	return b.exchange(s, out, in)
}

// copyIfOverwritten returns the blocks to send. If a receive would overwrite part of src, it first copies src to scratch
// memory, and returns the same blocks of that copy.
func (b *ncclBackend) copyIfOverwritten(s *cuda.Stream, src extent, out, in []extent) ([]extent, error) {
	sends, overwritten := false, false
	for rank := range out {
		sends = sends || out[rank].bytes > 0
		overwritten = overwritten || overlap(in[rank], src) && (rank != b.rank || in[rank] != out[rank])
	}
	if !sends || !overwritten {
		return out, nil
	}
	scratch, err := b.scratch(src.bytes)
	if err != nil {
		return nil, err
	}
	s.Copy(scratch, src.start, src.bytes)
	moved := make([]extent, len(out))
	for rank, part := range out {
		moved[rank] = extent{scratch + (part.start - src.start), part.bytes}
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

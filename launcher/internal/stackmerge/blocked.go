package stackmerge

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Even a rank that only waits does a little: PyTorch polls its store, NCCL sends heartbeats, and timers wake threads.
// These are the most that it may do in the few seconds between two inspections.
const (
	idleBytes     = 16 << 10
	idleCPUTicks  = 10
	idleRDMABytes = 64 << 20 // for the whole host, whose file systems may use the same adapters
)

// CannotActOnSignal reports whether a rank has had a signal since an earlier result, and will not handle it unless another rank
// does something. Python runs a handler only on the main thread, between calls, so that thread has been in one call all the time.
// The call must be a wait for other ranks, and nothing in the rank may have done any work. The index is as in WaitsIn.
func (res Result) CannotActOnSignal(index int, earlier Result) bool {
	r, before := res.ranks[index], earlier.ranks[index]
	if !r.seemsBlocked() || !before.seemsBlocked() {
		return false
	}
	return isInMPIBarrier(MainThread(r.Report.Program).Frames) || r.hasIdledSince(before)
}

// SeemsBlocked reports whether this one result allows CannotActOnSignal to hold for a rank.
func (res Result) SeemsBlocked(index int) bool { return res.ranks[index].seemsBlocked() }

func (r *rankStack) seemsBlocked() bool {
	program := r.Report.Program
	main := MainThread(program).Frames
	switch {
	case r.GaveUp || !program.SignalPending || program.Missing != "" || r.mayBeSaving():
		return false
	case slices.ContainsFunc(main, isMPI): // MPI spins alike whether it waits or moves data through shared memory or RDMA.
		return isInMPIBarrier(main)
	case slices.ContainsFunc(program.Threads, func(t stack.Thread) bool { return slices.ContainsFunc(t.Frames, isNCCL) }):
		// NCCL's calls return at once, and the rank waits in whichever later call needs the GPU.
		return r.hasIdleGPUs() && (r.wait.kind != notWaiting || slices.ContainsFunc(main, isCUDA))
	}
	return r.wait.kind > maybeWaiting && r.asleep && (!r.HasGPU || r.hasIdleGPUs())
}

// mayBeSaving reports whether any thread or worker besides the main thread is at work, or could start to work by itself.
func (r *rankStack) mayBeSaving() bool {
	if r.Report.State == string(stack.Uninterruptible) {
		return true
	}
	for i, thread := range r.Report.Program.Threads {
		runs := thread.State != stack.Sleeping && !spinsForGPU(thread)
		if i > 0 && (runs || isWriting(thread) || slices.ContainsFunc(thread.Frames, isPython) && !isService(thread.Frames)) {
			return true
		}
	}
	return slices.ContainsFunc(r.Report.Workers, func(worker stack.Process) bool {
		return worker.Name != "torch_shm_manag" && worker.State != stack.Exiting && !isService(MainThread(worker).Frames)
	})
}

// hasIdleGPUs tells a kernel that waits for a peer from one that computes. Both keep a GPU fully busy, but the first leaves its
// memory alone. So, as far as the driver's whole percents show, does a transfer of a few GB/s, which hasIdledSince must find.
func (r *rankStack) hasIdleGPUs() bool {
	return len(r.Report.GPUs) > 0 && !slices.ContainsFunc(r.Report.GPUs, func(gpu wire.GPULoad) bool { return !gpu.MemoryIdle })
}

// hasIdledSince reports whether the rank has moved no data, and has used the CPU only to spin in a wait for its GPU.
func (r *rankStack) hasIdledSince(before *rankStack) bool {
	now, then := r.Report.Work, before.Report.Work
	// A count that has fallen, as when a connection closes, gives a huge difference.
	if now == nil || then == nil || now.Bytes-then.Bytes > idleBytes || now.RDMABytes-then.RDMABytes > idleRDMABytes {
		return false
	}
	ticks := maps.Clone(now.CPUTicks)
	for _, thread := range r.Report.Program.Threads {
		if spinsForGPU(thread) {
			maps.DeleteFunc(ticks, func(id, _ int) bool { return id == thread.ID || slices.Contains(thread.OtherIDs, id) })
		}
	}
	used := 0
	for id, total := range ticks {
		used += total - then.CPUTicks[id]
	}
	return used <= idleCPUTicks
}

// spinsForGPU reports whether a thread is in CUDA's driver or in NCCL, both of which poll while they wait.
func spinsForGPU(thread stack.Thread) bool {
	return slices.ContainsFunc(thread.Frames, isCUDA) || slices.ContainsFunc(thread.Frames, isNCCL)
}

func isCUDA(f stack.Frame) bool { return strings.HasPrefix(path.Base(f.File), "libcuda.so") }
func isNCCL(f stack.Frame) bool { return strings.HasPrefix(path.Base(f.File), "libnccl.so") }
func isMPI(f stack.Frame) bool {
	return strings.HasPrefix(functionOf(f), "MPI_") || strings.Contains(f.File, "/mpi4py/")
}

// isWriting reports whether a thread is in one of the C library's calls that write, as when a slow file server holds it up.
func isWriting(thread stack.Thread) bool {
	return slices.ContainsFunc(thread.Frames, func(f stack.Frame) bool {
		return strings.HasPrefix(path.Base(f.File), "libc.so") && (strings.Contains(f.Function, "write") || strings.HasSuffix(f.Function, "sync"))
	})
}

// isInMPIBarrier reports whether mpi4py has called MPI_Barrier. That is the one call of MPI that moves no data.
// A barrier that some other library has called may be a brief part of a long call.
func isInMPIBarrier(frames []stack.Frame) bool {
	i := slices.IndexFunc(frames, func(f stack.Frame) bool { return strings.Contains(f.File, "/mpi4py/") })
	return i > 0 && functionOf(frames[i-1]) == "MPI_Barrier"
}

// serviceFiles hold the loops of threads and workers that never save anything: progress bars, the loading of data,
// compilers, and the hook of --trace-collectives.
var serviceFiles = []string{
	"/tqdm/_monitor.py", "/torch/utils/data/_utils/worker.py", "/torch/utils/data/_utils/pin_memory.py", "/multiprocessing/resource_tracker.py",
	"/torch/_inductor/compile_worker/subproc_pool.py", "/site-packages/sitecustomize.py",
}

func isService(frames []stack.Frame) bool {
	return slices.ContainsFunc(frames, func(f stack.Frame) bool {
		feedsQueue := f.Function == "_feed" && strings.HasSuffix(f.File, "/multiprocessing/queues.py")
		return feedsQueue || slices.ContainsFunc(serviceFiles, func(file string) bool { return strings.HasSuffix(f.File, file) })
	})
}

package stackmerge

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// Even a rank that only waits does a little: PyTorch polls its store, NCCL sends heartbeats, and timers wake threads.
// These are the most that it may do in the few seconds between two inspections.
const (
	idleBytes    = 16 << 10
	idleCPUTicks = 10
)

// CannotActOnSignal reports whether a rank has had a signal since an earlier result, and will not handle it within the grace
// unless another rank does something. Python runs a handler only on the main thread, between calls, so that thread has been in one
// call all the time. The index is as in WaitsIn.
//
// Only MPI's barrier and gloo's waits count. A wait for the GPU never does, since nothing outside the process shows which kernel
// it is for. NCCL's status and PyTorch's flight recorder tell that a collective has been launched, but the rank may be waiting for
// a long kernel on another stream. NCCL's timeout, and what PyTorch does when it passes, cannot be read either.
func (res Result) CannotActOnSignal(index int, earlier Result, grace time.Duration) bool {
	r, before := res.ranks[index], earlier.ranks[index]
	if !r.seemsBlocked(grace) || !before.seemsBlocked(grace) {
		return false
	}
	// gloo also sleeps in a wait while a long message is on its way.
	return isInMPIBarrier(MainThread(r.Report.Program).Frames) || r.hasIdledSince(before)
}

// SeemsBlocked reports whether this one result allows CannotActOnSignal to hold for a rank.
func (res Result) SeemsBlocked(index int, grace time.Duration) bool {
	return res.ranks[index].seemsBlocked(grace)
}

func (r *rankStack) seemsBlocked(grace time.Duration) bool {
	program := r.Report.Program
	if r.GaveUp || !program.SignalPending || program.Missing != "" || r.mayBeSaving() {
		return false
	}
	return isInMPIBarrier(MainThread(program).Frames) || r.wait.kind > maybeWaiting && r.waitsInGlooBeyond(grace)
}

// The functions in which the threads of PyTorch and gloo sleep.
var (
	// These wait for a peer until the group's timeout.
	glooPeerWaits = []string{"gloo::transport::tcp::UnboundBuffer::waitRecv", "gloo::transport::tcp::UnboundBuffer::waitSend"}
	// These wait for the result of a collective that one of gloo's worker threads runs.
	resultWaits = []string{"c10d::Work::wait", "c10::ivalue::Future::wait", "c10d::Reducer::finalize_backward"}
)

// glooWorkerLoop is the outermost function of gloo's worker threads, and the one in which they sleep while they have no work.
const glooWorkerLoop = "c10d::ProcessGroupGloo::runLoop"

// waitsInGlooBeyond reports whether the main thread waits for gloo, all that gloo has to do is to wait for peers,
// and none of these waits times out within the grace.
func (r *rankStack) waitsInGlooBeyond(grace time.Duration) (waitsForPeer bool) {
	for i, thread := range r.Report.Program.Threads {
		isMain, function := i == 0, sleepsIn(thread)
		isWorker := slices.ContainsFunc(thread.Frames, func(f stack.Frame) bool { return f.Function == glooWorkerLoop })
		switch {
		case len(thread.Frames) == 0 || thread.Missing != "": // It may be a worker.
			return false
		case !isMain && !isWorker:
		case thread.TimeLeft <= grace:
			return false
		case slices.Contains(glooPeerWaits, function):
			waitsForPeer = true
		case isMain && !slices.Contains(resultWaits, function), isWorker && function != glooWorkerLoop:
			return false
		}
	}
	return waitsForPeer
}

// sleepsIn returns a thread's innermost function outside the libraries of C and C++.
func sleepsIn(thread stack.Thread) string {
	for _, f := range thread.Frames {
		library, _, _ := strings.Cut(path.Base(f.File), ".so")
		library, _, _ = strings.Cut(library, "-") // as in libpthread-2.31.so
		if !slices.Contains([]string{"libc", "libpthread", "libstdc++"}, library) && !strings.HasPrefix(f.Function, "std::") {
			return f.Function
		}
	}
	return ""
}

// mayBeSaving reports whether any thread or worker besides the main thread is at work, or could start to work by itself.
func (r *rankStack) mayBeSaving() bool {
	if r.Report.State == string(stack.Uninterruptible) {
		return true
	}
	for i, thread := range r.Report.Program.Threads {
		runs := thread.State != stack.Sleeping
		if i > 0 && (runs || isWriting(thread) || slices.ContainsFunc(thread.Frames, isPython) && !isService(thread.Frames)) {
			return true
		}
	}
	return slices.ContainsFunc(r.Report.Workers, func(worker stack.Process) bool {
		return worker.Name != "torch_shm_manag" && worker.State != stack.Exiting && !isService(MainThread(worker).Frames)
	})
}

// hasIdledSince reports whether the rank has neither moved data nor computed.
func (r *rankStack) hasIdledSince(before *rankStack) bool {
	now, then := r.Report.Work, before.Report.Work
	// A count that has fallen, as when a connection closes, gives a huge difference.
	if now == nil || then == nil || now.Bytes-then.Bytes > idleBytes {
		return false
	}
	used := 0
	for id, total := range now.CPUTicks {
		used += total - then.CPUTicks[id]
	}
	return used <= idleCPUTicks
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

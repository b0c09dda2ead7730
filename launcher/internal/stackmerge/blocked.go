package stackmerge

import (
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// CannotActOnSignal reports whether a rank has a signal that it will not handle unless another rank does something.
// Python runs a handler only on the main thread, between calls, so that thread must be in a barrier.
// No other thread or worker may be at work either, as it could be saving. The index is as in WaitsIn.
func (res Result) CannotActOnSignal(index int) bool {
	r := res.ranks[index]
	program := r.Report.Program
	if r.GaveUp || !program.SignalPending || program.Missing != "" || !isInMPIBarrier(MainThread(program).Frames) {
		return false
	}
	for _, thread := range program.Threads[1:] {
		if thread.State != stack.Sleeping || slices.ContainsFunc(thread.Frames, isPython) && !isService(thread.Frames) {
			return false
		}
	}
	return !slices.ContainsFunc(r.Report.Workers, func(worker stack.Process) bool {
		return worker.Name != "torch_shm_manag" && worker.State != stack.Exiting && !isService(MainThread(worker).Frames)
	})
}

// isInMPIBarrier reports whether mpi4py has called MPI_Barrier. That is the one wait that cannot end by itself once all
// its ranks are there. Any other call may be moving much data among the surviving ranks, and PyTorch's barrier has a
// time-out and also waits for earlier work. A barrier that some other library has called may be a brief part of a long call.
func isInMPIBarrier(frames []stack.Frame) bool {
	i := slices.IndexFunc(frames, func(f stack.Frame) bool { return strings.Contains(f.File, "/mpi4py/") })
	return i > 0 && functionOf(frames[i-1]) == "MPI_Barrier"
}

// serviceFiles hold the loops of threads and workers that never save anything: progress bars, and the loading of data.
var serviceFiles = []string{
	"/tqdm/_monitor.py", "/torch/utils/data/_utils/worker.py", "/torch/utils/data/_utils/pin_memory.py", "/multiprocessing/resource_tracker.py",
}

func isService(frames []stack.Frame) bool {
	return slices.ContainsFunc(frames, func(f stack.Frame) bool {
		feedsQueue := f.Function == "_feed" && strings.HasSuffix(f.File, "/multiprocessing/queues.py")
		return feedsQueue || slices.ContainsFunc(serviceFiles, func(file string) bool { return strings.HasSuffix(f.File, file) })
	})
}

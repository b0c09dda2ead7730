package stackmerge

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func python(function, file string, line int) stack.Frame {
	return stack.Frame{Language: stack.Python, Function: function, File: file, Line: line}
}

// in returns a rank whose main thread is in these frames, called from a training loop.
func in(state stack.State, line string, frames ...stack.Frame) wire.RankReport {
	main := stack.Thread{ID: 7, State: state, Frames: append(frames, python("train", "/proj/train.py", 20))}
	return wire.RankReport{PID: 7, State: string(state), Line: line, Program: stack.Process{PID: 7, State: state, Threads: []stack.Thread{main}}}
}

var (
	reducing = in(stack.Sleeping, "", python("all_reduce", "/env/site-packages/torch/distributed/distributed_c10d.py", 9))
	loading  = in(stack.Sleeping, "", python("read_shard", "/proj/data.py", 41))
	crunches = in(stack.Running, "", python("crunch", "/proj/model.py", 3))
)

func spinning(line string) wire.RankReport {
	return in(stack.Running, line, python("step", "/proj/step.py", len(line)))
}

// job has eight ranks on a host. All are like most, but for rank 2.
func job(size int, most, odd wire.RankReport) []Rank {
	ranks := make([]Rank, size)
	for i := range ranks {
		ranks[i] = Rank{Number: i, Host: fmt.Sprint("node", i/8), Report: most}
	}
	ranks[2].Report = odd
	return ranks
}

func TestSentence(t *testing.T) {
	onGPUs := job(8, spinning("y = model(x)"), loading)
	for i := range onGPUs {
		onGPUs[i].HasGPU = true
	}
	for want, c := range map[string]struct {
		ranks   []Rank
		culprit int
	}{
		"rank 2 on node0 is in read_shard (data.py:41); ranks 0-1,3-511 wait in all_reduce":      {job(512, reducing, loading), 2},
		"rank 2 on node0 gives no answer; ranks 0-1,3 wait in all_reduce":                        {job(4, reducing, wire.RankReport{}), 2},
		"rank 2 on node0 exited with status 0; ranks 0-1,3 wait in all_reduce":                   {job(4, reducing, wire.RankReport{State: "exited with status 0"}), 2},
		"rank 2 on node0 is in read_shard (data.py:41); ranks 0-1,3-7 wait in step (step.py:12)": {onGPUs, 2},
		"ranks 0-3 wait in all_reduce":                                          {job(4, reducing, reducing), -1},
		"ranks 0-3 are in step (step.py:21)":                                    {job(4, spinning("torch.gather(x, 0, i)"), spinning("torch.gather(x, 0, j)")), -1},
		"ranks 0-1,3 on node0 are in crunch (model.py:3); rank 2 waits in recv": {job(4, crunches, spinning("comm.recv()")), -1},
	} {
		v := Merge(c.ranks)
		if culprit, _ := v.Culprit(); v.Sentence() != want || culprit != c.culprit {
			t.Errorf("got %q and culprit %d, want %q and %d", v.Sentence(), culprit, want, c.culprit)
		}
	}
}

func TestAnyJobFitsOneScreen(t *testing.T) {
	ranks := job(4096, reducing, loading)
	for i := 0; i < len(ranks); i += 2 {
		ranks[i].Report = in(stack.Running, "", slices.Repeat([]stack.Frame{python("f", "/proj/a.py", i), python("g", "/proj/a.py", i)}, 100)...)
	}
	v := Merge(ranks)
	text := v.Sentence() + "\n" + v.Text()
	if strings.Count(text, "\n") > 45 || len(text) > 2000 || !strings.Contains(text, "wait in all_reduce") || !strings.Contains(text, "not shown") {
		t.Errorf("got:\n%s", text)
	}
}

func TestStalls(t *testing.T) {
	woken := reducing
	woken.Wakeups++
	allreduce := spinning("comm.Allreduce(a, b)")
	crunchesOn := in(stack.Running, "", python("crunch", "/proj/model.py", 4))
	calledFrom := func(line int) wire.RankReport {
		return in(stack.Running, "", python("crunch", "/proj/model.py", 3), python("forward", "/proj/model.py", line))
	}
	for name, c := range map[string]struct {
		before, after []Rank
		stalled       bool
	}{
		"a stuck loader":                    {job(4, reducing, loading), job(4, reducing, loading), true},
		"a straggler that never arrives":    {job(4, reducing, loading), job(4, reducing, crunches), true},
		"all asleep in one call":            {job(4, reducing, reducing), job(4, reducing, reducing), true},
		"spinning for a stuck rank":         {job(4, allreduce, loading), job(4, allreduce, loading), true},
		"spinning in different collectives": {job(4, allreduce, spinning("comm.Barrier()")), job(4, allreduce, spinning("comm.Barrier()")), true},
		"waits that end":                    {job(4, reducing, crunches), job(4, woken, crunches), false},
		"spinning for a rank that moves":    {job(4, allreduce, loading), job(4, allreduce, crunches), false},
		"spinning for an endless loop":      {job(4, allreduce, crunches), job(4, allreduce, crunchesOn), true},
		"spinning for a slow step":          {job(4, allreduce, spinning("a = a @ a")), job(4, allreduce, spinning("b = solve(a)")), false},
		"spinning for a rank's next call":   {job(4, allreduce, calledFrom(8)), job(4, allreduce, calledFrom(9)), false},
		"a communicator of any name":        {job(4, spinning("c.bcast(x)"), loading), job(4, spinning("c.bcast(x)"), loading), true},
		"all computing":                     {job(4, crunches, crunches), job(4, crunches, crunches), false},
		"all spinning in one call":          {job(4, allreduce, allreduce), job(4, allreduce, allreduce), false},
		"a stream of messages":              {job(4, spinning("comm.Send(a)"), spinning("comm.Recv(buffer)")), job(4, spinning("comm.Send(a)"), spinning("comm.Recv(buffer)")), false},
		"a master and its workers":          {job(4, crunches, spinning("comm.recv()")), job(4, crunches, spinning("comm.recv()")), false},
	} {
		if after := Merge(c.after); (after.SeemsStalled() && after.NoProgressSince(Merge(c.before), false)) != c.stalled {
			t.Errorf("%s: want stalled to be %v", name, c.stalled)
		}
	}
}

const c10d = "/env/site-packages/torch/distributed/distributed_c10d.py"

// pair returns a job of two ranks with GPUs.
func pair(first, second wire.RankReport) []Rank {
	return []Rank{{Host: "node0", HasGPU: true, Report: first}, {Number: 1, Host: "node1", HasGPU: true, Report: second}}
}

func TestStallsOnGPUs(t *testing.T) {
	changed := func(report wire.RankReport, change func(*wire.RankReport)) wire.RankReport {
		report.Program.Threads = slices.Clone(report.Program.Threads)
		change(&report)
		return report
	}
	woke := func(r *wire.RankReport) { r.Wakeups += 20 }
	wokeOnce := func(r *wire.RankReport) { r.Wakeups++ }
	wrote := func(r *wire.RankReport) { r.Written++ }
	assigned := func(r *wire.RankReport) { r.Program.Threads[0].Variables++ }
	spinsInBarrier, sleepsInBarrier := in(stack.Running, "", python("barrier", c10d, 5)), in(stack.Sleeping, "", python("barrier", c10d, 5))
	backward := in(stack.Sleeping, "", python("backward", "/env/site-packages/torch/_tensor.py", 6))
	item := spinning("total += loss.item()")
	compiling := in(stack.Sleeping, "", python("_compile", "/env/site-packages/torch/_dynamo/convert_frame.py", 7))
	for name, c := range map[string]struct {
		before, after        []Rank
		wroteOutput, stalled bool
	}{
		"fewer batches, under gloo":        {pair(backward, sleepsInBarrier), pair(backward, sleepsInBarrier), false, true},
		"fewer batches, under NCCL":        {pair(item, spinsInBarrier), pair(item, spinsInBarrier), false, true},
		"a barrier that polls":             {pair(item, sleepsInBarrier), pair(item, changed(sleepsInBarrier, woke)), false, true},
		"a stray wake-up":                  {pair(item, spinsInBarrier), pair(changed(item, wokeOnce), spinsInBarrier), false, true},
		"another thread logs":              {pair(item, spinsInBarrier), pair(item, spinsInBarrier), true, true},
		"the main thread logs":             {pair(crunches, reducing), pair(changed(crunches, wrote), reducing), true, false},
		"a rank that works logs":           {pair(crunches, reducing), pair(loading, reducing), true, false},
		"long kernels":                     {pair(item, item), pair(item, item), false, false},
		"uneven steps":                     {pair(item, spinsInBarrier), pair(changed(item, woke), spinsInBarrier), false, false},
		"barriers in a loop":               {pair(sleepsInBarrier, sleepsInBarrier), pair(sleepsInBarrier, changed(sleepsInBarrier, woke)), false, false},
		"evaluation that waits for a GPU":  {pair(item, spinsInBarrier), pair(changed(item, assigned), spinsInBarrier), false, false},
		"evaluation that keeps a CPU busy": {pair(crunches, sleepsInBarrier), pair(changed(crunches, assigned), sleepsInBarrier), false, false},
		"compiling":                        {pair(compiling, reducing), pair(compiling, reducing), false, false},
	} {
		if after := Merge(c.after); (after.SeemsStalled() && after.NoProgressSince(Merge(c.before), c.wroteOutput)) != c.stalled {
			t.Errorf("%s: want stalled to be %v", name, c.stalled)
		}
	}
}

// NCCL's watchdog aborts every rank at once, and none prints a traceback.
func TestRanksThatGaveUpCountWhereTheyStalled(t *testing.T) {
	ranks := pair(spinning("y = model(x)"), in(stack.Running, "", python("barrier", c10d, 5)))
	for i, r := range ranks {
		ranks[i].GaveUp, ranks[i].Stalled, ranks[i].Report = true, &r.Report, wire.RankReport{State: "was killed"}
	}
	res := Merge(ranks)
	if culprit, _ := res.Culprit(); culprit != 1 || !strings.HasPrefix(res.Sentence(), "rank 1 on node1 gave up waiting in barrier, called from train") {
		t.Errorf("got culprit %d and %q", culprit, res.Sentence())
	}
}

func TestSample(t *testing.T) {
	var sample Sample
	for _, most := range []wire.RankReport{reducing, reducing, reducing, crunches} {
		sample.Add(Merge(job(512, most, loading)))
	}
	want := "rank 2 on node0 never waited in 4 inspections, being mostly in read_shard (data.py:41); ranks 0-1,3-511 waited 75% of the time"
	if sample.Sentence() != want || strings.Count(sample.Table(), "\n") != 3 {
		t.Errorf("got:\n%s\n%s", sample.Sentence(), sample.Table())
	}
	for range 2 {
		sample.Add(Merge(job(512, reducing, reducing)))
	}
	if got := sample.Sentence(); !strings.HasPrefix(got, "rank 2 on node0 waited in only 33% of 6 inspections") {
		t.Errorf("got %q", got)
	}
}

func TestOnlyABarrierOfMPIIsCertainToBlockASignal(t *testing.T) {
	native := func(function, file string) stack.Frame {
		return stack.Frame{Language: stack.Native, Function: function, File: file}
	}
	mpi4py, barrier := native("", "/env/mpi4py/MPI.so"), native("PMPI_Barrier", "/lib/libmpi.so")
	for name, c := range map[string]struct {
		report  wire.RankReport
		other   stack.State // of a thread that runs no Python
		blocked bool
	}{
		"a barrier":               {in(stack.Running, "comm.Barrier()", barrier, mpi4py), stack.Sleeping, true},
		"beside a thread at work": {in(stack.Running, "comm.Barrier()", barrier, mpi4py), stack.Running, false},
		"a barrier of a solver":   {in(stack.Running, "solve()", barrier, native("KSPSolve", "/lib/libpetsc.so")), stack.Sleeping, false},
		"a write of a checkpoint": {in(stack.Running, "f.Write_all(x)", native("PMPI_File_write_all", "/lib/libmpi.so"), mpi4py), stack.Sleeping, false},
		"a transfer":              {in(stack.Running, "comm.Send(x, 2)", native("PMPI_Send", "/lib/libmpi.so"), mpi4py), stack.Sleeping, false},
	} {
		program := &c.report.Program
		program.SignalPending, program.Threads = true, append(program.Threads, stack.Thread{ID: 8, State: c.other})
		c.report.Work = &wire.Work{}
		res := Merge([]Rank{{Report: c.report}})
		if got := res.CannotActOnSignal(0, res, time.Minute); got != c.blocked {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestPyTorchIsBlockedOnlyInAWaitOfGlooThatOutlastsTheGrace(t *testing.T) {
	const main, busy, idle, other = 0, 1, 2, 3 // the threads
	const grace = time.Minute
	asleepIn := func(functions ...string) []stack.Frame {
		frames := []stack.Frame{{Function: "pthread_cond_wait", File: "/lib/libc.so.6"}}
		for _, function := range functions {
			frames = append(frames, stack.Frame{Function: function, File: "/lib/libtorch_cpu.so"})
		}
		return frames
	}
	const receive, loop = "gloo::transport::tcp::UnboundBuffer::waitRecv", "c10d::ProcessGroupGloo::runLoop"
	reducesIn := func(function string) []stack.Frame {
		return append(asleepIn(function), MainThread(reducing.Program).Frames...)
	}
	report := func() wire.RankReport {
		r := in(stack.Sleeping, "")
		r.Work, r.Program.SignalPending = &wire.Work{Bytes: 1 << 30, CPUTicks: map[int]int{busy: 500}}, true
		r.Program.Threads = []stack.Thread{
			main:  {ID: 7, State: stack.Sleeping, TimeLeft: stack.NoTimeout, Frames: reducesIn("c10d::Work::wait")},
			busy:  {ID: 8, State: stack.Sleeping, TimeLeft: 2 * grace, Frames: asleepIn(receive, loop)},
			idle:  {ID: 9, State: stack.Sleeping, TimeLeft: stack.NoTimeout, Frames: asleepIn(loop)},
			other: {ID: 10, State: stack.Sleeping, Frames: asleepIn("uv_run")},
		}
		return r
	}
	moveTo := func(thread int, frames []stack.Frame) func(*wire.RankReport) {
		return func(r *wire.RankReport) { r.Program.Threads[thread].Frames = frames }
	}
	for name, c := range map[string]struct {
		change  func(*wire.RankReport)
		blocked bool
	}{
		"nothing":                    {func(*wire.RankReport) {}, true},
		"heartbeats":                 {func(r *wire.RankReport) { r.Work.Bytes += 500; r.Work.CPUTicks[busy]++ }, true},
		"a receive":                  {moveTo(main, reducesIn(receive)), true},
		"the group's timeout":        {func(r *wire.RankReport) { r.Program.Threads[busy].TimeLeft = grace / 2 }, false},
		"the caller's timeout":       {func(r *wire.RankReport) { r.Program.Threads[main].TimeLeft = grace / 2 }, false},
		"an unknown timeout":         {func(r *wire.RankReport) { r.Program.Threads[busy].TimeLeft = 0 }, false},
		"a wait for the GPU":         {moveTo(main, reducesIn("cuStreamSynchronize")), false},
		"a worker waits for the GPU": {moveTo(idle, asleepIn("cuStreamSynchronize", loop)), false},
		"a wait for the store":       {moveTo(main, reducesIn("c10d::TCPStore::doWait")), false},
		"another backend":            {moveTo(busy, asleepIn(loop)), false},
		"a thread without a stack":   {moveTo(idle, nil), false},
		"a transfer":                 {func(r *wire.RankReport) { r.Work.Bytes += 1 << 20 }, false},
		"a closed connection":        {func(r *wire.RankReport) { r.Work.Bytes-- }, false},
		"a thread computes":          {func(r *wire.RankReport) { r.Work.CPUTicks[busy] += 50 }, false},
		"unknown work":               {func(r *wire.RankReport) { r.Work = nil }, false},
		"the handler runs":           {func(r *wire.RankReport) { r.Program.SignalPending = false }, false},
		"a wait for a disk":          {func(r *wire.RankReport) { r.State = string(stack.Uninterruptible) }, false},
		"a slow write":               {moveTo(other, []stack.Frame{{Function: "fsync", File: "/lib/libc.so.6"}}), false},
		"a thread of Python":         {moveTo(other, MainThread(loading.Program).Frames), false},
		"some other call":            {moveTo(main, MainThread(loading.Program).Frames), false},
	} {
		later := report()
		c.change(&later)
		if got := Merge([]Rank{{Report: later}}).CannotActOnSignal(0, Merge([]Rank{{Report: report()}}), grace); got != c.blocked {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

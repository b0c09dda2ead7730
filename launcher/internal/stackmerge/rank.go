package stackmerge

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Rank is what an inspection found out about one rank.
type Rank struct {
	Number   int
	Host     string
	HasGPU   bool
	Report   wire.RankReport // zero if its host did not answer
	GaveUp   bool            // it has failed because a peer did not respond, so its present stack does not matter
	Diverged bool            // the records of its collectives show that it made a wrong call
	// Stalled is its report from when the job was found stalled, if the job has not moved since.
	Stalled *wire.RankReport
}

// A condition says whether a rank has a stack that shows what it is doing, and if not, why.
type condition int

const (
	hasStack condition = iota
	noStack            // it is alive, but its stack could not be read
	gaveUp             // see Rank.GaveUp; nothing shows where it had waited
	exited
	noAnswer // its host gave no answer
	stopped  // by a signal
)

// A rankStack is a Rank with the results of analysing its stack.
type rankStack struct {
	Rank
	condition condition
	frames    []stack.Frame // of the main thread, without those inside its wait
	wait      wait
	line      string // the text of the innermost Python line in frames, if known
	asleep    bool
	delegate  *delegate // nil unless the main thread waits for one
	key       string    // ranks with equal keys are merged into one group
}

// A delegate is another thread or process of a rank, for which the main thread waits.
type delegate struct {
	title     string
	variables uint32
	frames    []stack.Frame
}

// analyse works out where one rank is, and whether it waits there.
func (cache waitCache) analyse(rank Rank) *rankStack {
	report := rank.Report
	if rank.GaveUp {
		report = rank.beforeGivingUp()
	}
	main := MainThread(report.Program)
	r := &rankStack{Rank: rank, line: report.Line, asleep: main.State == stack.Sleeping}
	r.frames, r.wait = cache.cutAtWait(VisibleFrames(main.Frames))
	// The source line names a wait better than a native frame does, and may show one that no frame shows.
	if report.Line != "" && (r.wait.kind == notWaiting || r.frames[0].Language == stack.Native) {
		if w := findWait(lineRules(), "", report.Line); w.kind != notWaiting {
			r.wait = wait{call: w.call, kind: max(w.kind, r.wait.kind)}
			if w.kind > maybeWaiting { // mpi4py's collectives of objects make different MPI calls on different ranks.
				r.frames = fromPython(r.frames)
			}
		}
	}
	switch {
	case rank.GaveUp && len(r.frames) == 0:
		r.condition = gaveUp
	case rank.GaveUp && r.wait.kind == notWaiting:
		frame, _ := innermostUserFrame(r.frames)
		r.wait = wait{kind: maybeWaiting, call: frame.Function}
	case rank.GaveUp: // It counts as still waiting where it did.
	case report.State == "":
		r.condition = noAnswer
	case report.Program.State == stack.Stopped || report.Program.PID == 0 && report.State == string(stack.Stopped):
		r.condition = stopped
	case report.PID == 0 && report.State != "starting":
		r.condition = exited
	case len(r.frames) == 0:
		r.condition = noStack
	}
	// The reason for missing frames tells ranks apart only if they have no usable stack.
	if r.condition != hasStack {
		r.wait, r.key = wait{}, r.missingReason()
	} else if r.wait.kind == notWaiting {
		r.delegate = findDelegate(report, main)
	}
	r.key += fmt.Sprint(r.condition, r.Diverged, r.wait.call, keyOf(r.frames))
	if r.delegate != nil {
		r.key += keyOf(r.delegate.frames)
	}
	return r
}

// beforeGivingUp returns a report that shows where the rank waited until it gave up, if anything does. A traceback is
// the second choice, because a rank runs on for a moment once NCCL has been aborted.
func (rank Rank) beforeGivingUp() wire.RankReport {
	if rank.Stalled != nil {
		return *rank.Stalled
	}
	main := stack.Thread{ID: 1, Frames: rank.Report.Traceback}
	return wire.RankReport{Program: stack.Process{Threads: []stack.Thread{main}}}
}

// fromPython drops the native frames that the innermost Python frame has called. A stack without Python stays whole.
func fromPython(frames []stack.Frame) []stack.Frame {
	return frames[max(slices.IndexFunc(frames, isPython), 0):]
}

// keyOf returns a string that is equal for equal stacks. It ignores the native calls under a Python line, because they change
// from one moment to the next.
func keyOf(frames []stack.Frame) string {
	var key strings.Builder
	for _, f := range fromPython(frames) {
		fmt.Fprintln(&key, f.Function, path.Base(f.File), f.Line)
	}
	return key.String()
}

func (r *rankStack) missingReason() string {
	switch {
	case r.condition == exited:
		return r.Report.State
	case r.GaveUp:
		return ""
	}
	return cmp.Or(r.Report.Program.Missing, MainThread(r.Report.Program).Missing)
}

// handoffFiles are the files of Python's standard library in which a thread waits for another thread or for a worker process.
var handoffFiles = []string{"threading.py", "queue.py", "queues.py", "selectors.py", "connection.py", "popen_fork.py"}

func waitsForHandoff(frames []stack.Frame) bool {
	i := slices.IndexFunc(frames, isPython)
	return i >= 0 && !isUserCode(frames[i]) && slices.Contains(handoffFiles, path.Base(frames[i].File))
}

// findDelegate returns the busy worker that the main thread waits for, such as a data loader, or the thread that holds the GIL
// while the main thread needs it. It returns nil if there is neither.
func findDelegate(report wire.RankReport, main stack.Thread) *delegate {
	waitsForWorker := waitsForHandoff(main.Frames)
	for _, worker := range report.Workers {
		thread := MainThread(worker)
		if frames := sinceFork(thread.Frames); waitsForWorker && runsUserCode(frames) {
			return &delegate{title: fmt.Sprintf("worker process %d", worker.PID), frames: frames, variables: thread.Variables}
		}
	}
	for _, thread := range report.Program.Threads {
		if thread.ID != main.ID && thread.ID != 0 && (waitsForWorker || thread.HoldsGIL && main.State != stack.Running) && runsUserCode(thread.Frames) {
			return &delegate{title: fmt.Sprintf("thread %d", thread.ID), frames: thread.Frames, variables: thread.Variables}
		}
	}
	return nil
}

func runsUserCode(frames []stack.Frame) bool {
	return !waitsForHandoff(frames) && slices.ContainsFunc(frames, func(f stack.Frame) bool { return isPython(f) && isUserCode(f) })
}

// sinceFork drops the frames that a multiprocessing worker has inherited from its parent.
func sinceFork(frames []stack.Frame) []stack.Frame {
	if i := slices.IndexFunc(frames, func(f stack.Frame) bool { return f.Function == "_bootstrap" }); i >= 0 {
		return frames[:i]
	}
	return frames
}

// mainFrame returns the one frame that best says where the rank is. If it has a delegate, the frame is the delegate's.
func (r *rankStack) mainFrame() (stack.Frame, bool) {
	if r.delegate != nil {
		return innermostUserFrame(r.delegate.frames)
	}
	return innermostUserFrame(r.frames)
}

// describe returns the words that follow the name of one rank or several, such as "waits in all_reduce". With withCaller, a
// wait also says where it was called from.
func (r *rankStack) describe(several, withCaller bool) string {
	verb := func(one, more string) string {
		if several {
			return more
		}
		return one
	}
	frame, hasFrame := r.mainFrame()
	at := ""
	if hasFrame {
		at = " in " + describeBriefly(frame)
	}
	waits := verb("waits", "wait")
	if r.GaveUp {
		waits = "gave up waiting"
	}
	switch {
	case r.condition == gaveUp:
		return "gave up waiting"
	case r.condition == exited:
		return r.Report.State
	case r.condition == noAnswer:
		return verb("gives", "give") + " no answer"
	case r.condition == stopped:
		return verb("is", "are") + " stopped" + at
	case r.condition == noStack || !hasFrame:
		return verb("is ", "are ") + r.Report.State + ", with no stack"
	case r.wait.kind != notWaiting && withCaller && isUserCode(frame):
		return waits + " in " + r.wait.call + ", called from " + describeBriefly(frame)
	case r.wait.kind != notWaiting:
		return waits + " in " + r.wait.call
	case r.delegate != nil && !several:
		return "is" + at + ", in its " + r.delegate.title
	}
	return verb("is", "are") + at
}

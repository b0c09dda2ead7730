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

// A Rank is what a look found of one.
type Rank struct {
	Number int
	Host   string
	HasGPU bool
	Report wire.RankReport // zero if its host did not answer
	GaveUp bool            // it has failed for want of a peer, whatever it does since
}

// A condition is what can be said of a rank before its frames are read.
type condition int

const (
	hasStack condition = iota
	noStack            // it has no stack
	gaveUp
	exited
	noAnswer // its host gave no answer
	stopped  // by a signal
)

// A rankStack is where a rank is.
type rankStack struct {
	Rank
	condition condition
	frames    []stack.Frame // of the main thread, as far as they matter
	wait      wait
	asleep    bool
	delegate  *delegate // what the main thread waits for within the rank
	key       string    // equal for ranks that are in the same place
}

// A delegate is another thread or process of a rank.
type delegate struct {
	title  string
	frames []stack.Frame
}

func (known waitCache) analyse(r Rank) *rankStack {
	main := MainThread(r.Report.Program)
	p := &rankStack{Rank: r, asleep: main.State == stack.Sleeping}
	p.frames, p.wait = known.cutAtWait(VisibleFrames(main.Frames))
	if r.Report.Line != "" && (p.wait.kind == notWaiting || p.frames[0].Language == stack.Native) {
		if w := waitOfLine(r.Report.Line); w.kind != notWaiting {
			p.wait = wait{call: w.call, kind: max(w.kind, p.wait.kind)}
			if w.kind > maybeWaiting { // mpi4py's collectives of objects are made of different calls on each rank
				p.frames = p.frames[max(slices.IndexFunc(p.frames, isPython), 0):]
			}
		}
	}
	switch {
	case r.GaveUp:
		p.condition, p.frames = gaveUp, nil
	case r.Report.State == "":
		p.condition = noAnswer
	case r.Report.Program.State == stack.Stopped || r.Report.Program.PID == 0 && r.Report.State == string(stack.Stopped):
		p.condition = stopped
	case r.Report.PID == 0 && r.Report.State != "starting":
		p.condition = exited
	case len(p.frames) == 0:
		p.condition = noStack
	}
	if p.condition != hasStack {
		p.wait = wait{}
	}
	if p.condition == hasStack && p.wait.kind == notWaiting {
		p.delegate = findDelegate(r.Report, main)
	}
	p.key = fmt.Sprint(p.condition, p.wait.call, keyOf(p.frames))
	if p.condition != hasStack { // Ranks with the same frames are in the same place, even if one's inner frames could not be read.
		p.key += p.missingReason()
	}
	if p.delegate != nil {
		p.key += keyOf(p.delegate.frames)
	}
	return p
}

// keyOf leaves out the native calls of a Python line, which differ from one moment to the next.
func keyOf(frames []stack.Frame) string {
	var key strings.Builder
	for _, f := range frames[max(slices.IndexFunc(frames, isPython), 0):] {
		fmt.Fprintln(&key, f.Function, path.Base(f.File), f.Line)
	}
	return key.String()
}

func (p *rankStack) missingReason() string {
	switch p.condition {
	case exited:
		return p.Report.State
	case gaveUp:
		return ""
	}
	return cmp.Or(p.Report.Program.Missing, MainThread(p.Report.Program).Missing)
}

// In these files of Python's own library a thread waits for another, or for a worker process.
var handoffFiles = []string{"threading.py", "queue.py", "queues.py", "selectors.py", "connection.py", "popen_fork.py"}

func waitsForHandoff(frames []stack.Frame) bool {
	i := slices.IndexFunc(frames, isPython)
	return i >= 0 && !isUserCode(frames[i]) && slices.Contains(handoffFiles, path.Base(frames[i].File))
}

// findDelegate finds the busy worker of a main thread that waits for one, as for a data loader, or the thread that keeps it from the GIL.
func findDelegate(report wire.RankReport, main stack.Thread) *delegate {
	handsOver := waitsForHandoff(main.Frames)
	for _, worker := range report.Workers {
		if frames := sinceFork(MainThread(worker).Frames); handsOver && runsUserCode(frames) {
			return &delegate{title: fmt.Sprintf("worker process %d", worker.PID), frames: frames}
		}
	}
	for _, thread := range report.Program.Threads {
		if thread.ID != main.ID && thread.ID != 0 && (handsOver || thread.HoldsGIL && main.State != stack.Running) && runsUserCode(thread.Frames) {
			return &delegate{title: fmt.Sprintf("thread %d", thread.ID), frames: thread.Frames}
		}
	}
	return nil
}

func runsUserCode(frames []stack.Frame) bool {
	return !waitsForHandoff(frames) && slices.ContainsFunc(frames, func(f stack.Frame) bool { return isPython(f) && isUserCode(f) })
}

// sinceFork drops the frames that a worker process has from its parent.
func sinceFork(frames []stack.Frame) []stack.Frame {
	if i := slices.IndexFunc(frames, func(f stack.Frame) bool { return f.Function == "_bootstrap" }); i >= 0 {
		return frames[:i]
	}
	return frames
}

// mainFrame returns the frame of the program's own at which the rank is, if it has frames.
func (p *rankStack) mainFrame() (stack.Frame, bool) {
	if p.delegate != nil {
		return innermostUserFrame(p.delegate.frames)
	}
	return innermostUserFrame(p.frames)
}

// describe continues the name of one rank or several. A wait says where it was called from only if asked.
func (p *rankStack) describe(several, withCaller bool) string {
	verb := func(one, more string) string {
		if several {
			return more
		}
		return one
	}
	frame, placed := p.mainFrame()
	at := ""
	if placed {
		at = " in " + describeBriefly(frame)
	}
	switch {
	case p.condition == gaveUp:
		return "gave up waiting"
	case p.condition == exited:
		return p.Report.State
	case p.condition == noAnswer:
		return verb("gives", "give") + " no answer"
	case p.condition == stopped:
		return verb("is", "are") + " stopped" + at
	case p.condition == noStack || !placed:
		return verb("is ", "are ") + p.Report.State + ", with no stack"
	case p.wait.kind != notWaiting && withCaller && isUserCode(frame):
		return verb("waits", "wait") + " in " + p.wait.call + ", called from " + describeBriefly(frame)
	case p.wait.kind != notWaiting:
		return verb("waits", "wait") + " in " + p.wait.call
	case p.delegate != nil && !several:
		return "is" + at + ", in its " + p.delegate.title
	}
	return verb("is", "are") + at
}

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

// A standing is what can be said of a rank before its frames are read.
type standing int

const (
	seen    standing = iota
	unknown          // it has no stack
	gaveUp
	exited
	silent  // its host gave no answer
	stopped // by a signal
)

// A place is where a rank is.
type place struct {
	Rank
	standing standing
	frames   []stack.Frame // of the main thread, as far as they matter
	wait     wait
	asleep   bool
	helper   *helper // what the main thread waits for within the rank
	key      string  // equal for ranks that are in the same place
}

// A helper is another thread or process of a rank.
type helper struct {
	title  string
	frames []stack.Frame
}

func (known recogniser) locate(r Rank) *place {
	main := MainThread(r.Report.Program)
	p := &place{Rank: r, asleep: main.State == stack.Sleeping}
	p.frames, p.wait = known.cut(Visible(main.Frames))
	if r.Report.Line != "" && (p.wait.kind == working || p.frames[0].Language == stack.Native) {
		if w := waitOfLine(r.Report.Line); w.kind != working {
			p.wait = wait{call: w.call, kind: max(w.kind, p.wait.kind)}
			if w.kind > perhaps { // mpi4py's collectives of objects are made of different calls on each rank
				p.frames = p.frames[max(slices.IndexFunc(p.frames, isPython), 0):]
			}
		}
	}
	switch {
	case r.GaveUp:
		p.standing, p.frames = gaveUp, nil
	case r.Report.State == "":
		p.standing = silent
	case r.Report.Program.State == stack.Stopped || r.Report.Program.PID == 0 && r.Report.State == string(stack.Stopped):
		p.standing = stopped
	case r.Report.PID == 0 && r.Report.State != "starting":
		p.standing = exited
	case len(p.frames) == 0:
		p.standing = unknown
	}
	if p.standing != seen {
		p.wait = wait{}
	}
	if p.standing == seen && p.wait.kind == working {
		p.helper = findHelper(r.Report, main)
	}
	p.key = fmt.Sprint(p.standing, p.wait.call, keyOf(p.frames))
	if p.standing != seen { // Ranks with the same frames are in the same place, even if one's inner frames could not be read.
		p.key += p.missing()
	}
	if p.helper != nil {
		p.key += keyOf(p.helper.frames)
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

func (p *place) missing() string {
	switch p.standing {
	case exited:
		return p.Report.State
	case gaveUp:
		return ""
	}
	return cmp.Or(p.Report.Program.Missing, MainThread(p.Report.Program).Missing)
}

// In these files of Python's own library a thread waits for another, or for a worker process.
var handovers = []string{"threading.py", "queue.py", "queues.py", "selectors.py", "connection.py", "popen_fork.py"}

func isHandingOver(frames []stack.Frame) bool {
	i := slices.IndexFunc(frames, isPython)
	return i >= 0 && !isOwn(frames[i]) && slices.Contains(handovers, path.Base(frames[i].File))
}

// findHelper finds the busy worker of a main thread that waits for one, as for a data loader, or the thread that keeps it from the GIL.
func findHelper(report wire.RankReport, main stack.Thread) *helper {
	handsOver := isHandingOver(main.Frames)
	for _, worker := range report.Workers {
		if frames := sinceFork(MainThread(worker).Frames); handsOver && isBusy(frames) {
			return &helper{title: fmt.Sprintf("worker process %d", worker.PID), frames: frames}
		}
	}
	for _, thread := range report.Program.Threads {
		if thread.ID != main.ID && thread.ID != 0 && (handsOver || thread.HoldsGIL && main.State != stack.Running) && isBusy(thread.Frames) {
			return &helper{title: fmt.Sprintf("thread %d", thread.ID), frames: thread.Frames}
		}
	}
	return nil
}

func isBusy(frames []stack.Frame) bool {
	return !isHandingOver(frames) && slices.ContainsFunc(frames, func(f stack.Frame) bool { return isPython(f) && isOwn(f) })
}

// sinceFork drops the frames that a worker process has from its parent.
func sinceFork(frames []stack.Frame) []stack.Frame {
	if i := slices.IndexFunc(frames, func(f stack.Frame) bool { return f.Function == "_bootstrap" }); i >= 0 {
		return frames[:i]
	}
	return frames
}

// site returns the frame of the program's own at which the rank is, if it has frames.
func (p *place) site() (stack.Frame, bool) {
	if p.helper != nil {
		return innermostOwn(p.helper.frames)
	}
	return innermostOwn(p.frames)
}

// doing continues the name of one rank or several. A wait says where it was called from only if asked.
func (p *place) doing(several, withCaller bool) string {
	verb := func(one, more string) string {
		if several {
			return more
		}
		return one
	}
	frame, placed := p.site()
	at := ""
	if placed {
		at = " in " + brief(frame)
	}
	switch {
	case p.standing == gaveUp:
		return "gave up waiting"
	case p.standing == exited:
		return p.Report.State
	case p.standing == silent:
		return verb("gives", "give") + " no answer"
	case p.standing == stopped:
		return verb("is", "are") + " stopped" + at
	case p.standing == unknown || !placed:
		return verb("is ", "are ") + p.Report.State + ", with no stack"
	case p.wait.kind != working && withCaller && isOwn(frame):
		return verb("waits", "wait") + " in " + p.wait.call + ", called from " + brief(frame)
	case p.wait.kind != working:
		return verb("waits", "wait") + " in " + p.wait.call
	case p.helper != nil && !several:
		return "is" + at + ", in its " + p.helper.title
	}
	return verb("is", "are") + at
}

// Package cleanenv notices a rank whose work is done by a program that a wrapper has started without the rank's variables.
// Such a program runs as a job of one rank or takes any GPU, and then ends with status 0.
//
// Three things make a rank suspect: a Watcher sees such a process, a program on gorun's Go library reports that it runs
// alone, or the rank's scripts start an MPI program in that way. The program may only be a tool that runs beside the real
// work, so a rank is cleared for good once it joins the job, or a process of it that has the variables loads one of the
// libraries. A suspect rank fails when the program has run for toolTime, or when it exits within forgetTime of the program.
// Start at Watcher.Start.
package cleanenv

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
)

const (
	// toolTime is how long a program without the variables may run before it is taken for the rank's work.
	toolTime = 10 * time.Second
	// forgetTime is how long a rank must go on after such a program for that not to have been its work.
	forgetTime = time.Minute
	// The pauses between looks start at shortestPause, and grow by a quarter up to longestPause. Both are longer by as
	// much again for every ranksPerPause ranks, as a look takes time for each.
	shortestPause = 100 * time.Millisecond
	longestPause  = 5 * time.Second
	ranksPerPause = 16
)

// A Rank is one of the host's ranks, and what is known against it.
type Rank struct {
	Needs     environ.Libraries // those that would go wrong in this rank without its variables
	Command   code.Command
	Scripted  code.CleanStart // what its scripts show
	PID       func() int      // of its first process, or 0
	HasJoined func() bool
	Fail      func(text string) // ends the job; the text continues "rank 3 on node1 "

	mu        sync.Mutex
	isCleared bool
	alone     proctree.Process // the latest Go program that has reported itself
	complaint string           // about the latest program that was found, which may have ended
	lastFound time.Time        // when that was
	since     time.Time        // when the looks began to find one; zero if the last did not
}

// suspect records a complaint. The caller holds r.mu, unless the rank has yet to start.
func (r *Rank) suspect(complaint string) { r.complaint, r.lastFound = complaint, jobclock.Now() }

// A Watcher looks at a step's ranks until all are cleared.
type Watcher struct {
	ranks    []*Rank
	listener *net.UnixListener // nil unless Go programs are to report themselves
	closed   chan struct{}
}

// NewWatcher must be called before the ranks start.
func NewWatcher(ranks []*Rank) *Watcher {
	w := &Watcher{ranks: ranks, closed: make(chan struct{})}
	for _, r := range ranks {
		if r.Scripted.Libraries&r.Needs&environ.MPI != 0 { // it may be too quick for a look, unlike PyTorch or CUDA
			r.suspect("never joined the job: " + r.Scripted.Describe())
		}
	}
	if slices.ContainsFunc(ranks, func(r *Rank) bool { return r.Needs&environ.MPI != 0 }) {
		// The name can be taken only from another PID namespace, or on purpose. That must not stop the job.
		w.listener, _ = net.ListenUnix("unix", &net.UnixAddr{Name: bootstrap.AloneAddress(os.Getpid())})
	}
	return w
}

// Start begins the watching, once every rank's PID is known.
func (w *Watcher) Start() {
	if w.listener != nil {
		go w.acceptReports()
	}
	go w.watch()
}

// Close ends the watching.
func (w *Watcher) Close() {
	close(w.closed)
	if w.listener != nil {
		_ = w.listener.Close()
	}
}

func (w *Watcher) watch() {
	scale := time.Duration(1 + len(w.ranks)/ranksPerPause)
	open := slices.Clone(w.ranks)
	for pause := shortestPause; len(open) > 0; pause = min(pause+pause/4, longestPause) {
		select {
		case <-w.closed:
			return
		case <-time.After(scale * pause):
		}
		open = slices.DeleteFunc(open, func(r *Rank) bool { return r.PID() == 0 || r.HasJoined() || r.look() })
	}
}

// acceptReports notes each program that connects. The program waits until its connection is closed.
func (w *Watcher) acceptReports() {
	for {
		conn, err := w.listener.AcceptUnix()
		if err != nil {
			_ = w.listener.Close() // so that no program waits in vain
			return
		}
		if peer, err := bootstrap.Peer(conn); err == nil {
			w.noteAlone(int(peer.Pid))
		}
		_ = conn.Close()
	}
}

func (w *Watcher) noteAlone(pid int) {
	program, exists := proctree.Read(pid)
	for p := program; exists; p, exists = proctree.Read(p.Parent) {
		if i := slices.IndexFunc(w.ranks, func(r *Rank) bool { return r.PID() == p.PID }); i >= 0 {
			r := w.ranks[i]
			r.mu.Lock()
			r.alone = program
			r.suspect(complaint(program.Name, environ.MPI))
			r.mu.Unlock()
			return
		}
	}
}

func complaint(program string, libraries environ.Libraries) string {
	return fmt.Sprintf("started %q without the rank's variables, and such a program %s; %s", program, libraries.Harm(), environ.CleanEnvRemedy)
}

// look examines the rank's processes, and reports whether there is no need to do so again.
func (r *Rank) look() (isDone bool) {
	first, isAlive := proctree.Read(r.PID())
	if !isAlive {
		return false
	}
	found, isAtWork := "", false
	for _, p := range append(proctree.ScanBelow(first.PID).Below(first.PID), first) {
		program, served, lost := r.examine(p)
		isAtWork = isAtWork || served != 0
		if lost&r.Needs != 0 {
			found = complaint(program, lost&r.Needs)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case isAtWork:
		r.isCleared = true
		return true
	case found != "":
		r.suspect(found)
	case r.alone.Alive():
		r.lastFound = jobclock.Now()
	default:
		r.since = time.Time{}
		if jobclock.Since(r.lastFound) >= forgetTime {
			r.complaint = ""
		}
		return false
	}
	if r.since.IsZero() {
		r.since = jobclock.Now()
	}
	if jobclock.Since(r.since) < toolTime || r.HasJoined() {
		return false
	}
	r.Fail(r.complaint)
	return true
}

// examine returns the libraries that a process has loaded and has a variable for, and those that it uses without one.
func (r *Rank) examine(p proctree.Process) (program string, served, lost environ.Libraries) {
	if p.Name == "sudo" || p.Name == "docker" || p.Name == "podman" {
		program, lost = r.examineCommand(p.CommandWords())
		return program, 0, lost
	}
	if code.IsHostTool([]string{p.Name}) { // nvidia-smi loads CUDA's driver
		return "", 0, 0
	}
	// A process seems to have no variables while it starts another program, and while it exits. So they are read twice.
	before := servedIn(p)
	files := p.MappedFiles()
	loaded, used := environ.LibrariesInFiles(files), environ.LibrariesInUse(files)
	if used&^before == 0 {
		return p.Name, loaded & before, 0
	}
	given := before | servedIn(p)
	if proctree.Dying(p.PID) {
		return "", 0, 0
	}
	served, lost = loaded&given, used&^given
	if lost&r.Needs&environ.MPI != 0 {
		served &^= environ.CUDA // on the right GPU, it is still a job of one rank
	}
	return p.Name, served, lost
}

// examineCommand judges by its command a wrapper whose program cannot be looked at, as it belongs to another user or is
// started by a daemon. A container counts only if it is given every GPU, since nothing else tells it from a tool.
func (r *Rank) examineCommand(args []string) (program string, lost environ.Libraries) {
	command := r.Command
	command.Args, command.Staged = args, nil
	start := command.CleanStart(r.Needs)
	if start.Program != "" {
		return start.Program, start.Libraries
	}
	line := strings.Join(args, "=")
	if strings.Contains(line, "--gpus=all") || strings.Contains(line, "nvidia.com/gpu=all") {
		return start.Wrapper, start.Libraries & environ.CUDA
	}
	return "", 0
}

// servedIn returns the libraries for which a process was given a variable, or may have been.
func servedIn(p proctree.Process) environ.Libraries {
	names, isKnown := p.VariableNames()
	return environ.LibrariesServed(func(name string) bool { return !isKnown || slices.Contains(names, name) })
}

// Exited fails a rank that has exited with status 0, if it is suspect.
func (r *Rank) Exited() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.complaint != "" && !r.isCleared && !r.HasJoined() {
		r.Fail(r.complaint)
	}
}

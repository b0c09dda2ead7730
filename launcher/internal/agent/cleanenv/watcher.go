// Package cleanenv notices a rank that starts a program without the rank's variables, as through env -i or sudo.
// Such a program runs as a job of one rank or takes any GPU, and then ends with status 0.
//
// Three things make a rank suspect: a Watcher sees such a process, a program on gorun's Go library reports that it runs
// alone, or the rank's scripts start a program in that way. The program may only be a tool that runs beside the real
// work, so a rank is cleared for good once it joins the job. Start at Watcher.Start.
package cleanenv

import (
	"net"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/tcptable"
)

// The pause between looks grows by a quarter each time, so a program is seen if it runs for a quarter as long as its
// rank has before it. All pauses are longer by as much again for every ranksPerPause ranks, as a look takes time for each.
const (
	firstPauseForMPI = 4 * time.Millisecond   // a small MPI program takes a few times as long
	firstPause       = 100 * time.Millisecond // PyTorch and CUDA take longer than this to start
	longestPause     = 5 * time.Second
	ranksPerPause    = 16
)

// A Watcher looks at a step's ranks until each has exited or joined the job.
type Watcher struct {
	ranks    []*Rank
	port     int               // where PyTorch's or JAX's ranks meet, or 0
	needsMPI bool              // any of the ranks does
	listener *net.UnixListener // nil unless Go programs are to report themselves
	haveMet  atomic.Bool
	closed   chan struct{}
}

// NewWatcher must be called before the ranks start. port is where PyTorch's or JAX's ranks meet, or 0.
func NewWatcher(ranks []*Rank, port int) *Watcher {
	w := &Watcher{ranks: ranks, port: port, closed: make(chan struct{})}
	for _, r := range ranks {
		r.ranksHaveMet = w.ranksHaveMet
		w.needsMPI = w.needsMPI || r.Needs&environ.MPI != 0
		if r.Scripted.Program != "" && r.Scripted.Libraries&r.Needs != 0 { // it may be too brief for a look
			r.suspect("did not join the job: " + r.Scripted.Describe())
		}
	}
	if w.needsMPI {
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
	scale, pause := time.Duration(1+len(w.ranks)/ranksPerPause), firstPause
	if w.needsMPI {
		pause = firstPauseForMPI
	}
	for open := slices.Clone(w.ranks); ; pause = min(pause+pause/4, longestPause) {
		select {
		case <-w.closed:
			return
		case <-time.After(scale * pause):
		}
		open = slices.DeleteFunc(open, func(r *Rank) bool { return r.PID() == 0 || r.HasJoined() })
		if len(open) == 0 || pause >= firstPause && w.ranksHaveMet() {
			return
		}
		tree := proctree.Scan()
		for _, r := range open {
			r.look(tree)
		}
	}
}

// ranksHaveMet reports whether any process of this host has connected to the port where the ranks meet. It does not
// matter whose connection that is, since a rank that stays away makes the others fail.
func (w *Watcher) ranksHaveMet() bool {
	isToPort := func(s tcptable.Socket) bool { return int(s.Remote.Port()) == w.port }
	if w.port != 0 && !w.haveMet.Load() && slices.ContainsFunc(tcptable.Sockets(), isToPort) {
		w.haveMet.Store(true)
	}
	return w.haveMet.Load()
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
		if i := slices.IndexFunc(w.ranks, func(r *Rank) bool { return p.BelongsTo(r.PID()) }); i >= 0 {
			w.ranks[i].note(sighting{pid: pid, program: program.Name, lost: environ.MPI})
			return
		}
	}
}

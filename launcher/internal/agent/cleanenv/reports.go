package cleanenv

import (
	"net"
	"os"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
)

// reports is the process's one socket for Go programs that run alone. Its address comes from the agent's process id,
// so the tasks of a sweep that run at the same time must share it.
var reports reportSocket

// A reportSocket tells watchers of each program that connects to it. It listens while it has any watchers.
type reportSocket struct {
	mu       sync.Mutex
	watchers []*Watcher
	listener *net.UnixListener
}

func (s *reportSocket) add(w *Watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = append(s.watchers, w)
	if s.listener != nil {
		return
	}
	// The name can be taken only from another PID namespace, or on purpose. That must not stop the job.
	if listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: bootstrap.AloneAddress(os.Getpid())}); err == nil {
		s.listener = listener
		go s.accept(listener)
	}
}

func (s *reportSocket) remove(w *Watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers = slices.DeleteFunc(s.watchers, func(other *Watcher) bool { return other == w })
	if len(s.watchers) == 0 && s.listener != nil {
		_ = s.listener.Close()
		s.listener = nil
	}
}

// accept notes each program that connects. The program waits until its connection is closed.
func (s *reportSocket) accept(listener *net.UnixListener) {
	defer listener.Close() // so that no program waits in vain
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			return
		}
		if peer, err := bootstrap.Peer(conn); err == nil {
			s.tellWatchers(int(peer.Pid))
		}
		_ = conn.Close()
	}
}

func (s *reportSocket) tellWatchers(pid int) {
	s.mu.Lock()
	watchers := slices.Clone(s.watchers)
	s.mu.Unlock()
	for _, w := range watchers {
		w.noteAlone(pid)
	}
}

package agent

import (
	"sync"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
)

// A suspension stops the job's processes, and keeps more from starting. It must not stop a child
// between fork and exec: the thread that forked would wait for it, and the Go runtime for that thread.
type suspension struct {
	mu      sync.RWMutex  // read-locked for a spawn
	resumed chan struct{} // nil unless suspended
}

func (s *suspension) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed == nil {
		s.resumed = make(chan struct{})
	}
	proctree.Signal(syscall.SIGSTOP)
}

func (s *suspension) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed != nil {
		close(s.resumed)
		s.resumed = nil
	}
	proctree.Signal(syscall.SIGCONT)
}

func (s *suspension) holds() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.resumed != nil
}

// outside calls spawn once the job is not suspended, unless stopped is closed first.
func (s *suspension) outside(stopped <-chan struct{}, spawn func()) {
	s.mu.RLock()
	for s.resumed != nil && !isClosed(stopped) {
		resumed := s.resumed
		s.mu.RUnlock()
		select {
		case <-resumed:
		case <-stopped:
		}
		s.mu.RLock()
	}
	defer s.mu.RUnlock()
	if !isClosed(stopped) {
		spawn()
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

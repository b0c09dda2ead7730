package agent

import (
	"sync"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
)

// A suspension stops the job's processes, and keeps more from starting. It must not stop a child
// between fork and exec: the thread that forked would wait for it, and the Go runtime for that thread.
type suspension struct {
	mu      sync.RWMutex  // read-locked while a rank is forked
	resumed chan struct{} // nil unless suspended
	count   int           // how often it has begun
}

func (s *suspension) begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed == nil {
		s.resumed = make(chan struct{})
	}
	s.count++
	jobclock.Pause()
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
	jobclock.Resume()
}

// number distinguishes this suspension from earlier ones.
func (s *suspension) number() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.count
}

// awaitEnd returns once the job is not suspended, or stopped is closed.
func (s *suspension) awaitEnd(stopped <-chan struct{}) { s.whenRunning(stopped, func() {}) }

func (s *suspension) isActive() bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.resumed != nil
}

// whenRunning waits until the job is not suspended, and calls fork before it can be suspended again. If stopped is
// closed first, it does not call fork.
func (s *suspension) whenRunning(stopped <-chan struct{}, fork func()) {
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
		fork()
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

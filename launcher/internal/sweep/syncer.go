package sweep

import (
	"cmp"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"
)

// syncInterval is the pause after a sync. The lines that are written meanwhile share the next one.
const syncInterval = 500 * time.Millisecond

// A syncer writes the journal to the disk on a goroutine of its own, so that no task waits for that.
type syncer struct {
	sync      func() error
	requested chan struct{}
	closing   chan struct{}
	ended     chan struct{}
	failure   atomic.Pointer[error] // the first; the kernel reports a failed write only once
}

func startSyncer(sync func() error) *syncer {
	s := &syncer{sync: sync, requested: make(chan struct{}, 1), closing: make(chan struct{}), ended: make(chan struct{})}
	go s.run()
	return s
}

func (s *syncer) run() {
	defer close(s.ended)
	for range s.requested {
		if err := s.sync(); err != nil {
			s.failure.CompareAndSwap(nil, &err)
		}
		select {
		case <-time.After(syncInterval):
		case <-s.closing:
			return
		}
	}
}

// request asks for a sync, and does not wait for it. It returns the error of an earlier one.
func (s *syncer) request() error {
	select {
	case s.requested <- struct{}{}:
	default:
	}
	return s.err()
}

func (s *syncer) err() error {
	if failure := s.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// close syncs for the last time, and waits for that.
func (s *syncer) close() error {
	close(s.closing)
	close(s.requested)
	<-s.ended
	return cmp.Or(s.err(), s.sync())
}

// syncNames makes a new directory and the names in it outlast a power cut. Some file systems cannot, and then do without.
func syncNames(dir string) {
	for _, path := range []string{dir, filepath.Dir(dir)} {
		if file, err := os.Open(path); err == nil {
			_, _ = file.Sync(), file.Close()
		}
	}
}

package ucx

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// While an endpoint waits for its peer to answer, UCX's descriptor is always readable, so a rank cannot sleep on it. It
// sleeps on a timer instead, for a fraction of the time since anything last happened.
const (
	backoffDivisor = 8
	minBackoff     = 50 * time.Microsecond
	maxBackoff     = 20 * time.Millisecond
)

// A sleeper keeps an epoll descriptor that is readable when TCP or the UCX worker needs attention.
type sleeper struct {
	poller, timer  int
	watchingWorker bool // the poller has the worker's descriptor
	armed          bool // arm has been called, and the worker has done nothing since
	quietSince     time.Time
}

func (s *sleeper) open(tcpFD int) error {
	var pollerErr, timerErr error
	s.poller, pollerErr = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	s.timer, timerErr = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	err := errors.Join(pollerErr, timerErr)
	if err == nil {
		err = errors.Join(s.control(unix.EPOLL_CTL_ADD, tcpFD), s.control(unix.EPOLL_CTL_ADD, s.timer))
	}
	if err != nil {
		return fmt.Errorf("creating a poller: %w", err)
	}
	return nil
}

func (s *sleeper) control(operation, fd int) error {
	return unix.EpollCtl(s.poller, operation, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
}

func (s *sleeper) watchWorker(w *worker, watch bool) {
	if watch == s.watchingWorker {
		return
	}
	operation := unix.EPOLL_CTL_DEL
	if watch {
		operation = unix.EPOLL_CTL_ADD
	}
	s.watchingWorker = watch
	_ = s.control(operation, int(w.events)) // if this fails, a sleeping rank still wakes by its own timer
}

// arm must be called before each sleep.
func (s *sleeper) arm(w *worker, connecting bool) {
	if !s.armed {
		s.armed, s.quietSince = true, time.Now()
	}
	s.watchWorker(w, !connecting)
	switch {
	case connecting:
		s.setTimer(min(max(time.Since(s.quietSince)/backoffDivisor, minBackoff), maxBackoff))
	case w.arm():
		s.setTimer(0)
	default:
		s.stayAwake(w)
	}
}

// stayAwake makes the next sleep end at once. It is called when UCX has made progress, which may concern a connection that
// the caller has already checked.
func (s *sleeper) stayAwake(w *worker) {
	if s.armed {
		s.armed = false
		s.watchWorker(w, false) // otherwise the kernel would notify the poller of every packet
		s.setTimer(time.Nanosecond)
	}
}

// setTimer replaces any earlier setting. Zero turns the timer off.
func (s *sleeper) setTimer(after time.Duration) {
	_ = unix.TimerfdSettime(s.timer, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(after))}, nil) // fails only for bad arguments
}

func (s *sleeper) close() { _, _ = unix.Close(s.poller), unix.Close(s.timer) }

package ucx

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// While an endpoint waits for its peer to answer, UCX's descriptor is always readable. A rank then naps instead,
// for a share of the time for which nothing has happened.
const (
	napShare    = 8
	shortestNap = 50 * time.Microsecond
	longestNap  = 20 * time.Millisecond
)

// A sleep keeps a descriptor that is readable when the lines or the worker need attention.
type sleep struct {
	poller, alarm int
	heeding       bool // the poller has the worker's descriptor
	armed         bool // and the worker has done nothing since
	quietSince    time.Time
}

func (s *sleep) open(lines int) error {
	var pollerErr, alarmErr error
	s.poller, pollerErr = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	s.alarm, alarmErr = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	err := errors.Join(pollerErr, alarmErr)
	if err == nil {
		err = errors.Join(s.control(unix.EPOLL_CTL_ADD, lines), s.control(unix.EPOLL_CTL_ADD, s.alarm))
	}
	if err != nil {
		return fmt.Errorf("creating a poller: %w", err)
	}
	return nil
}

func (s *sleep) control(operation, fd int) error {
	return unix.EpollCtl(s.poller, operation, fd, &unix.EpollEvent{Events: unix.EPOLLIN})
}

func (s *sleep) heed(w *worker, heed bool) {
	if heed == s.heeding {
		return
	}
	operation := unix.EPOLL_CTL_DEL
	if heed {
		operation = unix.EPOLL_CTL_ADD
	}
	s.heeding = heed
	_ = s.control(operation, int(w.events)) // at worst, a sleeper wakes by its own timer
}

// arm comes before each sleep.
func (s *sleep) arm(w *worker, connecting bool) {
	if !s.armed {
		s.armed, s.quietSince = true, time.Now()
	}
	s.heed(w, !connecting)
	switch {
	case connecting:
		s.setAlarm(min(max(time.Since(s.quietSince)/napShare, shortestNap), longestNap))
	case w.arm():
		s.setAlarm(0)
	default:
		s.stir(w)
	}
}

// stir keeps the rank awake once UCX has worked, as that may have been for a connection that the caller has passed already.
func (s *sleep) stir(w *worker) {
	if s.armed {
		s.armed = false
		s.heed(w, false) // or the kernel would tell the poller of every packet
		s.setAlarm(time.Nanosecond)
	}
}

// setAlarm silences any earlier one. 0 is never.
func (s *sleep) setAlarm(after time.Duration) {
	_ = unix.TimerfdSettime(s.alarm, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(after))}, nil) // fails only for bad arguments
}

func (s *sleep) close() { _, _ = unix.Close(s.poller), unix.Close(s.alarm) }

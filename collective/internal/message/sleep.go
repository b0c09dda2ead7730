package message

import (
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/status"
)

// firstTick is how soon a request that nobody waits for is moved along. The interval grows while nothing moves.
const firstTick = time.Millisecond

// A sleeper parks waiting goroutines. One goroutine of its own waits in Go's poller for the doorbell and,
// only while somebody sleeps, for the sockets: otherwise every message would wake a thread.
type sleeper struct {
	cond    sync.Cond
	poller  *os.File
	fd      int
	stopped chan struct{}
	timer   *time.Timer

	armed      int    // waits that are about to sleep, or do
	count      int    // those that do
	rouses     uint64 // counts wake-ups
	unattended int    // requests that the program has started and not yet seen finish
	ticking    bool
	interval   time.Duration
}

const (
	fromDoorbell = iota
	fromNetwork
)

func (e *Engine) startSleeper() (err error) {
	s := &e.sleep
	if s.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("creating a poller: %w", err)
	}
	err = unix.SetNonblock(s.fd, true) // which makes os.File use Go's poller
	if err == nil {
		err = unix.EpollCtl(s.fd, unix.EPOLL_CTL_ADD, e.segment.Doorbell(), &unix.EpollEvent{Events: unix.EPOLLIN, Fd: fromDoorbell})
	}
	if err == nil && e.network != nil {
		err = unix.EpollCtl(s.fd, unix.EPOLL_CTL_ADD, e.network.Watch(), &unix.EpollEvent{Events: unix.EPOLLONESHOT, Fd: fromNetwork})
	}
	if err != nil {
		_ = unix.Close(s.fd)
		return fmt.Errorf("setting up a poller: %w", err)
	}
	s.poller, s.stopped = os.NewFile(uintptr(s.fd), "poller"), make(chan struct{})
	s.timer = time.AfterFunc(time.Hour, e.tick)
	s.timer.Stop()
	go e.listenForWakes()
	return nil
}

func (e *Engine) listenForWakes() {
	defer close(e.sleep.stopped)
	raw, err := e.sleep.poller.SyscallConn()
	if err != nil {
		return
	}
	var events [2]unix.EpollEvent
	_ = raw.Read(func(fd uintptr) bool { // until the poller is closed
		for {
			n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&events)), uintptr(len(events)), 0, 0, 0)
			if errno != 0 || n == 0 {
				return false
			}
			for _, event := range events[:n] {
				if event.Fd == fromDoorbell {
					e.segment.Silence()
				}
			}
			e.rouse()
		}
	})
}

func (e *Engine) stopSleeper() {
	if s := &e.sleep; s.poller != nil {
		s.timer.Stop()
		_ = s.poller.Close()
		<-s.stopped
	}
}

// rouse makes every sleeping wait look again.
func (e *Engine) rouse() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sleep.rouses++
	e.sleep.cond.Broadcast()
}

func (e *Engine) arm() {
	e.sleep.armed++
	e.segment.SetAsleep(true)
	if e.network != nil {
		event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: fromNetwork}
		_ = unix.EpollCtl(e.sleep.fd, unix.EPOLL_CTL_MOD, e.network.Watch(), &event) // at worst, the timer wakes the sleeper
	}
}

func (e *Engine) disarm() {
	if e.sleep.armed--; e.sleep.armed == 0 {
		e.segment.SetAsleep(false)
	}
}

func (e *Engine) doze() {
	s := &e.sleep
	e.schedule(status.LookInterval)
	s.count++
	s.cond.Wait()
	s.count--
}

func (e *Engine) schedule(interval time.Duration) {
	if s := &e.sleep; !s.ticking || interval < s.interval {
		s.ticking, s.interval = true, interval
		s.timer.Reset(interval)
	}
}

// Unattended counts a request that the program has walked away from (1), or has seen finish (-1).
// While there are any, a timer keeps them moving.
func (e *Engine) Unattended(delta int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.sleep.unattended += delta; delta > 0 {
		e.schedule(firstTick)
	}
}

func (e *Engine) tick() {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := &e.sleep
	s.ticking = false
	s.rouses++
	s.cond.Broadcast()
	if s.unattended == 0 || e.unfinished.Load() == 0 || e.failed() {
		return
	}
	before := e.moves
	if e.progress(); e.moves != before {
		e.schedule(firstTick / 8)
	} else {
		e.schedule(min(2*s.interval, status.LookInterval/4))
	}
}

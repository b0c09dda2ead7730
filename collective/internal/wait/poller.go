package wait

import (
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective/internal/liveness"
)

func init() { liveness.IgnoreFunction((*poller).listen) }

// A source is something that can wake a poller.
type source int32

const (
	fromDoorbell source = iota
	fromNetwork
	fromAlarm
	sources
)

// A poller is a goroutine that waits for the rank's doorbell, an alarm and the network. It watches the network only
// when asked, because otherwise every message would wake a thread. The alarm is a timerfd and not a Go timer, because
// package liveness takes any Go timer to be the program's.
type poller struct {
	file      *os.File
	fd, alarm int
	stopped   chan struct{}
}

// newPoller returns a poller whose listen the caller must start. network is -1 if there is none.
func newPoller(doorbell, network int) (*poller, error) {
	p := &poller{stopped: make(chan struct{})}
	var err error
	if p.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, fmt.Errorf("creating a poller: %w", err)
	}
	p.alarm, err = unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_CLOEXEC|unix.TFD_NONBLOCK)
	if err == nil {
		err = unix.SetNonblock(p.fd, true) // which makes os.File use Go's poller
	}
	events := [sources]uint32{fromDoorbell: unix.EPOLLIN, fromNetwork: unix.EPOLLONESHOT, fromAlarm: unix.EPOLLIN}
	for from, fd := range [sources]int{fromDoorbell: doorbell, fromNetwork: network, fromAlarm: p.alarm} {
		if err == nil && fd >= 0 {
			err = unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events[from], Fd: int32(from)})
		}
	}
	if err != nil {
		_, _ = unix.Close(p.fd), unix.Close(p.alarm)
		return nil, fmt.Errorf("setting up a poller: %w", err)
	}
	p.file = os.NewFile(uintptr(p.fd), "poller")
	return p, nil
}

// listen calls handle for each event until close.
func (p *poller) listen(handle func(source)) {
	defer close(p.stopped)
	raw, err := p.file.SyscallConn()
	if err != nil {
		return
	}
	var events [sources]unix.EpollEvent
	var expiries uint64
	_ = raw.Read(func(fd uintptr) bool { // until the file is closed
		for {
			n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&events)), uintptr(len(events)), 0, 0, 0)
			if errno != 0 || n == 0 {
				return false
			}
			for _, event := range events[:n] {
				if source(event.Fd) == fromAlarm {
					_, _, _ = unix.RawSyscall(unix.SYS_READ, uintptr(p.alarm), uintptr(unsafe.Pointer(&expiries)), 8)
				}
				handle(source(event.Fd))
			}
		}
	})
}

// watchNetwork asks for one event when the network's descriptor is readable.
func (p *poller) watchNetwork(network int) {
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT, Fd: int32(fromNetwork)}
	_ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_MOD, network, &event) // at worst, the alarm wakes the sleeper
}

// setAlarm makes the alarm go off once, and cancels any earlier setting.
func (p *poller) setAlarm(after time.Duration) {
	_ = unix.TimerfdSettime(p.alarm, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(after))}, nil) // fails only for bad arguments
}

func (p *poller) close() {
	_ = p.file.Close()
	<-p.stopped
	_ = unix.Close(p.alarm)
}

package tcp

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// The kernels of two hosts answer each other whatever their ranks do: compute, stop, or leave a window full.
// So a connection is silent only if this kernel has asked more than once, and has heard nothing for Config.Silence.

const (
	// probesPerSilence is how often an idle connection is probed within Config.Silence, if that leaves a second between.
	probesPerSilence = 16
	// mostProbes is the most that the kernel will send before it gives up by itself.
	mostProbes = 127
)

// keepAlive has the kernel probe an idle socket, and end a handshake that goes unanswered.
func (n *Network) keepAlive(socket net.Conn) {
	if n.config.Silence <= 0 {
		return
	}
	apart := max(n.config.Silence/probesPerSilence, time.Second)
	stream := socket.(*net.TCPConn)
	_ = stream.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: apart, Interval: apart, Count: mostProbes}) // it works without
	control(stream, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(n.config.Silence.Milliseconds()))
	})
}

// leaveToCheck lifts keepAlive's limit, which would also end a connection whose window stays full.
func leaveToCheck(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 0) }

// Check implements transport.Network.
func (n *Network) Check() {
	silence := n.config.Silence
	if silence <= 0 || time.Since(n.checked) < silence/(4*probesPerSilence) {
		return
	}
	n.checked = time.Now()
	n.each(func(c *conn) {
		if c.fault != nil {
			return
		}
		if info, err := unix.GetsockoptTCPInfo(c.fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			c.fault = silent(info, silence)
		}
		// A stream matters only while it has data to deliver.
		c.out.streams.each(func(s *stream) {
			if backlog(s.fd) > 0 {
				c.checkStream(s)
			}
		})
		if c.in.left > 0 {
			c.checkStream(c.in.current)
		}
	})
}

func silent(info *unix.TCPInfo, silence time.Duration) error {
	if max(info.Retransmits, info.Probes) < 2 || time.Duration(min(info.Last_ack_recv, info.Last_data_recv))*time.Millisecond < silence {
		return nil
	}
	return status.WithKind(unix.ETIMEDOUT, fmt.Sprintf("nothing has come back on it for %v, the --heartbeat-timeout", silence))
}

func (c *conn) checkStream(s *stream) {
	info, err := unix.GetsockoptTCPInfo(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || c.fault != nil {
		return
	}
	if info.State == unix.BPF_TCP_CLOSE && s != c.in.current { // which its reader will find out
		c.fault = s.blame(unix.ECONNRESET)
	} else if cause := silent(info, c.network.config.Silence); cause != nil {
		c.fault = s.blame(cause)
	}
}

// backlog returns the bytes that a socket has taken and the other host has not acknowledged.
func backlog(fd int) int { return queued(fd, unix.SIOCOUTQ) }

func queued(fd int, question uintptr) int {
	var bytes int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), question, uintptr(unsafe.Pointer(&bytes)))
	return int(bytes)
}

// unacknowledged reports whether the other host lacks some of what was sent.
func (c *conn) unacknowledged() bool {
	lacks := backlog(c.fd) > c.finishing
	c.out.streams.each(func(s *stream) { lacks = lacks || backlog(s.fd) > 0 })
	return lacks
}

// breakOff ends a connection that the peer did not close.
func (c *conn) breakOff(cause error) {
	text := fmt.Sprintf("the connection between them broke (%v); if both are still running, check the network and firewalls between their hosts", cause)
	if errors.Is(cause, errOnLink) {
		text += ", or leave it out with --iface"
	}
	if c.unacknowledged() {
		cause = errors.Join(transport.ErrUndelivered, cause)
	}
	c.fail(status.WithKind(cause, text))
}

// hungUp ends a connection that the peer has closed. If it has taken nothing from one that this end dialled, it may have
// dropped the socket during the handshake, which is as good as a refusal.
func (c *conn) hungUp() {
	if c.dialled && !c.hasRead && (!c.hasWritten || c.unacknowledged()) {
		c.fail(status.WithKind(errors.Join(transport.ErrUndelivered, unix.ECONNREFUSED),
			"it closed their connection unused; if it is still running, check its limit on descriptors (ulimit -n) and firewalls"))
	} else {
		c.fail(transport.ErrHungUp)
	}
}

// descriptorRemedy returns "" unless err comes of running out.
func descriptorRemedy(err error) string {
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		return "; the first of these ranks has run out of descriptors: close files, or raise the hard limit (ulimit -Hn)"
	}
	return ""
}

// A listener that cannot accept tries again after a pause. Once it has waited so often for a descriptor, it frees one.
const (
	starvedPause = 20 * time.Millisecond
	starvedTries = 50
)

// findDescriptor turns a stranger away or, failing that, gives up the spare. A rank that calls can then prove itself,
// and be named when there turns out to be no descriptor to keep its socket in.
func (n *Network) findDescriptor(tries int) {
	switch {
	case tries > starvedTries:
		_ = n.spare.Swap(nil).Close()
	case tries > starvedTries/2 && n.connecting.Load() == 0:
		n.dismissVisitors(0)
	}
}

// called reports whether a connection waits to be accepted. Accept fails for want of a descriptor even if none does.
func called(listener *net.TCPListener) (waiting bool) {
	control(listener, func(fd int) {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		waiting = ready > 0
	})
	return waiting
}

// control does nothing with a socket that is closed.
func control(socket syscall.Conn, use func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

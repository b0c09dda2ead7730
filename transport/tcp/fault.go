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

// The kernels of two hosts answer each other even while their ranks compute, are stopped, or do not read. So a connection
// counts as dead only if this kernel has probed or retransmitted more than once, and has had no answer for Config.Silence.

const (
	// probesPerSilence is how often an idle connection is probed within Config.Silence. Probes are at least a second apart.
	probesPerSilence = 16
	// maxProbes is the largest number of unanswered probes that the kernel can be told to allow.
	maxProbes = 127
)

// keepAlive has the kernel probe an idle socket, and end a handshake that goes unanswered.
func (n *Network) keepAlive(socket net.Conn) {
	if n.config.Silence <= 0 {
		return
	}
	apart := max(n.config.Silence/probesPerSilence, time.Second)
	stream := socket.(*net.TCPConn)
	_ = stream.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: apart, Interval: apart, Count: maxProbes}) // the connection works without probes
	control(stream, func(fd int) {
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(n.config.Silence.Milliseconds()))
	})
}

// clearUserTimeout removes the time limit that keepAlive sets for the handshake. It would also end a healthy connection
// whose receiver does not read for a while. From here on, Check detects silence.
func clearUserTimeout(fd int) { _ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 0) }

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
			c.fault = silenceError(info, silence)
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

func silenceError(info *unix.TCPInfo, silence time.Duration) error {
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
	if info.State == unix.BPF_TCP_CLOSE && s != c.in.current { // a stream that is being read reports this by itself
		c.fault = s.wrapError(unix.ECONNRESET)
	} else if cause := silenceError(info, c.network.config.Silence); cause != nil {
		c.fault = s.wrapError(cause)
	}
}

// backlog returns the bytes that a socket has taken and the other host has not acknowledged.
func backlog(fd int) int { return queuedBytes(fd, unix.SIOCOUTQ) }

func queuedBytes(fd int, request uintptr) int {
	var bytes int32
	_, _, _ = unix.RawSyscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&bytes)))
	return int(bytes)
}

// unacknowledged reports whether the other host has yet to acknowledge some of what was sent.
func (c *conn) unacknowledged() bool {
	lacks := backlog(c.fd) > c.finBytes
	c.out.streams.each(func(s *stream) { lacks = lacks || backlog(s.fd) > 0 })
	return lacks
}

// failBroken ends a connection that broke without the peer closing it.
func (c *conn) failBroken(cause error) {
	text := fmt.Sprintf("the connection between them broke (%v); if both are still running, check the network and firewalls between their hosts", cause)
	if errors.Is(cause, errOnLink) {
		text += ", or leave it out with --iface"
	}
	if c.unacknowledged() {
		cause = errors.Join(transport.ErrUndelivered, cause)
	}
	c.fail(status.WithKind(cause, text))
}

// failClosed ends a connection that the peer has closed. If this end dialled and the peer never used the connection, the
// peer may have dropped the socket during the handshake, so that is reported as a refusal.
func (c *conn) failClosed() {
	if c.dialled && !c.hasRead && (!c.hasWritten || c.unacknowledged()) {
		c.fail(status.WithKind(errors.Join(transport.ErrUndelivered, unix.ECONNREFUSED),
			"it closed their connection unused; if it is still running, check its limit on descriptors (ulimit -n) and firewalls"))
	} else {
		c.fail(transport.ErrHungUp)
	}
}

// descriptorRemedy returns advice to append to a message if err says that descriptors have run out, and otherwise "".
func descriptorRemedy(err error) string {
	if errors.Is(err, unix.EMFILE) || errors.Is(err, unix.ENFILE) {
		return "; the first of these ranks has run out of descriptors: close files, or raise the hard limit (ulimit -Hn)"
	}
	return ""
}

// A listener whose accept fails tries again after acceptRetryDelay. After acceptRetries failures it closes its spare file.
const (
	acceptRetryDelay = 20 * time.Millisecond
	acceptRetries    = 50
)

// freeDescriptor makes room for an accept that keeps failing: first by closing an unauthenticated socket, and later by
// closing the spare file. The dialling rank can then finish its handshake, so that the error about descriptors can name it.
func (n *Network) freeDescriptor(tries int) {
	switch {
	case tries > acceptRetries:
		_ = n.spareFile.Swap(nil).Close()
	case tries > acceptRetries/2 && n.connecting.Load() == 0:
		n.dropOldestUnauthenticated(0)
	}
}

// hasPendingConnection reports whether a connection waits to be accepted. Without a free descriptor, Accept fails even if
// none does.
func hasPendingConnection(listener *net.TCPListener) (waiting bool) {
	control(listener, func(fd int) {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		waiting = ready > 0
	})
	return waiting
}

// control calls use with the socket's descriptor, unless the socket is closed.
func control(socket syscall.Conn, use func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

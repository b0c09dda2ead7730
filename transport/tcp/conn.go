package tcp

import (
	"context"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/internal/racesync"
)

const (
	headerBytes = int(unsafe.Sizeof(transport.Header{}))
	// coalesceLimit is the size up to which copying a frame together is cheaper than a vectored write.
	coalesceLimit = 2 << 10
	// readAhead lets one system call fetch a header and a small payload. Larger ones go straight to their buffer.
	readAhead = 16<<10 + 2*headerBytes
)

// A connectResult is a connected socket, or the reason why connecting failed.
type connectResult struct {
	fd  int
	err error
}

// A conn is the connection to one peer. It implements transport.Conn.
type conn struct {
	network *Network
	peer    int

	// These are shared with the goroutines that make the connection.
	chosen        atomic.Bool // the lower rank of the pair has picked a socket
	result        atomic.Pointer[connectResult]
	connectCtx    context.Context // is cancelled once result is set
	cancelConnect context.CancelFunc

	fd                  int // -1 until connected, and again after an error
	err                 error
	fault               error // found by a write or by Check, and kept for the reader
	dialled             bool
	hasRead, hasWritten bool
	readable            bool   // as far as the last Poll and read know
	full                bool   // the last Send ran out of room
	events              uint32 // the epoll events for which fd is watched
	reads               int    // since the rank last slept
	finBytes            int    // 1 after Shutdown, for the FIN, whose acknowledgement is not awaited
	buffer              []byte
	unread              []byte // part of buffer

	out striper
	in  cursor
}

// isOpen reports whether the connection has a socket. It first picks up the result of connecting, if that has just arrived.
func (c *conn) isOpen() bool {
	if c.fd < 0 && c.err == nil {
		if result := c.result.Load(); result != nil {
			c.err = result.err
			if c.err == nil {
				c.fd, c.buffer = result.fd, make([]byte, readAhead)
			}
			c.readable = true
		}
	}
	return c.fd >= 0
}

func (c *conn) fail(err error) {
	// A child between fork and exec shares the socket, and would keep it in the poller.
	_ = unix.EpollCtl(c.network.poller, unix.EPOLL_CTL_DEL, c.fd, nil)
	_ = unix.Close(c.fd)
	c.fd, c.err = -1, err
	c.closeStreams()
}

func (c *conn) watchFor(events uint32) {
	if events != c.events {
		c.events = events
		event := unix.EpollEvent{Events: events, Fd: int32(c.peer)}
		_ = unix.EpollCtl(c.network.poller, unix.EPOLL_CTL_MOD, c.fd, &event) // if this fails, a sleeping rank still wakes by its timer
	}
}

// watchAll watches only the sockets that the connection is waiting for. Data on any other would keep the rank from
// sleeping.
func (c *conn) watchAll() {
	var events uint32
	if c.in.left == 0 {
		events = unix.EPOLLIN
	} else {
		c.watchStream(c.in.current, unix.EPOLLIN)
	}
	if c.full {
		events |= unix.EPOLLOUT
	} else if c.out.current != nil {
		c.watchStream(c.out.current, unix.EPOLLOUT)
	}
	c.watchFor(events)
}

// directionID names one direction of a connection for the race detector.
func directionID(from, to int) uint64 { return uint64(from)<<32 | uint64(to) }

func bytesOf(h *transport.Header) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(h)), headerBytes)
}

func (c *conn) Send(f *transport.Frame) (moved, done bool) {
	if !c.isOpen() {
		if !c.dialled && c.err == nil {
			c.dialled = true
			c.network.startDial(c)
		}
		return false, false
	}
	racesync.Release(directionID(c.network.config.Rank, c.peer))
	if len(f.Payload) >= minStriped && f.Sent == 0 && !c.planStriping(f) {
		return false, false
	}
	if c.out.current != nil {
		return c.sendStriped(f)
	}
	total := headerBytes + len(f.Payload)
	var n int
	switch {
	case f.Sent >= headerBytes:
		n = c.write(f.Payload[f.Sent-headerBytes:])
	case total <= coalesceLimit:
		whole := c.network.scratch[:total]
		copy(whole[copy(whole, bytesOf(&f.Header)):], f.Payload)
		n = c.write(whole[f.Sent:])
	default:
		n = c.noteWrite(writeBoth(c.fd, bytesOf(&f.Header)[f.Sent:], f.Payload))
	}
	f.Sent += n
	c.full = f.Sent < total
	if !c.full {
		c.watchFor(c.events &^ unix.EPOLLOUT)
	}
	return n > 0, !c.full
}

// noteWrite returns how many bytes a write has sent. It saves an error for the reader, which reports it after the peer's
// last bytes, because the kernel reports each error only once.
func (c *conn) noteWrite(n uintptr, errno unix.Errno) int {
	switch errno {
	case 0:
		c.hasWritten = true
		return int(n)
	case unix.ECONNRESET, unix.ETIMEDOUT, unix.ECONNABORTED, unix.EHOSTUNREACH, unix.ENETUNREACH:
		c.fault = errno
	}
	return 0
}

func (c *conn) write(p []byte) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(c.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
	return c.noteWrite(n, errno)
}

// vector describes two buffers, of which the first may be empty.
func vector(a, b []byte) [2]unix.Iovec {
	return [2]unix.Iovec{{Base: unsafe.SliceData(a), Len: uint64(len(a))}, {Base: &b[0], Len: uint64(len(b))}}
}

func writeBoth(fd int, a, b []byte) (uintptr, unix.Errno) {
	parts := vector(a, b)
	message := unix.Msghdr{Iov: &parts[0], Iovlen: 2}
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	return n, errno
}

func (c *conn) receive(p []byte) (int, error) {
	if !c.isOpen() {
		return 0, c.err
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(c.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	c.readable = int(n) == len(p)
	switch {
	case c.fault != nil && (errno != 0 || n == 0):
		c.failBroken(c.fault)
	case errno == unix.EAGAIN || errno == unix.EINTR:
	case errno != 0:
		c.failBroken(errno)
	case n == 0:
		c.failClosed()
	default:
		racesync.Acquire(directionID(c.peer, c.network.config.Rank))
		c.hasRead = true
		c.reads++
		if c.reads == busyAfter {
			c.network.unwatch(c)
		}
		return int(n), nil
	}
	return 0, c.err
}

func (c *conn) Next(h *transport.Header) (bool, error) {
	if len(c.unread) < headerBytes {
		if !c.isOpen() {
			return false, c.err
		}
		kept := copy(c.buffer, c.unread)
		n, err := c.receive(c.buffer[kept:])
		c.unread = c.buffer[:kept+n]
		if len(c.unread) < headerBytes {
			return false, err
		}
	}
	c.unread = c.unread[copy(bytesOf(h), c.unread):]
	if h.Length>>lengthBits != 0 {
		c.beginStripedRead(h)
	}
	return true, nil
}

func (c *conn) Read(p []byte) (int, error) {
	if c.in.left > 0 {
		return c.readStriped(p)
	}
	if len(c.unread) == 0 {
		return c.receive(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *conn) Ready() bool {
	c.isOpen()
	return c.readable || len(c.unread) > 0 || c.fault != nil || c.in.left > 0
}

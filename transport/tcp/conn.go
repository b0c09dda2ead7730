package tcp

import (
	"context"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/racesync"
	"github.com/gorun-hpc/gorun/transport"
)

const (
	headerBytes = int(unsafe.Sizeof(transport.Header{}))
	// gatherBelow is the size up to which copying a frame together is cheaper than a vectored write.
	gatherBelow = 2 << 10
	// readAhead lets one system call fetch a header and a small payload. Larger ones go straight to their buffer.
	readAhead = 16<<10 + 2*headerBytes
)

// An outcome is a socket, or why there will be none.
type outcome struct {
	fd  int
	err error
}

type conn struct {
	network *Network
	peer    int

	// These are shared with the goroutines that make the connection.
	chosen  atomic.Bool // the lower rank of the pair has picked a socket
	outcome atomic.Pointer[outcome]
	settled context.Context // ends once there is an outcome
	settle  context.CancelFunc

	fd                  int // -1 before the outcome and after an error
	err                 error
	fault               error // found by a write or by Check, and kept for the reader
	dialled             bool
	hasRead, hasWritten bool
	readable            bool   // as far as the last Poll and read know
	full                bool   // the last Send ran out of room
	events              uint32 // for which the poller watches fd
	reads               int    // since the rank last slept
	finishing           int    // 1 after Shutdown, whose own acknowledgement is not worth waiting for
	buffer              []byte
	unread              []byte // part of buffer

	out spreader
	in  cursor
}

func (c *conn) open() bool {
	if c.fd < 0 && c.err == nil {
		if result := c.outcome.Load(); result != nil {
			if c.err = result.err; c.err == nil {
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
		_ = unix.EpollCtl(c.network.poller, unix.EPOLL_CTL_MOD, c.fd, &event) // at worst, a sleeper wakes by its timer
	}
}

// watchAll watches just the sockets that hold the connection up. Data on any other would keep a sleeper awake.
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

// way names one direction of a connection for the race detector.
func way(from, to int) uint64 { return uint64(from)<<32 | uint64(to) }

func bytesOf(h *transport.Header) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(h)), headerBytes)
}

func (c *conn) Send(f *transport.Frame) (moved, done bool) {
	if !c.open() {
		if !c.dialled && c.err == nil {
			c.dialled = true
			c.network.startDial(c)
		}
		return false, false
	}
	racesync.Release(way(c.network.config.Rank, c.peer))
	if len(f.Payload) >= spreadFrom && f.Sent == 0 && !c.planSpread(f) {
		return false, false
	}
	if c.out.current != nil {
		return c.spread(f)
	}
	total := headerBytes + len(f.Payload)
	var n int
	switch {
	case f.Sent >= headerBytes:
		n = c.write(f.Payload[f.Sent-headerBytes:])
	case total <= gatherBelow:
		whole := c.network.scratch[:total]
		copy(whole[copy(whole, bytesOf(&f.Header)):], f.Payload)
		n = c.write(whole[f.Sent:])
	default:
		n = c.written(writeBoth(c.fd, bytesOf(&f.Header)[f.Sent:], f.Payload))
	}
	f.Sent += n
	if c.full = f.Sent < total; !c.full {
		c.watchFor(c.events &^ unix.EPOLLOUT)
	}
	return n > 0, !c.full
}

// written leaves errors to the reader, which meets them after the peer's last bytes. The kernel tells each only once.
func (c *conn) written(n uintptr, errno unix.Errno) int {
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
	return c.written(n, errno)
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
	if !c.open() {
		return 0, c.err
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(c.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	c.readable = int(n) == len(p)
	switch {
	case c.fault != nil && (errno != 0 || n == 0):
		c.breakOff(c.fault)
	case errno == unix.EAGAIN || errno == unix.EINTR:
	case errno != 0:
		c.breakOff(errno)
	case n == 0:
		c.hungUp()
	default:
		racesync.Acquire(way(c.peer, c.network.config.Rank))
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
		if !c.open() {
			return false, c.err
		}
		kept := copy(c.buffer, c.unread)
		n, err := c.receive(c.buffer[kept:])
		if c.unread = c.buffer[:kept+n]; len(c.unread) < headerBytes {
			return false, err
		}
	}
	c.unread = c.unread[copy(bytesOf(h), c.unread):]
	if h.Length>>lengthBits != 0 {
		c.beginGather(h)
	}
	return true, nil
}

func (c *conn) Read(p []byte) (int, error) {
	if c.in.left > 0 {
		return c.gather(p)
	}
	if len(c.unread) == 0 {
		return c.receive(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *conn) Ready() bool {
	c.open()
	return c.readable || len(c.unread) > 0 || c.fault != nil || c.in.left > 0
}

package tcp

import (
	"errors"
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/internal/racesync"
)

// A long payload is cut into chunks of one size, and each goes to the stream that will deliver it soonest. The header
// goes on the connection, with the chunks' size and the first one's stream in the top two bytes of its Length.
// Each chunk follows a byte that names the stream of the next. The receiver reads them in order, while the kernel
// takes in the others, so the payload arrives as it would on one socket.

const (
	minStriped = 32 << 10
	lengthBits = 48
	chunkUnit  = 4 << 10
	// A chunk lasts about chunkTime on the best link. Short ones divide evenly, and long ones save system calls.
	chunkTime = 250 * time.Microsecond
	minChunk  = 16 << 10
	maxChunk  = 256 << 10
)

// A cursor records how much of a striped payload has been sent or received.
type cursor struct {
	streams streamSet
	current *stream // nil between payloads
	left    int     // bytes of the payload
	chunk   int     // bytes in a full chunk
	done    int     // bytes of the current chunk that have moved, counting its leading byte
	next    [1]byte // the leading byte, which names the stream of the next chunk
}

// parts returns what remains of the leading byte, and as much of p as belongs to the chunk.
func (k *cursor) parts(p []byte) (lead, data []byte) {
	return k.next[min(k.done, 1):], p[:min(len(p), k.chunk-max(k.done-1, 0))]
}

// advance notes that n bytes have moved. It returns how many were payload, and whether they end the chunk.
func (k *cursor) advance(n int) (payload int, ended bool) {
	payload = max(k.done+n-1, 0) - max(k.done-1, 0)
	k.left, k.done = k.left-payload, k.done+n
	ended = k.left == 0 || k.done == k.chunk+1
	if ended {
		k.done = 0
	}
	return payload, ended
}

// A striper is the sending side of a connection's streams.
type striper struct {
	cursor
	started    bool
	waiting    atomic.Bool // the streams are still being dialled
	header     transport.Header
	headerHeld bool
	usable     []*stream // those that are fast enough
	fastest    float64   // bytes a second
	measured   time.Time
	rotation   int // where the search for a stream starts, so that equally good ones take turns
}

// planStriping decides whether a long frame is striped, and if so sets out.current. It reports false if the frame must wait
// for the streams to be dialled.
func (c *conn) planStriping(f *transport.Frame) bool {
	out := &c.out
	if !out.started {
		out.started = true
		if c.network.mayStream() {
			c.startStreams()
		}
	}
	if out.waiting.Load() {
		return false
	}
	if out.current != nil || out.streams.slots.Load() == nil {
		return true
	}
	c.measure()
	if len(out.usable) == 0 {
		return true
	}
	out.left = len(f.Payload)
	out.chunk = min(max(int(out.fastest*chunkTime.Seconds()), minChunk), maxChunk) / chunkUnit * chunkUnit
	out.current = out.soonest(nil)
	out.header = f.Header
	out.header.Length |= uint64(out.current.number)<<(lengthBits+8) | uint64(out.chunk/chunkUnit)<<lengthBits
	return true
}

// soonest returns the stream that would deliver a further chunk first. ahead, if not nil, is a stream that is about to get
// a chunk too.
func (out *striper) soonest(ahead *stream) (best *stream) {
	least := math.Inf(1)
	out.rotation++
	for i := range out.usable {
		s := out.usable[(out.rotation+i)%len(out.usable)]
		bytes := backlog(s.fd) + out.chunk
		if s == ahead {
			bytes += out.chunk
		}
		if seconds := float64(bytes) / s.meter.speed; seconds < least {
			best, least = s, seconds
		}
	}
	return best
}

// sendStriped is Send for a frame whose payload is striped.
func (c *conn) sendStriped(f *transport.Frame) (moved, done bool) {
	out, before := &c.out, f.Sent
	if f.Sent < headerBytes {
		f.Sent += c.write(bytesOf(&out.header)[f.Sent:])
	}
	if f.Sent <= headerBytes {
		c.full = f.Sent < headerBytes || !c.headerHasLeft()
		if c.full {
			return f.Sent > before, false
		}
		c.watchFor(c.events &^ unix.EPOLLOUT)
	}
	for out.left > 0 {
		s := out.current
		if out.done == 0 && out.left > out.chunk {
			c.measure()
			out.next[0] = out.soonest(s).number
		}
		lead, data := out.parts(f.Payload[f.Sent-headerBytes:])
		n, errno := writeBoth(s.fd, lead, data)
		if errno != 0 {
			// A peer that has closed its streams has closed the connection too, where the reader will find that out.
			if errno != unix.EAGAIN && errno != unix.EINTR && errno != unix.EPIPE && c.fault == nil {
				c.fault = s.wrapError(errno)
			}
			return f.Sent > before, false
		}
		payload, ended := out.advance(int(n))
		f.Sent += payload
		if !ended {
			return f.Sent > before, false
		}
		c.unwatchStream(s)
		out.current = out.streams.get(out.next[0])
	}
	out.current = nil
	return true, true
}

// headerHasLeft reports whether the kernel has sent all that was written to the main socket. Until it has, the socket is
// made to count as not writable, so that the sender can sleep. If a payload overtook its header, the header could be stuck
// behind that payload and all later ones, while the receiver could use none of them.
func (c *conn) headerHasLeft() bool {
	held := queuedBytes(c.fd, unix.SIOCOUTQNSD) > 0
	if held != c.out.headerHeld {
		c.out.headerHeld = held
		lowWater := 0
		if held {
			lowWater = 1
		}
		_ = unix.SetsockoptInt(c.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, lowWater) // if this fails, the sender polls and does not sleep
	}
	return !held
}

var errNoStream = errors.New("the peer has named a stream that it never opened")

func (c *conn) beginStripedRead(h *transport.Header) {
	in := &c.in
	in.current, in.chunk = in.streams.get(byte(h.Length>>(lengthBits+8))), int(byte(h.Length>>lengthBits))*chunkUnit
	h.Length &= 1<<lengthBits - 1
	in.left = int(h.Length)
	if c.fd >= 0 && (in.current == nil || in.chunk == 0) {
		c.failBroken(errNoStream)
	}
}

// readStriped is Read for a striped payload.
func (c *conn) readStriped(p []byte) (total int, _ error) {
	in := &c.in
	for total < len(p) && c.fd >= 0 {
		s, parts := in.current, vector(in.parts(p[total:]))
		n, _, errno := unix.RawSyscall(unix.SYS_READV, uintptr(s.fd), uintptr(unsafe.Pointer(&parts)), 2)
		if errno != 0 || n == 0 {
			c.handleEmptyRead(s, errno)
			break
		}
		racesync.Acquire(directionID(c.peer, c.network.config.Rank))
		payload, ended := in.advance(int(n))
		total += payload
		if !ended {
			break
		}
		c.unwatchStream(s)
		if in.left == 0 {
			in.current = nil
			c.watchFor(c.events | unix.EPOLLIN)
			c.readable = true
			break
		}
		in.current = in.streams.get(in.next[0])
		if in.current == nil {
			c.failBroken(errNoStream)
		}
	}
	if total > 0 {
		return total, nil
	}
	return 0, c.err
}

// handleEmptyRead ends the connection if a stream gave no data because it has failed or is closed.
func (c *conn) handleEmptyRead(s *stream, errno unix.Errno) {
	switch {
	case c.fault != nil:
		c.failBroken(c.fault)
	case errno == 0:
		c.failClosed()
	case errno != unix.EAGAIN && errno != unix.EINTR:
		c.failBroken(s.wrapError(errno))
	}
}

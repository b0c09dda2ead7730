package tcp

import (
	"errors"
	"math"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/racesync"
	"github.com/gorun-hpc/gorun/transport"
)

// A long payload is cut into chunks of one size, and each goes to the stream that will deliver it soonest. The header
// goes on the connection, with the chunks' size and the first one's stream in the top two bytes of its Length.
// Each chunk follows a byte that names the stream of the next. The receiver reads them in order, while the kernel
// takes in the others, so the payload arrives as it would on one socket.

const (
	spreadFrom = 32 << 10
	lengthBits = 48
	chunkUnit  = 4 << 10
	// A chunk lasts about chunkTime on the best link. Short ones divide evenly, and long ones save system calls.
	chunkTime  = 250 * time.Microsecond
	leastChunk = 16 << 10
	mostChunk  = 256 << 10
)

// A cursor is how far a payload has come through the streams.
type cursor struct {
	streams streamSet
	current *stream // nil between payloads
	left    int     // bytes of the payload
	chunk   int
	done    int // bytes of the current chunk, with the one before it
	next    [1]byte
}

// parts returns what remains of the leading byte, and as much of p as belongs to the chunk.
func (k *cursor) parts(p []byte) (lead, data []byte) {
	return k.next[min(k.done, 1):], p[:min(len(p), k.chunk-max(k.done-1, 0))]
}

// advance notes that n bytes have moved. It returns how many were payload, and whether they end the chunk.
func (k *cursor) advance(n int) (payload int, ended bool) {
	payload = max(k.done+n-1, 0) - max(k.done-1, 0)
	k.left, k.done = k.left-payload, k.done+n
	if ended = k.left == 0 || k.done == k.chunk+1; ended {
		k.done = 0
	}
	return payload, ended
}

type spreader struct {
	cursor
	started    bool
	waiting    atomic.Bool // for streams to be dialled
	header     transport.Header
	headerHeld bool
	usable     []*stream // those that are fast enough
	fastest    float64   // bytes a second
	measured   time.Time
	turn       int // where the search for a stream starts, so that equals take turns
}

// planSpread decides how a long frame travels, or reports false if that must wait.
func (c *conn) planSpread(f *transport.Frame) bool {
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
	if out.current != nil || out.streams.places.Load() == nil {
		return true
	}
	c.measure()
	if len(out.usable) == 0 {
		return true
	}
	out.left = len(f.Payload)
	out.chunk = min(max(int(out.fastest*chunkTime.Seconds()), leastChunk), mostChunk) / chunkUnit * chunkUnit
	out.current = out.soonest(nil)
	out.header = f.Header
	out.header.Length |= uint64(out.current.number)<<(lengthBits+8) | uint64(out.chunk/chunkUnit)<<lengthBits
	return true
}

// soonest returns the stream that would first deliver a chunk. ahead, if not nil, is about to be given one.
func (out *spreader) soonest(ahead *stream) (best *stream) {
	least := math.Inf(1)
	out.turn++
	for i := range out.usable {
		s := out.usable[(out.turn+i)%len(out.usable)]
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

// spread is Send for a frame that goes by the streams.
func (c *conn) spread(f *transport.Frame) (moved, done bool) {
	out, before := &c.out, f.Sent
	if f.Sent < headerBytes {
		f.Sent += c.write(bytesOf(&out.header)[f.Sent:])
	}
	if f.Sent <= headerBytes {
		if c.full = f.Sent < headerBytes || !c.headerHasLeft(); c.full {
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
				c.fault = s.blame(errno)
			}
			return f.Sent > before, false
		}
		payload, ended := out.advance(int(n))
		if f.Sent += payload; !ended {
			return f.Sent > before, false
		}
		c.unwatchStream(s)
		out.current = out.streams.get(out.next[0])
	}
	out.current = nil
	return true, true
}

// headerHasLeft reports whether the connection has sent all that it was given, and otherwise has it count as full until then.
// A header that its payload overtook would queue behind that and all later ones, while the receiver could use none of them.
func (c *conn) headerHasLeft() bool {
	held := queued(c.fd, unix.SIOCOUTQNSD) > 0
	if held != c.out.headerHeld {
		lowWater := 0
		if c.out.headerHeld = held; held {
			lowWater = 1
		}
		_ = unix.SetsockoptInt(c.fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, lowWater) // at worst, the sender does not sleep
	}
	return !held
}

var errNoStream = errors.New("the peer has named a stream that it never opened")

func (c *conn) beginGather(h *transport.Header) {
	in := &c.in
	in.current, in.chunk = in.streams.get(byte(h.Length>>(lengthBits+8))), int(byte(h.Length>>lengthBits))*chunkUnit
	h.Length &= 1<<lengthBits - 1
	if in.left = int(h.Length); c.fd >= 0 && (in.current == nil || in.chunk == 0) {
		c.breakOff(errNoStream)
	}
}

// gather is Read for a payload that comes by the streams.
func (c *conn) gather(p []byte) (total int, _ error) {
	in := &c.in
	for total < len(p) && c.fd >= 0 {
		s, parts := in.current, vector(in.parts(p[total:]))
		n, _, errno := unix.RawSyscall(unix.SYS_READV, uintptr(s.fd), uintptr(unsafe.Pointer(&parts)), 2)
		if errno != 0 || n == 0 {
			c.stalled(s, errno)
			break
		}
		racesync.Acquire(way(c.peer, c.network.config.Rank))
		payload, ended := in.advance(int(n))
		if total += payload; !ended {
			break
		}
		c.unwatchStream(s)
		if in.left == 0 {
			in.current = nil
			c.watchFor(c.events | unix.EPOLLIN)
			c.readable = true
		} else if in.current = in.streams.get(in.next[0]); in.current == nil {
			c.breakOff(errNoStream)
		}
	}
	if total > 0 {
		return total, nil
	}
	return 0, c.err
}

// stalled ends the connection, unless a stream that gave nothing is merely empty.
func (c *conn) stalled(s *stream, errno unix.Errno) {
	switch {
	case c.fault != nil:
		c.breakOff(c.fault)
	case errno == 0:
		c.hungUp()
	case errno != unix.EAGAIN && errno != unix.EINTR:
		c.breakOff(s.blame(errno))
	}
}

package ucx

import (
	"slices"
	"time"
	"unsafe"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/internal/racesync"
)

// A frame travels as a packet, which holds its header and a short payload. A long payload follows as a bulk message,
// straight from the sender's buffer to the receiver's.
const (
	headerBytes = int(unsafe.Sizeof(transport.Header{}))
	maxInline   = 16 << 10
)

// A conn is the connection to one peer. It implements transport.Conn and transport.Placer.
type conn struct {
	network *Network
	worker  *worker
	peer    int
	tcp     transport.Conn

	upgrade upgrade
	out     outbound
	in      inbound

	tcpErr  error // why the TCP connection has ended
	endedAt time.Time
	fault   error // UCX's first error
	faultAt time.Time
}

type outbound struct {
	onUCX        bool
	tcpBusy      bool // one of the caller's frames has been partly sent over TCP
	endpoint     endpoint
	tag          uint64
	buffer       []byte
	packet, bulk request
	sent         uint64 // packets
	unflushed    bool
	flush        request
}

type inbound struct {
	onUCX    bool
	control  transport.Header // holds headers that are read from TCP outside Next
	tcpLeft  int              // unread bytes of a caller's frame that came over TCP
	packets  []arrival        // packets[next:] have not been fetched
	next     int
	fetching bool
	packet   request
	received uint64 // packets
	buffer   []byte
	unread   []byte // the part of buffer that holds the rest of the current payload

	bulkBytes int    // the size of the current bulk payload, until all of it has arrived
	into      []byte // its destination, once that is known
	bulk      request
}

func bytesOf(h *transport.Header) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(h)), headerBytes)
}

// raceID names the messages to a rank for the race detector.
func raceID(key uint64) uint64 { return key &^ rankMask }

func (c *conn) Send(f *transport.Frame) (moved, done bool) {
	out := &c.out
	if !out.onUCX && !out.tcpBusy {
		c.sendHello()
		c.advanceUpgrade()
		if !out.onUCX && (len(c.upgrade.queue) > 0 || len(f.Payload) > maxInline && c.expectsUCX()) {
			return c.network.progress(), false
		}
	}
	if !out.onUCX {
		moved, done = c.tcp.Send(f)
		out.tcpBusy = !done
		return moved, done
	}
	if f.Sent > 0 {
		moved = c.network.progress()
	} else if c.fault == nil && c.tcpErr == nil && !c.network.closing {
		c.post(f)
		moved, f.Sent = true, 1
	}
	done = f.Sent > 0 && c.finished(&out.packet) && c.finished(&out.bulk)
	return moved || done, done
}

func (c *conn) post(f *transport.Frame) {
	out := &c.out
	racesync.Release(raceID(out.tag))
	out.buffer = append(out.buffer[:0], bytesOf(&f.Header)...)
	if len(f.Payload) <= maxInline {
		out.buffer = append(out.buffer, f.Payload...)
	}
	out.packet, out.unflushed = c.worker.sendShort(out.endpoint, out.tag, out.buffer), true
	out.sent++
	if len(f.Payload) > maxInline {
		out.bulk = c.worker.send(out.endpoint, out.tag|bulkBit, f.Payload)
	}
}

// finished reports whether a request has succeeded. If it has failed, the error is recorded.
func (c *conn) finished(r *request) bool {
	result := c.worker.test(r)
	if result < 0 {
		c.fail(result)
	}
	return result == success
}

func (c *conn) Next(h *transport.Header) (bool, error) {
	if !c.in.onUCX {
		if c.readControl(h) {
			c.in.tcpLeft = int(h.Length)
			return true, nil
		}
		if !c.in.onUCX {
			c.advanceUpgrade()
			if c.upgrade.peerHasUCX {
				c.network.progress()
			}
			return false, c.failure(false)
		}
	}
	if !c.out.onUCX {
		c.advanceUpgrade()
	}
	in := &c.in
	if !c.nextPacket() {
		c.pollControl()
		for c.network.progress() && c.tcpErr != nil && in.next == len(in.packets) { // collect all that the peer sent before it closed
		}
		if !c.nextPacket() {
			return false, c.failure(in.received < c.upgrade.packetsPromised)
		}
	}
	racesync.Acquire(raceID(c.network.key))
	in.unread = in.buffer[copy(bytesOf(h), in.buffer):]
	in.bulkBytes = int(h.Length) - len(in.unread)
	return true, nil
}

// nextPacket fetches the next packet into the buffer, and reports whether it is complete.
func (c *conn) nextPacket() bool {
	in := &c.in
	if !in.fetching {
		if in.next == len(in.packets) {
			return false
		}
		a := in.packets[in.next]
		in.next++
		if 2*in.next >= len(in.packets) {
			in.packets, in.next = slices.Delete(in.packets, 0, in.next), 0
		}
		in.buffer = sized(in.buffer, min(int(a.length), headerBytes+maxInline))
		in.packet, in.fetching = c.worker.fetch(a, in.buffer), true
		c.out.unflushed = c.out.unflushed || in.packet.running() // the sender may wait for a receipt
	}
	if !c.finished(&in.packet) {
		return false
	}
	in.fetching = false
	in.received++
	return true
}

func sized(buffer []byte, size int) []byte { return slices.Grow(buffer[:0], size)[:size] }

// Read copies a bulk payload through the connection's own buffer, because the next call may pass a different p.
func (c *conn) Read(p []byte) (int, error) {
	in := &c.in
	if in.tcpLeft > 0 {
		n, err := c.tcp.Read(p)
		in.tcpLeft -= n
		c.noteTCPError(err)
		return n, err
	}
	if in.bulkBytes > 0 {
		if in.into == nil {
			in.buffer = sized(in.buffer, in.bulkBytes)
			c.receiveBulk(in.buffer)
		}
		if _, done := c.awaitBulk(); !done {
			return 0, c.failure(true)
		}
		in.unread = in.buffer
	}
	n := copy(p, in.unread)
	in.unread = in.unread[n:]
	return n, nil
}

// Place implements transport.Placer.
func (c *conn) Place(p []byte) (n int, moved bool, err error) {
	in := &c.in
	if in.bulkBytes > 0 && in.into == nil {
		c.receiveBulk(p)
	}
	if addressOf(in.into) != addressOf(p) {
		n, err = c.Read(p)
		return n, n > 0, err
	}
	moved, done := c.awaitBulk()
	if !done {
		return 0, moved, c.failure(true)
	}
	return len(p), true, nil
}

func (c *conn) receiveBulk(into []byte) {
	c.in.into, c.in.bulk = into, c.worker.receive(c.network.key|bulkBit|uint64(c.peer), into)
}

func (c *conn) awaitBulk() (moved, done bool) {
	in := &c.in
	if !c.finished(&in.bulk) {
		c.pollControl()
		moved = c.network.progress()
		if !c.finished(&in.bulk) {
			return moved, false
		}
	}
	in.into, in.bulkBytes = nil, 0
	c.out.unflushed = true // the sender may wait for a receipt
	return true, true
}

func (c *conn) Ready() bool {
	in := &c.in
	return in.next < len(in.packets) || in.fetching || in.bulkBytes > 0 || len(in.unread) > 0 ||
		len(c.upgrade.address) > 0 || c.tcpErr != nil || c.fault != nil || c.tcp.Ready()
}

// settled reports whether the peer's host has received all that was sent, or the connection has ended.
func (c *conn) settled() bool {
	out := &c.out
	if c.tcpErr != nil || c.fault != nil || out.endpoint == 0 {
		return true
	}
	if !c.finished(&out.flush) {
		return false
	}
	if out.unflushed {
		out.flush, out.unflushed = c.worker.flush(out.endpoint), false
	}
	return c.finished(&out.flush)
}

// detachRequests gives up every request. It must be called before the worker stops.
func (c *conn) detachRequests() {
	c.worker.cancel(c.in.bulk)
	for _, a := range c.in.packets[c.in.next:] {
		c.worker.detach(c.worker.fetch(a, nil))
	}
	for _, r := range []*request{&c.upgrade.connecting, &c.out.packet, &c.out.bulk, &c.out.flush, &c.in.packet, &c.in.bulk} {
		c.worker.detach(*r)
		*r = 0
	}
}

package ucx

import (
	"errors"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// These frames pass on the line, in this order, between those of the caller.
const (
	kindHello   = 1<<31 + iota // the sender has UCX. It has no payload, so that a rank without UCX ignores it
	kindAddress                // answers a hello with the worker's address; Label[0] is its key
	kindTurn                   // the caller's further frames come through UCX
	kindStay                   // instead of a turn: they stay on the line
	kindGoodbye                // Label[0] packets were sent in all
)

const (
	mostAddressBytes = 1 << 20
	// faultDelay lets the line tell that a peer has left, which also fails its endpoint.
	faultDelay = 250 * time.Millisecond
	// leastLinger is how long the last messages of a peer that has left are waited for, unless Config.Silence is longer.
	leastLinger = 10 * time.Second
)

// An upgrade is a connection's way from its line to UCX, and its end.
type upgrade struct {
	queue      []transport.Frame
	greeted    bool
	peerHasUCX bool
	awaited    bool   // the peer has been given the address, and has not said what came of it
	address    []byte // the peer's
	missing    int    // bytes of that
	connecting request
	turning    bool // the turn has been queued
	fellBack   bool

	saidGoodbye, heardGoodbye bool
	promised                  uint64
}

func (c *conn) say(kind uint32, label uint64, payload []byte) {
	header := transport.Header{Kind: kind, Length: uint64(len(payload)), Label: [2]uint64{label}}
	c.upgrade.queue = append(c.upgrade.queue, transport.Frame{Header: header, Payload: payload})
}

// speak sends what it can of the queue.
func (c *conn) speak() {
	for u := &c.upgrade; len(u.queue) > 0 && !c.out.lineBusy; u.queue = u.queue[1:] {
		if _, done := c.line.Send(&u.queue[0]); !done {
			return
		}
		u.awaited = u.awaited || u.queue[0].Kind == kindAddress
		c.out.onUCX = c.out.onUCX || u.queue[0].Kind == kindTurn
	}
}

func (c *conn) greet() {
	if !c.upgrade.greeted {
		c.upgrade.greeted = true
		c.say(kindHello, 0, nil)
	}
}

// expectsUCX reports whether the connection will turn to UCX, so that a long frame had better wait.
func (c *conn) expectsUCX() bool {
	return c.network.options.FellBack == nil || c.upgrade.peerHasUCX && !c.upgrade.fellBack
}

// advance takes the upgrade's next step, and reports whether it has none left.
func (c *conn) advance() (over bool) {
	u := &c.upgrade
	if c.network.closing {
		return true
	}
	if c.out.endpoint != 0 && !u.turning && !u.fellBack && c.finished(&u.connecting) {
		u.turning = true
		c.say(kindTurn, 0, nil)
	}
	c.speak()
	return len(u.queue) == 0 && (u.turning || u.fellBack)
}

// listen reads the line, and reports whether it has found the header of one of the caller's frames.
func (c *conn) listen(h *transport.Header) bool {
	u := &c.upgrade
	for c.lineErr == nil && c.readAddress() {
		found, err := c.line.Next(h)
		if !found {
			c.endLine(err)
			c.connect()
			break
		}
		switch {
		case h.Kind == kindHello && !u.peerHasUCX:
			u.peerHasUCX = true
			c.greet()
			c.say(kindAddress, c.network.key, c.worker.address)
			c.network.upgrading = append(c.network.upgrading, c)
			c.advance()
		case h.Kind == kindAddress && h.Length <= mostAddressBytes:
			u.address, u.missing = make([]byte, h.Length), int(h.Length)
			c.out.tag = h.Label[0] | uint64(c.network.config.Rank)
		case h.Kind == kindTurn && !c.in.onUCX:
			c.in.onUCX, u.awaited = true, false
			c.network.onLine--
		case h.Kind == kindStay:
			u.awaited = false
		case h.Kind == kindGoodbye:
			u.heardGoodbye, u.promised = true, h.Label[0]
		case h.Kind < kindHello && !c.in.onUCX:
			return true
		default:
			c.endLine(fmt.Errorf("it sent a frame that makes no sense here (kind %d); build all programs with one version of gorun", h.Kind))
		}
	}
	return false
}

// listenIfReady is for a line that carries none of the caller's frames any more.
func (c *conn) listenIfReady() {
	if c.fault != nil || len(c.upgrade.address) > 0 || c.line.Ready() {
		c.listen(&c.in.control)
	}
}

// readAddress reports whether the line is between frames.
func (c *conn) readAddress() bool {
	u := &c.upgrade
	for u.missing > 0 {
		n, err := c.line.Read(u.address[len(u.address)-u.missing:])
		if n == 0 {
			c.endLine(err)
			return false
		}
		u.missing -= n
	}
	return true
}

// connect acts on an address. It comes once the line has been read empty, and so has shown whether the peer is still there.
func (c *conn) connect() {
	u := &c.upgrade
	if len(u.address) == 0 {
		return
	}
	var err error
	if c.lineErr != nil || c.network.closing {
		c.stay()
	} else if c.out.endpoint, err = c.worker.connect(u.address); err != nil {
		c.fail(err)
	} else {
		u.connecting = c.worker.flush(c.out.endpoint)
	}
	u.address = nil
	c.advance()
}

func (c *conn) stay() {
	c.upgrade.fellBack, c.fault = true, nil
	c.say(kindStay, 0, nil)
}

// parted reports whether neither end is connecting to the other. It drops what the line still carries for the caller.
func (c *conn) parted(dump []byte) bool {
	for c.upgrade.awaited && c.lineErr == nil {
		if c.in.lineLeft > 0 {
			if n, _ := c.Read(dump[:min(len(dump), c.in.lineLeft)]); n == 0 {
				return false
			}
		} else if c.listen(&c.in.control) {
			c.in.lineLeft = int(c.in.control.Length)
		} else {
			return false
		}
	}
	return c.worker.test(&c.upgrade.connecting) != inProgress
}

// sayGoodbye reports whether the line may be shut. That also tells the peer that this end is not connecting.
func (c *conn) sayGoodbye() bool {
	if c.worker.test(&c.upgrade.connecting) == inProgress {
		return false
	}
	if !c.out.onUCX || c.lineErr != nil {
		return true
	}
	if !c.upgrade.saidGoodbye {
		c.upgrade.saidGoodbye = true
		c.say(kindGoodbye, c.out.sent, nil)
	}
	c.speak()
	return len(c.upgrade.queue) == 0
}

func (c *conn) endLine(err error) {
	if err != nil && c.lineErr == nil {
		c.lineErr, c.endedAt = err, time.Now()
	}
}

func (c *conn) fail(err error) {
	if c.fault == nil && !c.upgrade.fellBack {
		c.fault, c.faultAt = err, time.Now()
	}
}

// failure returns why a reader that has found nothing never will, or nil. owed says that the peer has sent more.
func (c *conn) failure(owed bool) error {
	n, u := c.network, &c.upgrade
	switch {
	case c.lineErr != nil && (!owed || !u.heardGoodbye):
		return c.lineErr
	case c.lineErr != nil && (c.fault != nil || time.Since(c.endedAt) > max(n.config.Silence, leastLinger)):
		return status.WithKind(transport.ErrUndelivered, "it has left, and its last messages did not come through UCX; check the fabric, or use --network tcp")
	case c.fault == nil || time.Since(c.faultAt) < faultDelay:
		return nil
	case u.turning || c.in.onUCX:
		return status.WithKind(errors.Join(transport.ErrUndelivered, c.fault), fmt.Sprintf(
			"their UCX connection broke (%v); if both are still running, check the fabric and ulimit -l, or use --network tcp", c.fault))
	}
	cause := fmt.Errorf("UCX cannot connect them (%w); check that their devices share a fabric, or choose some with UCX_NET_DEVICES", c.fault)
	if n.options.FellBack == nil {
		return cause
	}
	n.options.FellBack(c.peer, cause)
	c.stay()
	return nil
}

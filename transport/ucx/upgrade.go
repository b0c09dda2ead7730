package ucx

import (
	"errors"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// These control frames go over TCP, in this order, between the caller's frames.
const (
	kindHello   = 1<<31 + iota // the sender has UCX. It has no payload, so that a rank without UCX ignores it
	kindAddress                // answers a hello with the worker's address; Label[0] is its key
	kindSwitch                 // the caller's further frames come through UCX
	kindStay                   // instead of a switch: they stay on TCP
	kindGoodbye                // Label[0] packets were sent in all
)

const (
	maxAddressBytes = 1 << 20
	// faultDelay is how long a UCX error is held back. A peer that leaves also fails its endpoint, and TCP needs a moment
	// to show that as the cause.
	faultDelay = 250 * time.Millisecond
	// minLinger is how long the last messages of a peer that has left are waited for, unless Config.Silence is longer.
	minLinger = 10 * time.Second
)

// An upgrade is the state of a connection's switch from TCP to UCX, and of its closing.
type upgrade struct {
	queue          []transport.Frame // control frames that have not been sent
	sentHello      bool
	peerHasUCX     bool
	peerConnecting bool   // the peer has been sent our address, and has not answered with a switch or a stay
	address        []byte // the peer's
	missing        int    // bytes of address that have not arrived
	connecting     request
	switching      bool // kindSwitch has been queued
	fellBack       bool

	sentGoodbye, gotGoodbye bool
	packetsPromised         uint64
}

func (c *conn) queueControl(kind uint32, label uint64, payload []byte) {
	header := transport.Header{Kind: kind, Length: uint64(len(payload)), Label: [2]uint64{label}}
	c.upgrade.queue = append(c.upgrade.queue, transport.Frame{Header: header, Payload: payload})
}

// flushControl sends as many of the queued control frames as TCP will take.
func (c *conn) flushControl() {
	for u := &c.upgrade; len(u.queue) > 0 && !c.out.tcpBusy; u.queue = u.queue[1:] {
		if _, done := c.tcp.Send(&u.queue[0]); !done {
			return
		}
		u.peerConnecting = u.peerConnecting || u.queue[0].Kind == kindAddress
		c.out.onUCX = c.out.onUCX || u.queue[0].Kind == kindSwitch
	}
}

func (c *conn) sendHello() {
	if !c.upgrade.sentHello {
		c.upgrade.sentHello = true
		c.queueControl(kindHello, 0, nil)
	}
}

// expectsUCX reports whether the connection will switch to UCX, in which case a long frame should wait for that.
func (c *conn) expectsUCX() bool {
	return c.network.options.FellBack == nil || c.upgrade.peerHasUCX && !c.upgrade.fellBack
}

// advanceUpgrade takes the upgrade's next step, and reports whether it has none left.
func (c *conn) advanceUpgrade() (over bool) {
	u := &c.upgrade
	if c.network.closing {
		return true
	}
	if c.out.endpoint != 0 && !u.switching && !u.fellBack && c.finished(&u.connecting) {
		u.switching = true
		c.queueControl(kindSwitch, 0, nil)
	}
	c.flushControl()
	return len(u.queue) == 0 && (u.switching || u.fellBack)
}

// readControl handles control frames from TCP. It stops and reports true if it finds the header of one of the caller's
// frames.
func (c *conn) readControl(h *transport.Header) bool {
	u := &c.upgrade
	for c.tcpErr == nil && c.readAddress() {
		found, err := c.tcp.Next(h)
		if !found {
			c.noteTCPError(err)
			c.connect()
			break
		}
		switch {
		case h.Kind == kindHello && !u.peerHasUCX:
			u.peerHasUCX = true
			c.sendHello()
			c.queueControl(kindAddress, c.network.key, c.worker.address)
			c.network.upgrading = append(c.network.upgrading, c)
			c.advanceUpgrade()
		case h.Kind == kindAddress && h.Length <= maxAddressBytes:
			u.address, u.missing = make([]byte, h.Length), int(h.Length)
			c.out.tag = h.Label[0] | uint64(c.network.config.Rank)
		case h.Kind == kindSwitch && !c.in.onUCX:
			c.in.onUCX, u.peerConnecting = true, false
			c.network.readingTCP--
		case h.Kind == kindStay:
			u.peerConnecting = false
		case h.Kind == kindGoodbye:
			u.gotGoodbye, u.packetsPromised = true, h.Label[0]
		case h.Kind < kindHello && !c.in.onUCX:
			return true
		default:
			c.noteTCPError(fmt.Errorf("it sent a frame that makes no sense here (kind %d); build all programs with one version of gorun", h.Kind))
		}
	}
	return false
}

// pollControl handles control frames once the caller's frames come through UCX. It avoids a system call if none can have
// arrived.
func (c *conn) pollControl() {
	if c.fault != nil || len(c.upgrade.address) > 0 || c.tcp.Ready() {
		c.readControl(&c.in.control)
	}
}

// readAddress reads the rest of the peer's address, if one is arriving, and reports whether nothing of it is missing.
func (c *conn) readAddress() bool {
	u := &c.upgrade
	for u.missing > 0 {
		n, err := c.tcp.Read(u.address[len(u.address)-u.missing:])
		if n == 0 {
			c.noteTCPError(err)
			return false
		}
		u.missing -= n
	}
	return true
}

// connect creates the endpoint, if the peer's address has arrived. It is called once TCP has nothing more to read, because
// only then is it known whether the peer has already left.
func (c *conn) connect() {
	u := &c.upgrade
	if len(u.address) == 0 {
		return
	}
	if c.tcpErr != nil || c.network.closing {
		c.stayOnTCP()
	} else if e, err := c.worker.connect(u.address); err != nil {
		c.fail(err)
	} else {
		c.out.endpoint, u.connecting = e, c.worker.flush(e)
	}
	u.address = nil
	c.advanceUpgrade()
}

func (c *conn) stayOnTCP() {
	c.upgrade.fellBack, c.fault = true, nil
	c.queueControl(kindStay, 0, nil)
}

// connectsFinished reports whether neither end is still connecting to the other. It discards the caller's frames that are
// in the way on TCP.
func (c *conn) connectsFinished(dump []byte) bool {
	for c.upgrade.peerConnecting && c.tcpErr == nil {
		if c.in.tcpLeft > 0 {
			if n, _ := c.Read(dump[:min(len(dump), c.in.tcpLeft)]); n == 0 {
				return false
			}
		} else if c.readControl(&c.in.control) {
			c.in.tcpLeft = int(c.in.control.Length)
		} else {
			return false
		}
	}
	return c.worker.test(&c.upgrade.connecting) != inProgress
}

// sendGoodbye reports whether the TCP connection may be shut down. It may not while this end is connecting, because the
// peer takes the shutdown to mean that it is not.
func (c *conn) sendGoodbye() bool {
	if c.worker.test(&c.upgrade.connecting) == inProgress {
		return false
	}
	if !c.out.onUCX || c.tcpErr != nil {
		return true
	}
	if !c.upgrade.sentGoodbye {
		c.upgrade.sentGoodbye = true
		c.queueControl(kindGoodbye, c.out.sent, nil)
	}
	c.flushControl()
	return len(c.upgrade.queue) == 0
}

func (c *conn) noteTCPError(err error) {
	if err != nil && c.tcpErr == nil {
		c.tcpErr, c.endedAt = err, time.Now()
	}
}

func (c *conn) fail(err error) {
	if c.fault == nil && !c.upgrade.fellBack {
		c.fault, c.faultAt = err, time.Now()
	}
}

// failure is called when a read has found nothing. It returns the reason why nothing more will arrive, or nil if something
// may. owed says that the peer is known to have sent more.
func (c *conn) failure(owed bool) error {
	n, u := c.network, &c.upgrade
	switch {
	case c.tcpErr != nil && (!owed || !u.gotGoodbye):
		return c.tcpErr
	case c.tcpErr != nil && (c.fault != nil || time.Since(c.endedAt) > max(n.config.Silence, minLinger)):
		return status.WithKind(transport.ErrUndelivered, "it has left, and its last messages did not come through UCX; check the fabric, or use --network tcp")
	case c.fault == nil || time.Since(c.faultAt) < faultDelay:
		return nil
	case u.switching || c.in.onUCX:
		return status.WithKind(errors.Join(transport.ErrUndelivered, c.fault), fmt.Sprintf(
			"their UCX connection broke (%v); if both are still running, check the fabric and ulimit -l, or use --network tcp", c.fault))
	}
	cause := fmt.Errorf("UCX cannot connect them (%w); check that their devices share a fabric, or choose some with UCX_NET_DEVICES", c.fault)
	if n.options.FellBack == nil {
		return cause
	}
	n.options.FellBack(c.peer, cause)
	c.stayOnTCP()
	return nil
}

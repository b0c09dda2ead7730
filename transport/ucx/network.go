// Package ucx moves bytes between hosts through UCX, which drives InfiniBand and RoCE. It loads libucp when a
// network is opened, so building needs neither UCX nor cgo.
//
// A pair of ranks starts on a connection of package tcp, their line. There they prove who they are and exchange UCX's
// addresses, and each turns to UCX once its endpoint works (upgrade.go). The line stays open, and tells when the peer has
// left or died, or its host is silent, which a fabric tells late or never. A peer without UCX stays on the line.
package ucx

import (
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/rdma"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/tcp"
)

// Options say how a rank uses UCX.
type Options struct {
	// Ports are the host's live ones. With none, UCX uses TCP.
	Ports []rdma.Port
	// NIC is the device to prefer.
	NIC string
	// FellBack is told why a peer that has UCX is reached by TCP. If it is nil, that breaks their connection instead,
	// and every peer must have UCX.
	FellBack func(rank int, cause error)
}

// A tag holds the receiver's key, the bulk bit and the sender's rank.
const (
	bulkBit  = 1 << 23
	rankMask = bulkBit - 1
)

// linesEvery is how many polls pass between looks at lines that carry no messages. A look is a system call.
const linesEvery = 64

// A Network holds a rank's connections. Its methods and theirs may run only one at a time.
type Network struct {
	config  transport.Config
	options Options
	lines   transport.Network
	worker  *worker
	key     uint64 // is random, and told only to the job's ranks

	conns     map[int]*conn
	upgrading []*conn
	onLine    int         // connections whose peer has not turned to UCX
	untilLook int         // polls before the next look at the lines
	connected atomic.Bool // a line has been made since the last look
	closing   bool
	abandoned bool
	sleep     sleep
}

// Open starts UCX, and accepts connections from the job's other ranks.
func Open(config transport.Config, options Options) (transport.Network, error) {
	n := &Network{config: config, options: options, conns: map[int]*conn{}, sleep: sleep{poller: -1, alarm: -1}}
	var key [8]byte
	_, _ = rand.Read(key[:]) // never fails
	n.key = binary.LittleEndian.Uint64(key[:]) &^ (bulkBit | rankMask)
	if err := n.open(); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Network) open() error {
	if err := loaded(); err != nil {
		return err
	}
	if len(n.options.Ports) > 0 {
		if err := allowLocking(); err != nil {
			return err
		}
	}
	devices, err := chooseDevices(n.options, n.config.Interfaces)
	if err != nil {
		return err
	}
	if n.worker, err = newWorker(devices); err != nil {
		return err
	}
	config := n.config
	config.Changed = func() {
		n.connected.Store(true)
		n.config.Changed()
	}
	if n.lines, err = tcp.Open(config); err != nil {
		return err
	}
	return n.sleep.open(n.lines.Watch())
}

// Contact implements transport.Network.
func (n *Network) Contact() string { return n.lines.Contact() }

// Connect implements transport.Network.
func (n *Network) Connect(rank int) transport.Conn {
	if n.conns[rank] == nil {
		n.conns[rank] = &conn{network: n, worker: n.worker, peer: rank, line: n.lines.Connect(rank)}
		n.onLine++
	}
	return n.conns[rank]
}

// pump lets UCX work, hands the packets that have come to their connections, and reports whether anything happened.
func (n *Network) pump() (moved bool) {
	// Packets come only while UCX works. A rank that is about to sleep does not stake its waking on that.
	if moved = n.worker.progress(); !moved && !n.sleep.armed {
		return false
	}
	for {
		a, found := n.worker.probe(n.key, ^uint64(rankMask))
		if !found {
			break
		}
		if c := n.conns[int(a.tag&rankMask)]; c != nil {
			c.in.packets = append(c.in.packets, a)
		} else {
			n.worker.forget(n.worker.fetch(a, nil))
		}
		moved = true
	}
	if moved {
		n.sleep.stir(n.worker)
	}
	return moved
}

// Poll implements transport.Network.
func (n *Network) Poll(ranks []int) []int {
	n.untilLook--
	if n.onLine > 0 || n.untilLook < 0 || n.connected.Load() {
		n.untilLook = linesEvery
		n.connected.Store(false)
		ranks = n.lines.Poll(ranks)
	}
	n.pump()
	n.upgrading = slices.DeleteFunc(n.upgrading, (*conn).advance)
	return ranks
}

// Watch implements transport.Network.
func (n *Network) Watch() int {
	n.lines.Watch()
	if !n.abandoned {
		n.untilLook = 0
		n.sleep.arm(n.worker, slices.ContainsFunc(n.upgrading, func(c *conn) bool { return c.upgrade.connecting.running() }))
	}
	return n.sleep.poller
}

// Settled implements transport.Network.
func (n *Network) Settled() bool {
	settled := n.lines.Settled()
	if n.worker.handle != 0 {
		n.pump()
		for _, c := range n.conns {
			settled = c.settled() && settled
		}
	}
	return settled
}

// Check implements transport.Network. UCX times its own transfers out.
func (n *Network) Check() {
	n.untilLook = 0
	n.lines.Check()
}

// Keep implements transport.Registrar.
func (n *Network) Keep(memory []byte) {
	if !n.abandoned {
		n.worker.addRegion(memory)
	}
}

// Release implements transport.Registrar.
func (n *Network) Release(memory []byte) { n.worker.dropRegion(memory) }

// Abandon implements transport.Network. UCX cannot cancel a transfer, so one that has a buffer of the caller's ends them all.
func (n *Network) Abandon() {
	n.abandoned = true
	for _, c := range n.conns {
		if c.out.bulk.running() || c.in.bulk.running() {
			n.stop()
		}
	}
	n.worker.dropRegions()
}

func (n *Network) stop() {
	if n.worker.handle == 0 {
		return
	}
	for _, c := range n.conns {
		c.forgetRequests()
	}
	n.sleep.heed(n.worker, false)
	n.worker.stop()
}

// Shutdown implements transport.Network.
func (n *Network) Shutdown() {
	n.closing = true
	told := true
	for _, c := range n.conns {
		told = (n.worker.handle == 0 || c.sayGoodbye()) && told
	}
	if told {
		n.lines.Shutdown()
	}
}

// Discard implements transport.Network.
func (n *Network) Discard() { n.lines.Discard() }

// partPatience bounds part, whose peers may be busy outside the library.
const partPatience = 2 * time.Second

// part lets connections that are being made finish. If a worker vanishes under one, UCX logs errors, and 1.13 aborts.
func (n *Network) part() {
	dump := make([]byte, 64<<10)
	for deadline := time.Now().Add(partPatience); n.worker.handle != 0 && time.Now().Before(deadline); {
		n.Shutdown()
		moved, parted := n.pump(), true
		for _, c := range n.conns {
			parted = c.parted(dump) && parted
		}
		if parted {
			break
		}
		if !moved {
			time.Sleep(100 * time.Microsecond)
		}
	}
	n.lines.Shutdown()
}

// Close implements transport.Network.
func (n *Network) Close() {
	if n.lines != nil {
		n.part()
		n.lines.Close()
	}
	if n.worker != nil {
		n.stop()
		n.worker.close()
	}
	n.sleep.close()
}

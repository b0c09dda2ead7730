// Package ucx moves bytes between hosts through UCX, which drives InfiniBand and RoCE. It loads libucp when a network is
// opened, so building needs neither UCX nor cgo.
//
// A pair of ranks starts on a connection of package tcp. There they authenticate and exchange their UCX addresses, and each
// switches to UCX once its endpoint works (see upgrade.go). The TCP connection stays open, because it shows when the peer
// has left or died or its host is silent, which a fabric shows late or never. A peer without UCX stays on TCP.
package ucx

import (
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/tcp"
)

// Options say how a rank uses UCX.
type Options struct {
	// Ports are the host's live RDMA ports. If there are none, UCX uses its own TCP transport.
	Ports []hostnet.RDMAPort
	// NIC is the device to prefer.
	NIC string
	// FellBack is called with the reason when UCX cannot reach a peer, which then stays on TCP. If it is nil, UCX is
	// required: every peer must have it, and such a failure breaks the connection.
	FellBack func(rank int, cause error)
}

// A tag holds the receiver's key, the bulk bit and the sender's rank.
const (
	bulkBit  = 1 << 23
	rankMask = bulkBit - 1
)

// tcpPollInterval is how many calls of Poll pass between polls of TCP, once no TCP connection carries messages. Each such
// poll is a system call.
const tcpPollInterval = 64

// A Network holds a rank's connections. Its methods and theirs may run only one at a time.
type Network struct {
	config  transport.Config
	options Options
	tcp     transport.Network
	worker  *worker
	key     uint64 // a random part of every tag, which only the job's ranks are told

	conns        map[int]*conn
	upgrading    []*conn
	readingTCP   int         // how many connections have a peer that has not switched to UCX
	untilTCPPoll int         // calls of Poll before TCP is next polled
	connected    atomic.Bool // a TCP connection has been made since TCP was last polled
	closing      bool
	abandoned    bool
	sleeper      sleeper
}

// Open starts UCX, and accepts connections from the job's other ranks.
func Open(config transport.Config, options Options) (transport.Network, error) {
	n := &Network{config: config, options: options, conns: map[int]*conn{}, sleeper: sleeper{poller: -1, timer: -1}}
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
	if n.tcp, err = tcp.Open(config); err != nil {
		return err
	}
	return n.sleeper.open(n.tcp.Watch())
}

// Contact implements transport.Network.
func (n *Network) Contact() string { return n.tcp.Contact() }

// Connect implements transport.Network.
func (n *Network) Connect(rank int) transport.Conn {
	if n.conns[rank] == nil {
		n.conns[rank] = &conn{network: n, worker: n.worker, peer: rank, tcp: n.tcp.Connect(rank)}
		n.readingTCP++
	}
	return n.conns[rank]
}

// progress lets UCX work, hands the packets that have arrived to their connections, and reports whether anything happened.
func (n *Network) progress() (moved bool) {
	// Packets should arrive only when UCX reports progress. A rank that is about to sleep checks anyway, since one that it
	// missed would never wake it.
	moved = n.worker.progress()
	if !moved && !n.sleeper.armed {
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
			n.worker.detach(n.worker.fetch(a, nil))
		}
		moved = true
	}
	if moved {
		n.sleeper.stayAwake(n.worker)
	}
	return moved
}

// Poll implements transport.Network.
func (n *Network) Poll(ranks []int) []int {
	n.untilTCPPoll--
	if n.readingTCP > 0 || n.untilTCPPoll < 0 || n.connected.Load() {
		n.untilTCPPoll = tcpPollInterval
		n.connected.Store(false)
		ranks = n.tcp.Poll(ranks)
	}
	n.progress()
	n.upgrading = slices.DeleteFunc(n.upgrading, (*conn).advanceUpgrade)
	return ranks
}

// Watch implements transport.Network.
func (n *Network) Watch() int {
	n.tcp.Watch()
	if !n.abandoned {
		n.untilTCPPoll = 0
		n.sleeper.arm(n.worker, slices.ContainsFunc(n.upgrading, func(c *conn) bool { return c.upgrade.connecting.running() }))
	}
	return n.sleeper.poller
}

// Settled implements transport.Network.
func (n *Network) Settled() bool {
	settled := n.tcp.Settled()
	if n.worker.handle != 0 {
		n.progress()
		for _, c := range n.conns {
			settled = c.settled() && settled
		}
	}
	return settled
}

// Check implements transport.Network. UCX times its own transfers out.
func (n *Network) Check() {
	n.untilTCPPoll = 0
	n.tcp.Check()
}

// Keep implements transport.Registrar.
func (n *Network) Keep(memory []byte) {
	if !n.abandoned {
		n.worker.addRegion(memory)
	}
}

// Release implements transport.Registrar.
func (n *Network) Release(memory []byte) { n.worker.dropRegion(memory) }

// Abandon implements transport.Network. UCX cannot cancel a transfer, so if one uses a buffer of the
// caller's, the whole worker is stopped.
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
		c.detachRequests()
	}
	n.sleeper.watchWorker(n.worker, false)
	n.worker.stop()
}

// Shutdown implements transport.Network.
func (n *Network) Shutdown() {
	n.closing = true
	told := true
	for _, c := range n.conns {
		told = (n.worker.handle == 0 || c.sendGoodbye()) && told
	}
	if told {
		n.tcp.Shutdown()
	}
}

// Discard implements transport.Network.
func (n *Network) Discard() { n.tcp.Discard() }

// pendingConnectTimeout bounds finishPendingConnects, because a peer may be busy outside the library.
const pendingConnectTimeout = 2 * time.Second

// finishPendingConnects waits for UCX connections that are being established. If a worker is destroyed during one, UCX logs
// errors, and version 1.13 aborts.
func (n *Network) finishPendingConnects() {
	dump := make([]byte, 64<<10)
	for deadline := time.Now().Add(pendingConnectTimeout); n.worker.handle != 0 && time.Now().Before(deadline); {
		n.Shutdown()
		moved, finished := n.progress(), true
		for _, c := range n.conns {
			finished = c.connectsFinished(dump) && finished
		}
		if finished {
			break
		}
		if !moved {
			time.Sleep(100 * time.Microsecond)
		}
	}
	n.tcp.Shutdown()
}

// Close implements transport.Network.
func (n *Network) Close() {
	if n.tcp != nil {
		n.finishPendingConnects()
		n.tcp.Close()
	}
	if n.worker != nil {
		n.stop()
		n.worker.close()
	}
	n.sleeper.close()
}

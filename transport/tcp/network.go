// Package tcp moves bytes between ranks on different hosts.
//
// A pair of ranks has one connection, opened when either first sends. Both ends prove that they know the
// job's secret; nothing is encrypted. Goroutines make the connections, and then hand them over as plain
// non-blocking sockets that the caller polls, because a trip through Go's poller costs more than a message.
//
// Where two hosts share several links, or a fast one, long payloads leave the connection for streams: see stream.go.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/netif"
	"github.com/gorun-hpc/gorun/internal/ports"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// A Network holds a rank's connections. Its methods and theirs may run only one at a time.
type Network struct {
	config    transport.Config
	local     []netif.Address
	endpoints []endpoint
	poller    int
	events    [64]unix.EpollEvent
	checked   time.Time
	busy      []*conn // those that are not in the poller
	scratch   [gatherBelow]byte
	perLink   int // streams, if the user has said

	ctx          context.Context
	cancel       context.CancelFunc
	workers      sync.WaitGroup
	connecting   atomic.Int32
	streams      atomic.Int32            // that this rank has dialled
	waitedInVain atomic.Bool             // for some of them
	spare        atomic.Pointer[os.File] // is given up to learn who calls when descriptors have run out

	mu       sync.Mutex // guards what follows
	conns    map[int]*conn
	fresh    []int      // ranks whose connection Poll has yet to report
	visitors []net.Conn // accepted and not yet proven, oldest first
}

// Open starts to accept connections from the job's other ranks.
func Open(config transport.Config) (transport.Network, error) {
	allowed, err := ports.FromEnvironment()
	if err != nil {
		return nil, err
	}
	local, err := netif.Local(config.Interfaces)
	if err != nil {
		return nil, err
	}
	perLink, err := streamsFromEnvironment()
	if err != nil {
		return nil, err
	}
	n := &Network{config: config, local: local, perLink: perLink, conns: map[int]*conn{}, busy: make([]*conn, 0, mostBusy)}
	if n.poller, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return nil, fmt.Errorf("creating a poller: %w", err)
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if spare, err := os.Open(os.DevNull); err == nil {
		n.spare.Store(spare)
	}
	var port uint16
	for i, address := range local[:min(len(local), mostEndpoints)] {
		switch {
		case len(config.Interfaces) > 0: // the user has ruled the other interfaces out
			port, err = n.listen(allowed, address.Prefix.Addr().String())
		case i == 0:
			port, err = n.listen(allowed, "")
		}
		if err != nil {
			n.Close()
			return nil, fmt.Errorf("listening for other hosts: %w", err)
		}
		n.endpoints = append(n.endpoints, endpoint{address, port})
	}
	return n, nil
}

func (n *Network) listen(allowed ports.Range, address string) (port uint16, err error) {
	listener, err := allowed.Listen(address)
	if err != nil {
		return 0, err
	}
	n.workers.Go(func() { n.serve(listener) })
	n.workers.Go(func() {
		<-n.ctx.Done()
		_ = listener.Close()
	})
	return ports.Of(listener), nil
}

// Contact returns what other ranks need to reach this one.
func (n *Network) Contact() string { return formatContact(n.endpoints) }

// Connect returns the connection to a rank. It is dialled by the first Send, unless the rank has dialled by then.
func (n *Network) Connect(rank int) transport.Conn { return n.conn(rank) }

func (n *Network) conn(rank int) *conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	c := n.conns[rank]
	if c == nil {
		c = &conn{network: n, peer: rank, fd: -1, events: unix.EPOLLIN}
		c.settled, c.settle = context.WithCancel(n.ctx)
		n.conns[rank] = c
	}
	return c
}

// Poll finds out which connections are Ready, and appends to ranks those that have connected since the last call.
func (n *Network) Poll(ranks []int) []int {
	count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(n.poller), uintptr(unsafe.Pointer(&n.events)), uintptr(len(n.events)), 0, 0, 0)
	n.mu.Lock()
	defer n.mu.Unlock()
	if errno == 0 {
		for _, event := range n.events[:count] {
			n.conns[int(event.Fd)].readable = true
		}
	}
	for _, c := range n.busy {
		c.readable = true
	}
	ranks = append(ranks, n.fresh...)
	n.fresh = n.fresh[:0]
	return ranks
}

// Watch returns a descriptor that is readable while a connection has data, or has room for a Send that lacked it.
// That holds until the next read, so call it before each sleep.
func (n *Network) Watch() int {
	for _, c := range n.busy {
		if c.fd >= 0 {
			if err := n.watch(c, c.fd); err != nil {
				c.fail(err)
			}
		}
	}
	n.busy = n.busy[:0]
	n.each(func(c *conn) {
		c.reads = 0
		c.watchAll()
	})
	return n.poller
}

func (n *Network) watch(c *conn, fd int) error {
	return unix.EpollCtl(n.poller, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(c.peer)})
}

// The poller delays each packet of a socket that it watches by some tenths of a microsecond.
// The first few that have been read often are taken out of it, and simply tried, until the next Watch.
const (
	mostBusy  = 2
	busyAfter = 64
)

func (n *Network) unwatch(c *conn) {
	if len(n.busy) < mostBusy && unix.EpollCtl(n.poller, unix.EPOLL_CTL_DEL, c.fd, nil) == nil {
		n.busy, c.events = append(n.busy, c), unix.EPOLLIN
	}
}

// Settled reports whether no connection is being made, and the other hosts have acknowledged all that was sent.
func (n *Network) Settled() bool {
	settled := n.connecting.Load() == 0
	n.each(func(c *conn) {
		settled = settled && !c.unacknowledged()
	})
	return settled
}

// Abandon has nothing to do, as the kernel keeps no buffer between calls.
func (n *Network) Abandon() {}

// Shutdown tells every peer that nothing more will come. Keep reading until Settled before calling Close,
// because closing a socket that has unread data discards what it has not yet delivered.
func (n *Network) Shutdown() {
	n.cancel()
	n.each(func(c *conn) {
		if c.finishing == 0 && unix.Shutdown(c.fd, unix.SHUT_WR) == nil {
			c.finishing = 1
		}
	})
}

// Discard drops some of what has arrived, so that no peer waits for this rank to read.
func (n *Network) Discard() {
	dump := make([]byte, 1<<20)
	n.each(func(c *conn) {
		c.in.streams.each(func(s *stream) { _, _ = unix.Read(s.fd, dump) })
		_, _ = c.receive(dump)
	})
}

// Close closes every socket and waits for the network's goroutines.
func (n *Network) Close() {
	n.cancel()
	n.workers.Wait()
	n.each(func(c *conn) { c.fail(net.ErrClosed) })
	for _, c := range n.conns { // a stream may have come after its connection ended
		c.closeStreams()
	}
	_ = unix.Close(n.poller)
	_ = n.spare.Swap(nil).Close()
}

// each visits the open connections.
func (n *Network) each(visit func(*conn)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.conns {
		if c.open() {
			visit(c)
		}
	}
}

// detach takes a proven socket away from Go's poller.
func detach(socket net.Conn) (fd int, err error) {
	defer socket.Close()
	fd, err = -1, net.ErrClosed
	control(socket.(*net.TCPConn), func(own int) { fd, err = unix.FcntlInt(uintptr(own), unix.F_DUPFD_CLOEXEC, 0) })
	if err == nil {
		tune(fd)
		leaveToCheck(fd)
	}
	return fd, err
}

// adopt makes a proven socket c's.
func (n *Network) adopt(c *conn, socket net.Conn) {
	var result outcome
	result.fd, result.err = detach(socket)
	if result.err == nil {
		if result.err = n.watch(c, result.fd); result.err != nil {
			_ = unix.Close(result.fd)
		}
	}
	if result.err != nil { // and the peer has been told to use the socket
		result.err = status.WithKind(errors.Join(transport.ErrUndelivered, result.err), fmt.Sprintf("their connection cannot be kept: %v%s", result.err, descriptorRemedy(result.err)))
		if n.config.Unable != nil {
			n.config.Unable(c.peer, result.err)
		}
	}
	n.conclude(c, result)
}

// conclude ends the making of a connection. The first outcome stands.
func (n *Network) conclude(c *conn, result outcome) {
	if !c.outcome.CompareAndSwap(nil, &result) && result.err == nil {
		_ = unix.Close(result.fd)
	}
	c.settle()
	n.mu.Lock()
	n.fresh = append(n.fresh, c.peer)
	n.mu.Unlock()
	n.config.Changed()
}

// tune sets what suits a cluster's network. The connection works without it.
func tune(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	// BBR paces for long paths, and slows a burst between neighbours. Reno does not, and every user may choose it.
	if current, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION); current == "bbr" {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	}
}

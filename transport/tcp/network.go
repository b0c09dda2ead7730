// Package tcp moves bytes between ranks on different hosts.
//
// A pair of ranks has one connection, opened when either first sends. Both ends prove that they know the
// job's secret; nothing is encrypted. Goroutines make the connections, and then hand them over as plain
// non-blocking sockets that the caller polls, because a trip through Go's poller costs more than a message.
//
// Where two hosts share several links, or a fast one, long payloads are striped over further sockets, called streams.
// See stream.go and stripe.go.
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

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
)

// A Network holds a rank's connections. Its methods and theirs may run only one at a time.
type Network struct {
	config  transport.Config
	local   []hostnet.Address
	contact contact
	poller  int
	events  [64]unix.EpollEvent
	checked time.Time
	busy    []*conn // connections that are polled directly; see maxBusy
	scratch [coalesceLimit]byte
	perLink int // streams on each link, or 0 if the user has not chosen

	ctx             context.Context
	cancel          context.CancelFunc
	workers         sync.WaitGroup
	connecting      atomic.Int32
	streams         atomic.Int32            // how many streams this rank has dialled
	streamsTimedOut atomic.Bool             // dialling some of them took too long
	spareFile       atomic.Pointer[os.File] // reserves a descriptor; see freeDescriptor

	mu              sync.Mutex // guards what follows
	conns           map[int]*conn
	newlyConnected  []int      // ranks whose connection Poll has yet to report
	unauthenticated []net.Conn // accepted sockets that are still in the handshake, oldest first
}

// Open starts to accept connections from the job's other ranks.
func Open(config transport.Config) (transport.Network, error) {
	allowed, err := hostnet.PortsFromEnvironment()
	if err != nil {
		return nil, err
	}
	local := config.Addresses
	if local == nil {
		local, err = hostnet.Addresses(config.Interfaces)
		if err != nil {
			return nil, err
		}
	}
	perLink, err := streamsFromEnvironment()
	if err != nil {
		return nil, err
	}
	n := &Network{config: config, local: local, perLink: perLink, conns: map[int]*conn{}, busy: make([]*conn, 0, maxBusy)}
	n.poller, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("creating a poller: %w", err)
	}
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if spare, err := os.Open(os.DevNull); err == nil {
		n.spareFile.Store(spare)
	}
	var port uint16
	for i, address := range local[:min(len(local), maxAddresses)] {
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
		n.contact.add(address, port)
	}
	return n, nil
}

func (n *Network) listen(allowed hostnet.PortRange, address string) (port uint16, err error) {
	listener, err := allowed.Listen(address)
	if err != nil {
		return 0, err
	}
	n.workers.Go(func() { n.serve(listener) })
	n.workers.Go(func() {
		<-n.ctx.Done()
		_ = listener.Close()
	})
	return hostnet.PortOf(listener), nil
}

// Contact implements transport.Network.
func (n *Network) Contact() string { return n.contact.format() }

// Connect implements transport.Network.
func (n *Network) Connect(rank int) transport.Conn { return n.conn(rank) }

func (n *Network) conn(rank int) *conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	c := n.conns[rank]
	if c == nil {
		c = &conn{network: n, peer: rank, fd: -1, events: unix.EPOLLIN}
		c.connectCtx, c.cancelConnect = context.WithCancel(n.ctx)
		n.conns[rank] = c
	}
	return c
}

// Poll implements transport.Network.
func (n *Network) Poll(ranks []int) []int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.conns) > len(n.busy) { // otherwise epoll has nothing to tell
		count, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(n.poller), uintptr(unsafe.Pointer(&n.events)), uintptr(len(n.events)), 0, 0, 0)
		if errno == 0 {
			for _, event := range n.events[:count] {
				n.conns[int(event.Fd)].readable = true
			}
		}
	}
	for _, c := range n.busy {
		c.readable = true
	}
	ranks = append(ranks, n.newlyConnected...)
	n.newlyConnected = n.newlyConnected[:0]
	return ranks
}

// Watch implements transport.Network.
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

// Having a socket in epoll delays each of its packets by some tenths of a microsecond. So the first maxBusy sockets that
// have been read busyAfter times are taken out of epoll, and are read directly until the next Watch.
const (
	maxBusy   = 2
	busyAfter = 64
)

func (n *Network) unwatch(c *conn) {
	if len(n.busy) < maxBusy && unix.EpollCtl(n.poller, unix.EPOLL_CTL_DEL, c.fd, nil) == nil {
		n.busy, c.events = append(n.busy, c), unix.EPOLLIN
	}
}

// Settled implements transport.Network.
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
		if c.finBytes == 0 && unix.Shutdown(c.fd, unix.SHUT_WR) == nil {
			c.finBytes = 1
		}
	})
}

// Discard implements transport.Network.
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
	_ = n.spareFile.Swap(nil).Close()
}

// each visits the open connections.
func (n *Network) each(visit func(*conn)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.conns {
		if c.isOpen() {
			visit(c)
		}
	}
}

// detach takes an authenticated socket away from Go's poller, and returns its descriptor.
func detach(socket net.Conn) (fd int, err error) {
	defer socket.Close()
	fd, err = -1, net.ErrClosed
	control(socket.(*net.TCPConn), func(own int) { fd, err = unix.FcntlInt(uintptr(own), unix.F_DUPFD_CLOEXEC, 0) })
	if err == nil {
		tune(fd)
		clearUserTimeout(fd)
	}
	return fd, err
}

// adopt makes an authenticated socket the one that c uses.
func (n *Network) adopt(c *conn, socket net.Conn) {
	var result connectResult
	result.fd, result.err = detach(socket)
	if result.err == nil {
		result.err = n.watch(c, result.fd)
		if result.err != nil {
			_ = unix.Close(result.fd)
		}
	}
	if result.err != nil { // the peer has already been told to use the socket, and may have sent on it
		result.err = status.WithKind(errors.Join(transport.ErrUndelivered, result.err), fmt.Sprintf("their connection cannot be kept: %v%s", result.err, descriptorRemedy(result.err)))
		if n.config.Unable != nil {
			n.config.Unable(c.peer, result.err)
		}
	}
	n.finishConnect(c, result)
}

// finishConnect records the result of connecting, unless there is one already, and wakes the rank.
func (n *Network) finishConnect(c *conn, result connectResult) {
	if !c.result.CompareAndSwap(nil, &result) && result.err == nil {
		_ = unix.Close(result.fd)
	}
	c.cancelConnect()
	n.mu.Lock()
	n.newlyConnected = append(n.newlyConnected, c.peer)
	n.mu.Unlock()
	n.config.Changed()
}

// tune sets socket options that suit a cluster's network. Errors are ignored, because the connection works without them.
func tune(fd int) {
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	// BBR paces for long paths, and slows a burst between neighbours. Reno does not, and every user may choose it.
	if current, _ := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION); current == "bbr" {
		_ = unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	}
}

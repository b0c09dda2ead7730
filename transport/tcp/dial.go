package tcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/internal/status"
)

const (
	// nextAddressDelay is how long one address is tried alone, before the next is tried beside it.
	nextAddressDelay = 250 * time.Millisecond
	// connectTimeout bounds only the TCP connect. If a host accepts but its rank is slow in the handshake, the rank may
	// just be stopped or busy, so the dialler waits.
	connectTimeout = 10 * time.Second
	dialRounds     = 3
	shownFailures  = 4

	// maxUnauthenticated bounds the accepted sockets that are still in the handshake, beyond one for each rank of the job.
	maxUnauthenticated = 64
	handshakeTimeout   = time.Minute
)

func (n *Network) startDial(c *conn) {
	n.connecting.Add(1)
	n.workers.Go(func() {
		defer n.connecting.Add(-1)
		if err := n.dial(c); err != nil && c.connectCtx.Err() == nil {
			n.finishConnect(c, connectResult{err: err})
		}
	})
}

func (n *Network) dial(c *conn) error {
	peer, err := n.lookup(c.connectCtx, c.peer)
	if err != nil {
		return err
	}
	var failures []error
	for round := range dialRounds {
		select {
		case <-c.connectCtx.Done():
			return nil
		case <-time.After(time.Duration(round) * 100 * time.Millisecond):
		}
		failures = n.dialAddresses(c, peer)
		if len(failures) < len(peer.addresses) {
			return nil
		}
	}
	var texts []string
	for _, failure := range failures[:min(len(failures), shownFailures)] {
		texts = append(texts, failure.Error())
	}
	if more := len(failures) - shownFailures; more > 0 {
		texts = append(texts, fmt.Sprintf("%d more addresses", more))
	}
	cause := errors.Join(failures...)
	remedy := cmp.Or(descriptorRemedy(cause), "; if it is still running, check firewalls or choose a network with --iface")
	return status.WithKind(cause, fmt.Sprintf("it cannot be reached (%s)%s", strings.Join(texts, "; "), remedy))
}

// dialAddresses tries the peer's addresses, the likeliest first, until one works. It returns the errors of those that failed.
// An address that does not answer delays the next by only nextAddressDelay.
func (n *Network) dialAddresses(c *conn, peer contact) (failures []error) {
	untried := hostnet.Candidates(n.local, peer.addresses)
	results := make(chan error, len(untried))
	for len(failures) < len(peer.addresses) {
		var next <-chan time.Time
		if len(untried) > 0 {
			to := peer.at(untried[0])
			n.workers.Go(func() { results <- n.dialAddress(c, to) })
			untried, next = untried[1:], time.After(nextAddressDelay)
		}
		select {
		case err := <-results:
			if err == nil {
				return failures
			}
			failures = append(failures, err)
		case <-next:
		case <-c.connectCtx.Done():
			return failures
		}
	}
	return failures
}

func (n *Network) dialAddress(c *conn, to string) error {
	dialer := net.Dialer{Timeout: connectTimeout, KeepAlive: -1}
	if n.config.Silence > 0 {
		dialer.Timeout = min(connectTimeout, max(n.config.Silence/dialRounds, time.Second))
	}
	socket, err := dialer.DialContext(c.connectCtx, "tcp", to)
	if err != nil {
		return err
	}
	defer socket.Close()
	n.keepAlive(socket)
	defer context.AfterFunc(c.connectCtx, func() { _ = socket.Close() })()
	if err = n.dialHandshake(socket, c.peer, 0); err == nil {
		err = n.chooseSocket(c, socket)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", to, err)
	}
	return nil
}

func (n *Network) serve(listener *net.TCPListener) {
	for failedAccepts := 0; ; {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors, most likely
			if hasPendingConnection(listener) {
				failedAccepts++
				n.freeDescriptor(failedAccepts)
			}
			time.Sleep(acceptRetryDelay)
			continue
		}
		failedAccepts = 0
		n.keepAlive(socket)
		n.dropOldestUnauthenticated(maxUnauthenticated + n.config.Size)
		n.mu.Lock()
		n.unauthenticated = append(n.unauthenticated, socket)
		n.mu.Unlock()
		n.workers.Go(func() { n.authenticate(socket) })
	}
}

// dropOldestUnauthenticated closes the oldest socket that is still in the handshake, if there are more than limit. If it
// was a rank of the job, that rank dials again.
func (n *Network) dropOldestUnauthenticated(limit int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.unauthenticated) > limit {
		_ = n.unauthenticated[0].Close()
		n.unauthenticated = n.unauthenticated[1:]
	}
}

func (n *Network) authenticate(socket net.Conn) {
	defer socket.Close()
	defer context.AfterFunc(n.ctx, func() { _ = socket.Close() })()
	_ = socket.SetDeadline(time.Now().Add(handshakeTimeout))
	greeting, err := n.readGreeting(socket)
	if err == nil {
		if greeting.stream() == 0 { // Settled does not wait for a stream, whose test data may never arrive
			n.connecting.Add(1)
			defer n.connecting.Add(-1)
		}
		err = n.acceptHandshake(socket, greeting)
	}
	n.mu.Lock()
	n.unauthenticated = slices.DeleteFunc(n.unauthenticated, func(other net.Conn) bool { return other == socket })
	n.mu.Unlock()
	if err != nil {
		return
	}
	if c := n.conn(greeting.from()); greeting.stream() == 0 {
		_ = socket.SetDeadline(time.Time{})
		_ = n.chooseSocket(c, socket) // the dialler reports what goes wrong
	} else {
		c.acceptStream(socket, greeting.stream())
	}
}

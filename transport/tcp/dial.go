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

	"github.com/gorun-hpc/gorun/internal/status"
)

const (
	// headStart is how long an address is tried alone before the next one joins it.
	headStart = 250 * time.Millisecond
	// Only connecting has a time limit. A peer whose host answers, but which is slow to shake hands, may just be stopped or busy.
	connectTimeout = 10 * time.Second
	dialRounds     = 3
	shownFailures  = 4

	// mostVisitors bounds the sockets that have yet to prove anything, beyond one for each rank of the job.
	mostVisitors = 64
	visitTimeout = time.Minute
)

func (n *Network) startDial(c *conn) {
	n.connecting.Add(1)
	n.workers.Go(func() {
		defer n.connecting.Add(-1)
		if err := n.dial(c); err != nil && c.settled.Err() == nil {
			n.conclude(c, outcome{err: err})
		}
	})
}

func (n *Network) dial(c *conn) error {
	contact, err := n.config.Lookup(c.settled, c.peer)
	if err != nil {
		return err
	}
	endpoints, err := candidates(contact, n.local)
	if err != nil {
		return err
	}
	var failures []error
	for round := range dialRounds {
		select {
		case <-c.settled.Done():
			return nil
		case <-time.After(time.Duration(round) * 100 * time.Millisecond):
		}
		if failures = n.race(c, endpoints); len(failures) < len(endpoints) {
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

// race tries the endpoints in turn, without letting a silent one hold up the rest, and returns why those that failed did.
func (n *Network) race(c *conn, endpoints []endpoint) (failures []error) {
	results := make(chan error, len(endpoints))
	started := 0
	for finished := 0; finished < len(endpoints); {
		var next <-chan time.Time
		if started < len(endpoints) {
			e := endpoints[started]
			n.workers.Go(func() { results <- n.try(c, e) })
			started++
			next = time.After(headStart)
		}
		select {
		case err := <-results:
			if err == nil {
				return failures
			}
			failures = append(failures, err)
			finished++
		case <-next:
		case <-c.settled.Done():
			return failures
		}
	}
	return failures
}

func (n *Network) try(c *conn, e endpoint) error {
	dialer := net.Dialer{Timeout: connectTimeout, KeepAlive: -1}
	if n.config.Silence > 0 {
		dialer.Timeout = min(connectTimeout, max(n.config.Silence/dialRounds, time.Second))
	}
	socket, err := dialer.DialContext(c.settled, "tcp", e.String())
	if err != nil {
		return err
	}
	defer socket.Close()
	n.keepAlive(socket)
	defer context.AfterFunc(c.settled, func() { _ = socket.Close() })()
	if err = n.introduce(socket, c.peer, 0); err == nil {
		err = n.choose(c, socket)
	}
	if err != nil {
		return fmt.Errorf("%v: %w", e, err)
	}
	return nil
}

func (n *Network) serve(listener *net.TCPListener) {
	for starved := 0; ; {
		socket, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of descriptors, most likely
			if called(listener) {
				starved++
				n.findDescriptor(starved)
			}
			time.Sleep(starvedPause)
			continue
		}
		starved = 0
		n.keepAlive(socket)
		n.dismissVisitors(mostVisitors + n.config.Size)
		n.mu.Lock()
		n.visitors = append(n.visitors, socket)
		n.mu.Unlock()
		n.workers.Go(func() { n.admit(socket) })
	}
}

// dismissVisitors closes the oldest unproven socket if there are more than limit. A rank that is turned away dials again.
func (n *Network) dismissVisitors(limit int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.visitors) > limit {
		_ = n.visitors[0].Close()
		n.visitors = n.visitors[1:]
	}
}

func (n *Network) admit(socket net.Conn) {
	defer socket.Close()
	defer context.AfterFunc(n.ctx, func() { _ = socket.Close() })()
	_ = socket.SetDeadline(time.Now().Add(visitTimeout))
	greeting, err := n.readGreeting(socket)
	if err == nil {
		if greeting.stream() == 0 { // a stream's trial may never end, and nothing is lost with it
			n.connecting.Add(1)
			defer n.connecting.Add(-1)
		}
		err = n.challenge(socket, greeting)
	}
	n.mu.Lock()
	n.visitors = slices.DeleteFunc(n.visitors, func(visitor net.Conn) bool { return visitor == socket })
	n.mu.Unlock()
	if err != nil {
		return
	}
	if c := n.conn(greeting.from()); greeting.stream() == 0 {
		_ = socket.SetDeadline(time.Time{})
		_ = n.choose(c, socket) // the dialler reports what goes wrong
	} else {
		c.acceptStream(socket, greeting.stream())
	}
}

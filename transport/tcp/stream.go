package tcp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// A stream is a further socket between two ranks, on one link and for one direction. It carries only chunks of long
// payloads, so the time for which it is busy shows the link's speed. The sender dials its streams before its first
// long payload, and does without those that cannot be made.

const (
	streamsVariable = "GORUN_TCP_STREAMS"
	// maxStreams bounds the streams to one peer, and streamBudget those to all peers, so that descriptors do not run out.
	maxStreams   = 32
	streamBudget = 512
	// A link gets a stream for each megabitsPerStream of its speed, up to maxStreamsPerLink.
	megabitsPerStream = 25_000
	maxStreamsPerLink = 4
	// A link that is more than maxSlowdown times slower than the best is not used. It would add little, and could delay a
	// payload a lot.
	maxSlowdown = 5
	// A stream starts with trialBytes of zeros, as a link with a wrong MTU passes the handshake and drops full packets.
	trialBytes = 32 << 10
)

type stream struct {
	fd      int
	number  byte   // from 1
	route   string // its two ends, for errors
	watched bool
	meter   meter // only the sender's is used
}

var errOnLink = errors.New("on the link")

func (s *stream) wrapError(cause error) error {
	return fmt.Errorf("%w %s: %w", errOnLink, s.route, cause)
}

// A streamSet is filled by the goroutines that make streams. Stream n is in slot n-1.
type streamSet struct {
	slots atomic.Pointer[[maxStreams]atomic.Pointer[stream]]
}

func (set *streamSet) add(s *stream) bool {
	set.slots.CompareAndSwap(nil, new([maxStreams]atomic.Pointer[stream]))
	return set.slots.Load()[s.number-1].CompareAndSwap(nil, s)
}

func (set *streamSet) get(number byte) *stream {
	if places := set.slots.Load(); places != nil && number-1 < maxStreams {
		return places[number-1].Load()
	}
	return nil
}

func (set *streamSet) each(visit func(*stream)) {
	if places := set.slots.Load(); places != nil {
		for i := range places {
			if s := places[i].Load(); s != nil && s.fd >= 0 {
				visit(s)
			}
		}
	}
}

// streamsFromEnvironment returns how many streams the user wants on each link, or 0.
func streamsFromEnvironment() (int, error) {
	text := strings.TrimSpace(os.Getenv(streamsVariable))
	if text == "" {
		return 0, nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 || count > maxStreams {
		return 0, fmt.Errorf("%s=%q: want the number of connections on each link, from 1 to %d", streamsVariable, text, maxStreams)
	}
	return count, nil
}

func (n *Network) streamsOn(megabits int) int {
	if n.perLink > 0 {
		return n.perLink
	}
	return min(max(megabits/megabitsPerStream, 1), maxStreamsPerLink)
}

// mayStream reports whether there could be two streams to any peer.
func (n *Network) mayStream() bool {
	return hostnet.SeveralInterfaces(n.local) || slices.ContainsFunc(n.local, func(a hostnet.Address) bool { return n.streamsOn(a.Megabits) > 1 })
}

// planStreams returns the link of each stream to a peer, or none if the connection alone is as good.
func (n *Network) planStreams(peer contact) []hostnet.Link {
	links := hostnet.Links(n.local, peer.addresses)
	if len(links) == 0 {
		links = []hostnet.Link{{To: hostnet.Candidates(n.local, peer.addresses)[0]}}
	}
	fastest := 0
	for _, link := range links {
		fastest = max(fastest, link.Megabits())
	}
	links = slices.DeleteFunc(links, func(l hostnet.Link) bool { return l.Megabits() > 0 && l.Megabits()*maxSlowdown < fastest })
	var plan []hostnet.Link
	for round := range maxStreams {
		for _, link := range links {
			if round < n.streamsOn(link.Megabits()) && len(plan) < maxStreams {
				plan = append(plan, link)
			}
		}
	}
	if len(plan) < 2 {
		return nil
	}
	return plan
}

// startStreams dials the streams to c's peer. Payloads wait for them, but only briefly, in case a link drops packets.
func (c *conn) startStreams() {
	n, dialled := c.network, make(chan struct{})
	c.out.waiting.Store(true)
	n.connecting.Add(1)
	n.workers.Go(func() {
		defer close(dialled)
		c.dialStreams()
	})
	n.workers.Go(func() {
		timeout := nextAddressDelay
		if n.streamsTimedOut.Load() { // otherwise a firewall would cost the full timeout for every peer
			timeout /= 10
		}
		select {
		case <-dialled:
		case <-time.After(timeout):
			n.streamsTimedOut.Store(true)
		}
		c.out.waiting.Store(false)
		n.connecting.Add(-1)
		n.config.Changed()
	})
}

func (c *conn) dialStreams() {
	n := c.network
	peer, err := n.lookup(n.ctx, c.peer)
	if err != nil {
		return
	}
	plan := n.planStreams(peer)
	if n.streams.Add(int32(len(plan))) > streamBudget {
		return
	}
	var dials sync.WaitGroup
	for i, link := range plan {
		dials.Go(func() { c.dialStream(link, peer.at(link.To), i+1) })
	}
	dials.Wait()
}

func (c *conn) dialStream(link hostnet.Link, to string, number int) {
	n := c.network
	ctx, cancel := context.WithTimeout(n.ctx, connectTimeout)
	defer cancel()
	socket, err := link.Dialer().DialContext(ctx, "tcp", to)
	if err != nil {
		return
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	n.keepAlive(socket)
	if n.dialHandshake(socket, c.peer, number) != nil {
		return
	}
	if _, err := socket.Write(make([]byte, trialBytes)); err != nil {
		return
	}
	if _, err := io.ReadFull(socket, make([]byte, 1)); err != nil {
		return
	}
	if s := newStream(socket, number); s != nil {
		s.meter.start(s.fd)
		c.out.streams.add(s)
	}
}

func (c *conn) acceptStream(socket net.Conn, number int) {
	if _, err := io.CopyN(io.Discard, socket, trialBytes); err != nil {
		return
	}
	s := newStream(socket, number)
	if s == nil {
		return
	}
	// Once it is in the set, the rank may close the descriptor at any time.
	answer, err := unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil && c.in.streams.add(s) {
		_ = unix.Sendto(answer, []byte{1}, unix.MSG_NOSIGNAL, nil) // without it the stream stays unused
	} else {
		_ = unix.Close(s.fd)
	}
	_ = unix.Close(answer)
}

// newStream returns nil if there is no descriptor to keep it in.
func newStream(socket net.Conn, number int) *stream {
	route := fmt.Sprintf("from %v to %v", socket.LocalAddr().(*net.TCPAddr).IP, socket.RemoteAddr().(*net.TCPAddr).IP)
	fd, err := detach(socket)
	if err != nil {
		return nil
	}
	return &stream{fd: fd, number: byte(number), route: route}
}

// watchStream puts a stream in the poller until its current chunk has moved.
func (c *conn) watchStream(s *stream, events uint32) {
	if !s.watched {
		s.watched = unix.EpollCtl(c.network.poller, unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: events, Fd: int32(c.peer)}) == nil
	}
}

func (c *conn) unwatchStream(s *stream) {
	if s.watched {
		s.watched = false
		_ = unix.EpollCtl(c.network.poller, unix.EPOLL_CTL_DEL, s.fd, nil)
	}
}

func (c *conn) closeStream(s *stream) {
	c.unwatchStream(s)
	_ = unix.Close(s.fd)
	s.fd = -1
}

func (c *conn) closeStreams() {
	c.out.streams.each(c.closeStream)
	c.in.streams.each(c.closeStream)
}

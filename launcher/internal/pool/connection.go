package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// exitTimeout is how long an agent with nothing to clean up gets to exit.
const exitTimeout = 2 * time.Second

// connectionEnded starts a Loss's Reason when the other end has said why.
const connectionEnded = "the connection ended: "

// A connection is a stream to an agent. It notices when the agent is lost, and works out why.
type connection struct {
	*wire.LauncherEnd
	stream  Stream
	timeout time.Duration          // of the heartbeats
	hungUp  atomic.Pointer[string] // why the launcher closed the stream, if it did
	closed  chan struct{}
	unwatch func() bool
}

func newConnection(stream Stream) *connection {
	return &connection{LauncherEnd: wire.NewLauncherEnd(stream, stream), stream: stream, closed: make(chan struct{})}
}

// watch starts the heartbeats, and tells the agent to exit when ctx ends. It must be called before receive.
func (c *connection) watch(ctx context.Context, timeout time.Duration, suspended func(within time.Duration) bool) {
	c.timeout = timeout
	c.keepAlive(suspended)
	// Waiting for the agent to close its end means that it, too, is gone when gorun exits.
	c.unwatch = context.AfterFunc(ctx, func() {
		go func() { _ = c.stream.CloseWrite() }()
		select {
		case <-c.closed:
		case <-jobclock.After(exitTimeout):
			_ = c.stream.Close()
		}
	})
}

func (c *connection) keepAlive(suspended func(within time.Duration) bool) {
	c.KeepAlive(c.timeout, func() {
		if suspended(c.timeout) {
			c.keepAlive(suspended)
			return
		}
		c.hangUp(fmt.Sprintf("nothing was heard from it for %v; it is down, frozen or cut off "+
			"(if it is only slow, raise --heartbeat-timeout)", c.timeout))
	})
}

// hangUp gives up on an agent that does not answer.
func (c *connection) hangUp(reason string) {
	c.hungUp.CompareAndSwap(nil, &reason)
	_ = c.stream.Close()
}

// receive passes each message to handle until the stream ends, and returns why it did.
func (c *connection) receive(handle func(wire.Envelope[wire.ToLauncher])) *Loss {
	for {
		envelope, err := c.Receive()
		if err != nil {
			_ = c.stream.Close()
			return c.explain(err)
		}
		if c.hungUp.Load() == nil { // a frozen agent wakes when the launcher hangs up, and would only report that
			handle(envelope)
		}
	}
}

func (c *connection) explain(err error) *Loss {
	if reason := c.hungUp.Load(); reason != nil {
		return &Loss{Reason: *reason, Silence: c.timeout}
	}
	if errors.Is(err, wire.ErrVersion) {
		return &Loss{Reason: "its agent is another version of gorun; update the file that --agent names, or leave that flag out"}
	}
	diagnostics := c.stream.Diagnostics()
	if diagnostics == "" {
		return &Loss{Reason: "the connection ended; look in the host's logs for a reboot, or for sshd or gorun being killed"}
	}
	if before, _, clean := strings.Cut(diagnostics, wire.CleanedUp); clean { // the rest only says how the guard exited
		return &Loss{Reason: connectionEnded + before + wire.CleanedUp, Clean: true}
	}
	return &Loss{Reason: connectionEnded + diagnostics}
}

// close stops the connection's goroutines, after receive has returned.
func (c *connection) close() {
	c.unwatch()
	c.Close()
	close(c.closed)
}

// A suspender keeps the open connections, so that their other ends can be told when gorun is suspended.
type suspender struct {
	gate sync.Mutex // stays locked while gorun is suspended
	open map[*connection]bool
}

// add sends a connection's first message. During a suspension it waits, so that the agent does not expect heartbeats yet.
func (s *suspender) add(c *connection, first wire.ToAgent) {
	s.gate.Lock()
	defer s.gate.Unlock()
	c.Send(first)
	s.open[c] = true
}

func (s *suspender) remove(c *connection) {
	s.gate.Lock()
	defer s.gate.Unlock()
	delete(s.open, c)
}

// Suspend tells every agent to stop its processes and to expect no heartbeat, until resume is called.
// It waits until all that was sent has been written or dropped, or ctx ends.
func (s *suspender) Suspend(ctx context.Context) (resume func()) {
	s.gate.Lock()
	for c := range s.open {
		c.Send(wire.Suspend{})
	}
	for c := range s.open {
		c.Flush(ctx)
	}
	return func() {
		for c := range s.open {
			c.Send(wire.Resume{})
		}
		s.gate.Unlock()
	}
}

// Package wire carries messages between the launcher and one agent, over a single byte stream.
// The encoding is gob, because arguments and variables need not be valid UTF-8.
package wire

import (
	"bufio"
	"context"
	"encoding/gob"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// beatsPerTimeout is how many heartbeats fit in the time after which a peer counts as lost.
const beatsPerTimeout = 10

// A Conn sends Out and receives In. The zero Out is its heartbeat.
type Conn[In, Out Up | Down] struct {
	decoder *gob.Decoder
	silence atomic.Int32 // beats for which the current Read has waited; negative outside Read
	paused  atomic.Bool

	wake   chan struct{}
	closed chan struct{}
	close  func()

	mu      sync.Mutex
	queue   []Out
	flushes []chan struct{}
}

// NewConn starts a connection. The caller owns the stream, and closes it to unblock the Conn.
func NewConn[In, Out Up | Down](r io.Reader, w io.Writer) *Conn[In, Out] {
	c := &Conn[In, Out]{wake: make(chan struct{}, 1), closed: make(chan struct{})}
	c.close = sync.OnceFunc(func() { close(c.closed) })
	c.silence.Store(-1)
	c.decoder = gob.NewDecoder(timedReader{r, &c.silence})
	go c.write(w)
	return c
}

// timedReader lets only the time spent waiting for bytes count against the peer.
type timedReader struct {
	io.Reader
	silence *atomic.Int32
}

func (r timedReader) Read(p []byte) (int, error) {
	r.silence.Store(0)
	defer r.silence.Store(-1)
	return r.Reader.Read(p)
}

// Receive waits for the next message. One goroutine may call it.
func (c *Conn[In, Out]) Receive() (In, error) {
	var message In
	err := c.decoder.Decode(&message)
	return message, err
}

// Send queues a message and never blocks, so bulk data needs credit or Flush to bound it.
// A broken stream drops messages; Receive reports it.
func (c *Conn[In, Out]) Send(message Out) {
	select {
	case <-c.closed:
		return
	default:
	}
	c.mu.Lock()
	c.queue = append(c.queue, message)
	c.mu.Unlock()
	c.nudge()
}

// Flush waits until all that was sent has been written to the stream or dropped, or ctx ends.
func (c *Conn[In, Out]) Flush(ctx context.Context) {
	done := make(chan struct{})
	c.mu.Lock()
	c.flushes = append(c.flushes, done)
	c.mu.Unlock()
	c.nudge()
	select {
	case <-done:
	case <-c.closed:
	case <-ctx.Done():
	}
}

func (c *Conn[In, Out]) nudge() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Conn[In, Out]) write(w io.Writer) {
	buffered := bufio.NewWriter(w) // keeps its first error, and drops what follows
	encoder := gob.NewEncoder(buffered)
	for {
		select {
		case <-c.wake:
		case <-c.closed:
			return
		}
		c.mu.Lock()
		queue, flushes := c.queue, c.flushes
		c.queue, c.flushes = nil, nil
		c.mu.Unlock()
		for i := range queue {
			_ = encoder.Encode(&queue[i])
		}
		_ = buffered.Flush()
		for _, done := range flushes {
			close(done)
		}
	}
}

// KeepAlive sends heartbeats, and calls lost if the peer is silent for timeout. It counts beats
// and not time, so that a process that was itself stopped or starved does not blame its peer.
func (c *Conn[In, Out]) KeepAlive(timeout time.Duration, lost func()) {
	if timeout <= 0 {
		return
	}
	go func() {
		beats := time.NewTicker(max(timeout/beatsPerTimeout, time.Millisecond))
		defer beats.Stop()
		for {
			select {
			case <-beats.C:
			case <-c.closed:
				return
			}
			if c.paused.Load() {
				continue
			}
			var beat Out
			c.Send(beat)
			if n := c.silence.Load(); n >= 0 && c.silence.CompareAndSwap(n, n+1) && n+1 >= beatsPerTimeout {
				lost()
				return
			}
		}
	}()
}

// Pause turns heartbeats off and on, for a peer that has said it will be silent.
func (c *Conn[In, Out]) Pause(paused bool) { c.paused.Store(paused) }

// Close stops the Conn's goroutines without flushing.
func (c *Conn[In, Out]) Close() { c.close() }

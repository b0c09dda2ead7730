// Package wire defines the messages between the launcher and one agent, and carries them over a single byte stream.
// The encoding is binary (package compact), because arguments and variables need not be valid UTF-8.
//
// A job's messages come in this order: Setup and Ready (setup.go), Claim (claim.go), Start (start.go), Output
// (stdio.go), Exit (exit.go), and Stop (ending.go). A message that is described as a question has exactly one answer,
// which carries the same Envelope.Question.
//
// To add a message, declare its type in the file of its topic, add it to a list and the methods in messages.go, and
// change the preamble in codec.go.
package wire

import (
	"bufio"
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// beatsPerTimeout is how many heartbeats fit in the time after which a peer counts as lost.
const beatsPerTimeout = 10

// maxPostDelay is how long a message that is not urgent may wait for another to travel with.
const maxPostDelay = 50 * time.Millisecond

// An Envelope holds a message, and says what it concerns.
type Envelope[M any] struct {
	// Step numbers the step that the message is about, from 1. It is 0 for the host as a whole.
	Step int
	// Question is not 0 in a message that wants one answer, and in that answer.
	Question int
	Message  M
}

// The two ends of a stream.
type (
	LauncherEnd = Conn[ToLauncher, ToAgent]
	AgentEnd    = Conn[ToAgent, ToLauncher]
)

// A Conn sends Out and receives In.
type Conn[In, Out any] struct {
	decoder decoder[In]
	silence atomic.Int32 // beats for which the current Read has waited; negative outside Read
	paused  atomic.Bool

	wake   chan struct{}
	closed chan struct{}
	close  func()

	mu      sync.Mutex
	queue   []Envelope[Out]
	flushes []chan struct{}
	delay   *time.Timer // wakes the writer for the messages of PostWithNext; nil if none is queued
}

// NewLauncherEnd starts a connection to an agent. The caller owns the stream, and closes it to unblock the Conn.
func NewLauncherEnd(r io.Reader, w io.Writer) *LauncherEnd {
	return newConn[ToLauncher](r, toLauncherKinds, &encoder[ToAgent]{kinds: toAgentKinds, to: w, batchSize: launcherBatchSize})
}

// NewAgentEnd is the agent's counterpart of NewLauncherEnd.
func NewAgentEnd(r io.Reader, w io.Writer) *AgentEnd {
	return newConn[ToAgent](r, toAgentKinds, &encoder[ToLauncher]{kinds: toLauncherKinds, to: w, batchSize: agentBatchSize})
}

func newConn[In, Out any](r io.Reader, in []kind, out *encoder[Out]) *Conn[In, Out] {
	c := &Conn[In, Out]{wake: make(chan struct{}, 1), closed: make(chan struct{})}
	c.close = sync.OnceFunc(func() { close(c.closed) })
	c.silence.Store(-1)
	c.decoder = decoder[In]{kinds: in, stream: bufio.NewReader(timedReader{r, &c.silence})}
	go c.write(out)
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
func (c *Conn[In, Out]) Receive() (Envelope[In], error) { return c.decoder.decode() }

// ReadAhead lets each read of the stream take at least this many bytes. Only the goroutine that calls Receive may call it.
func (c *Conn[In, Out]) ReadAhead(bytes int) {
	c.decoder.stream = bufio.NewReaderSize(c.decoder.stream, bytes)
}

// Send posts a message about the host as a whole.
func (c *Conn[In, Out]) Send(message Out) { c.Post(Envelope[Out]{Message: message}) }

// SendWithNext is like Send, but lets the message wait as PostWithNext does.
func (c *Conn[In, Out]) SendWithNext(message Out) { c.PostWithNext(Envelope[Out]{Message: message}) }

// Answer posts the answer to a question.
func (c *Conn[In, Out]) Answer(question Envelope[In], answer Out) {
	c.Post(Envelope[Out]{Question: question.Question, Message: answer})
}

// Post queues a message, which must not change afterwards. It never blocks, so bulk data needs credit or Flush to
// bound it. A broken stream drops messages; Receive reports it.
func (c *Conn[In, Out]) Post(envelope Envelope[Out]) {
	c.enqueue(envelope)
	c.wakeWriter()
}

// PostWithNext is like Post, but lets the message wait for the next one, for at most maxPostDelay. Each write to a login
// costs the SSH server and both ends more than a message does.
func (c *Conn[In, Out]) PostWithNext(envelope Envelope[Out]) {
	c.enqueue(envelope)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.delay == nil {
		c.delay = time.AfterFunc(maxPostDelay, c.wakeWriter)
	}
}

func (c *Conn[In, Out]) enqueue(envelope Envelope[Out]) {
	select {
	case <-c.closed:
		return
	default:
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queue = append(c.queue, envelope)
}

// Flush waits until all that was sent has been written to the stream or dropped, or ctx ends.
func (c *Conn[In, Out]) Flush(ctx context.Context) {
	done := make(chan struct{})
	c.mu.Lock()
	c.flushes = append(c.flushes, done)
	c.mu.Unlock()
	c.wakeWriter()
	select {
	case <-done:
	case <-c.closed:
	case <-ctx.Done():
	}
}

func (c *Conn[In, Out]) wakeWriter() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Conn[In, Out]) write(encoder *encoder[Out]) {
	for {
		select {
		case <-c.wake:
		case <-c.closed:
			return
		}
		c.mu.Lock()
		queue, flushes := c.queue, c.flushes
		if c.delay != nil {
			c.delay.Stop()
		}
		c.queue, c.flushes, c.delay = nil, nil, nil
		c.mu.Unlock()
		encoder.send(queue)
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
			c.Post(Envelope[Out]{})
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

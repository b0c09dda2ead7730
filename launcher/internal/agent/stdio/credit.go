package stdio

import (
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Sender sends a job's output as far as the launcher has given credit. A slow reader therefore holds up the ranks,
// and never the connection.
type Sender struct {
	conn      *wire.AgentEnd
	abandoned chan struct{}
	borrowing sync.Mutex // held from asking for a LongCredit until its line is sent
	lent      chan struct{}
	unsent    backlog

	mu          sync.Mutex
	changed     sync.Cond
	bytes       int
	isAbandoned bool
}

// NewSender returns a Sender that starts with this many bytes of credit.
func NewSender(conn *wire.AgentEnd, bytes int) *Sender {
	c := &Sender{conn: conn, abandoned: make(chan struct{}), lent: make(chan struct{}, 1), bytes: bytes}
	c.changed.L = &c.mu
	c.unsent.turn = make(chan struct{}, 1)
	return c
}

// send waits until the launcher has room for output, and sends it.
func (c *Sender) send(step int, output wire.Output) {
	envelope := wire.Envelope[wire.ToLauncher]{Step: step, Message: output}
	if !output.IsLong() {
		if c.take(output.Cost()) {
			c.conn.Post(envelope)
		}
		return
	}
	c.borrowing.Lock()
	defer c.borrowing.Unlock()
	c.conn.Send(wire.RequestLongCredit{Cost: output.Cost()})
	select {
	case <-c.lent:
		c.conn.Post(envelope)
	case <-c.abandoned:
	}
}

// take waits for any credit, and may overdraw it so that a line stays whole. It reports
// whether the output is still wanted.
func (c *Sender) take(bytes int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes <= 0 && !c.isAbandoned {
		c.changed.Wait()
	}
	wanted := c.bytes > 0
	c.bytes -= bytes
	if c.bytes > 0 {
		c.changed.Signal()
	}
	return wanted
}

// AddCredit takes a wire.Credit.
func (c *Sender) AddCredit(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes += bytes
	c.changed.Signal()
}

// AddLongCredit takes a wire.LongCredit.
func (c *Sender) AddLongCredit() {
	select {
	case c.lent <- struct{}{}:
	default: // the stream that asked has been abandoned
	}
}

// Abandon drops all further output that exceeds the credit, so that ranks can finish when nobody is reading.
func (c *Sender) Abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isAbandoned = true
	close(c.abandoned)
	c.changed.Broadcast()
}

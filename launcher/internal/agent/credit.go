package agent

import (
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A credit bounds the output that is on its way to the launcher, so that a slow reader holds up
// the ranks and never the connection.
type credit struct {
	conn      *wire.AgentEnd
	abandoned chan struct{}
	borrowing sync.Mutex // held from asking for a loan until its line is sent
	lent      chan struct{}

	mu      sync.Mutex
	changed sync.Cond
	bytes   int
}

func newCredit(conn *wire.AgentEnd, bytes int) *credit {
	c := &credit{conn: conn, abandoned: make(chan struct{}), lent: make(chan struct{}, 1), bytes: bytes}
	c.changed.L = &c.mu
	return c
}

// send waits until the launcher has room for output, and sends it.
func (c *credit) send(from *step, output wire.Output) {
	if !output.IsLong() {
		if c.take(output.Cost()) {
			from.send(output)
		}
		return
	}
	c.borrowing.Lock()
	defer c.borrowing.Unlock()
	c.conn.Send(wire.RequestLongCredit{Cost: output.Cost()})
	select {
	case <-c.lent:
		from.send(output)
	case <-c.abandoned:
	}
}

// take waits for any credit, and may overdraw it so that a line stays whole. It reports
// whether the output is still wanted.
func (c *credit) take(bytes int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes <= 0 && !isClosed(c.abandoned) {
		c.changed.Wait()
	}
	wanted := c.bytes > 0
	if c.bytes -= bytes; c.bytes > 0 {
		c.changed.Signal()
	}
	return wanted
}

func (c *credit) add(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes += bytes
	c.changed.Signal()
}

func (c *credit) lend() {
	select {
	case c.lent <- struct{}{}:
	default: // the borrower has been abandoned
	}
}

// abandon drops what exceeds the credit, so that ranks can finish with nobody reading.
func (c *credit) abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.abandoned)
	c.changed.Broadcast()
}

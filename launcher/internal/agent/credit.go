package agent

import "sync"

// A credit bounds the output that is on its way to the launcher, so that a slow reader holds up
// the ranks and never the connection.
type credit struct {
	mu        sync.Mutex
	changed   sync.Cond
	bytes     int
	abandoned bool
}

func newCredit(bytes int) *credit {
	c := &credit{bytes: bytes}
	c.changed.L = &c.mu
	return c
}

// take waits for any credit, and may overdraw it so that a long line stays whole. It reports
// whether the output is still wanted.
func (c *credit) take(bytes int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes <= 0 && !c.abandoned {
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

// abandon drops what exceeds the credit, so that ranks can finish with nobody reading.
func (c *credit) abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abandoned = true
	c.changed.Broadcast()
}

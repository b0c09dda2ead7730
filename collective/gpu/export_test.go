package gpu

import "github.com/gorun-hpc/gorun/collective/internal/schedule"

// Routes returns the ring, and this rank's place in the tree that a short message from rank 0 takes.
func (c *Comm) Routes() ([]int, schedule.Tree) { return c.ring.Order(), c.treeFor(1, 0) }

package gpu

import (
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/cuda"
)

// Routes returns the ring, and this rank's place in the routed tree from rank 0.
func (c *Comm) Routes() ([]int, *schedule.Tree) {
	return c.queue.Runner.Ring().Order(), c.queue.Runner.Tree(0)
}

// Driver returns the device as another library in the process would use it.
func (d *Device) Driver() *cuda.Device { return d.cuda }

package agent

import (
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// heldAfterStart is how long cards are kept awake for ranks that have started: Python may import for that long before it opens one.
const heldAfterStart = time.Minute

// discover describes the host, and keeps its cards awake until releaseCardsSoon.
func (a *agent) discover() (*topology.Machine, error) {
	if a.setup.NoGPU { // so a stuck driver does no harm
		return topology.Load("/")
	}
	machine, release, err := nvml.DiscoverAndHold(func(limit time.Duration) { a.conn.Send(wire.GPUsStarting{Limit: limit}) })
	if err == nil {
		a.releaseCardsSoon() // those of an earlier look
		a.releaseCards.Store(&release)
	}
	return machine, err
}

// releaseCardsSoon lets the cards go, as one that is held open cannot be reset or divided.
func (a *agent) releaseCardsSoon() {
	if release := a.releaseCards.Swap(nil); release != nil {
		time.AfterFunc(heldAfterStart, *release)
	}
}

package launcher

import (
	"sync/atomic"

	"github.com/gorun-hpc/gorun/launcher/internal/agent"
)

// servesAgents says that a copy of this program would know what to do if started as an agent.
var servesAgents atomic.Bool

// ServeIfAgent does an agent's work and exits if this process was started as one, and otherwise
// returns at once. Call it first in main, or in TestMain.
func ServeIfAgent() {
	agent.Serve()
	servesAgents.Store(true)
}

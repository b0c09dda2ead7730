package agent

import (
	"encoding/json"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// surveyAgain reads the hardware, which a failure may have changed, for the launcher and for the next ranks.
func (a *agent) surveyAgain() wire.Rediscovered {
	found := *a.host.Load()
	machine, err := a.discover()
	if err == nil {
		found.machine, err = json.Marshal(machine)
	}
	if err != nil {
		return wire.Rediscovered{Problem: err.Error()}
	}
	a.host.Store(&found)
	return wire.Rediscovered{Machine: found.machine, Usage: a.sharing.survey(a.setup.Claimant, machine)}
}

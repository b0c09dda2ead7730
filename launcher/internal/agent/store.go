package agent

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/programs"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/torchstore"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// agentStoreVariable tells PyTorch whether the launcher serves the store. Otherwise rank 0 does.
const agentStoreVariable = "TORCHELASTIC_USE_AGENT_STORE"

// findPort chooses where the ranks meet, and whether this agent is to serve PyTorch's store there. A rank that is told
// that it is served never starts a store, so a program with an address of its own would wait in vain.
func (j *job) findPort() wire.Port {
	servesOwnStore := func(p programs.Program) bool {
		if given := p.Env.Get(agentStoreVariable); given != "" {
			return given != "True"
		}
		return p.Asked.Args == nil || code.Command{Program: p.Asked, WorkDir: p.Dir, Getenv: p.Env.Get}.ChoosesStoreAddress()
	}
	port := j.rendezvousPort.Renew(j.setup.Ports)
	port.AgentStore = j.setup.Torchrun && !slices.ContainsFunc(j.host.Load().programs, servesOwnStore)
	return port
}

// serveStore starts PyTorch's store, if it is this agent's to serve.
func (t *attempt) serveStore(s *step, rendezvous *wire.Rendezvous) (err error) {
	if rendezvous == nil || !rendezvous.AgentStore || s.layout.Self != 0 {
		return nil
	}
	t.store, err = torchstore.Listen(rendezvous.Port, func(query byte) {
		text := fmt.Sprintf("PyTorch has made a request of its store that this gorun does not know (number %d); "+
			"let rank 0 serve the store, with -x %s=False", query, agentStoreVariable)
		s.abort(wire.Abort{Rank: -1, Status: wire.StatusFailed, Text: text, Final: true})
	})
	if err != nil {
		return fmt.Errorf("serving PyTorch's store: %w", err)
	}
	return nil
}

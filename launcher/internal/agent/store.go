package agent

import (
	"fmt"
	"net"
	"os"
	"slices"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/programs"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/torchstore"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/tcpowner"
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
	t.store, err = torchstore.Listen(rendezvous.Port, s.storeAdmission(), func(query byte) {
		text := fmt.Sprintf("PyTorch has made a request of its store that this gorun does not know (number %d); "+
			"let rank 0 serve the store, with -x %s=False", query, agentStoreVariable)
		s.abort(wire.Abort{Rank: -1, Status: wire.StatusFailed, Text: text, Final: true})
	})
	if err != nil {
		return fmt.Errorf("serving PyTorch's store: %w", err)
	}
	return nil
}

// storeAdmission returns the test that a client of the store must pass. In a job of one host, it must be a process of this
// user or of root. On several hosts nothing shows whose a connection is: even a local one may come from a proxy.
func (s *step) storeAdmission() func(net.Conn) bool {
	if len(s.layout.Hosts) > 1 {
		return func(net.Conn) bool { return true }
	}
	var reported sync.Once
	return func(conn net.Conn) bool {
		user, err := tcpowner.Find(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
		switch {
		case err != nil:
			text := fmt.Sprintf("PyTorch's store cannot check its clients: %v; let rank 0 serve the store, with -x %s=False", err, agentStoreVariable)
			s.abort(wire.Abort{Rank: -1, Status: wire.StatusFailed, Text: text, Final: true})
		case user == os.Geteuid() || user == 0:
			return true
		case user != tcpowner.Nobody: // it may be a rank in a container, which would try again for minutes
			reported.Do(func() { s.send(wire.StoreRefused{User: user}) })
		}
		return false
	}
}

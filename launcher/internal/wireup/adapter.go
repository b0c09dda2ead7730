package wireup

import (
	"fmt"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// An adapter passes one protocol's events on to the Agent.
type adapter struct {
	Agent
	server   *Server
	protocol string
}

// Joined also declares the protocol of each rank's first MPI program, because ranks that differ
// in it would wait for each other for ever.
func (a adapter) Joined(rank int) {
	a.Agent.Joined(rank)
	s := a.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.joined[rank] && !s.declared[a.protocol] {
		s.declared[a.protocol] = true
		s.host.port.Declare(fmt.Sprintf("rank %d on %s", s.layout.FirstRank+rank, s.layout.Hosts[s.layout.Self]), a.protocol)
	}
	s.joined[rank] = true
}

// Abort turns an MPI error code into an exit status. A code such as 256 must not come out as success.
func (a adapter) Abort(rank, code int, message string) {
	status := code & 0xff
	if status == 0 && code != 0 {
		status = 1
	}
	a.Agent.Abort(rank, status, message)
}

// Spawn leaves started with the Host, because it is the Host that learns when the new world is known everywhere.
func (a adapter) Spawn(request wire.Spawn, started func(world int)) {
	request.ID = a.server.host.awaitSpawn(started)
	a.RequestSpawn(request)
}

package wireup

import "fmt"

// A witness passes one protocol's events on to the Agent.
type witness struct {
	Agent
	server   *Server
	protocol string
}

// Joined also declares the protocol of each rank's first MPI program, because ranks that differ
// in it would wait for each other for ever.
func (w witness) Joined(rank int) {
	w.Agent.Joined(rank)
	s := w.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.joined[rank] && !s.declared[w.protocol] {
		s.declared[w.protocol] = true
		s.port.Declare(rank, w.protocol)
	}
	s.joined[rank] = true
}

// Abort turns an MPI error code into an exit status. A code such as 256 must not come out as success.
func (w witness) Abort(rank, code int, message string) {
	status := code & 0xff
	if status == 0 && code != 0 {
		status = 1
	}
	w.Agent.Abort(rank, status, message)
}

func (s *Server) conflict(rank int, protocol string) {
	s.agent.Abort(-1, 1, fmt.Sprintf("the job mixes MPI libraries: rank %d on %s joined by %s and a rank on %s did not (MPICH uses PMI-1, Open MPI uses PMIx); "+
		"build every program with one MPI, and load the same one on every host",
		rank, s.layout.Hosts[s.layout.HostOf[rank]], protocol, s.layout.Hosts[s.layout.Self]))
}

// Package wireup lets unchanged MPI and PyTorch programs find the other ranks of their job.
//
// Each agent runs a Host, and in it a Server for each world that has ranks there. They offer PMI-1 for MPICH and PMIx for Open MPI.
// The launcher runs a Hub, through which Hosts reach each other. Until a rank connects, a Server holds only idle
// sockets. Start reading at NewHost and Host.Serve. The ranks' variables are in environment.go.
package wireup

import (
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/pmi1"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// Descriptor is the number under which a rank must inherit the file from Prepare.
// Shell scripts use 3 to 9, as in exec 3>&1, and shells themselves use the first few from 10.
const Descriptor = 19

// A Server serves one world's ranks on one host.
type Server struct {
	host      *Host
	layout    mpi.Layout
	pmi       *pmi1.Server // nil unless offered
	localRank map[int]int

	set, defaults []string // the variables that are the same for every rank

	mu       sync.Mutex
	joined   map[int]bool    // the ranks that have ever joined
	declared map[string]bool // the protocols that this host has reported to the Hub
}

// Serve returns a Server that is ready to Prepare ranks.
func (h *Host) Serve(layout mpi.Layout, agent mpi.Agent) (*Server, error) {
	s := &Server{host: h, layout: layout, localRank: map[int]int{}, joined: map[int]bool{}, declared: map[string]bool{}}
	for local, rank := range layout.LocalRanks() {
		s.localRank[rank] = local
	}
	if h.pmix != nil {
		if err := h.pmix.Add(layout, adapter{agent, s, "PMIx"}); err != nil {
			return nil, err
		}
	}
	if layout.MPI.Offers(option.MPIPMI) {
		s.pmi = pmi1.NewServer(layout, adapter{agent, s, "PMI-1"}, h.port)
	}
	s.set, s.defaults = s.hostVariables()
	return s, nil
}

// Prepare returns a rank's variables: set overrides its environment, and defaults apply where the user set nothing.
// A file that is not nil becomes the rank's Descriptor, and the caller then closes it. Calls may be concurrent.
func (s *Server) Prepare(rank int) (set, defaults []string, file *os.File, err error) {
	if s.pmi != nil {
		if file, err = s.pmi.Connect(rank); err != nil {
			return nil, nil, nil, err
		}
	}
	return s.rankVariables(rank), s.defaults, file, nil
}

// Close releases everything once the ranks are gone.
func (s *Server) Close() {
	if s.pmi != nil {
		s.pmi.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.joined) > 0 {
		Sweep(s.layout.Name())
	}
}

// An adapter passes one protocol's events on to the Agent.
type adapter struct {
	mpi.Agent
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

// Sweep removes the shared memory that MPICH 5 leaves when a world with this name is killed. MPICH cannot be told where
// to keep that, but names it after a hash of the name. Close calls Sweep, and so does whoever cleans up after a killed agent.
func Sweep(name string) {
	hash := fnv.New32a()
	hash.Write([]byte(name))
	paths, _ := filepath.Glob(fmt.Sprintf("/dev/shm/mpich_???_%x_*", hash.Sum32())) // the pattern is valid
	for _, path := range paths {
		_ = os.Remove(path) // a finished job removes its own
	}
}

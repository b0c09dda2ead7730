// Package pmix serves PMIx to the ranks of one host, by hosting the program's own libpmix.
//
// The library takes many milliseconds to start, and is known only once a rank has loaded it. So ranks are given
// a port of ours; the first connection to it starts the library, and each is then relayed to the library's own port.
// Both ports turn away other users of the host.
package pmix

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/tcpowner"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/exchange"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup/mpi"
)

const serverNamespace = "gorun"

// closeTimeout bounds the wait for a library that may be stuck on a dead job.
const closeTimeout = time.Second

// listen opens a loopback port other than the rendezvous port, on which rank 0 is about to listen. It holds that one
// while it takes another.
func listen(layout mpi.Layout) (*net.TCPListener, error) {
	const loopback = "127.0.0.1"
	listener, err := layout.Ports.Listen(loopback)
	if err != nil || layout.Rendezvous == nil || int(hostnet.PortOf(listener)) != layout.Rendezvous.Port {
		return listener, err
	}
	defer listener.Close()
	return layout.Ports.Listen(loopback)
}

// A Server answers the ranks of one host, in all worlds. A process has one open at a time.
type Server struct {
	first    mpi.Layout // of the first world that had ranks here
	agent    mpi.Agent  // that world's
	port     *exchange.Port
	listener *net.TCPListener
	node     string // this host's name
	segments string // the directory for Open MPI's shared memory; empty to leave it the choice

	started chan struct{} // closed when the library knows the job
	closed  chan struct{}
	working sync.WaitGroup

	jobs sync.Map // *Job by namespace

	adding     sync.Mutex // guards the next three, and is never taken on the library's thread
	added      []*Job
	localRanks int
	dir        string // empty until the library runs

	mu         sync.RWMutex // held for reading during calls into the library about the job
	registered bool
}

// Listen opens the port for an attempt's ranks.
func Listen(first mpi.Layout, agent mpi.Agent, port *exchange.Port) (*Server, error) {
	listener, err := listen(first)
	if err != nil {
		return nil, fmt.Errorf("opening the PMIx port: %w; it is on the loopback interface, and not needed with --mpi pmi or --mpi none", err)
	}
	s := &Server{first: first, agent: agent, port: port, listener: listener, started: make(chan struct{}), closed: make(chan struct{})}
	name, _ := os.Hostname() // uname cannot fail
	s.node = nodeName(name)
	if path := agent.SharedMemoryPath(); unix.Access(filepath.Dir(path), unix.W_OK) == nil {
		s.segments = path
	}
	s.working.Go(func() {
		if err := s.accept(); !errors.Is(err, net.ErrClosed) {
			agent.Abort(-1, 1, err.Error())
		}
	})
	return s, nil
}

// namespace names a world. Open MPI 5 tells those of one family apart by the number, and others only by a short hash.
func (s *Server) namespace(world int) string {
	if world == 0 {
		return s.first.AttemptName()
	}
	return s.first.AttemptName() + "@" + strconv.Itoa(world)
}

// Add makes a world known, before any rank that may connect to it has started. agent is nil if it has no rank here.
func (s *Server) Add(layout mpi.Layout, agent mpi.Agent) error {
	s.adding.Lock()
	defer s.adding.Unlock()
	job := Job{Layout: layout, Agent: agent, name: s.namespace(layout.World), firstNodeRank: s.localRanks}
	s.added, s.localRanks = append(s.added, &job), s.localRanks+len(job.LocalRanks())
	s.jobs.Store(job.name, &job)
	if s.dir == "" {
		return nil
	}
	return job.register(s.node, s.dir)
}

// job returns the world of a process, or nil if that is not of this attempt.
func (s *Server) job(namespace string) *Job {
	found, _ := s.jobs.Load(namespace)
	job, _ := found.(*Job)
	return job
}

// maxArguments keeps the copy of a command line well within what one variable may hold.
const maxArguments = 32 << 10

// CommandVariables returns the variables from which Open MPI 4 fills MPI_INFO_ENV.
func CommandVariables(args []string, dir string) []string {
	set := []string{"OMPI_COMMAND=" + filepath.Base(args[0]), "OMPI_MCA_initial_wdir=" + dir}
	if arguments := strings.Join(args[1:], " "); arguments != "" && len(arguments) <= maxArguments {
		set = append(set, "OMPI_ARGV="+arguments)
	}
	return set
}

// Variables returns the variables that every rank of a world needs beside its PMIX_RANK, and those that the user may override.
func (s *Server) Variables(world int) (set, defaults []string) {
	job := s.job(s.namespace(world))
	sizes, leaders := job.programLists()
	set = []string{
		"OMPI_APP_CTX_NUM_PROCS=" + sizes,
		"OMPI_FIRST_RANKS=" + leaders,
		"OMPI_NUM_APP_CTX=" + strconv.Itoa(len(job.Programs)),
		"PMIX_NAMESPACE=" + job.name,
		"PMIX_HOSTNAME=" + s.node,
		"PMIX_GDS_MODULE=hash",
		"PMIX_MCA_gds=hash",
		"PMIX_SECURITY_MODE=native",
		// Without these, Open MPI 4 takes an unknown launcher for none, or for Slurm.
		"OMPI_MCA_schizo=ompi",
		"OMPI_MCA_pmix=^s1,s2,cray,isolated",
	}
	self := s.first.HubNumber(s.first.Self)
	for _, version := range []string{"41", "4", "3", "21", "2"} {
		set = append(set, fmt.Sprintf("PMIX_SERVER_URI%s=%s.%d;tcp4://%s", version, serverNamespace, self, s.listener.Addr()))
	}
	if s.segments != "" {
		for _, component := range []string{"btl_vader", "btl_sm", "osc_sm", "osc_rdma"} {
			defaults = append(defaults, "OMPI_MCA_"+component+"_backing_directory="+s.segments)
		}
	}
	return set, defaults
}

func (s *Server) accept() error {
	start := sync.OnceValues(s.start)
	for {
		client, err := s.listener.AcceptTCP()
		if err != nil {
			return fmt.Errorf("accepting a PMIx connection: %w", err)
		}
		// A failure leaves the client waiting to be ended: turned away, it might carry on as a job of one.
		s.working.Go(func() {
			defer client.Close()
			if err := s.admit(client, start); err != nil {
				s.agent.Abort(-1, 1, err.Error())
				<-s.closed
			}
		})
	}
}

func (s *Server) admit(client *net.TCPConn, start func() (string, error)) error {
	user, err := tcpowner.Find(client.RemoteAddr().(*net.TCPAddr), client.LocalAddr().(*net.TCPAddr))
	if err != nil || user != os.Geteuid() { // libpmix believes whatever a client claims
		return err
	}
	address, err := start()
	if err != nil {
		return err
	}
	server, err := net.Dial("tcp4", address)
	if err != nil {
		return fmt.Errorf("reaching the PMIx server: %w", err)
	}
	relay(client, server.(*net.TCPConn), s.closed)
	return nil
}

// start makes the library ready for this job, and returns its address.
func (s *Server) start() (string, error) {
	dir, err := s.agent.TempDir()
	if err != nil {
		return "", fmt.Errorf("the PMIx server needs a temporary directory: %w; set TMPDIR on this host to one that you can write", err)
	}
	if err := s.makeSegmentDir(); err != nil {
		return "", fmt.Errorf("creating the MPI job's directory: %w", err)
	}
	if err := s.startLibrary(dir); err != nil {
		return "", err
	}
	current.Store(s)
	s.adding.Lock()
	defer s.adding.Unlock()
	for _, job := range s.added {
		if err := job.register(s.node, dir); err != nil {
			return "", err
		}
	}
	s.dir = dir
	s.mu.Lock()
	s.registered = true
	s.mu.Unlock()
	close(s.started)
	return libraryAddress(newProc(s.namespace(s.first.World), s.first.LocalRanks()[0]))
}

func (s *Server) makeSegmentDir() error {
	if s.segments == "" {
		return nil
	}
	err := os.Mkdir(s.segments, 0o700)
	// Ranks' variables give the path away, so one that exists must be our own, from an earlier attempt.
	var stat unix.Stat_t
	if errors.Is(err, fs.ErrExist) && unix.Lstat(s.segments, &stat) == nil && int(stat.Uid) == os.Geteuid() {
		return nil
	}
	return err
}

// whileOpen runs a call into the library, unless the job that it concerns is gone from there.
func (s *Server) whileOpen(call func()) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.registered {
		call()
	}
}

// Close ends every connection and has the library forget the job.
func (s *Server) Close() {
	if s.listener.Close() != nil {
		return
	}
	close(s.closed)
	s.working.Wait()
	current.CompareAndSwap(s, nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.registered {
		return
	}
	s.registered = false
	giveUp := time.After(closeTimeout)
	for _, job := range s.added {
		var memory arena
		forgotten := await(func(done, token uintptr) status {
			library.deregisterNamespace(place(&memory, newProc(job.name, 0)), done, token)
			return success
		})
		select {
		case <-forgotten:
			memory.free()
		case <-giveUp:
			return
		}
	}
}

// Package goranks serves the ranks that use gorun's Go library, with the protocol of package bootstrap. It gives each
// program the job's layout and shared memory, passes contacts between ranks, and reads their status pages.
// Start at Server.serve.
package goranks

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// exitTimeout is how long a rank may outlive its Go program before that is reported. Mostly the rank exits sooner, and
// its own status says more.
const exitTimeout = time.Second

// requestBuffer holds a Hello, and most requests.
const requestBuffer = 256

// Config is what a Server needs from its step.
type Config struct {
	Conn      *wire.AgentEnd
	Step      int
	Address   string
	Ranks     []*Rank               // this host's, in order
	Recording *Recording            // nil without --profile
	Describe  func() *bootstrap.Job // called once, when the first program joins
	Abort     func(wire.Abort)
	IsRunning func(rank int) bool
}

// A Rank is a process that may run Go programs, one after another.
type Rank struct {
	ID        int
	HasJoined atomic.Bool               // any of its programs has
	OwesClose atomic.Bool               // its latest program has joined and not called Close
	ClosedAt  atomic.Pointer[time.Time] // when that program called Close; nil if it has not

	local int // its index in Config.Ranks
}

// A Server serves the Go programs of one step on this host.
type Server struct {
	config   Config
	byID     map[int]*Rank
	listener *net.UnixListener
	welcome  func() []byte // the encoded first reply, which is the same for all
	advised  sync.Once

	mu          sync.Mutex
	latest      []*member // by local rank
	generations []*generation
	failure     string
}

// A member is one program's connection.
type member struct {
	rank       *Rank
	generation *generation
	conn       *net.UnixConn
	writing    sync.Mutex
	stacks     chan string

	// These are guarded by Server.mu.
	left bool
	sent *wire.StatusPage
}

// Listen starts a Server.
func Listen(config Config) (*Server, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: config.Address})
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, byID: map[int]*Rank{}, listener: listener, latest: make([]*member, len(config.Ranks))}
	s.welcome = sync.OnceValue(func() []byte { return bootstrap.Encode(bootstrap.Reply{Welcome: config.Describe()}) })
	for local, r := range config.Ranks {
		r.local, s.byID[r.ID] = local, r
	}
	go s.accept()
	return s, nil
}

func (s *Server) send(message wire.ToLauncher) {
	s.config.Conn.Post(wire.Envelope[wire.ToLauncher]{Step: s.config.Step, Message: message})
}

func (s *Server) sendWithNext(message wire.ToLauncher) {
	s.config.Conn.PostWithNext(wire.Envelope[wire.ToLauncher]{Step: s.config.Step, Message: message})
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.config.Abort(wire.Abort{Rank: -1, Status: wire.StatusFailed, Final: true,
				Text: fmt.Sprintf("ranks cannot join: %v; raise the hard limit on descriptors (ulimit -Hn)", err)})
			return
		}
		go s.serve(conn)
	}
}

func (s *Server) serve(conn *net.UnixConn) {
	defer conn.Close()
	if _, err := bootstrap.PeerProcess(conn); err != nil {
		return
	}
	requests := bufio.NewReaderSize(conn, requestBuffer)
	hello, err := bootstrap.ReadHello(requests)
	if err != nil {
		return
	}
	m, err := s.admit(conn, hello)
	if err != nil {
		_, _ = conn.Write(bootstrap.Refusal{Failure: err.Error()}.Encode())
		return
	}
	_, _ = conn.Write(s.welcome())
	m.writing.Unlock()
	for {
		request, err := bootstrap.Read[bootstrap.Request](requests)
		if err != nil {
			s.disconnected(m)
			return
		}
		s.handle(m, request)
		if request.Leave {
			return
		}
	}
}

// admit records a member and sends it its files. It returns with m.writing held, so that the welcome comes first.
func (s *Server) admit(conn *net.UnixConn, hello bootstrap.Hello) (*member, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.byID[hello.Rank]
	switch {
	case hello.Version != bootstrap.Version:
		return nil, fmt.Errorf("the program was built with another version of gorun's library "+
			"(it speaks protocol %d, and this gorun speaks %d); rebuild it with the library of this gorun's version", hello.Version, bootstrap.Version)
	case r == nil:
		return nil, fmt.Errorf("rank %d does not run on this host; leave GORUN_RANK as gorun set it", hello.Rank)
	case s.failure != "":
		return nil, errors.New(s.failure)
	}
	number := 0
	if previous := s.latest[r.local]; previous != nil {
		if !previous.left {
			return nil, fmt.Errorf("rank %d has joined already; call Close before another Init, "+
				"and use Dup for a second communicator", r.ID)
		}
		number = previous.generation.number + 1
	}
	if number == len(s.generations) {
		g, err := newGeneration(number, len(s.latest))
		if err != nil {
			return nil, fmt.Errorf("creating shared memory: %w", err)
		}
		s.generations = append(s.generations, g)
	}
	m := &member{rank: r, generation: s.generations[number], conn: conn, stacks: make(chan string, 1)}
	files := []int{m.generation.memory, m.generation.status}
	if recording := s.config.Recording; recording != nil {
		files = append(files, int(recording.file.Fd()))
	}
	// The socket is new and empty, so this does not block.
	if _, _, err := conn.WriteMsgUnix([]byte("\n"), unix.UnixRights(files...), nil); err != nil {
		return nil, err
	}
	m.generation.handedOut()
	m.writing.Lock()
	s.latest[r.local] = m
	r.HasJoined.Store(true)
	r.OwesClose.Store(true)
	r.ClosedAt.Store(nil)
	s.sendPageOf(m)
	return m, nil
}

func (m *member) send(reply bootstrap.Reply) {
	m.writing.Lock()
	defer m.writing.Unlock()
	_, _ = m.conn.Write(bootstrap.Encode(reply)) // serve notices a broken connection
}

func (s *Server) handle(m *member, request bootstrap.Request) {
	number := m.generation.number
	switch {
	case request.Publish != nil:
		s.publish(m, *request.Publish)
	case request.Lookup != nil:
		s.mu.Lock()
		defer s.mu.Unlock()
		isFirst := m.generation.lookUp(m, *request.Lookup)
		if isFirst {
			s.send(wire.Lookup{Generation: number, Rank: *request.Lookup})
		}
	case request.Abort != nil:
		s.config.Conn.Send(wire.CollectivesBroken{})
		s.config.Abort(wire.Abort{Rank: m.rank.ID, Status: wire.StatusFailed, Text: "ended the job: " + *request.Abort})
		m.send(bootstrap.Reply{Ack: true})
	case request.Advise != nil:
		s.advised.Do(func() { s.send(wire.RDMAAdvice{Text: *request.Advise}) })
	case request.Stacks != nil:
		select {
		case m.stacks <- *request.Stacks:
		default:
		}
	case request.Leave:
		s.mu.Lock()
		m.left = true
		m.rank.OwesClose.Store(false)
		m.rank.ClosedAt.Store(new(jobclock.Now()))
		s.sendPageOf(s.latest[m.rank.local]) // this is m, or nil once Close has unmapped its page
		s.mu.Unlock()
		m.send(bootstrap.Reply{Ack: true})
	}
}

// publish sends a program's contact to the launcher. It may wait for those of the host's other ranks, which mostly follow at once.
func (s *Server) publish(m *member, contact string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := m.generation
	g.published++
	message := wire.Contact{Generation: g.number, Rank: m.rank.ID, Contact: contact}
	if g.published < len(s.latest) {
		s.sendWithNext(message)
	} else {
		s.send(message)
	}
}

// disconnected deals with a program that ended without Close. Mostly the rank is ending too, but a wrapper script may
// go on for ever.
func (s *Server) disconnected(m *member) {
	s.config.Conn.Send(wire.CollectivesBroken{})
	jobclock.AfterFunc(exitTimeout, func() {
		if s.config.IsRunning(m.rank.ID) {
			const text = "goes on, but the program that it ran has ended without calling Close"
			s.config.Abort(wire.Abort{Rank: m.rank.ID, Status: wire.StatusFailed, Text: text, Alone: true})
		}
	})
}

// AddContact answers the programs that have looked up this contact.
func (s *Server) AddContact(contact wire.Contact) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if contact.Generation < len(s.generations) {
		s.generations[contact.Generation].addContact(contact)
	}
}

// SendPages sends the status pages that have changed.
func (s *Server) SendPages(round uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pages := changedPages(s.latest...); pages != nil {
		s.send(wire.StatusPages{Round: round, Pages: pages})
	}
}

// sendPageOf tells the launcher that a program has joined or left. Its contact or its exit mostly follows at once.
func (s *Server) sendPageOf(m *member) {
	if pages := changedPages(m); pages != nil {
		s.sendWithNext(wire.StatusPages{Pages: pages})
	}
}

// changedPages returns the pages that have yet to be sent, and notes them as sent. The caller holds Server.mu.
func changedPages(of ...*member) (pages []wire.StatusPage) {
	for _, m := range of {
		if m == nil || m.sent != nil && m.sent.Left {
			continue
		}
		page := wire.StatusPage{Rank: m.rank.ID, Generation: m.generation.number, Left: m.left}
		page.Snapshot = status.Read(m.generation.page(m.rank.local))
		if m.sent == nil || *m.sent != page {
			m.sent, pages = &page, append(pages, page)
		}
	}
	return pages
}

// FailCalls makes every call of the library return an error, for programs that survive SIGTERM.
func (s *Server) FailCalls(reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure = "the job is ending: " + cmp.Or(reason, "all ranks have exited")
	for _, m := range s.latest {
		if m != nil && !m.left {
			go m.send(bootstrap.Reply{Failure: s.failure})
		}
	}
}

// Close frees the Server once the ranks are gone.
func (s *Server) Close() {
	s.config.Recording.end()
	s.StopListening()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.generations {
		g.closeFiles()
		_ = unix.Munmap(g.pages)
	}
	s.failure = "the job has ended"
	clear(s.latest)
}

// StopListening lets no more programs join.
func (s *Server) StopListening() { _ = s.listener.Close() }

// Stacks asks the Go program that a rank runs for its stacks. It reports false if the rank runs none.
func (s *Server) Stacks(ctx context.Context, r *Rank, program proctree.Process) (stack.Process, bool) {
	s.mu.Lock()
	m := s.latest[r.local]
	isPresent := m != nil && !m.left
	s.mu.Unlock()
	if !isPresent {
		return stack.Process{}, false
	}
	p := stack.Process{PID: program.PID, Name: program.Name, State: stackreader.StateOf(program.PID)}
	if program.State == 'T' {
		p.Missing = "it is stopped, and a Go program must run to give its stacks"
		return p, true
	}
	select {
	case <-m.stacks: // a late answer to an earlier request
	default:
	}
	go m.send(bootstrap.Reply{WantStacks: true})
	select {
	case profile := <-m.stacks:
		p.Threads = stackreader.Goroutines(profile)
	case <-ctx.Done():
		p.Missing = "it did not send them in time"
	}
	return p, true
}

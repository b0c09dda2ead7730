package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// exitPatience is how long a rank may outlive its Go program's last breath, so that its own status is the one reported.
	exitPatience = time.Second
)

// members serves the Go programs that join the job on this host.
type members struct {
	step     *step
	address  string
	listener *net.UnixListener
	welcome  func() []byte
	advised  sync.Once

	mu          sync.Mutex
	latest      []*member // by local rank
	generations []*generation
	failure     string
}

// A member is one program's connection.
type member struct {
	rank       *rank
	generation *generation
	conn       *net.UnixConn
	writing    sync.Mutex
	stacks     chan string

	// These are guarded by members.mu.
	left bool
	sent *wire.StatusPage
}

func listenForMembers(owner *step, start wire.Start) (*members, error) {
	s := &members{step: owner, address: owner.agent.files.socket(owner.id), latest: make([]*member, len(owner.ranks))}
	s.welcome = sync.OnceValue(func() []byte {
		job := &bootstrap.Job{
			Hosts:          owner.layout.Hosts,
			HostOf:         owner.layout.HostOf,
			Secret:         start.Secret,
			Fabric:         start.Fabric,
			Oversubscribed: start.Oversubscribed,
			SilenceTimeout: owner.agent.setup.HeartbeatTimeout,
			Interfaces:     owner.agent.setup.Interfaces,
		}
		if start.Route {
			job.Machine = owner.host.machine
			if start.Machine != nil {
				job.Machine = start.Machine
			}
			for _, r := range owner.ranks {
				job.GPUs = append(job.GPUs, r.GPUs[0].Position)
			}
		}
		return line(bootstrap.Reply{Welcome: job})
	})
	var err error
	if s.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: s.address}); err != nil {
		return nil, err
	}
	go s.accept()
	return s, nil
}

func line(reply bootstrap.Reply) []byte {
	text, _ := json.Marshal(reply) // a Reply holds nothing that can fail
	return append(text, '\n')
}

func (s *members) accept() {
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.step.abort(wire.Abort{Rank: -1, Status: wire.StatusFailed, Final: true,
				Text: fmt.Sprintf("ranks cannot join: %v; raise the hard limit on descriptors (ulimit -Hn)", err)})
			return
		}
		go s.serve(conn)
	}
}

func (s *members) serve(conn *net.UnixConn) {
	defer conn.Close()
	if _, err := bootstrap.PeerProcess(conn); err != nil {
		return
	}
	requests := json.NewDecoder(conn)
	var first bootstrap.Request
	if requests.Decode(&first) != nil || first.Join == nil {
		return
	}
	m, err := s.admit(conn, *first.Join)
	if err != nil {
		_, _ = conn.Write(append([]byte("\n"), line(bootstrap.Reply{Failure: err.Error()})...))
		return
	}
	_, _ = conn.Write(s.welcome())
	m.writing.Unlock()
	for {
		var request bootstrap.Request
		if requests.Decode(&request) != nil {
			s.vanished(m)
			return
		}
		if s.handle(m, request); request.Leave {
			return
		}
	}
}

// admit records a member and sends it its files. It returns with m.writing held, so that the welcome comes first.
func (s *members) admit(conn *net.UnixConn, hello bootstrap.Hello) (*member, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.step.byID[hello.Rank]
	switch {
	case hello.Version != bootstrap.Version:
		return nil, fmt.Errorf("the program was built with another version of gorun's library (it speaks protocol %d, and this gorun speaks %d); "+
			"rebuild it with the library of this gorun's version", hello.Version, bootstrap.Version)
	case r == nil:
		return nil, fmt.Errorf("rank %d does not run on this host; leave GORUN_RANK as gorun set it", hello.Rank)
	case s.failure != "":
		return nil, errors.New(s.failure)
	}
	number := 0
	if previous := s.latest[r.local]; previous != nil {
		if !previous.left {
			return nil, fmt.Errorf("rank %d has joined already; call Close before another Init, and use Dup for a second communicator", r.ID)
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
	files := append([]int{m.generation.memory, m.generation.status}, s.step.recording.descriptors()...)
	// The socket is new and empty, so this does not block.
	if _, _, err := conn.WriteMsgUnix([]byte("\n"), unix.UnixRights(files...), nil); err != nil {
		return nil, err
	}
	m.generation.handedOut()
	m.writing.Lock()
	s.latest[r.local] = m
	r.owesClose.Store(true)
	r.closedAt.Store(nil)
	s.sendPagesOf(0, m)
	return m, nil
}

func (m *member) send(reply bootstrap.Reply) {
	m.writing.Lock()
	defer m.writing.Unlock()
	_, _ = m.conn.Write(line(reply)) // serve notices a broken connection
}

func (s *members) handle(m *member, request bootstrap.Request) {
	number := m.generation.number
	switch {
	case request.Publish != nil:
		s.step.send(wire.Contact{Generation: number, Rank: m.rank.ID, Contact: *request.Publish})
	case request.Lookup != nil:
		s.mu.Lock()
		defer s.mu.Unlock()
		if first := m.generation.lookUp(m, *request.Lookup); first {
			s.step.send(wire.Lookup{Generation: number, Rank: *request.Lookup})
		}
	case request.Abort != nil:
		s.step.agent.conn.Send(wire.CollectivesBroken{})
		s.step.abort(wire.Abort{Rank: m.rank.ID, Status: wire.StatusFailed, Text: "ended the job: " + *request.Abort})
		m.send(bootstrap.Reply{Ack: true})
	case request.Advise != nil:
		s.advised.Do(func() { s.step.send(wire.RDMAAdvice{Text: *request.Advise}) })
	case request.Stacks != nil:
		select {
		case m.stacks <- *request.Stacks:
		default:
		}
	case request.Leave:
		s.mu.Lock()
		m.left = true
		m.rank.owesClose.Store(false)
		m.rank.closedAt.Store(new(jobclock.Now()))
		s.sendPagesOf(0, s.latest[m.rank.local]) // which is m until close has unmapped its page
		s.mu.Unlock()
		m.send(bootstrap.Reply{Ack: true})
	}
}

// vanished deals with a program that ended without Close. Mostly the rank is ending too, and its
// exit tells more; but a wrapper script may go on for ever.
func (s *members) vanished(m *member) {
	s.step.agent.conn.Send(wire.CollectivesBroken{})
	jobclock.AfterFunc(exitPatience, func() {
		if pid := m.rank.pid.Load(); pid != 0 && !proctree.Dying(int(pid)) {
			s.step.abort(wire.Abort{Rank: m.rank.ID, Status: wire.StatusFailed, Text: "goes on, but the program that it ran has ended without calling Close", Alone: true})
		}
	})
}

func (s *members) found(contact wire.Contact) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if contact.Generation < len(s.generations) {
		s.generations[contact.Generation].found(contact)
	}
}

// sendPages sends the status pages that have changed.
func (s *members) sendPages(round uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sendPagesOf(round, s.latest...)
}

func (s *members) sendPagesOf(round uint64, of ...*member) {
	pages := wire.StatusPages{Round: round}
	for _, m := range of {
		if m == nil || m.sent != nil && m.sent.Left {
			continue
		}
		page := wire.StatusPage{Rank: m.rank.ID, Generation: m.generation.number, Left: m.left, Snapshot: status.Read(m.generation.page(m.rank.local))}
		if m.sent == nil || *m.sent != page {
			m.sent, pages.Pages = &page, append(pages.Pages, page)
		}
	}
	if len(pages.Pages) > 0 {
		s.step.send(pages)
	}
}

// present returns the members that have not left.
func (s *members) present() []*member {
	s.mu.Lock()
	defer s.mu.Unlock()
	var present []*member
	for _, m := range s.latest {
		if m != nil && !m.left {
			present = append(present, m)
		}
	}
	return present
}

// fail makes every call of the library return an error, for programs that survive SIGTERM.
func (s *members) fail(reason string) {
	failure := "the job is ending: " + cmp.Or(reason, "all ranks have exited")
	s.mu.Lock()
	s.failure = failure
	s.mu.Unlock()
	for _, m := range s.present() {
		go m.send(bootstrap.Reply{Failure: failure})
	}
}

func (s *members) close() {
	_ = s.listener.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.generations {
		g.close()
	}
	s.failure = "the job has ended"
	clear(s.latest)
}

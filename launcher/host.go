package launcher

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// exitPatience is how long an agent with nothing to clean up gets to exit.
const exitPatience = 2 * time.Second

// A link is the launcher's end of a stream to an agent.
type link = wire.Conn[wire.Up, wire.Down]

// A host is the launcher's end of one agent.
type host struct {
	hostfile.Host
	loggedIn atomic.Bool
	link     atomic.Pointer[link]
	silent   atomic.Pointer[string] // why the launcher hung up
	owed     atomic.Int64           // credit not yet returned
	repay    func()                 // ends the latest loan; it belongs to attend
	release  func()                 // lets the agent go
	ended    chan struct{}          // closed when the stream has ended

	// These are set before connect returns.
	ready   *wire.Ready
	machine *topology.Machine
	problem wire.Problem

	// index is the host's place among those with ranks, or -1.
	index int
	lost  bool
}

// An event is a message from a host or, with lost set, the end of them.
type event struct {
	wire.Up
	host *host
	lost string
	at   time.Time
}

// A greeting is how connecting to a host turned out.
type greeting struct {
	host    *host
	ready   *wire.Ready
	machine *topology.Machine
	problem wire.Problem
}

func (h *host) send(message wire.Down) {
	if link := h.link.Load(); link != nil {
		link.Send(message)
	}
}

// attend runs one host's connection until it ends or ctx does. It sends one greeting, and then events.
func (s *session) attend(ctx context.Context, h *host, greetings chan<- greeting) {
	defer close(h.ended)
	defer h.release() // which ends what is under way for a lost host
	conn, err := s.dialer.Dial(ctx, h.Host)
	h.loggedIn.Store(err == nil || errors.Is(err, remote.ErrAgent))
	if err != nil {
		text := err.Error()
		if errors.Is(err, syscall.EMFILE) {
			text = "gorun has run out of descriptors; raise the hard limit (ulimit -Hn) above three for each host"
		}
		greetings <- greeting{host: h, problem: wire.Problem{Status: wire.StatusHost, Text: text}}
		return
	}
	hangUp := func(reason string) {
		h.silent.CompareAndSwap(nil, &reason)
		_ = conn.Close()
	}
	link := wire.NewConn[wire.Up, wire.Down](conn, conn)
	defer link.Close()
	setup := s.setup
	setup.DropInherited = s.job.NoForwardEnv && (conn.Local() || s.job.usesSlurm())
	link.Send(wire.Down{Setup: &setup})
	h.link.Store(link)
	link.KeepAlive(s.job.HeartbeatTimeout, func() {
		hangUp(fmt.Sprintf("nothing was heard from it for %v; it is down, frozen or cut off (if it is only slow, raise --heartbeat-timeout)", s.job.HeartbeatTimeout))
	})
	// Waiting for the agent to close its end means that it, too, is gone when gorun exits.
	defer context.AfterFunc(ctx, func() {
		go func() { _ = conn.CloseWrite() }()
		select {
		case <-h.ended:
		case <-time.After(exitPatience):
			_ = conn.Close()
		}
	})()

	greeted := false
	overdue := time.AfterFunc(s.job.ConnectTimeout, func() {
		if len(setup.Files) == 0 {
			hangUp(fmt.Sprintf("its agent has not described the host after %v; a GPU driver or a file server may be stuck there (try nvidia-smi on it, or raise --connect-timeout)", s.job.ConnectTimeout))
		}
	})
	defer overdue.Stop()
	for {
		message, err := link.Receive()
		switch {
		case err != nil && !greeted:
			greetings <- greeting{host: h, problem: wire.Problem{Status: wire.StatusHost, Text: h.explainLoss(conn)}}
			return
		case err != nil:
			s.post(event{host: h, lost: h.explainLoss(conn)})
			return
		case h.silent.Load() != nil: // a frozen agent wakes when we hang up, and only tells us so
		case message.Output != nil:
			s.show(h, message.Output)
		case message.Borrow > 0:
			s.lend(ctx, h, message.Borrow)
		case message.Missing != nil:
			go s.sendFiles(ctx, h, message.Missing)
		case message.Ready != nil && !greeted:
			overdue.Stop()
			greeted = true
			greetings <- newGreeting(h, message.Ready)
		case greeted:
			s.post(event{host: h, Up: message})
		}
	}
}

func newGreeting(h *host, ready *wire.Ready) greeting {
	g := greeting{host: h, ready: ready, problem: ready.Problem}
	if ready.Version != wire.Version {
		g.problem = wire.Problem{Status: wire.StatusHost, Text: "its agent is another version of gorun; update the file that --agent names, or leave that flag out"}
	}
	if g.problem.Status == 0 {
		if err := json.Unmarshal(ready.Machine, &g.machine); err != nil {
			g.problem = wire.Problem{Status: wire.StatusHost, Text: "its agent's description of it is unreadable: " + err.Error()}
		}
	}
	ready.Machine = nil
	return g
}

func (h *host) explainLoss(conn *remote.Conn) string {
	_ = conn.Close()
	if reason := h.silent.Load(); reason != nil {
		return *reason
	}
	if said := conn.Diagnostics(); said != "" {
		return "the connection ended: " + said
	}
	return "the connection ended; look in the host's logs for a reboot, or for sshd or gorun being killed"
}

func (s *session) post(e event) {
	e.at = time.Now()
	select {
	case s.events <- e:
	case <-s.closing:
	}
}

// usesSlurm says whether agents are started by srun, which hands them this process's environment.
func (j Job) usesSlurm() bool {
	return j.Method == MethodSlurm || j.Method == MethodAuto && os.Getenv("SLURM_JOB_ID") != ""
}

package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/dialback"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
)

// A starter does what all methods share: it has a host's /bin/sh find or receive the agent's binary, and run it.
type starter struct {
	opts      Options
	hostname  string
	pending   *pendingHosts
	transfers chan struct{}           // holds a token for each host that is being sent the agent
	binary    func() (*binary, error) // opens the agent on first use
	opened    atomic.Pointer[binary]

	mu       sync.Mutex
	listener *dialback.Listener // the one port on which agents call back; nil until it is needed
}

func newStarter(opts Options) *starter {
	s := &starter{
		opts:      opts,
		pending:   &pendingHosts{events: opts.Events, limit: opts.ConnectTimeout, hosts: map[*pendingHost]bool{}},
		transfers: make(chan struct{}, maxTransfers),
	}
	s.hostname, _ = os.Hostname()
	s.binary = sync.OnceValues(func() (*binary, error) {
		b, err := openBinary(opts.Self)
		s.opened.Store(b)
		return b, err
	})
	return s
}

func (s *starter) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != nil {
		_ = s.listener.Close()
	}
	if b := s.opened.Swap(nil); b != nil {
		_ = b.file.Close()
	}
}

// agentPath returns where the agent is expected on a host that can't be sent it.
func (s *starter) agentPath() string { return cmp.Or(s.opts.Agent, s.opts.Self) }

// A route is how a method tells the starter to run /bin/sh on one host.
type route struct {
	open         func(ctx context.Context, script string) (*Conn, error)
	passesScript bool                          // open hands the script to the shell, so it is not written to stdin
	explain      func(transcript string) error // says why the shell ended before its first message
	silence      string                        // the error's text if the shell neither answers nor ends
	prelude      string                        // commands that the shell runs first
	retry        retryPolicy
	callBack     *dialback.Listener // if set, the agent calls it, and its stdin and stdout serve only to start it
}

// A retryPolicy says whether to wait for a host that does not answer yet.
type retryPolicy int

const (
	keepTrying retryPolicy = iota // until --connect-timeout
	tryOnce                       // and at most for tryOnceTimeout, because there is another method to try
)

const (
	firstPause = 20 * time.Millisecond
	longPause  = 500 * time.Millisecond
	// resolverTimeout is short because a name that does not resolve is most often misspelt.
	resolverTimeout = time.Second
	tryOnceTimeout  = 5 * time.Second
	// maxStarts allows for a damaged copy of the agent, and for each place to put one being full.
	maxStarts = 5
)

// start runs an agent by a route, and tries again if the host's copy is damaged or its cache is full.
func (s *starter) start(ctx context.Context, name string, r route) (*Conn, error) {
	var hints installHints
	for starts := 1; ; starts++ {
		script, err := s.script(r, hints)
		if err != nil {
			return nil, err
		}
		conn, err := s.reach(ctx, name, r, script)
		if err != nil {
			return nil, err
		}
		again, err := s.awaitGreeting(ctx, conn)
		origin := conn.origin
		if err == nil && r.callBack != nil {
			conn, err = s.awaitCall(ctx, r.callBack, conn.key, conn)
		}
		if err == nil {
			s.opts.Events.Emit(event.AgentFound{Host: name, Origin: origin})
			return conn, nil
		}
		if again == nil || again.fresh && hints.fresh || starts == maxStarts {
			return nil, agentError{err}
		}
		hints = installHints{fresh: hints.fresh || again.fresh, full: append(hints.full, again.full...)}
	}
}

// reach tries a route until a shell answers, the failure is permanent, or time is up.
func (s *starter) reach(ctx context.Context, name string, r route, script string) (conn *Conn, err error) {
	pending := s.pending.add(name)
	defer func() { s.pending.remove(pending, err == nil) }()
	start := jobclock.Now()
	deadline := start.Add(s.opts.ConnectTimeout)
	if r.retry == tryOnce {
		deadline = start.Add(min(s.opts.ConnectTimeout, tryOnceTimeout))
	}
	var known error // the latest failure that the deadline did not cause
	for pause := firstPause; ; pause = min(2*pause, longPause) {
		conn, err = try(ctx, deadline, r, script)
		switch {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case r.retry == tryOnce:
			return nil, err
		case errors.Is(err, sshclient.ErrNoSuchHost), sshclient.KindOf(err) == sshclient.NoResolver:
			// A pod's name appears only once it runs.
			inPod := os.Getenv("KUBERNETES_SERVICE_HOST") != ""
			looksMisspelt := errors.Is(err, sshclient.ErrNoSuchHost) || jobclock.Since(start) > resolverTimeout
			if looksMisspelt && !inPod || jobclock.Now().After(deadline) {
				return nil, err
			}
		case sshclient.KindOf(err) == sshclient.Busy:
			// Many hosts may lie behind one server, and its queue moves as long as others get in.
			if later := s.pending.lastArrival().Add(s.opts.ConnectTimeout); later.After(deadline) {
				deadline = later
			}
		case sshclient.KindOf(err) != sshclient.Down:
			return nil, err
		}
		if known == nil || jobclock.Now().Before(deadline) {
			known = err
		}
		s.pending.explain(pending, known)
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(min(pause/2+rand.N(pause), jobclock.Until(deadline))):
		}
		if !jobclock.Now().Before(deadline) {
			cause, transcript, _ := strings.Cut(known.Error(), "\n")
			problem := fmt.Sprintf("unreachable for %v: %s; check the host, or raise --connect-timeout", s.opts.ConnectTimeout, cause)
			return nil, errors.New(joinLines(problem, transcript))
		}
	}
}

// try opens a route once, hands over the script and waits for its first message.
func try(ctx context.Context, deadline time.Time, r route, script string) (*Conn, error) {
	ctx, cancel := jobclock.WithTimeout(ctx, jobclock.Until(deadline))
	defer cancel()
	conn, err := r.open(ctx, script)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if !r.passesScript {
		_, _ = io.WriteString(conn, script) // if this fails, so does the read
	}
	_, _, err = conn.next()
	if !stop() {
		_ = conn.Close()
		return nil, sshclient.Errorf(sshclient.Down, "%s%s", r.silence, quoted(joinLines(conn.banner.String(), conn.stderr.String())))
	}
	if err != nil {
		defer conn.Close()
		return nil, r.explain(conn.transcript())
	}
	return conn, nil
}

var errLoginEnded = errors.New("the login ended before it ran /bin/sh; check the account's shell and start-up files")

func loginEnded(transcript string) error {
	return fmt.Errorf("%w%s", errLoginEnded, quoted(transcript))
}

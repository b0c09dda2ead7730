package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/dialback"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
)

// A route is a way to run /bin/sh on one host.
type route struct {
	open     func(context.Context) (*Conn, error)
	explain  func(transcript string) error // says why a shell that was opened never spoke
	silence  string                        // says what it means if that shell neither speaks nor ends
	prelude  string                        // for the shell to run first
	brief    bool                          // try once and not for long, as there is another way
	callBack *dialback.Listener            // if set, the agent calls it, and its stdin and stdout serve only to start it

	// run, if set, takes the place of open, for a shell that gets its script in another way than on stdin.
	run func(ctx context.Context, script string) (*Conn, error)
}

const (
	firstPause = 20 * time.Millisecond
	longPause  = 500 * time.Millisecond
	// resolverPatience is short because a name that does not resolve is most often misspelt.
	resolverPatience = time.Second
	briefPatience    = 5 * time.Second
	// maxStarts allows for a damaged copy of the agent, and for each place to put one being full.
	maxStarts = 5
)

// follow starts an agent by a route.
func (d *Dialer) follow(ctx context.Context, name string, r route) (*Conn, error) {
	var a attempt
	for starts := 1; ; starts++ {
		script, err := d.script(r, a)
		if err != nil {
			return nil, err
		}
		conn, err := d.reach(ctx, name, r, script)
		if err != nil {
			return nil, err
		}
		again, err := d.startAgent(ctx, conn)
		origin := conn.origin
		if err == nil && r.callBack != nil {
			conn, err = d.awaitCall(ctx, r.callBack, conn.key, conn)
		}
		if err == nil {
			d.opts.Events.Emit(event.AgentFound{Host: name, Origin: origin})
			return conn, nil
		}
		if again == nil || again.fresh && a.fresh || starts == maxStarts {
			return nil, agentError{err}
		}
		a = attempt{fresh: a.fresh || again.fresh, full: append(a.full, again.full...)}
	}
}

// reach tries a route until a shell answers, the failure is one that lasts, or time is up.
func (d *Dialer) reach(ctx context.Context, name string, r route, script string) (conn *Conn, err error) {
	wait := d.awaited.add(name)
	defer func() { d.awaited.remove(wait, err == nil) }()
	start := jobclock.Now()
	deadline := start.Add(d.opts.ConnectTimeout)
	if r.brief {
		deadline = start.Add(min(d.opts.ConnectTimeout, briefPatience))
	}
	var known error // the latest failure that time did not cut short
	for pause := firstPause; ; pause = min(2*pause, longPause) {
		conn, err = try(ctx, deadline, r, script)
		switch {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case r.brief:
			return nil, err
		case errors.Is(err, sshclient.ErrNoSuchHost), sshclient.KindOf(err) == sshclient.Nameless:
			// A pod's name appears only once it runs.
			inPod := os.Getenv("KUBERNETES_SERVICE_HOST") != ""
			if !inPod && (errors.Is(err, sshclient.ErrNoSuchHost) || jobclock.Since(start) > resolverPatience) || jobclock.Now().After(deadline) {
				return nil, err
			}
		case sshclient.KindOf(err) == sshclient.Busy:
			// Many hosts may lie behind one server, and its queue moves as long as others get in.
			if later := d.awaited.lastArrival().Add(d.opts.ConnectTimeout); later.After(deadline) {
				deadline = later
			}
		case sshclient.KindOf(err) != sshclient.Down:
			return nil, err
		}
		if known == nil || jobclock.Now().Before(deadline) {
			known = err
		}
		d.awaited.explain(wait, known)
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(min(pause/2+rand.N(pause), jobclock.Until(deadline))):
		}
		if !jobclock.Now().Before(deadline) {
			cause, said, _ := strings.Cut(known.Error(), "\n")
			return nil, errors.New(joinLines(fmt.Sprintf("unreachable for %v: %s; check the host, or raise --connect-timeout", d.opts.ConnectTimeout, cause), said))
		}
	}
}

// try opens a route once, hands over the script and waits for its first word.
func try(ctx context.Context, deadline time.Time, r route, script string) (*Conn, error) {
	ctx, cancel := jobclock.WithTimeout(ctx, jobclock.Until(deadline))
	defer cancel()
	open := r.open
	if r.run != nil {
		open = func(ctx context.Context) (*Conn, error) { return r.run(ctx, script) }
	}
	conn, err := open(ctx)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if r.run == nil {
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

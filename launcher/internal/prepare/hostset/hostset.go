// Package hostset logs in to hosts, waits for their agents to become ready, and reports their problems.
// It knows nothing of plans or attempts, so that several jobs can share one set of logins. Start reading at [Set.Connect].
package hostset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/schedgpus"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

const (
	progressInterval = 500 * time.Millisecond
	// firstReminder and reminderInterval space the notes on a slow start, which are meant for logs.
	firstReminder    = 5 * time.Second
	reminderInterval = 20 * time.Second
	// stragglerTimeout is how long other hosts get to show their own problems once one has failed.
	stragglerTimeout = 8 * time.Second
	// spareTimeout is how long a job waits for hosts that it can do without.
	spareTimeout = 2 * time.Second
)

// ServesAgents says that a copy of this program would know what to do if it were started as an agent.
var ServesAgents atomic.Bool

// Options configure a Set.
type Options struct {
	option.Connection
	Method option.Method
	Ports  option.PortRange
	Events event.Sink
	// Show takes the ranks' output, as in [pool.Options].
	Show func(step int, output wire.Output, done func())
}

// A Set is a pool of agents, and the logins that lead to them. Only one goroutine at a time may add hosts.
type Set struct {
	Pool    *pool.Pool
	Created time.Time

	// These must not change once the pool has a host, except that Setup may under [pool.Pool.DelaySetup].
	Setup   wire.Setup     // what every agent is told first
	Granted schedgpus.List // the GPUs that a scheduler has given to this process's job
	// Dial starts an agent. Tests replace it to simulate hosts.
	Dial func(ctx context.Context, host hostfile.Host) (stream pool.Stream, inherits bool, err error)

	options        Options
	dialer         *remote.Dialer
	borrowed       bool        // the dialer and the logins belong to another Set
	dialerReported atomic.Bool // the dialer has told the user something since the last reminder was due

	// waitedForSpares is how long the job has waited although it had enough hosts. It counts ticks and not time, so
	// that a launcher that was itself held up does not take its hosts for late.
	waitedForSpares time.Duration
}

// New returns a Set with no hosts. It contacts nothing.
func New(options Options, setup wire.Setup) *Set {
	s := &Set{Created: time.Now(), Setup: setup, options: options}
	s.Dial = s.logIn
	s.Pool = pool.New(pool.Options{
		Dial:           func(ctx context.Context, host hostfile.Host) (pool.Stream, bool, error) { return s.Dial(ctx, host) },
		Setup:          &s.Setup,
		ConnectTimeout: options.ConnectTimeout,
		Suspended:      func(within time.Duration) bool { return s.dialer.Suspended(within) },
		Show:           options.Show,
	})
	return s
}

// Fresh returns a Set with the same settings and no hosts. It remembers no address, key or jump host, and so no failure of one.
func (s *Set) Fresh() *Set { return New(s.options, s.Setup) }

// Close lets every agent go, and ends the logins.
func (s *Set) Close() {
	s.Pool.Close()
	if s.dialer != nil && !s.borrowed {
		_ = s.dialer.Close()
	}
}

// Connect starts an agent on each of contacts, and fails unless all become ready.
func (s *Set) Connect(ctx context.Context, contacts []hostfile.Host) ([]*pool.Host, error) {
	hosts, err := s.Add(ctx, contacts)
	if err != nil {
		return nil, err
	}
	if err := s.await(ctx, hosts, true, nil); err != nil {
		return nil, err
	}
	return hosts, Refusal(hosts, (*pool.Host).Problem)
}

// TryConnect is like Connect, but a host's problem is not an error. It returns once each host is ready or has a problem,
// or earlier if enough is not nil and says that the caller can do without the rest.
func (s *Set) TryConnect(ctx context.Context, contacts []hostfile.Host, enough func([]*pool.Host) bool) ([]*pool.Host, error) {
	hosts, err := s.Add(ctx, contacts)
	if err != nil {
		return nil, err
	}
	return hosts, s.await(ctx, hosts, false, enough)
}

// Add returns the pool's host for each of contacts, and begins to start an agent on those that it lacks. It does not wait.
func (s *Set) Add(ctx context.Context, contacts []hostfile.Host) ([]*pool.Host, error) {
	if s.dialer == nil {
		if err := s.openDialer(ctx); err != nil {
			return nil, err
		}
	}
	missing := slices.DeleteFunc(slices.Clone(contacts), func(contact hostfile.Host) bool { return s.Pool.Find(contact) != nil })
	if !s.borrowed {
		s.dialer.Expect(missing)
	}
	s.Pool.Add(missing)
	hosts := make([]*pool.Host, len(contacts))
	for i, contact := range contacts {
		hosts[i] = s.Pool.Find(contact)
	}
	return hosts, nil
}

func (s *Set) openDialer(ctx context.Context) (err error) {
	if !ServesAgents.Load() {
		return errors.New("a program that starts jobs must call launcher.ServeIfAgent first in main")
	}
	if r := s.options.Ports; r.Low > r.High || r.Low == 0 && r.High != 0 {
		return fmt.Errorf("--ports %d-%d: want ports from 1 up, the lower first", r.Low, r.High)
	}
	s.Granted, err = schedgpus.Read(os.Getenv)
	if err != nil {
		return err
	}
	options := remote.Options{Connection: s.options.Connection, Method: s.options.Method, Ports: s.options.Ports}
	options.Events = func(e event.Event) {
		if _, waiting := e.(event.LoginsPending); waiting && s.Setup.ViewOnly { // a view waits less, and has a row for each such host
			return
		}
		if event.DisplayOf(e) == event.Always {
			s.dialerReported.Store(true)
		}
		s.options.Events(e)
	}
	filesRead := cmp.Or(options.SSHConfig, "a directory in PATH")
	s.dialer, err = userfile.Await(ctx, filesRead, func() (*remote.Dialer, error) { return remote.NewDialer(options) })
	return err
}

// Shared holds one login to each host, for the Sets of many jobs.
type Shared struct {
	*pool.Logins
	owner *Set
}

// Share returns logins that use this Set's options. It contacts nothing yet, but hosts are about to be wanted.
// The logins must be closed before the Set.
func (s *Set) Share(ctx context.Context, hosts []hostfile.Host) (*Shared, error) {
	if err := s.openDialer(ctx); err != nil {
		return nil, err
	}
	s.dialer.Expect(hosts)
	options := pool.LoginOptions{Dial: s.logIn, Suspended: s.dialer.Suspended, HeartbeatTimeout: s.Setup.HeartbeatTimeout}
	return &Shared{Logins: pool.NewLogins(options), owner: s}, nil
}

// Lend makes a Set that has no host yet start its agents over these logins.
func (shared *Shared) Lend(s *Set) {
	s.dialer, s.Granted, s.Dial, s.borrowed = shared.owner.dialer, shared.owner.Granted, shared.Dial, true
}

// logIn tries again if gorun was suspended meanwhile, because the other end of a login has time limits that do not pause.
func (s *Set) logIn(ctx context.Context, host hostfile.Host) (stream pool.Stream, inherits bool, err error) {
	for {
		pauses := jobclock.Pauses()
		conn, err := s.dialer.Dial(ctx, host)
		if err == nil {
			return conn, conn.Inherits(), nil
		}
		if jobclock.Pauses() == pauses || ctx.Err() != nil {
			return nil, false, err
		}
	}
}

// await waits until each host is ready or has a problem, and shows the progress.
// If needsAll is set, it gives up on the slow ones some time after the first problem.
func (s *Set) await(ctx context.Context, hosts []*pool.Host, needsAll bool, enough func([]*pool.Host) bool) error {
	emit := s.options.Events
	progress := time.Tick(progressInterval)
	defer emit(event.StartProgressEnded{})
	remind := jobclock.After(firstReminder)
	var giveUp <-chan struct{}
	for rest := hosts; len(rest) > 0; {
		select {
		case <-rest[0].Settled():
			if found := rest[0].Description(); found != nil && len(found.Addresses) > 0 {
				emit(event.AddressesFound{Host: rest[0].String(), Addresses: found.Addresses})
			}
			rest = rest[1:]
		case <-progress:
			if enough != nil && enough(hosts) {
				s.waitedForSpares += progressInterval
				if s.waitedForSpares >= spareTimeout {
					return nil
				}
			}
			if needsAll && giveUp == nil && slices.ContainsFunc(hosts, hasProblem) {
				giveUp = jobclock.After(stragglerTimeout)
			}
			emit(event.StartProgress{Readiness: s.Readiness()})
		case <-remind:
			// The dialer names the hosts that it cannot reach, with the cause. It knows nothing of agents that are slow once started.
			dialerReported := s.dialerReported.Swap(false)
			if !dialerReported || slices.ContainsFunc(pending(hosts), (*pool.Host).Reached) {
				emit(event.SlowStart{Readiness: s.Readiness()})
			}
			remind = jobclock.After(reminderInterval)
		case <-giveUp:
			for _, h := range pending(hosts) {
				h.Reject("still not ready when gorun gave up on the job; `gorun check` waits for every host")
			}
			return nil
		case <-ctx.Done():
			ended := event.Interruption(ctx)
			return event.Failf(ended.Status, "%w; still waiting for %s", ended, text.List(namesOf(pending(hosts))))
		}
	}
	return nil
}

func hasProblem(h *pool.Host) bool { return h.Problem().Status != 0 }

// pending returns the hosts that are neither ready nor known to have a problem.
func pending(hosts []*pool.Host) []*pool.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *pool.Host) bool { return h.Description() != nil || hasProblem(h) })
}

// Readiness says how far all hosts have come. Any goroutine may call it.
func (s *Set) Readiness() event.Readiness {
	hosts := s.Pool.Hosts()
	r := event.Readiness{Hosts: len(hosts), Pending: namesOf(pending(hosts))}
	for _, h := range hosts {
		if h.Description() != nil {
			r.Ready++
		}
	}
	r.Staged, r.ToStage = s.Pool.Staged()
	return r
}

package launcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
	"github.com/gorun-hpc/gorun/launcher/internal/schedgpus"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	progressInterval = 500 * time.Millisecond
	// firstReminder and laterReminders space the notes on a slow start, for logs.
	firstReminder  = 5 * time.Second
	laterReminders = 20 * time.Second
	// stragglerPatience is how long other hosts get to show their own problems once one has failed.
	stragglerPatience = 8 * time.Second
	// sparePatience is how long a job waits for hosts that it can do without.
	sparePatience = 2 * time.Second
)

// connect starts an agent on each of contacts, and fails unless all are ready.
func (s *session) connect(contacts []hostfile.Host) ([]*pool.Host, error) {
	hosts, err := s.greet(contacts, stragglerPatience)
	if err != nil {
		return nil, err
	}
	return hosts, refusal(hosts, (*pool.Host).Problem)
}

// greet adds contacts to the pool, and returns once each is ready or has a problem. After the first
// problem it waits only for patience, unless that is 0.
func (s *session) greet(contacts []hostfile.Host, patience time.Duration) ([]*pool.Host, error) {
	hosts, err := s.enlist(contacts)
	if err != nil {
		return nil, err
	}
	return hosts, s.await(hosts, patience, func() bool { return false })
}

func (s *session) openDialer() (err error) {
	if !servesAgents.Load() {
		return errors.New("a program that starts jobs must call launcher.ServeIfAgent first in main")
	}
	if r := s.job.Ports; r.Low > r.High || r.Low == 0 && r.High != 0 {
		return fmt.Errorf("--ports %d-%d: want ports from 1 up, the lower first", r.Low, r.High)
	}
	if s.dialer != nil {
		return nil
	}
	if s.granted, err = schedgpus.Read(os.Getenv); err != nil {
		return err
	}
	options := remote.Options{
		Connection: s.job.Connection,
		Method:     s.job.Method,
		Ports:      s.job.Ports,
		Events: func(e event.Event) {
			if event.DisplayOf(e) == event.Always {
				s.noticed.Store(true)
			}
			s.out.Emit(e)
		},
	}
	s.dialer, err = userfile.Await(s.ctx, cmp.Or(s.job.SSHConfig, "a directory in PATH"), func() (*remote.Dialer, error) { return remote.NewDialer(options) })
	return err
}

func (s *session) dial(ctx context.Context, host hostfile.Host) (stream pool.Stream, inherits bool, err error) {
	for {
		pauses := jobclock.Pauses()
		conn, err := s.dialer.Dial(ctx, host)
		if err == nil {
			return conn, conn.Inherits(), nil
		}
		// The other end of a login has time limits too, which run on while gorun is suspended.
		if jobclock.Pauses() == pauses || ctx.Err() != nil {
			return nil, false, err
		}
	}
}

// await is greet's wait. It also ends once there are enough hosts.
func (s *session) await(hosts []*pool.Host, patience time.Duration, enough func() bool) error {
	progress := time.NewTicker(progressInterval)
	defer progress.Stop()
	defer s.out.Progress("")
	remind := jobclock.After(firstReminder)
	var giveUp <-chan struct{}
	for rest := hosts; len(rest) > 0; {
		select {
		case <-rest[0].Settled():
			s.tellAddresses(rest[0])
			rest = rest[1:]
		case <-progress.C:
			if time.Since(s.began) > sparePatience && enough() {
				return nil
			}
			if giveUp == nil && patience > 0 && slices.ContainsFunc(hosts, func(h *pool.Host) bool { return h.Problem().Status != 0 }) {
				giveUp = jobclock.After(patience)
			}
			s.out.Progress("gorun: " + s.startProgress())
		case <-remind:
			// The dialer names the hosts that it cannot reach, with the cause. Only it knows nothing of slow agents.
			if !s.noticed.Swap(false) || slices.ContainsFunc(awaited(hosts), (*pool.Host).Reached) {
				s.out.Notef("%s", s.startProgress())
			}
			remind = jobclock.After(laterReminders)
		case <-giveUp:
			for _, h := range awaited(hosts) {
				h.Reject("still not ready when gorun gave up on the job; `gorun check` waits for every host")
			}
			return nil
		case <-s.ctx.Done():
			ended := s.interruption()
			return failf(ended.Status, "%w; still waiting for %s", ended, hostNames(awaited(hosts)))
		}
	}
	return nil
}

func awaited(hosts []*pool.Host) []*pool.Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h *pool.Host) bool { return h.Description() != nil || h.Problem().Status != 0 })
}

func (s *session) startProgress() string {
	hosts, ready := s.pool.Hosts(), 0
	for _, h := range hosts {
		if h.Description() != nil {
			ready++
		}
	}
	text := fmt.Sprintf("%d of %d hosts ready", ready, len(hosts))
	if sent, total := s.pool.Staged(); total > 0 {
		text += fmt.Sprintf(", %s of %s staged", event.Bytes(uint64(sent)), event.Bytes(uint64(total)))
	}
	if late := awaited(hosts); len(late) > 0 {
		text += "; waiting for " + hostNames(late)
	}
	return text
}

var errLost = errors.New("was lost")

// lost explains why a host gave no answer to a question.
func (s *session) lost(h *pool.Host, cause error) *Error {
	if s.ctx.Err() != nil {
		return s.interruption()
	}
	return &Error{Status: wire.StatusHost, Rank: -1, Host: h.Name, err: fmt.Errorf("host %v %w: %w", h, errLost, cause)}
}

// refusal lists the hosts' problems, or returns nil if there are none. The first sets the status.
func refusal(hosts []*pool.Host, problemOf func(*pool.Host) wire.Problem) error {
	var failure *Error
	var findings findings
	for _, h := range hosts {
		if problem := problemOf(h); problem.Status != 0 {
			findings.add(h, problem.Text)
			if failure == nil {
				failure = &Error{Status: problem.Status, Rank: -1, Host: h.Name}
			}
		}
	}
	if failure == nil {
		return nil
	}
	if lines := findings.lines(); len(lines) == 1 {
		failure.err = errors.New(lines[0])
	} else {
		failure.err = errors.New("no rank was started:\n  " + strings.Join(lines, "\n  "))
	}
	return failure
}

// tellAddresses says, for --verbose, where a host's ranks can be reached.
func (s *session) tellAddresses(h *pool.Host) {
	found := h.Description()
	if found == nil || len(found.Addresses) == 0 {
		return
	}
	var list []string
	for _, address := range found.Addresses {
		list = append(list, fmt.Sprintf("%v (%s)", address.Prefix, address.Interface))
	}
	s.out.Verbosef("%v: addresses for ranks, best first: %s", h, strings.Join(list, ", "))
}

package sweep

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/driver"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
)

const (
	// The pause before another login to a host doubles between these. A host that was never reached may be refusing
	// the user's key, and many tries could get the user banned, so its first pause is a long one.
	firstRedial, firstRedialIfNeverUp, longestRedial = 100 * time.Millisecond, 15 * time.Second, 5 * time.Minute
	// aliveInterval is how often a host is asked whether a lost run's processes are still there.
	aliveInterval = 100 * time.Millisecond
)

// awaitHosts waits until every host is up or down, or some are up and the others are late. It fails if all are down.
func (s *sweep) awaitHosts() error {
	var waited time.Duration // since a host came up; it counts ticks, so that a delay of gorun itself makes no host late
	ticks := time.Tick(tickInterval)
	for {
		up := count(s.cluster.hosts, isUp)
		down := count(s.cluster.hosts, func(h *host) bool { return h.problem != nil })
		switch all := len(s.cluster.hosts); {
		case down == all:
			return event.Failf(wire.StatusHost, "no host can be used")
		case up+down == all, up > 0 && waited >= lateHostTimeout:
			return nil
		}
		select {
		case call := <-s.calls:
			call()
		case <-ticks:
			s.showStaging()
			if up > 0 {
				waited += tickInterval
			}
		case <-s.group.Draining():
			return event.Failf(wire.StatusFailed, "%w", errInterrupted)
		case <-s.session.Ctx.Done():
			return event.Interruption(s.session.Ctx)
		}
	}
}

func (s *sweep) addHost(contact hostfile.Host) *host {
	h, isNew := s.cluster.add(contact)
	if isNew {
		s.background.Go(func() { s.watch(s.watching, h) })
	}
	return h
}

func (s *sweep) hostUp(h *host, node mapping.Node, quota int) {
	if h.problem != nil {
		s.emit(event.SweepHostBack{Host: h.String()})
	}
	s.cluster.setUp(h, node, quota)
}

func (s *sweep) hostDown(h *host, problem error) {
	if h.problem == nil {
		s.emit(event.SweepHostDown{Host: h.String(), Problem: strings.TrimPrefix(problem.Error(), h.String()+": ")})
	}
	s.cluster.setDown(h, problem)
}

// watch keeps an agent on a host until ctx ends, and tells the sweep when the host comes and goes.
func (s *sweep) watch(ctx context.Context, h *host) {
	job := s.base
	job.Programs, job.Stage, job.Stdin, job.Stdout, job.Stderr, job.Timeout = nil, nil, nil, nil, nil, 0
	job.Placement.Policy.NoGPU = job.Placement.Policy.NoGPU && len(s.options.Distinct) <= 1
	for pause := firstRedialIfNeverUp; ctx.Err() == nil; pause = min(2*pause, longestRedial) {
		s.group.Do(ctx, job, s.claimant, func(session *driver.Session) {
			began := time.Now()
			session.Hosts.Pool.Stage(s.files)
			agents, err := session.Hosts.Connect(ctx, []hostfile.Host{h.Host})
			if err == nil {
				pause, err = firstRedial, s.follow(session, h, agents[0], began)
			}
			if ctx.Err() == nil {
				s.post(func() { s.hostDown(h, err) })
			}
		})
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// follow describes a host to the sweep, and again whenever the sweep asks. It returns why the host was lost.
func (s *sweep) follow(session *driver.Session, h *host, agent *pool.Host, asked time.Time) error {
	h.agent.Store(agent)
	node := session.Placer.Node(agent)
	s.post(func() {
		s.hostUp(h, node, agent.Description().Quota)
		s.cluster.observe(h, node, asked)
	})
	for {
		select {
		case <-session.Ctx.Done():
			return session.Ctx.Err()
		case update := <-session.Hosts.Pool.Updates():
			if update.Loss != nil {
				return errors.New(h.String() + ": " + agent.Problem().Text)
			}
		case <-h.refresh:
			asked := time.Now()
			if pool.RefreshUsage(session.Ctx, []*pool.Host{agent})[0] == nil {
				node := session.Placer.Node(agent)
				s.post(func() { s.cluster.observe(h, node, asked) })
			}
		}
	}
}

// askForUsage asks the hosts on which others have cards whether they still do.
func (s *sweep) askForUsage() {
	for _, h := range s.cluster.hosts {
		if h.up && h.usedByOthers() {
			select {
			case h.refresh <- struct{}{}:
			default:
			}
		}
	}
}

// A lostRun is one whose ranks may still be running, because its host was lost or its sweep was killed.
type lostRun struct {
	entry // its Agents are those in doubt
	since time.Time
	task  *task // nil if its task is not to run again, or has not been read yet
}

// awaitGone reports, unless ctx ends first, that no rank of a run is left. A host that can be reached knows that for sure.
// On any other, the agent must have ended the ranks once the run's Lifetime has passed. hosts is parallel to the
// run's Agents, and has nil for a host that this sweep does not use.
func awaitGone(ctx context.Context, run entry, hosts []*host) bool {
	began := jobclock.Now()
	for i, id := range run.Agents {
		for deadline := began.Add(run.Lifetime); ; {
			alive, known := hosts[i].isAlive(ctx, id)
			if known && !alive || !known && jobclock.Now().After(deadline) {
				break
			}
			if alive {
				deadline = jobclock.Now().Add(run.Lifetime)
			}
			select {
			case <-time.After(aliveInterval):
			case <-ctx.Done():
				return false
			}
		}
	}
	return ctx.Err() == nil
}

// isAlive asks a host whether an agent is still there. Any goroutine may call it.
func (h *host) isAlive(ctx context.Context, id agentID) (alive, known bool) {
	if h == nil {
		return false, false
	}
	agent := h.agent.Load()
	// With another boot id, the name may have come to mean another machine.
	if agent == nil || !agent.Usable() || agent.Description().BootID != id.Boot {
		return false, false
	}
	answer, err := pool.Ask[wire.Alive](ctx, agent, wire.QueryAlive{Processes: slices.Clone(id.Keepers)})
	return answer.Any, err == nil
}

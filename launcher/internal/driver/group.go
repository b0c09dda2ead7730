package driver

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/control"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/mapping"
)

// A Group runs many jobs at once. They share the logins and the signals of the session that leads them, and each is
// otherwise an ordinary job, with its own agents, output and supervisor. It is safe for concurrent use.
type Group struct {
	// Files lists what the jobs stage, once for all of them.
	Files *prepare.Files

	leader   *Session
	logins   *hostset.Shared
	draining context.Context // ends when drain is called
	drain    func()

	mu    sync.Mutex // stays locked while the group is suspended, so that no job joins it
	pools map[*pool.Pool]bool
}

// A Member holds what the group's owner does for one of its jobs. The functions are called on that job's goroutines.
type Member struct {
	// Claimant, if set, replaces the job's own. Jobs that have the same one may claim the same GPU.
	Claimant string
	// Amend is as in [prepare.Placer].
	Amend func(*mapping.Node)
	// Events gets the events of planning, besides the job's own output.
	Events event.Sink
	// Approve is called once an attempt holds its claims. If it returns an error, no rank starts.
	Approve func(*Session, supervisor.Prepared) error
	// Ended is called after the last attempt, while the job still has its agents and its claims.
	Ended func(*Session, event.Result)
	// OwnerCollectsFiles says that the job neither fetches its results nor says where they are.
	OwnerCollectsFiles bool
	// OwnerTracksCode has hosts describe the job's modules when they become ready, and lets its code change while it waits.
	OwnerTracksCode bool

	groupBegan time.Time
}

// Lead makes the session the leader of a group, which is about to use hosts. From then on, the first SIGINT only closes
// [Group.Draining]. The group must be closed before the session ends.
func (s *Session) Lead(hosts []hostfile.Host) (*Group, error) {
	logins, err := s.Hosts.Share(s.Ctx, hosts)
	if err != nil {
		return nil, err
	}
	g := &Group{Files: prepare.NewFiles(s.Hosts.Setup.Dir), leader: s, logins: logins, pools: map[*pool.Pool]bool{}}
	g.draining, g.drain = context.WithCancel(context.Background())
	s.group.Store(g)
	return g, nil
}

// AnswerStatus answers `gorun status` for the group as a whole, until stop is called. Any goroutine may call summary.
func (g *Group) AnswerStatus(command []string, summary func() string) (stop func()) {
	_, stop = g.leader.answerStatus(control.Job{Command: command, Summary: summary})
	return stop
}

// SetState notes what the group as a whole is doing, for the leader's record.
func (g *Group) SetState(state record.State) { g.leader.setState(state) }

// Close ends the logins. The group's jobs must have returned.
func (g *Group) Close() { g.logins.Close() }

// Draining is closed when the user asks that no further job be started.
func (g *Group) Draining() <-chan struct{} { return g.draining.Done() }

// Run is like the function [Run], for a job of the group.
func (g *Group) Run(ctx context.Context, job prepare.Job, member Member) event.Result {
	return g.runMember(ctx, job, member.Claimant, func(s *Session) event.Result {
		s.member, member.groupBegan = &member, g.leader.Hosts.Created
		s.Hosts.Setup.WithModules = member.OwnerTracksCode
		s.Hosts.Setup.OutputIsLog = true
		s.Placer = prepare.NewPlacer(s.Ctx, s.Job, s.Hosts, func(e event.Event) {
			s.emit(e)
			member.Events(e)
		})
		s.Placer.Amend, s.Placer.Files, s.Placer.CodeMayChange = member.Amend, g.Files, member.OwnerTracksCode
		result := runRanks(s)
		member.Ended(s, result)
		return result
	})
}

// Do is like the function [Do], over the group's logins. claimant is as in [Member].
func (g *Group) Do(ctx context.Context, job prepare.Job, claimant string, work func(*Session)) {
	job.OutputDir = ""
	g.runMember(ctx, job, claimant, func(s *Session) event.Result {
		work(s)
		return event.Result{}
	})
}

func (g *Group) runMember(ctx context.Context, job prepare.Job, claimant string, work func(*Session) event.Result) event.Result {
	job.HandleSignals, job.Record = false, nil
	return runSession(ctx, job, nil, func(s *Session) event.Result {
		s.skipGrace = g.leader.skipGrace
		if claimant != "" && s.Hosts.Setup.Claimant != "" {
			s.Hosts.Setup.Claimant = claimant
		}
		g.logins.Lend(s.Hosts)
		g.mu.Lock()
		g.pools[s.Hosts.Pool] = true
		g.mu.Unlock()
		defer func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			delete(g.pools, s.Hosts.Pool)
		}()
		return work(s)
	})
}

// pools returns the session's pool or, if it leads a group, those of the group's jobs.
func (s *Session) pools() []*pool.Pool {
	g := s.group.Load()
	if g == nil {
		return []*pool.Pool{s.Hosts.Pool}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.pools))
}

// suspend suspends every job, and then the logins that carry their messages.
func (g *Group) suspend(ctx context.Context) (resume func()) {
	g.mu.Lock()
	var resumes []func()
	for agents := range g.pools {
		resumes = append(resumes, agents.Suspend(ctx))
	}
	resumes = append(resumes, g.logins.Suspend(ctx))
	return func() {
		for _, resume := range slices.Backward(resumes) {
			resume()
		}
		g.mu.Unlock()
	}
}

package prepare

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/codecheck"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Preparer answers one job's supervisor when that asks for an attempt or a spawn. It remembers what one attempt's plan
// owes to the earlier ones. Its methods block, so the driver calls them on another goroutine, one at a time.
type Preparer struct {
	placer *Placer
	logs   *output.Mux

	latest   placement    // of the latest attempt
	name     string       // by which MPI libraries know that attempt
	slots    int          // its MPI universe size
	released []*pool.Host // hosts that had no rank, and that a spawn may want
	health   health
	healthy  map[*pool.Host]bool // the hosts that have passed --health-check for the attempt that is being prepared
	reported map[string]bool     // the texts of events that are shown only once
}

// NewPreparer returns a Preparer for the placer's job. It tells logs how many ranks there are, and when an attempt begins.
func NewPreparer(placer *Placer, logs *output.Mux) *Preparer {
	return &Preparer{placer: placer, logs: logs, health: health{lostGPUs: map[string]bool{}}, reported: map[string]bool{}}
}

// Attempt places an attempt's ranks, and returns what their agents are to be sent.
func (p *Preparer) Attempt(request supervisor.Prepare) (supervisor.Prepared, error) {
	p.healthy = map[*pool.Host]bool{}
	for {
		prepared, err := p.tryAttempt(request)
		// Each try has one host fewer. Even without spares, the first plan may have asked hosts that it can do without.
		mayRetry := p.latest.plan == nil || p.placer.job.HasSpares()
		if errors.Is(err, errUnhealthy) || errors.Is(err, hostset.ErrLost) && mayRetry {
			continue
		}
		return prepared, err
	}
}

func (p *Preparer) tryAttempt(request supervisor.Prepare) (none supervisor.Prepared, err error) {
	job := &p.placer.job
	if p.latest.plan == nil {
		err = p.planFirst()
	} else if err = p.planRestart(request.Suspects); err == nil {
		err = p.checkHealth(p.latest)
	}
	if err != nil {
		return none, err
	}
	p.releaseIdleHosts()
	p.name, p.slots = "gorun-"+rand.Text()[:12], job.Placement.Slots(p.latest.plan)
	builder := p.newStartBuilder(job, p.latest, request.Attempt)
	if job.needsRendezvous() {
		builder.rendezvousPort, err = p.placer.freePort(builder.active[0])
		if err != nil {
			return none, err
		}
	}
	if job.MaxRestarts > 0 {
		p.logs.BeginAttempt(request.Attempt)
	}
	return builder.build()
}

func (p *Preparer) newStartBuilder(job *Job, placed placement, attempt int) *startBuilder {
	return &startBuilder{
		emit: p.placer.emit, job: job, programs: p.placer.Hosts.Setup.Programs,
		placement: placed, attempt: attempt, name: p.name, slots: p.slots,
	}
}

func (p *Preparer) planFirst() error {
	placer, job := p.placer, &p.placer.job
	if err := placer.listDuringLogins(); err != nil {
		return err
	}
	placed, err := placer.placeJob()
	if _, hasStatus := errors.AsType[*event.Failure](err); err != nil && !hasStatus && len(placer.leftOut) > 0 {
		return event.Failf(wire.StatusHost, "too few hosts can be used: %w", err)
	}
	if err != nil {
		return err
	}
	if placer.codeBeforeWait != nil {
		if err := placer.codeBeforeWait.Verify(placed.active); err != nil {
			return err
		}
	}
	if err := placer.Programs.Admit(placed.assignments()); err != nil {
		return err // if a host was lost meanwhile, the next plan is a first one again
	}
	size := len(placed.plan.Ranks)
	if size > 1 {
		if err := codecheck.AdmitWithPeers(placed.assignments()); err != nil {
			return err
		}
	}
	if err := p.checkHealth(placed); err != nil {
		return err
	}
	p.latest = placed
	if job.Stdin != nil && (job.StdinRank < 0 || job.StdinRank >= size) {
		return event.Failf(wire.StatusUsage, "--stdin %d: the job's ranks are 0 to %d", job.StdinRank, size-1)
	}
	if shown := job.OutputRanks; len(shown) > 0 && slices.Max(shown) >= size {
		placer.emit(event.ShownRankMissing{Rank: slices.Max(shown), Size: size})
	}
	if err := p.logs.CreateRankLogs(placer.ctx, max(size, job.requestedRanks())); err != nil {
		return FileFailure(placer.ctx, wire.StatusUsage, "cannot create the ranks' output files", err)
	}
	if job.HasSpares() && job.MaxRestarts == 0 {
		placer.emit(event.SparesWithoutRestarts{})
	}
	placer.emit(event.PlanChosen{Plan: placed.plan, Show: job.Show})
	return nil
}

// releaseIdleHosts lets go of the hosts that have no rank. It keeps spares connected, so that a restart waits for no login.
func (p *Preparer) releaseIdleHosts() {
	job, active := &p.placer.job, p.latest.activeSet()
	keepSpares := job.HasSpares() && job.MaxRestarts > 0
	for _, h := range p.placer.Hosts.Pool.Hosts() {
		switch {
		case active[h]:
		case h.Problem().Status != 0:
			h.Release()
		case !keepSpares:
			p.released = append(p.released, h)
			h.Release()
		}
	}
}

// emitOnce passes an event on, unless one with the same text has come this way.
func (p *Preparer) emitOnce(e event.Event) {
	if text := e.Text(); !p.reported[text] {
		p.reported[text] = true
		p.placer.emit(e)
	}
}

// FileFailure describes an error from package userfile, or returns nil for nil.
// If gorun stopped waiting for the file, the status is that of whatever ended ctx.
func FileFailure(ctx context.Context, status int, what string, err error) error {
	if err == nil {
		return nil
	}
	if _, stuck := errors.AsType[*userfile.StuckError](err); stuck {
		status = event.Interruption(ctx).Status
	}
	return event.Failf(status, "%s: %w", what, err)
}

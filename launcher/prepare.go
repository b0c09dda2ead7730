package launcher

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// A preparer does all that must wait for hosts before a step can start. It runs beside the driver, one call at a time.
type preparer struct {
	session  *session
	latest   placement
	lostGPUs map[string]bool // by UUID
	released []*pool.Host    // they had no rank, and a spawn may want them
	noted    []string
	name     string // by which MPI libraries know the attempt
	slots    int

	failedByNetwork []int // the attempts after which one of their hosts was found cut off
}

func (p *preparer) answer(request supervisor.Prepare) supervisor.Input {
	prepared, err := p.prepare(request)
	// Each time there is one host fewer. Even without spares, the first plan may have asked hosts that it can do without.
	for errors.Is(err, errLost) && (p.latest.plan == nil || hasSpares(p.session.job.Placement)) {
		prepared, err = p.prepare(request)
	}
	if err != nil {
		return supervisor.Refused{Failure: failureOf(err, event.NotStarted)}
	}
	return prepared
}

func (p *preparer) prepare(request supervisor.Prepare) (supervisor.Prepared, error) {
	var err error
	if p.latest.plan == nil {
		err = p.planFirst()
	} else {
		err = p.planAgain(request.Blamed)
	}
	if err != nil {
		return supervisor.Prepared{}, err
	}
	p.releaseIdleHosts()
	p.name, p.slots = "gorun-"+rand.Text()[:12], p.session.job.Placement.Slots(p.latest.plan)
	launch := p.launch(&p.session.job, p.latest, request.Attempt)
	if launch.job.meets() {
		launch.meetingPort, err = p.freePort(launch.active[0])
		if err != nil {
			return supervisor.Prepared{}, err
		}
	}
	if launch.job.MaxRestarts > 0 {
		p.session.out.BeginAttempt(request.Attempt)
	}
	return launch.step()
}

func (p *preparer) launch(job *Job, placed placement, attempt int) *launch {
	return &launch{
		out: p.session.out, job: job, programs: p.session.setup.Programs,
		placement: placed, active: placed.active(), attempt: attempt, name: p.name, slots: p.slots,
	}
}

func (p *preparer) planFirst() (err error) {
	s := p.session
	if len(s.pool.Hosts()) == 0 { // or else agents have been told
		err = addStagedFiles(s.ctx, &s.setup, s.job.Stage)
	}
	if _, stuck := errors.AsType[*userfile.StuckError](err); stuck {
		return s.fileFailure(wire.StatusUsage, "cannot stage the job's files", err)
	}
	if s.ctx.Err() != nil {
		return s.interruption()
	}
	if err != nil {
		return err
	}
	p.latest, err = s.makePlan()
	if _, explained := errors.AsType[*Error](err); err != nil && !explained && len(s.leftOut) > 0 {
		return failf(wire.StatusHost, "too few hosts can be used: %w", err)
	}
	if err != nil {
		return err
	}
	if err := s.programs.admit(p.latest); err != nil {
		p.latest = placement{} // if a host was lost meanwhile, the next plan is a first one again
		return err
	}
	size := len(p.latest.plan.Ranks)
	if s.job.Stdin != nil && (s.job.StdinRank < 0 || s.job.StdinRank >= size) {
		return failf(wire.StatusUsage, "--stdin %d: the job's ranks are 0 to %d", s.job.StdinRank, size-1)
	}
	if shown := s.job.OutputRanks; len(shown) > 0 && slices.Max(shown) >= size {
		s.out.Notef("--show-ranks names rank %d, but the job's ranks are 0 to %d", slices.Max(shown), size-1)
	}
	if err := s.createRankLogs(max(size, s.job.askedRanks())); err != nil {
		return err
	}
	if hasSpares(s.job.Placement) && s.job.MaxRestarts == 0 {
		s.out.Notef("without --max-restarts the job does not start again after a failure")
	}
	p.showPlan()
	return nil
}

func (p *preparer) freePort(h *pool.Host) (int, error) {
	port, err := pool.Ask[wire.Port](p.session.ctx, h, wire.FindPort{})
	if err == nil && port.Problem != "" {
		if !hasSpares(p.session.job.Placement) {
			return 0, &Error{Status: wire.StatusUsage, Rank: -1, Host: h.Name, err: fmt.Errorf("the ranks cannot meet on %v: %s", h, port.Problem)}
		}
		h.Reject(port.Problem) // the next plan does without it
		err = errors.New(port.Problem)
	}
	if err != nil {
		return 0, p.session.lost(h, err)
	}
	return port.Number, nil
}

// askedRanks is the size to which a job that started small may grow.
func (j Job) askedRanks() (ranks int) {
	for _, program := range j.Placement.Programs {
		ranks += program.Ranks
	}
	return ranks
}

func (p *preparer) activeHosts() map[*pool.Host]bool {
	active := map[*pool.Host]bool{}
	for _, h := range p.latest.active() {
		active[h] = true
	}
	return active
}

// releaseIdleHosts keeps spares connected, so that a restart waits for no login.
func (p *preparer) releaseIdleHosts() {
	job, active := p.session.job, p.activeHosts()
	keepSpares := hasSpares(job.Placement) && job.MaxRestarts > 0
	for _, h := range p.session.pool.Hosts() {
		if !active[h] && (!keepSpares || h.Problem().Status != 0) {
			if h.Problem().Status == 0 {
				p.released = append(p.released, h)
			}
			h.Release()
		}
	}
}

func (p *preparer) showPlan() {
	s, plan := p.session, p.latest.plan
	var table bytes.Buffer // cannot fail
	switch {
	case s.job.Show == option.ShowRanks:
		_ = plan.WriteTable(&table)
	case s.job.Show == option.ShowSummary && plan.HasGPUs():
		_ = plan.WriteSummary(&table)
	}
	s.out.Print(table.Bytes())
}

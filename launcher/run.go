package launcher

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Run carries out a job, and returns once none of its processes is left. Ending ctx ends the job
// as SIGTERM would. A failure is an [*Error], or else a fault in job itself.
func Run(ctx context.Context, job Job) error {
	if err := job.runnable(); err != nil {
		return err
	}
	return inSession(ctx, job, (*session).run)
}

// Plan returns the plan that Run would follow, and starts no rank. Programs may be empty.
func Plan(ctx context.Context, job Job) (*mapping.Plan, error) {
	var plan *mapping.Plan
	job.Stage = nil
	err := inSession(ctx, job, func(s *session) error {
		s.setup.Programs = nil
		err := s.makePlan()
		plan = s.plan
		return err
	})
	return plan, err
}

// Discover describes the first of the job's hosts.
func Discover(ctx context.Context, job Job) (*topology.Machine, error) {
	var machine *topology.Machine
	job.Programs, job.Stage = nil, nil
	err := inSession(ctx, job, func(s *session) error {
		hosts, err := s.job.Placement.AllHosts()
		if err != nil {
			return err
		}
		if err := s.connect(hosts[:1]); err != nil {
			return err
		}
		machine = s.hosts[0].machine
		return nil
	})
	return machine, err
}

func (j Job) runnable() error {
	switch {
	case len(j.Programs) == 0 || slices.ContainsFunc(j.Programs, func(p Program) bool { return len(p.Args) == 0 || p.Args[0] == "" }):
		return errors.New("no program to run")
	case len(j.Programs) != max(len(j.Placement.Programs), 1):
		return errors.New("the job's Programs and its Placement.Programs differ in number")
	case j.Offline:
		return errors.New("a job cannot run offline; use `gorun map --offline` to see its plan, or --launcher local to rehearse it")
	case !slices.Contains([]MPI{"", MPIAuto, MPIPMI, MPIPMIx, MPINone}, j.MPI):
		return errors.New("--mpi must be auto, pmi, pmix or none")
	}
	return nil
}

func (s *session) run() error {
	stopServing := s.serveStatus()
	defer stopServing()
	if err := s.addStagedFiles(); s.ctx.Err() != nil {
		return s.interruption()
	} else if err != nil {
		return err
	}
	if err := s.makePlan(); err != nil {
		return err
	}
	if err := s.checkPrograms(); err != nil {
		return err
	}
	if s.job.Stdin != nil && (s.job.StdinRank < 0 || s.job.StdinRank >= len(s.plan.Ranks)) {
		return failf(wire.StatusUsage, "--stdin %d: the job's ranks are 0 to %d", s.job.StdinRank, len(s.plan.Ranks)-1)
	}
	if s.job.OutputDir != "" {
		if err := s.out.CopyTo(s.job.OutputDir, len(s.plan.Ranks)); err != nil {
			return failf(wire.StatusUsage, "cannot create the ranks' output files: %w", err)
		}
	}
	s.showPlan()
	s.releaseIdleHosts()

	for number := 0; ; number++ {
		failure, final := s.newAttempt(number).run()
		if failure == nil {
			return nil
		}
		if final || number >= s.job.MaxRestarts || s.ctx.Err() != nil {
			return failure
		}
		s.out.Notef("%v", failure)
		s.out.Notef("starting the job again (restart %d of %d)", number+1, s.job.MaxRestarts)
	}
}

func (s *session) showPlan() {
	var table bytes.Buffer // cannot fail
	switch {
	case s.job.Show == ShowRanks:
		_ = s.plan.WriteTable(&table)
	case s.job.Show == ShowSummary && s.plan.HasGPUs():
		_ = s.plan.WriteSummary(&table)
	}
	s.out.Print(table.Bytes())

	for _, program := range s.job.Programs {
		if s.plan.HasGPUs() && slices.ContainsFunc(program.Env, func(e string) bool { return strings.HasPrefix(e, "CUDA_VISIBLE_DEVICES=") }) {
			s.out.Notef("-x CUDA_VISIBLE_DEVICES gives way to each rank's own GPUs; add --no-gpu to keep it, or choose GPUs with gpu_order in --mapping")
			return
		}
	}
}

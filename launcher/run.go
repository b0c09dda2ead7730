package launcher

import (
	"context"
	"errors"
	"io"
	"iter"

	"github.com/gorun-hpc/gorun/launcher/internal/agent"
	"github.com/gorun-hpc/gorun/launcher/internal/check"
	"github.com/gorun-hpc/gorun/launcher/internal/control"
	"github.com/gorun-hpc/gorun/launcher/internal/driver"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/sweep"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// ServeIfAgent does an agent's work and exits if this process was started as one, and otherwise
// returns at once. Call it first in main, or in TestMain.
func ServeIfAgent() {
	agent.Serve()
	hostset.ServesAgents.Store(true)
}

// Run carries out a job, and returns once none of its processes is left but those that Job.Leftovers lets stay.
// Ending ctx ends the job as SIGTERM would. A failure is an [*Error], or else a mistake in job itself.
func Run(ctx context.Context, job Job) error {
	_, err := RunWithResult(ctx, job)
	return err
}

// RunWithResult is like Run, and also returns what --report writes, however the job ends.
func RunWithResult(ctx context.Context, job Job) (Result, error) {
	if err := prepare.Job(job).Validate(); err != nil {
		return Refuse(ctx, job, err)
	}
	result := driver.Run(ctx, prepare.Job(job), nil)
	return resultOf(result), result.Err()
}

// Refuse is for a caller that has found a reason of its own why a job cannot start. It ends the job as RunWithResult
// would: the job's OutputDir gets the verdict, in place of an earlier job's.
func Refuse(ctx context.Context, job Job, reason error) (Result, error) {
	result := event.Unstarted(reason)
	if job.OutputDir != "" {
		result = driver.Run(ctx, prepare.Job(job), reason)
	}
	return resultOf(result), result.Err()
}

// Plan returns the plan that Run would follow, and starts no rank. Programs may be empty.
func Plan(ctx context.Context, job Job) (plan *mapping.Plan, err error) {
	err = driver.Do(ctx, prepare.Job(job), func(s *driver.Session) (err error) {
		plan, err = s.Placer.DryRun()
		return err
	})
	return plan, err
}

// Discover describes the first of the job's hosts.
func Discover(ctx context.Context, job Job) (machine *topology.Machine, err error) {
	job.Programs = nil
	err = driver.Do(ctx, prepare.Job(job), func(s *driver.Session) error {
		contacts, err := s.Job.Placement.AllHosts()
		if err != nil {
			return err
		}
		s.Hosts.Setup.NoGPU = false // the caller wants the whole machine
		hosts, err := s.Hosts.Connect(s.Ctx, contacts[:1])
		if err == nil {
			machine = hosts[0].Description().Machine
		}
		return err
	})
	return machine, err
}

// Check tests all of the job's hosts at once: login, agent, GPUs, drivers, programs (if the job has
// any) and the network between them. It writes a table and remedies to job.Stdout, and returns an
// [*Error] if anything is wrong.
func Check(ctx context.Context, job Job) error { return CheckWith(ctx, job, CheckOptions{}) }

// CheckOptions changes what [CheckWith] does.
type CheckOptions struct {
	// Bandwidth also times every link of every host.
	Bandwidth bool
	// JSON writes one object in place of the table. Later releases may add fields.
	JSON bool
}

// CheckWith is like Check, with options.
func CheckWith(ctx context.Context, job Job, options CheckOptions) error {
	if job.Offline {
		return errors.New("a check contacts every host, so it cannot be made offline; use `gorun map --offline` to see the plan")
	}
	return driver.Do(ctx, prepare.Job(job), func(s *driver.Session) error {
		defer s.Placer.ReportFilesLeft(nil)
		report, err := check.Run(s.Ctx, s.Job.Placement, s.Placer, options.Bandwidth)
		if err != nil {
			return err
		}
		view := report.Table
		if options.JSON {
			view = report.JSON
		}
		s.Out.WriteResult(view())
		return report.Err()
	})
}

// A StatusQuery says which running jobs to describe. Its zero value means all of this user's jobs on this machine, as tables.
// PID names one launcher, Stacks adds the ranks' stacks, Sample watches the ranks for that long, and JSON chooses that format.
type StatusQuery = control.Query

// Status writes what each rank of the running jobs is doing. Finding no job is an error.
func Status(ctx context.Context, w io.Writer, query StatusQuery) error {
	return control.WriteStatus(ctx, w, query)
}

// A Task is one job of a sweep, as the user wrote it. Its Flags and Args identify it when the sweep is started again.
type Task = sweep.Task

// SweepOptions list a sweep's tasks, and name the directory that holds its journal and its logs.
type SweepOptions = sweep.Options

// Sweep runs the tasks that have not succeeded yet, and returns nil if all have. base names the hosts and the way to them,
// and its Stderr gets the sweep's own messages. jobOf returns a task's job, whose output goes to a log in place of its
// Stdout and Stderr. With base.HandleSignals, the first SIGINT starts no more tasks, and the second ends those that run.
func Sweep(ctx context.Context, base Job, options SweepOptions, jobOf func(Task) (Job, error)) error {
	return sweep.Run(ctx, prepare.Job(base), options, func(t Task) (prepare.Job, error) {
		job, err := jobOf(t)
		return prepare.Job(job), err
	})
}

// RemainingTasks yields the tasks that [Sweep] would run. It contacts no host and writes nothing.
func RemainingTasks(options SweepOptions) (iter.Seq[Task], error) { return sweep.Remaining(options) }

package launcher

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/option"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// Run carries out a job, and returns once none of its processes is left but those that Job.Leftovers lets stay.
// Ending ctx ends the job
// as SIGTERM would. A failure is an [*Error], or else a fault in job itself.
func Run(ctx context.Context, job Job) error {
	_, err := RunWithResult(ctx, job)
	return err
}

// RunWithResult is like Run, and also returns what --report writes, however the job ends.
func RunWithResult(ctx context.Context, job Job) (Result, error) {
	if err := job.runnable(); err != nil {
		return Refuse(ctx, job, err)
	}
	return runAndRecord(ctx, job, nil)
}

// Refuse is for a caller that has found a reason of its own why a job cannot start. It ends the job as RunWithResult
// would: the job's OutputDir gets the verdict, in place of an earlier job's.
func Refuse(ctx context.Context, job Job, reason error) (Result, error) {
	if job.OutputDir == "" {
		return resultOf(notStarted(reason)), reason
	}
	return runAndRecord(ctx, job, reason)
}

func notStarted(reason error) event.Result {
	return event.Result{Failure: new(failureOf(reason, event.NotStarted))}
}

// runAndRecord runs a job, unless there is a refusal, and writes down how it ended.
func runAndRecord(ctx context.Context, job Job, refusal error) (Result, error) {
	s, release := newSession(ctx, job)
	defer release()
	unopened := s.openLogs()
	var result event.Result
	if err := cmp.Or(refusal, unopened); err != nil {
		result = notStarted(err)
	} else {
		result = s.run()
	}
	cutShort := s.close(result.Failure != nil)
	if result.Failure == nil {
		result.Failure = alsoFailed(nil, cutShort)
	}
	if unopened == nil {
		result.Failure = s.closeLogs(result.Failure)
	}
	return resultOf(result), errorOf(result)
}

// run supervises the ranks, and then writes their profile.
func (s *session) run() event.Result {
	profiler, err := s.newProfiler()
	if err != nil {
		return notStarted(err)
	}
	result := supervise(s, profiler)
	s.tellOfResults()
	last := result.Failure // an attempt that was followed by another has its verdict already
	if n := len(result.Attempts); n > 0 {
		last = result.Attempts[n-1].Failure
	}
	s.out.EndAttempt(verdict(last))
	result.Failure = alsoFailed(result.Failure, profiler.finish(s))
	return result
}

// Plan returns the plan that Run would follow, and starts no rank. Programs may be empty.
func Plan(ctx context.Context, job Job) (*mapping.Plan, error) {
	var plan *mapping.Plan
	job.Stage = nil
	err := inSession(ctx, job, func(s *session) error {
		s.setup.Programs, s.dryRun = nil, true
		placed, err := s.makePlan()
		plan = placed.plan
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
		s.setup.NoGPU = false // the caller wants the whole machine
		reached, err := s.connect(hosts[:1])
		if err != nil {
			return err
		}
		machine = reached[0].Description().Machine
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
	case j.JAX && j.Placement.Policy.Torch:
		return errors.New("--jax and torchrun's flags would have their ranks meet at one port; give one of them")
	case j.Offline:
		return errors.New("a job cannot run offline; use `gorun map --offline` to see its plan, or --launcher local to rehearse it")
	case hasSpares(j.Placement) && j.MaxRestarts > 0 && j.HeartbeatTimeout < 0:
		return errors.New("--spares and --min-ranks need a --heartbeat-timeout: without one, a host that is cut off would run its old ranks beside the new ones")
	case !slices.Contains([]option.Leftovers{"", option.LeftoversAuto, option.LeftoversEnd, option.LeftoversWait, option.LeftoversKeep}, j.Leftovers):
		return errors.New("--leftovers must be auto, end, wait or keep")
	case j.StopSignal < 0 || j.StopSignal > syscall.SIGSYS || j.StopSignal >= syscall.SIGCHLD && j.StopSignal <= syscall.SIGTTOU:
		return errors.New("--stop-signal must be one that can ask a program to end, such as TERM, INT or USR1")
	case !slices.Contains([]option.MPI{"", option.MPIAuto, option.MPIPMI, option.MPIPMIx, option.MPINone}, j.MPI):
		return errors.New("--mpi must be auto, pmi, pmix or none")
	}
	return bootstrap.CheckNetwork(j.withDefaults().Network)
}

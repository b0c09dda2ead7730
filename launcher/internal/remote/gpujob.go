package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// ErrGrantLost refuses a host in a job that has GPUs of its own, when the scheduler cannot start the agent there.
// The scheduler tells only its own tasks which GPUs are the job's, so ranks that SSH started could take another job's.
var ErrGrantLost = errors.New("SSH is not used, because ranks could then take GPUs that are not this job's; " +
	"if the job has whole nodes, or the site confines logins to their job, add --launcher ssh")

// srun describes Slurm's jobs for the hosts that dialSlurm does not handle. In a container that lacks Slurm's programs,
// that is all of them.
var srun = scheduler{
	method: option.MethodSlurm, program: "srun", hostsPrefix: "SLURM_", jobVariable: "SLURM_JOB_ID",
	gpuVariables: []string{"SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS"},
}

// findGPUJob returns the job that this process runs in, if that job has GPUs of its own, and otherwise nil.
// The scheduler's program may be missing.
func (d *Dialer) findGPUJob() (*batchJob, error) {
	if d.slurm != nil { // under salloc, there may be no variable that shows the GPUs
		if job, err := d.slurm.job(); err == nil && job.HasGPUs() {
			return srun.locate()
		}
	}
	for _, s := range allSchedulers() {
		if os.Getenv(s.jobVariable) != "" && s.grantsGPUs() {
			return s.locate()
		}
	}
	return nil, nil
}

// isOutsideLogin reports whether a host is not the job's, and is written with a user or a port, which asks for SSH.
// A bare name that the job lacks may be another name for one of its hosts, such as node2-ib.
func (job *batchJob) isOutsideLogin(host hostfile.Host) bool {
	return job.nameOf(host) == "" && hasUserOrPort(host)
}

// dialInGPUJob starts an agent for a job that has GPUs of its own, in any way but SSH.
func (d *Dialer) dialInGPUJob(ctx context.Context, host hostfile.Host, t *sshconfig.Target, job *batchJob) (*Conn, error) {
	if hasUserOrPort(host) {
		return nil, fmt.Errorf("%s takes no user or port, so leave them out. %w", job.program, ErrGrantLost)
	}
	if job.nameOf(host) == "" {
		return nil, fmt.Errorf("the job has no host of this name; use the scheduler's name for it, "+
			"or write USER@HOST for a host outside the job. %w", ErrGrantLost)
	}
	if command, variable := siteCommand(); len(command) > 0 && !slices.Contains([]string{"ssh", "rsh"}, filepath.Base(command[0])) {
		conn, err := d.dialCommand(ctx, host, t, command, "$"+variable+" says")
		if isFinal(ctx, err) {
			return conn, err
		}
		d.opts.Events.Emit(event.RouteFailed{Host: host.String(), Cause: err.Error()})
	}
	if job.path == "" {
		return nil, fmt.Errorf("%s is not on PATH, and %w", job.program, ErrGrantLost)
	}
	conn, err := d.dialScheduler(ctx, host, job, "only the scheduler knows the job's GPUs there")
	if isFinal(ctx, err) {
		return conn, err
	}
	return nil, fmt.Errorf("%w\n  %w", err, ErrGrantLost)
}

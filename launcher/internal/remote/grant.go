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

// srun describes Slurm's jobs for the hosts that dialSlurm leaves, as it leaves all in a container that lacks Slurm's programs.
var srun = starter{
	method: option.MethodSlurm, program: "srun", prefix: "SLURM_", needs: "SLURM_JOB_ID",
	grants: []string{"SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS"},
}

// findGrant returns the starter of the job that this process runs in, if that job has GPUs of its own, and otherwise nil.
// The starter's program may be missing.
func (d *Dialer) findGrant() (*native, error) {
	if d.useSlurm { // under salloc, no variable need tell of the GPUs
		if job, err := d.slurmJob(); err == nil && job.HasGPUs() {
			return srun.locate()
		}
	}
	for _, s := range append([]starter{srun}, starters...) {
		if os.Getenv(s.needs) != "" && s.grantsGPUs() {
			return s.locate()
		}
	}
	return nil, nil
}

// isOutsideLogin reports whether a host is not the job's, and is written with a user or a port, which asks for SSH.
// A bare name that the job lacks may be another name for one of its hosts, such as node2-ib.
func (n *native) isOutsideLogin(host hostfile.Host) bool {
	return n.nameOf(host) == "" && (host.Port != 0 || host.User != "")
}

// dialWithGrant starts an agent for a job that has GPUs of its own, in any way but SSH.
func (d *Dialer) dialWithGrant(ctx context.Context, host hostfile.Host, t *sshconfig.Target, n *native) (*Conn, error) {
	if host.Port != 0 || host.User != "" {
		return nil, fmt.Errorf("%s takes no user or port, so leave them out. %w", n.program, ErrGrantLost)
	}
	if n.nameOf(host) == "" {
		return nil, fmt.Errorf("the job has no host of this name; use the scheduler's name for it, or write USER@HOST for a host outside the job. %w", ErrGrantLost)
	}
	if command, variable := siteCommand(); len(command) > 0 && !slices.Contains([]string{"ssh", "rsh"}, filepath.Base(command[0])) {
		conn, err := d.dialCommand(ctx, host, t, command, "$"+variable+" says")
		if isSettled(ctx, err) {
			return conn, err
		}
		d.opts.Events.Emit(event.RouteFailed{Host: host.String(), Cause: err.Error()})
	}
	if n.path == "" {
		return nil, fmt.Errorf("%s is not on PATH, and %w", n.program, ErrGrantLost)
	}
	d.reportRoute(host.String(), "by "+n.program, "only the scheduler knows the job's GPUs there")
	conn, err := d.dialShell(ctx, host, n.shell(n.nameOf(host)))
	if isSettled(ctx, err) {
		return conn, err
	}
	return nil, fmt.Errorf("%w\n  %w", err, ErrGrantLost)
}

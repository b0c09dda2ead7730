// Package remote starts an agent on a host and returns a byte stream to it. Start reading at Dialer.Dial, in choose.go.
//
// The work has three parts. The Dialer chooses a method for each host. A method runs a process there: as a child
// (local.go), by SSH (ssh.go, openssh.go), through another program such as blaunch or kubectl (remoteshell.go), or by
// srun (slurm.go). The starter, which all methods share, takes that process from a bare /bin/sh to a running agent,
// and installs the agent's binary if the host lacks it (starter.go, handshake.go, start.sh).
package remote

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/slurm"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// Options configure a Dialer.
type Options struct {
	option.Connection
	Method option.Method
	Self   string            // the binary to run or send if Agent is empty; by default, this program
	Ports  hostnet.PortRange // where agents may call back
	Events event.Sink        // is told how each host is reached, and which ones are late; it may be nil
}

const defaultConnectTimeout = 30 * time.Second

// A Dialer chooses the method by which each host is reached. It is safe for concurrent use.
type Dialer struct {
	opts     Options
	starter  *starter
	ssh      *sshClients
	slurm    *allocation // nil unless agents are started by srun
	fellBack sync.Once   // gives the warning that SSH is used in place of another method

	// These are read on first use, because a launch on this machine alone needs neither.
	batchJob func() (*batchJob, error) // the job whose scheduler can start agents, or nil
	gpuJob   func() (*batchJob, error) // the job that the scheduler has given GPUs, or nil
}

// NewDialer checks the options. It contacts nothing.
func NewDialer(opts Options) (*Dialer, error) {
	opts.Method = cmp.Or(opts.Method, option.MethodAuto)
	opts.ConnectTimeout = cmp.Or(opts.ConnectTimeout, defaultConnectTimeout)
	switch opts.Method {
	case option.MethodAuto, option.MethodSSH, option.MethodOpenSSH, option.MethodLocal:
	case option.MethodPBS, option.MethodLSF, option.MethodGridEngine, option.MethodKubectl:
	case option.MethodSlurm:
		if !slurm.Available() {
			return nil, errors.New("--launcher slurm needs an allocation and srun; run gorun under salloc or sbatch")
		}
	default:
		return nil, fmt.Errorf("unknown launcher %q; choose auto, ssh, openssh, slurm, pbs, lsf, sge, kubectl or local", opts.Method)
	}
	if opts.Self == "" {
		self, err := os.Executable()
		if err != nil {
			return nil, fmt.Errorf("finding the agent: %w", err)
		}
		opts.Self = self
	}
	// A login starts in the home directory, but a relative path was typed in this one.
	if strings.Contains(opts.Agent, "/") && !strings.HasPrefix(opts.Agent, "~/") {
		agent, err := filepath.Abs(opts.Agent)
		if err != nil {
			return nil, fmt.Errorf("--agent: %w", err)
		}
		opts.Agent = agent
	}

	d := &Dialer{opts: opts, starter: newStarter(opts)}
	d.batchJob = sync.OnceValues(func() (*batchJob, error) { return findBatchJob(opts.Method) })
	d.gpuJob = sync.OnceValues(d.findGPUJob)
	if opts.Method == option.MethodSlurm || opts.Method == option.MethodAuto && len(opts.SSHCommand) == 0 && slurm.Available() {
		d.slurm = newAllocation(opts, d.starter)
	}
	if opts.Method != option.MethodAuto {
		if _, err := d.batchJob(); err != nil {
			return nil, err
		}
	}
	var err error
	if d.ssh, err = newSSHClients(opts, d.starter); err != nil {
		return nil, fmt.Errorf("--ssh-config: %w", err)
	}
	return d, nil
}

// Expect names hosts that are about to be dialled, so that under Slurm they can start together in one job step.
func (d *Dialer) Expect(hosts []hostfile.Host) {
	if d.slurm != nil {
		d.slurm.expect(hosts)
	}
}

// Suspended reports whether the scheduler has stopped the job, in which case hosts that are silent for so long are not lost.
func (d *Dialer) Suspended(silence time.Duration) bool {
	return d.slurm != nil && d.slurm.suspension.seenWithin(silence)
}

// Close releases what the connections share, such as logins to jump hosts. Call it after closing them.
func (d *Dialer) Close() error {
	d.ssh.close()
	d.starter.close()
	if d.slurm != nil {
		d.slurm.close()
	}
	return nil
}

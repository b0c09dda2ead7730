package remote

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// Dial starts an agent on host and returns once it has sent its greeting. ctx bounds only the dialling.
// Errors leave out the host's name where they can, so that hosts with one cause can be listed together.
func (d *Dialer) Dial(ctx context.Context, host hostfile.Host) (*Conn, error) {
	if strings.HasPrefix(host.Name, "-") { // ssh would take it for an option
		return nil, errors.New("a host name can't start with \"-\"")
	}
	if d.slurm != nil {
		if conn, handled, err := d.dialSlurm(ctx, host); handled {
			return conn, err
		}
	}
	if d.opts.Method == option.MethodLocal {
		d.announce(host, "on this machine", "--launcher says")
		return d.starter.startLocal(ctx)
	}
	if d.isLocalByName(host) {
		return d.dialSelf(ctx, host)
	}
	job, _ := d.batchJob()
	if job == nil || job.method != d.opts.Method {
		conn, err := d.dialLogin(ctx, host, job)
		return conn, d.withLoginCommand(err, host)
	}
	// --launcher names this job's scheduler.
	switch name := job.nameOf(host); {
	case hasUserOrPort(host):
		return nil, fmt.Errorf("%s takes no user or port; leave them out, or use --launcher ssh", job.program)
	case name == "":
		return nil, fmt.Errorf("not a host of this job, so %s cannot reach it; leave out the host list to use the job's hosts", job.program)
	case shortName(name) == shortName(d.starter.hostname):
		return d.dialSelf(ctx, host)
	}
	return d.dialScheduler(ctx, host, job, "--launcher says")
}

// announce tells the user under --verbose how a host is about to be reached, and why.
func (d *Dialer) announce(host hostfile.Host, how, why string) {
	d.opts.Events.Emit(event.RouteChosen{Host: host.String(), Route: how, Reason: why})
}

// dialSlurm starts an agent within the Slurm job. handled is false if the host is to be reached in another way.
func (d *Dialer) dialSlurm(ctx context.Context, host hostfile.Host) (conn *Conn, handled bool, err error) {
	job, err := d.slurm.awaitJob(ctx)
	if err != nil {
		return nil, !d.slurm.wantsLogin(host), err
	}
	switch node := d.slurm.nodeOf(job, host); {
	case node == nil && d.opts.Method == option.MethodSlurm:
		return nil, true, fmt.Errorf("not a node of Slurm job %s; leave out the host list to use the job's nodes", job.ID)
	case node == nil:
		mayTakeGPUs := job.HasGPUs() && !d.isLocalByName(host) && (job.Node(host.Name) != nil || !d.slurm.wantsLogin(host))
		if !d.forbidsSSH() && !mayTakeGPUs { // otherwise dialLogin refuses the host, and needs no warning
			d.slurm.warnOfOutsiders(job, host)
		}
		return nil, false, nil
	case job.Inside(node):
		conn, err = d.slurm.startInCurrentStep(ctx, host)
	default: // even this machine is left to srun, so that its ranks get the signals that Slurm sends to steps
		d.announce(host, "by srun", "it is a node of Slurm job "+job.ID)
		conn, err = d.slurm.startInNewStep(ctx, job, node)
	}
	if err == nil {
		conn.inherits = true
	}
	return conn, true, err
}

// dialLogin starts an agent by SSH, or by what the user, the site or the batch job, which may be nil, puts in its place.
func (d *Dialer) dialLogin(ctx context.Context, host hostfile.Host, job *batchJob) (*Conn, error) {
	config, err := d.ssh.config()
	if err != nil {
		return nil, fmt.Errorf("reading the SSH configuration: %w", err)
	}
	t := config.Resolve(host.Name, host.User, host.Port)
	switch {
	case host.Port == 0 && d.ssh.leadsHere(ctx, config, t):
		return d.dialSelf(ctx, host)
	case len(d.opts.SSHCommand) > 0:
		return d.dialCommand(ctx, host, t, d.opts.SSHCommand, "it is named in place of ssh")
	case d.opts.Method != option.MethodAuto:
		return d.dialSSH(ctx, host, t, keepTrying)
	}
	gpuJob, err := d.gpuJob()
	if err != nil {
		return nil, err
	}
	if gpuJob != nil && !gpuJob.isOutsideLogin(host) {
		return d.dialInGPUJob(ctx, host, t, gpuJob)
	}
	if command, variable := siteCommand(); len(command) > 0 {
		conn, err := d.dialCommand(ctx, host, t, command, "$"+variable+" says")
		if isFinal(ctx, err) {
			return conn, err
		}
		warning := fmt.Sprintf("%s, which $%s names, does not reach every host, so SSH is used", command[0], variable)
		return d.fallBackOnSSH(ctx, host, t, err, warning)
	}
	if job != nil && !hasUserOrPort(host) && job.nameOf(host) != "" {
		return d.dialInJob(ctx, host, t, job)
	}
	if d.forbidsSSH() && (job != nil || inBatchJob()) {
		return nil, fmt.Errorf("the scheduler cannot start ranks there for this job, and %w; "+
			"leave out the host list to use the job's hosts", errNoFallback)
	}
	return d.dialSSH(ctx, host, t, keepTrying)
}

var errNoFallback = errors.New("--no-ssh-fallback, which may be a saved default, rules out SSH")

func (d *Dialer) forbidsSSH() bool { return d.opts.NoSSHFallback && d.opts.Method == option.MethodAuto }

// dialInJob chooses between SSH and the scheduler's program, and tries the other if the first fails.
func (d *Dialer) dialInJob(ctx context.Context, host hostfile.Host, t *sshconfig.Target, job *batchJob) (*Conn, error) {
	why := ""
	if d.forbidsSSH() {
		why = "--no-ssh-fallback says"
	} else if variable := job.askedFor(); variable != "" {
		why = "$" + variable + " says"
	}
	if why != "" {
		conn, err := d.dialScheduler(ctx, host, job, why)
		if isFinal(ctx, err) {
			return conn, err
		}
		return d.fallBackOnSSH(ctx, host, t, err, job.program+" does not reach every host, so SSH is used")
	}

	conn, sshErr := d.dialSSH(ctx, host, t, tryOnce)
	if isFinal(ctx, sshErr) {
		return conn, sshErr
	}
	conn, err := d.dialScheduler(ctx, host, job, "SSH failed: "+causeOf(sshErr))
	if isFinal(ctx, err) {
		return conn, err
	}
	if sshclient.KindOf(sshErr) == sshclient.Final && !errors.Is(sshErr, sshclient.ErrNoSuchHost) {
		return nil, bothFailed(sshErr, err)
	}
	return d.fallBackOnSSH(ctx, host, t, err, "") // the host may only be slow to come up
}

// fallBackOnSSH logs in after another method has failed. If that works, it gives the warning, once for all hosts.
func (d *Dialer) fallBackOnSSH(ctx context.Context, host hostfile.Host, t *sshconfig.Target, earlier error, warning string) (*Conn, error) {
	if d.forbidsSSH() {
		return nil, bothFailed(earlier, errNoFallback)
	}
	d.opts.Events.Emit(event.RouteFailed{Host: host.String(), Cause: earlier.Error()})
	conn, err := d.dialSSH(ctx, host, t, keepTrying)
	if !isFinal(ctx, err) {
		return nil, bothFailed(earlier, err)
	}
	if err == nil && warning != "" {
		d.fellBack.Do(func() { d.opts.Events.Emit(event.FallbackUsed{Reason: warning}) })
	}
	return conn, err
}

// dialSSH chooses between the built-in SSH client and OpenSSH's.
func (d *Dialer) dialSSH(ctx context.Context, host hostfile.Host, t *sshconfig.Target, retry retryPolicy) (*Conn, error) {
	useOpenSSH := func(why string) (*Conn, error) {
		d.announce(host, "by OpenSSH", why)
		return d.ssh.startOpenSSH(ctx, host, t, []string{"ssh"}, retry)
	}
	if d.opts.Method == option.MethodOpenSSH {
		return useOpenSSH("--launcher says")
	}
	if d.opts.Method == option.MethodAuto {
		if why := d.ssh.reasonForOpenSSH(t); why != "" && isInstalled("ssh") {
			return useOpenSSH(why)
		}
	}
	conn, err := d.ssh.startBuiltIn(ctx, host, t, retry)
	switch {
	case sshclient.KindOf(err) != sshclient.Unsupported:
		return conn, err
	case d.opts.Method == option.MethodSSH:
		return nil, fmt.Errorf("%w; try --launcher openssh", err)
	case !isInstalled("ssh"):
		return nil, fmt.Errorf("%w; install OpenSSH's client, which gorun then uses", err)
	}
	return useOpenSSH(causeOf(err))
}

// dialCommand starts an agent with a program that the user or the site named in place of ssh.
func (d *Dialer) dialCommand(ctx context.Context, host hostfile.Host, t *sshconfig.Target, command []string, why string) (*Conn, error) {
	d.announce(host, "by "+strings.Join(command, " "), why)
	if filepath.Base(command[0]) == "ssh" {
		return d.ssh.startOpenSSH(ctx, host, t, command, keepTrying)
	}
	if s, ok := schedulerOf(command); ok && !hasUserOrPort(host) {
		return s.shell(d.starter, command[0], host.Name).start(ctx, host)
	}
	return remoteShell{starter: d.starter, words: d.ssh.commandLine(command, host, t)}.start(ctx, host)
}

func (d *Dialer) dialScheduler(ctx context.Context, host hostfile.Host, job *batchJob, why string) (*Conn, error) {
	d.announce(host, "by "+job.program, why)
	return job.shell(d.starter, job.path, job.nameOf(host)).start(ctx, host)
}

func (d *Dialer) dialSelf(ctx context.Context, host hostfile.Host) (*Conn, error) {
	d.announce(host, "directly", "it is this machine")
	return d.starter.startLocal(ctx)
}

// isLocalByName reports whether host is this machine by its name alone, with no file read.
func (d *Dialer) isLocalByName(host hostfile.Host) bool {
	return !hasUserOrPort(host) && (host.Name == d.starter.hostname || host.Name == "localhost" && d.opts.SSHConfig == "")
}

// hasUserOrPort reports whether a host is written in a form that only SSH can obey.
func hasUserOrPort(host hostfile.Host) bool { return host.Port != 0 || host.User != "" }

// isFinal reports whether another method would not help, because this one reached the host or time is up.
func isFinal(ctx context.Context, err error) bool {
	return err == nil || errors.Is(err, ErrAgent) || ctx.Err() != nil
}

func bothFailed(first, second error) error { return fmt.Errorf("%w\n  and then: %w", first, second) }

// causeOf returns an error's text without the remedy and any transcript.
func causeOf(err error) string {
	text := err.Error()
	return text[:strings.IndexAny(text+";", ";\n")]
}

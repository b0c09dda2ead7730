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

// dialOutsideSlurm chooses the way to a host that srun is not to reach.
func (d *Dialer) dialOutsideSlurm(ctx context.Context, host hostfile.Host) (*Conn, error) {
	if d.opts.Method == option.MethodLocal {
		d.reportRoute(host.String(), "on this machine", "--launcher says")
		return d.startLocal(ctx)
	}
	if d.isPlainlyLocal(host) {
		return d.dialSelf(ctx, host)
	}
	if n, _ := d.native(); n != nil && n.method == d.opts.Method {
		return d.dialNative(ctx, host, n)
	}
	return d.dialLogin(ctx, host)
}

// dialNative starts an agent with the scheduler's program that the method names.
func (d *Dialer) dialNative(ctx context.Context, host hostfile.Host, n *native) (*Conn, error) {
	name := n.nameOf(host)
	switch {
	case host.Port != 0 || host.User != "":
		return nil, fmt.Errorf("%s takes no user or port; leave them out, or use --launcher ssh", n.program)
	case name == "":
		return nil, fmt.Errorf("not a host of this job, so %s cannot reach it; leave out the host list to use the job's hosts", n.program)
	case shortName(name) == shortName(d.hostname):
		return d.dialSelf(ctx, host)
	}
	d.reportRoute(host.String(), "by "+n.program, "--launcher says")
	return d.dialShell(ctx, host, n.shell(name))
}

// dialLogin starts an agent by SSH, or by what stands in for it here.
func (d *Dialer) dialLogin(ctx context.Context, host hostfile.Host) (*Conn, error) {
	config, err := d.config()
	if err != nil {
		return nil, fmt.Errorf("reading the SSH configuration: %w", err)
	}
	t := config.Resolve(host.Name, host.User, host.Port)
	switch {
	case host.Port == 0 && d.isLocal(ctx, config, t):
		return d.dialSelf(ctx, host)
	case len(d.opts.SSHCommand) > 0:
		return d.dialCommand(ctx, host, t, d.opts.SSHCommand, "it is named in place of ssh")
	case d.opts.Method != option.MethodAuto:
		return d.dialSSH(ctx, host, t, false)
	}
	granting, err := d.grant()
	if err != nil {
		return nil, err
	}
	if granting != nil && !granting.isOutsideLogin(host) {
		return d.dialWithGrant(ctx, host, t, granting)
	}
	if command, variable := siteCommand(); len(command) > 0 {
		conn, err := d.dialCommand(ctx, host, t, command, "$"+variable+" says")
		if isSettled(ctx, err) {
			return conn, err
		}
		return d.fallBackOnSSH(ctx, host, t, err, fmt.Sprintf("%s, which $%s names, does not reach every host, so SSH is used", command[0], variable))
	}
	if n, _ := d.native(); n != nil && host.Port == 0 && host.User == "" && n.nameOf(host) != "" {
		return d.dialInJob(ctx, host, t, n)
	}
	if n, _ := d.native(); d.forbidsSSH() && (n != nil || inSchedulersJob()) {
		return nil, fmt.Errorf("the scheduler cannot start ranks there for this job, and %w; leave out the host list to use the job's hosts", errNoFallback)
	}
	return d.dialSSH(ctx, host, t, false)
}

var errNoFallback = errors.New("--no-ssh-fallback, which may be a saved default, rules out SSH")

func (d *Dialer) forbidsSSH() bool { return d.opts.NoSSHFallback && d.opts.Method == option.MethodAuto }

// dialInJob chooses between SSH and the scheduler's program, and tries the other if that fails.
func (d *Dialer) dialInJob(ctx context.Context, host hostfile.Host, t *sshconfig.Target, n *native) (*Conn, error) {
	start := func(why string) (*Conn, error) {
		d.reportRoute(host.String(), "by "+n.program, why)
		return d.dialShell(ctx, host, n.shell(n.nameOf(host)))
	}
	why := ""
	if variable := n.askedFor(); variable != "" {
		why = "$" + variable + " says"
	}
	if d.forbidsSSH() {
		why = "--no-ssh-fallback says"
	}
	if why != "" {
		conn, err := start(why)
		if isSettled(ctx, err) {
			return conn, err
		}
		return d.fallBackOnSSH(ctx, host, t, err, n.program+" does not reach every host, so SSH is used")
	}

	conn, sshErr := d.dialSSH(ctx, host, t, true)
	if isSettled(ctx, sshErr) {
		return conn, sshErr
	}
	conn, err := start("SSH failed: " + causeOf(sshErr))
	if isSettled(ctx, err) {
		return conn, err
	}
	if sshclient.KindOf(sshErr) == sshclient.Final && !errors.Is(sshErr, sshclient.ErrNoSuchHost) {
		return nil, bothFailed(sshErr, err)
	}
	return d.fallBackOnSSH(ctx, host, t, err, "") // the host may only be slow to come up
}

// fallBackOnSSH logs in after another way has failed. If that works, it gives the warning, once for all hosts.
func (d *Dialer) fallBackOnSSH(ctx context.Context, host hostfile.Host, t *sshconfig.Target, earlier error, warning string) (*Conn, error) {
	if d.forbidsSSH() {
		return nil, bothFailed(earlier, errNoFallback)
	}
	d.opts.Events.Emit(event.RouteFailed{Host: host.String(), Cause: earlier.Error()})
	conn, err := d.dialSSH(ctx, host, t, false)
	if !isSettled(ctx, err) {
		return nil, bothFailed(earlier, err)
	}
	if err == nil && warning != "" {
		d.fellBack.Do(func() { d.opts.Events.Emit(event.FallbackUsed{Reason: warning}) })
	}
	return conn, err
}

// dialCommand starts an agent with a program that somebody named in place of ssh.
func (d *Dialer) dialCommand(ctx context.Context, host hostfile.Host, t *sshconfig.Target, command []string, why string) (*Conn, error) {
	d.reportRoute(host.String(), "by "+strings.Join(command, " "), why)
	if filepath.Base(command[0]) == "ssh" {
		return d.follow(ctx, host.String(), d.openSSH(command, host, t))
	}
	if s, ok := starterNamed(command); ok && host.Port == 0 && host.User == "" {
		return d.dialShell(ctx, host, s.shellAt(command[0], host.Name))
	}
	return d.dialShell(ctx, host, remoteShell{words: d.sshWords(command, host, t)})
}

func (d *Dialer) dialSelf(ctx context.Context, host hostfile.Host) (*Conn, error) {
	d.reportRoute(host.String(), "directly", "it is this machine")
	return d.startLocal(ctx)
}

// isSettled reports whether another way to the host would be in vain: this one got there, or time is up.
func isSettled(ctx context.Context, err error) bool {
	return err == nil || errors.Is(err, ErrAgent) || ctx.Err() != nil
}

func bothFailed(first, second error) error { return fmt.Errorf("%w\n  and then: %w", first, second) }

// causeOf returns an error's text, less the remedy and any transcript.
func causeOf(err error) string {
	text := err.Error()
	return text[:strings.IndexAny(text+";", ";\n")]
}

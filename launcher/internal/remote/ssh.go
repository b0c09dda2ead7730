package remote

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
)

// dialSSH logs in with the client that the method asks for, unless the host turns out to be this one.
func (d *Dialer) dialSSH(ctx context.Context, host hostfile.Host) (*Conn, error) {
	config, err := d.config()
	if err != nil {
		return nil, fmt.Errorf("reading the SSH configuration: %w", err)
	}
	t := config.Resolve(host.Name, host.User, host.Port)
	if host.Port == 0 && d.isLocal(ctx, config, t) {
		return d.startLocal(ctx)
	}
	if d.opts.Method == OpenSSH || len(d.opts.SSHCommand) > 0 || d.opts.Method == Auto && hasControlMaster(t) {
		return d.follow(ctx, host.String(), d.openSSH(host, t))
	}
	conn, err := d.follow(ctx, host.String(), d.builtIn(t))
	if sshclient.KindOf(err) != sshclient.Unsupported {
		return conn, err
	}
	if d.opts.Method == SSH {
		return nil, fmt.Errorf("%w; try --launcher openssh", err)
	}
	if _, missing := exec.LookPath("ssh"); missing != nil {
		return nil, fmt.Errorf("%w; install OpenSSH's client, which gorun then uses", err)
	}
	return d.follow(ctx, host.String(), d.openSSH(host, t))
}

// hasControlMaster reports whether ssh has a login open to the host, perhaps one that took a second factor.
func hasControlMaster(t *sshconfig.Target) bool {
	for _, path := range t.Paths("controlpath") {
		if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			return true
		}
	}
	return false
}

func (d *Dialer) builtIn(t *sshconfig.Target) route {
	const silence = "the login succeeds but hangs, perhaps in a start-up file or on the home directory"
	return route{explain: loginEnded, silence: silence, open: func(ctx context.Context) (*Conn, error) {
		stderr := new(tail)
		session, err := d.client.Start(ctx, t, shellCommand, stderr)
		if err != nil {
			return nil, fmt.Errorf("%w%s", err, quoted(stderr.String()))
		}
		return newConn(session, stderr), nil
	}}
}

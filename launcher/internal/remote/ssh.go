package remote

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// dialSSH logs in with the client that suits the host. If brief, it tries only once.
func (d *Dialer) dialSSH(ctx context.Context, host hostfile.Host, t *sshconfig.Target, brief bool) (*Conn, error) {
	follow := func(r route) (*Conn, error) {
		r.brief = brief
		return d.follow(ctx, host.String(), r)
	}
	useOpenSSH := func(why string) (*Conn, error) {
		d.reportRoute(host.String(), "by OpenSSH", why)
		return follow(d.openSSH([]string{"ssh"}, host, t))
	}
	if d.opts.Method == option.MethodOpenSSH {
		return useOpenSSH("--launcher says")
	}
	if d.opts.Method == option.MethodAuto {
		if why := d.reasonForOpenSSH(t); why != "" && isInstalled("ssh") {
			return useOpenSSH(why)
		}
	}
	conn, err := follow(d.builtIn(host, t))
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

// reasonForOpenSSH says why ssh would get in by other means than a key, or returns "". This must be known
// beforehand, because sshd blocks a machine whose logins keep failing.
func (d *Dialer) reasonForOpenSSH(t *sshconfig.Target) string {
	for _, hop := range withJumps(t) {
		prefers := hop.Get("preferredauthentications")
		byKey := prefers == "" || strings.HasPrefix(prefers, "publickey")
		switch {
		case hasControlMaster(hop):
			return "a ControlMaster is open to " + hop.Alias
		case hop.On("hostbasedauthentication"):
			return "HostbasedAuthentication is on for " + hop.Alias
		case hop.On("gssapiauthentication") && (!byKey || !sshclient.MayHaveKeys(hop) || d.hasTicket()):
			return "it may log in to " + hop.Alias + " by GSSAPI"
		}
	}
	return ""
}

// withJumps returns a target, and the jump hosts on the way to it.
func withJumps(t *sshconfig.Target) []*sshconfig.Target {
	const maxDepth = 8 // ProxyJump may lead round in a circle
	all := []*sshconfig.Target{t}
	for range maxDepth {
		hops, _ := t.Jumps()
		if len(hops) == 0 {
			break
		}
		all, t = append(all, hops...), hops[0]
	}
	return all
}

// hasControlMaster reports whether ssh has a login open to the host, perhaps one that took a second factor.
func hasControlMaster(t *sshconfig.Target) bool {
	for _, path := range t.ControlPaths() {
		if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
			return true
		}
	}
	return false
}

// hasKerberosTicket reports whether the user seems to have one. Only klist can look in a keyring.
func hasKerberosTicket() bool {
	if _, err := os.Stat(fmt.Sprint("/tmp/krb5cc_", os.Getuid())); err == nil || os.Getenv("KRB5CCNAME") != "" {
		return true
	}
	ctx, cancel := jobclock.WithTimeout(context.Background(), lookupPatience)
	defer cancel()
	return exec.CommandContext(ctx, "klist", "-s").Run() == nil
}

func (d *Dialer) builtIn(host hostfile.Host, t *sshconfig.Target) route {
	const silence = "the login succeeds but hangs, perhaps in a start-up file or on the home directory"
	return route{explain: loginEnded, silence: silence, open: func(ctx context.Context) (*Conn, error) {
		stderr := new(tail)
		session, err := d.client.Start(ctx, t, shellCommand, stderr)
		if err != nil {
			return nil, fmt.Errorf("%w%s", err, quoted(stderr.String()))
		}
		d.opts.Events.Emit(event.LoggedIn{Host: host.String(), Login: session.String()})
		return newConn(session, stderr), nil
	}}
}

package remote

import (
	"context"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
)

// sshClients holds what the logins by both SSH clients share. Files are read on first use.
type sshClients struct {
	opts         Options
	starter      *starter
	builtIn      *sshclient.Client
	config       func() (*sshconfig.Config, error)
	configFile   *os.File // the file of --ssh-config, if a shell would act on characters in its name
	hasTicket    func() bool
	ownAddresses func() map[netip.Addr]bool
}

// newSSHClients fails only if --ssh-config names a file that can't be used.
func newSSHClients(opts Options, s *starter) (*sshClients, error) {
	c := &sshClients{
		opts:         opts,
		starter:      s,
		builtIn:      sshclient.New(),
		config:       sync.OnceValues(func() (*sshconfig.Config, error) { return sshconfig.Load(opts.SSHConfig) }),
		hasTicket:    sync.OnceValue(hasKerberosTicket),
		ownAddresses: sync.OnceValue(interfaceAddresses),
	}
	if opts.SSHConfig == "" {
		return c, nil
	}
	err := c.checkConfig()
	if err == nil && !isShellWord(opts.SSHConfig) {
		c.configFile, err = os.Open(opts.SSHConfig)
	}
	return c, err
}

func (c *sshClients) close() {
	c.builtIn.Close()
	_ = c.configFile.Close() // it may be nil
}

// reasonForOpenSSH says why ssh would get in by other means than a key, or returns "". This must be known
// beforehand, because sshd blocks a machine whose logins keep failing.
func (c *sshClients) reasonForOpenSSH(t *sshconfig.Target) string {
	for _, hop := range withJumps(t) {
		prefers := hop.Get("preferredauthentications")
		byKey := prefers == "" || strings.HasPrefix(prefers, "publickey")
		switch {
		case hasControlMaster(hop):
			return "a ControlMaster is open to " + hop.Alias
		case hop.On("hostbasedauthentication"):
			return "HostbasedAuthentication is on for " + hop.Alias
		case hop.On("gssapiauthentication") && (!byKey || !sshclient.MayHaveKeys(hop) || c.hasTicket()):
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
	ctx, cancel := jobclock.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	return exec.CommandContext(ctx, "klist", "-s").Run() == nil
}

// startBuiltIn logs in with the SSH client in package sshclient.
func (c *sshClients) startBuiltIn(ctx context.Context, host hostfile.Host, t *sshconfig.Target, retry retryPolicy) (*Conn, error) {
	open := func(ctx context.Context, _ string) (*Conn, error) {
		stderr := new(Tail)
		session, err := c.builtIn.Start(ctx, t, shellCommand, stderr)
		if err != nil {
			return nil, fmt.Errorf("%w%s", err, quoted(stderr.String()))
		}
		c.opts.Events.Emit(event.LoggedIn{Host: host.String(), Login: session.String()})
		return newConn(session, stderr), nil
	}
	const silence = "the login succeeds but hangs, perhaps in a start-up file or on the home directory"
	return c.starter.start(ctx, host.String(), route{open: open, explain: loginEnded, silence: silence, retry: retry})
}

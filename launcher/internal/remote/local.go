package remote

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// lookupPatience is how long a name has to prove local before the host is left to SSH.
const lookupPatience = 3 * time.Second

// startLocal runs an agent as a child of this process.
func (d *Dialer) startLocal(ctx context.Context) (*Conn, error) {
	conn, err := startChild(exec.Command(cmp.Or(d.opts.Agent, d.opts.Self), agentArg), cleanupTime)
	if err != nil && d.opts.Agent != "" && d.opts.Method != option.MethodLocal {
		// --agent is meant for hosts that differ from this one.
		conn, err = startChild(exec.Command(d.opts.Self, agentArg), cleanupTime)
	}
	if err != nil {
		return nil, agentError{fmt.Errorf("starting the agent: %w", err)}
	}
	conn.local = true
	if _, err := d.startAgent(ctx, conn); err != nil {
		return nil, agentError{err}
	}
	return conn, nil
}

// isPlainlyLocal reports whether host is this machine by its name alone, with no file read.
func (d *Dialer) isPlainlyLocal(host hostfile.Host) bool {
	return host.Port == 0 && host.User == "" && (host.Name == d.hostname || host.Name == "localhost" && d.opts.SSHConfig == "")
}

// isLocal reports whether a login to the target would only lead back to this account on this machine.
func (d *Dialer) isLocal(ctx context.Context, config *sshconfig.Config, t *sshconfig.Target) bool {
	if t.Port() != 22 || t.User() != config.User || t.On("proxyjump") || t.On("proxycommand") || t.Undecided() {
		return false
	}
	name := t.HostName()
	if name == "localhost" || strings.EqualFold(name, d.hostname) {
		return true
	}
	ctx, cancel := jobclock.WithTimeout(ctx, lookupPatience)
	defer cancel()
	addresses, _ := d.client.Lookup(ctx, t)
	for _, address := range addresses {
		// Debian gives a machine's own names the address 127.0.1.1, which no interface has.
		if d.ownAddresses()[address] || address.IsLoopback() && strings.EqualFold(firstLabel(name), firstLabel(d.hostname)) {
			return true
		}
	}
	return false
}

func firstLabel(name string) string {
	label, _, _ := strings.Cut(name, ".")
	return label
}

// shortName returns a host's name without its domain. An address stays whole.
func shortName(name string) string {
	if _, err := netip.ParseAddr(name); err == nil {
		return name
	}
	return firstLabel(name)
}

func interfaceAddresses() map[netip.Addr]bool {
	own := map[netip.Addr]bool{}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			own[prefix.Addr()] = true
		}
	}
	return own
}

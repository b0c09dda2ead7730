package remote

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// lookupTimeout is how long a name may take to resolve to this machine before the host is left to SSH.
const lookupTimeout = 3 * time.Second

// startLocal runs an agent as a child of this process.
func (s *starter) startLocal(ctx context.Context) (*Conn, error) {
	conn, err := startLocalAgent(s.agentPath())
	if err != nil && s.opts.Agent != "" && s.opts.Method != option.MethodLocal {
		// --agent is meant for hosts that differ from this one.
		conn, err = startLocalAgent(s.opts.Self)
	}
	if err != nil {
		return nil, agentError{fmt.Errorf("starting the agent: %w", err)}
	}
	conn.inherits = true
	if _, err := s.awaitGreeting(ctx, conn); err != nil {
		return nil, agentError{err}
	}
	return conn, nil
}

// leadsHere reports whether a login to the target would only lead back to this account on this machine.
func (c *sshClients) leadsHere(ctx context.Context, config *sshconfig.Config, t *sshconfig.Target) bool {
	if t.Port() != 22 || t.User() != config.User || t.On("proxyjump") || t.On("proxycommand") || t.Undecided() {
		return false
	}
	name := t.HostName()
	if name == "localhost" || strings.EqualFold(name, c.starter.hostname) {
		return true
	}
	ctx, cancel := jobclock.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, _ := c.builtIn.Lookup(ctx, t)
	for _, address := range addresses {
		// Debian gives a machine's own names the address 127.0.1.1, which no interface has.
		if c.ownAddresses()[address] || address.IsLoopback() && strings.EqualFold(firstLabel(name), firstLabel(c.starter.hostname)) {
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

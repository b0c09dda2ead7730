package launcher

import (
	"context"
	"net/netip"
	"time"

	"github.com/gorun-hpc/gorun/internal/netif"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// Up to allPairs hosts each try every other. More try O(log n) each, as collectives do.
	allPairs     = 32
	probeTimeout = 5 * time.Second
)

// A networkProbe has agents connect to each other, as ranks would.
type networkProbe struct {
	hosts    []*pool.Host // those that listen
	ports    map[*pool.Host]wire.ProbePort
	problems map[*pool.Host]string // why a host could not take part
}

// A probeResult is one host's try at connecting to another.
type probeResult struct {
	from, to *pool.Host
	problem  string // empty if it worked
}

// openProbe has each host listen until close is called.
func openProbe(ctx context.Context, hosts []*pool.Host) *networkProbe {
	p := &networkProbe{ports: map[*pool.Host]wire.ProbePort{}, problems: map[*pool.Host]string{}}
	answers, errs := pool.AskAll[wire.ProbePort](ctx, hosts, func(int) wire.ToAgent { return wire.OpenProbePort{} })
	for i, h := range hosts {
		switch {
		case errs[i] != nil:
			p.problems[h] = errs[i].Error()
		case answers[i].Problem != "":
			p.problems[h] = answers[i].Problem
		default:
			p.hosts, p.ports[h] = append(p.hosts, h), answers[i]
		}
	}
	return p
}

func (p *networkProbe) close() {
	for _, h := range p.hosts {
		h.Send(0, wire.CloseProbePort{})
	}
}

// run has every host connect to its peers. It tries a peer's best addresses, up to the given number, and one that works is enough.
func (p *networkProbe) run(ctx context.Context, addresses int) []probeResult {
	answers, errs := pool.AskAll[wire.ProbeResults](ctx, p.hosts, func(i int) wire.ToAgent {
		probe := wire.Probe{Timeout: probeTimeout}
		for _, peer := range p.peersOf(i) {
			target := wire.Target{Token: p.ports[peer].Token}
			candidates := netif.Candidates(p.hosts[i].Description().Addresses, peer.Description().Addresses)
			for _, address := range candidates[:min(len(candidates), addresses)] {
				target.Addresses = append(target.Addresses, netip.AddrPortFrom(address.Prefix.Addr(), p.ports[peer].Number))
			}
			probe.Targets = append(probe.Targets, target)
		}
		return probe
	})
	var results []probeResult
	for i, h := range p.hosts {
		if errs[i] != nil {
			p.problems[h] = errs[i].Error()
			continue
		}
		for j, peer := range p.peersOf(i) {
			results = append(results, probeResult{from: h, to: peer, problem: answers[i].Problems[j]})
		}
	}
	return results
}

// peersOf returns the hosts that the ith one connects to.
func (p *networkProbe) peersOf(i int) []*pool.Host {
	var peers []*pool.Host
	for step := 1; step < len(p.hosts); {
		peers = append(peers, p.hosts[(i+step)%len(p.hosts)])
		if len(p.hosts) <= allPairs {
			step++
		} else {
			step *= 2
		}
	}
	return peers
}

package hostset

import (
	"context"
	"net/netip"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// With up to allPairs hosts, each tries every other. With more, each tries O(log n) peers, as collectives do.
	allPairs     = 32
	probeTimeout = 5 * time.Second
)

// A Probe has agents connect to each other, as ranks would.
type Probe struct {
	Hosts    []*pool.Host // those that listen
	Ports    map[*pool.Host]wire.ProbePort
	Problems map[*pool.Host]string // why a host could not take part
}

// A ProbeResult is one host's try at connecting to another.
type ProbeResult struct {
	From, To *pool.Host
	Problem  string // empty if it worked
}

// OpenProbe has each host listen until Close is called.
func OpenProbe(ctx context.Context, hosts []*pool.Host) *Probe {
	p := &Probe{Ports: map[*pool.Host]wire.ProbePort{}, Problems: map[*pool.Host]string{}}
	answers, errs := pool.AskAll[wire.ProbePort](ctx, hosts, func(int) wire.ToAgent { return wire.OpenProbePort{} })
	for i, h := range hosts {
		switch {
		case errs[i] != nil:
			p.Problems[h] = errs[i].Error()
		case answers[i].Problem != "":
			p.Problems[h] = answers[i].Problem
		default:
			p.Hosts, p.Ports[h] = append(p.Hosts, h), answers[i]
		}
	}
	return p
}

// Close has the hosts stop listening.
func (p *Probe) Close() {
	for _, h := range p.Hosts {
		h.Send(0, wire.CloseProbePort{})
	}
}

// Run has every host connect to its peers. It tries a peer's best addresses, up to the given number, and one that works is enough.
func (p *Probe) Run(ctx context.Context, addresses int) []ProbeResult {
	answers, errs := pool.AskAll[wire.ProbeResults](ctx, p.Hosts, func(i int) wire.ToAgent {
		probe := wire.Probe{Timeout: probeTimeout}
		for _, peer := range p.PeersOf(i) {
			target := wire.Target{Token: p.Ports[peer].Token}
			candidates := hostnet.Candidates(p.Hosts[i].Description().Addresses, peer.Description().Addresses)
			for _, address := range candidates[:min(len(candidates), addresses)] {
				target.Addresses = append(target.Addresses, netip.AddrPortFrom(address.Prefix.Addr(), p.Ports[peer].Number))
			}
			probe.Targets = append(probe.Targets, target)
		}
		return probe
	})
	var results []ProbeResult
	for i, h := range p.Hosts {
		if errs[i] != nil {
			p.Problems[h] = errs[i].Error()
			continue
		}
		for j, peer := range p.PeersOf(i) {
			results = append(results, ProbeResult{From: h, To: peer, Problem: answers[i].Problems[j]})
		}
	}
	return results
}

// PeersOf returns the hosts that the ith one connects to.
func (p *Probe) PeersOf(i int) []*pool.Host {
	var peers []*pool.Host
	for distance := 1; distance < len(p.Hosts); {
		peers = append(peers, p.Hosts[(i+distance)%len(p.Hosts)])
		if len(p.Hosts) <= allPairs {
			distance++
		} else {
			distance *= 2
		}
	}
	return peers
}

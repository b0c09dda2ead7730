package check

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// slowBelow is the part of the usual speed under which a link is a problem.
const slowBelow = 2.0 / 3

// The directions of a link, which are also the ends of a flow.
const (
	sending = iota
	receiving
)

// A hostLink is one interface of a host. Speeds are in bytes a second.
type hostLink struct {
	host    *pool.Host
	address hostnet.Address
	network string     // its subnet or, on a routed network, its name
	best    [2]float64 // with any partner
	usual   float64
	problem string
}

func (l *hostLink) slowIn(direction int) bool { return l.best[direction] < slowBelow*l.usual }
func (l *hostLink) slow() bool                { return l.slowIn(sending) || l.slowIn(receiving) }

// A flow is a measurement between two links.
type flow [2]*hostLink

// checkBandwidth has each link send to the next on its network. Either end may be the cause of a slow
// flow, so each slow link is then measured again with another partner.
func (c *checker) checkBandwidth() error {
	var flows []flow
	networks := c.findNetworks()
	for _, links := range networks {
		for i, l := range links {
			flows = append(flows, flow{l, links[(i+1)%len(links)]})
		}
	}
	if err := c.measure(flows); err != nil {
		return err
	}
	flows = nil
	for _, links := range networks {
		c.setUsual(links)
		flows = append(flows, secondTries(links)...)
	}
	if err := c.measure(flows); err != nil {
		return err
	}
	for _, l := range c.links {
		result := c.results[l.host]
		result.Links = append(result.Links, linkResult{
			Interface: l.address.Interface, Address: l.address.Prefix.Addr().String(),
			Sends: megabits(l.best[sending]), Receives: megabits(l.best[receiving]), OK: !l.slow(),
		})
		if l.slow() {
			c.fail(l.host, &result.Network, l.describe())
		}
	}
	return nil
}

// findNetworks fills in c.links, and returns them by network.
func (c *checker) findNetworks() (networks [][]*hostLink) {
	var all []*hostLink
	routed := map[string]bool{} // names of interfaces that lead to another subnet
	for i, h := range c.probe.Hosts {
		seen := map[string]bool{}
		for _, peer := range c.probe.PeersOf(i) {
			for _, link := range hostnet.Links(h.Description().Addresses, peer.Description().Addresses) {
				name := link.From.Interface
				if !link.From.Prefix.Contains(link.To.Prefix.Addr()) {
					routed[name] = true
				}
				if !seen[name] {
					seen[name], all = true, append(all, &hostLink{host: h, address: link.From, network: name})
				}
			}
		}
	}
	byName := map[string][]*hostLink{}
	for _, l := range all {
		if !routed[l.network] {
			l.network = l.address.Prefix.Masked().String()
		}
		byName[l.network] = append(byName[l.network], l)
	}
	for _, l := range all {
		if links := byName[l.network]; links[0].host != links[len(links)-1].host {
			c.links = append(c.links, l)
			if l == links[0] {
				networks = append(networks, interleaved(links))
			}
		}
	}
	return networks
}

// interleaved orders a network's links so that those of one host are not neighbours.
func interleaved(links []*hostLink) []*hostLink {
	place, count := map[*hostLink]int{}, map[*pool.Host]int{}
	for _, l := range links {
		place[l] = count[l.host]
		count[l.host]++
	}
	return slices.SortedStableFunc(slices.Values(links), func(a, b *hostLink) int { return place[a] - place[b] })
}

// measure runs flows in batches, in each of which a host has only one.
func (c *checker) measure(flows []flow) error {
	flows = slices.DeleteFunc(flows, func(f flow) bool { return f[sending].host == f[receiving].host })
	for len(flows) > 0 {
		var batch []flow
		var senders []*pool.Host
		busy := map[*pool.Host]bool{}
		flows = slices.DeleteFunc(flows, func(f flow) bool {
			from, to := f[sending].host, f[receiving].host
			if busy[from] || busy[to] {
				return false
			}
			busy[from], busy[to] = true, true
			batch, senders = append(batch, f), append(senders, from)
			return true
		})
		answers, errs := pool.AskAll[wire.Bandwidth](c.ctx, senders, func(i int) wire.ToAgent {
			from, to := batch[i][sending], batch[i][receiving]
			port := c.probe.Ports[to.host]
			link := hostnet.Link{From: from.address, To: to.address}
			return wire.MeasureBandwidth{Link: link, Port: port.Number, Token: port.Token, Key: port.BandwidthKey}
		})
		if c.ctx.Err() != nil {
			return event.Interruption(c.ctx)
		}
		for i, f := range batch {
			if errs[i] != nil {
				answers[i].Problem = errs[i].Error()
			}
			for direction, l := range f {
				l.best[direction], l.problem = max(l.best[direction], answers[i].Speed), cmp.Or(answers[i].Problem, l.problem)
			}
		}
	}
	return nil
}

// setUsual takes the upper quartile of a network's speeds as usual. A network of two links has nothing to compare
// within itself, so it is compared with the other networks' links that have the same nominal speed.
func (c *checker) setUsual(links []*hostLink) {
	var speeds []float64
	for _, l := range links {
		speeds = append(speeds, l.best[sending])
	}
	if claimed := links[0].address.Megabits; len(links) == 2 && claimed > 0 {
		for _, l := range c.links {
			if l.address.Megabits == claimed && l.network != links[0].network {
				speeds = append(speeds, l.best[sending])
			}
		}
	}
	slices.Sort(speeds)
	for _, l := range links {
		l.usual = speeds[len(speeds)*3/4]
	}
}

// secondTries pairs each slow link with one of the fastest links, if possible on another host than the first time.
func secondTries(links []*hostLink) (flows []flow) {
	for direction := range 2 {
		other := 1 - direction
		fastest := slices.SortedStableFunc(slices.Values(links), func(a, b *hostLink) int {
			return cmp.Compare(b.best[other], a.best[other])
		})
		fastCount := max(slices.IndexFunc(fastest, func(l *hostLink) bool { return l.slowIn(other) }), 1)
		for i, l := range links {
			if !l.slowIn(direction) {
				continue
			}
			var f flow
			f[direction], f[other] = l, links[(i+len(links)+other-direction)%len(links)]
			first := len(flows) % fastCount // so that slow links do not queue for one partner
			for k := range fastest {
				if partner := fastest[(first+k)%len(fastest)]; partner.host != l.host && partner != f[other] {
					f[other] = partner
					break
				}
			}
			flows = append(flows, f)
		}
	}
	return flows
}

func (l *hostLink) describe() string {
	var faults []string
	for direction, verb := range []string{"sends ", "receives "} {
		if l.slowIn(direction) {
			faults = append(faults, verb+formatSpeed(megabits(l.best[direction])))
		}
	}
	text := fmt.Sprintf("%s %s, where %s is usual", l.address.Interface, strings.Join(faults, " and "), formatSpeed(megabits(l.usual)))
	if l.problem != "" && min(l.best[sending], l.best[receiving]) == 0 {
		text += " (" + l.problem + ")"
	}
	return text + "; check its cable, its MTU, its switch port and the host's load, " +
		"or do without the link (--iface) or the host (--exclude)"
}

// megabits returns a speed to a tenth of a megabit a second.
func megabits(speed float64) float64 { return math.Round(speed*8/1e5) / 10 }

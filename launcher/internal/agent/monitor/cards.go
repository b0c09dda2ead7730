package monitor

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/mapping/topology"
	"github.com/gorun-hpc/gorun/mapping/topology/nvml"
)

// partsAt says what is polled at each depth. At an H100's costs, eight cards take 14 ms at the routine one.
var partsAt = map[depth]nvml.Parts{routine: nvml.Clocks, full: nvml.Repairs | nvml.NVLink}

// A cardWatch is an nvml.Watch, or a test's stand-in.
type cardWatch interface {
	Read(card int, parts nvml.Parts) nvml.Health
	Listen()
	Xids() (xids []nvml.Xid, lost bool)
	CloseOtherCards()
	Close()
}

// cards is the source of findings about some NVIDIA cards.
type cards struct {
	addresses []string
	gpus      []topology.GPU // the cards, or slices of them
	open      func(addresses []string) cardWatch
	asking    atomic.Pointer[string] // the address of the card that is being read, if any

	watch      cardWatch
	base, last []nvml.Health // by card: the reading with which counters are compared, and the latest routine one
}

func newCards(gpus []topology.GPU) *cards {
	c := &cards{gpus: gpus, open: func(addresses []string) cardWatch { return nvml.OpenWatch(addresses) }}
	for _, gpu := range gpus {
		if !slices.Contains(c.addresses, gpu.PCI) {
			c.addresses = append(c.addresses, gpu.PCI)
		}
	}
	return c
}

func (c *cards) begin() {
	c.watch = c.open(c.addresses)
	for card := range c.addresses {
		c.base = append(c.base, c.read(card, nvml.NVLink))
	}
	c.last = slices.Clone(c.base)
	c.watch.Listen()
}

func (c *cards) look(depth depth) (findings []health.Finding) {
	xids, anyLost := c.watch.Xids()
	if depth == routine && xids == nil && !anyLost {
		c.watch.CloseOtherCards()
	}
	for card, address := range c.addresses {
		isOwn := func(xid nvml.Xid) bool { return xid.Card == card }
		if depth == quick && !anyLost && !slices.ContainsFunc(xids, isOwn) {
			continue
		}
		now := c.read(card, partsAt[depth])
		var found []health.Finding
		for _, xid := range xids {
			if isOwn(xid) {
				found = append(found, health.ForXid(xid.Number, recoveryOf(now)))
			}
		}
		now.RepairPending = false // it may be older than the attempt, and a new one comes with Xid 63
		found = slices.Concat(found, judgeState(now), judgeGrowth(c.base[card], now, depth == full), judgeClocks(c.last[card], now))
		c.base[card].Uncorrected = cmp.Or(now.Uncorrected, c.base[card].Uncorrected)
		if depth == routine {
			c.last[card] = now
		}
		findings = append(findings, c.place(found, address)...)
	}
	return findings
}

func (c *cards) read(card int, parts nvml.Parts) nvml.Health {
	c.asking.Store(&c.addresses[card])
	defer c.asking.Store(nil)
	return c.watch.Read(card, parts)
}

// place returns the findings once for each GPU of a card.
func (c *cards) place(findings []health.Finding, address string) (placed []health.Finding) {
	for _, f := range findings {
		for _, gpu := range c.gpus {
			if gpu.PCI == address {
				placed = append(placed, f.On(gpu.Index, gpu.UUID))
			}
		}
	}
	return placed
}

func (c *cards) silence() []health.Finding {
	findings := []health.Finding{health.New(health.NoAnswer, "")}
	if address := c.asking.Load(); address != nil {
		return c.place(findings, *address)
	}
	findings[0].Blame = health.BlameHost
	return findings
}

func (c *cards) end() { c.watch.Close() }

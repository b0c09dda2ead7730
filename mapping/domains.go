package mapping

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// isDomain reports whether a unit is a domain, which is a part of a host that holds cores: a socket, a NUMA node or a cache.
func isDomain(unit string) bool { return unit == "socket" || unit == "numa" || cacheLevel(unit) > 0 }

// cacheLevel returns 0 for a unit that is no cache.
func cacheLevel(unit string) int {
	return slices.Index([]string{"l1cache", "l2cache", "l3cache"}, unit) + 1
}

// A domainCache finds the domains of machines. It remembers them, because the hosts of a dry run share one machine.
type domainCache struct {
	policy *Policy
	known  map[machineUnit][]topology.CPUSet
}

type machineUnit struct {
	machine *topology.Machine
	unit    string
}

// of returns the distinct, non-empty CPU sets of a machine's sockets, NUMA nodes or caches. The result is read-only.
func (c *domainCache) of(m *topology.Machine, unit string) []topology.CPUSet {
	sets, known := c.known[machineUnit{m, unit}]
	if known || m == nil {
		return sets
	}
	add := func(cpus topology.CPUSet) {
		if !slices.ContainsFunc(sets, cpus.Overlaps) && !cpus.IsEmpty() {
			sets = append(sets, cpus)
		}
	}
	switch unit {
	case "numa":
		for _, n := range m.NUMANodes {
			add(n.CPUs)
		}
	case "socket":
		for _, socket := range m.Packages {
			add(socket.CPUs)
		}
	default:
		for _, core := range m.Cores { // their order keeps a socket's caches together
			for _, cache := range m.Caches {
				if cache.Level == cacheLevel(unit) && cache.CPUs.Contains(core.CPUs.First()) {
					add(cache.CPUs)
				}
			}
		}
	}
	if len(sets) == 0 && cacheLevel(unit) == 0 {
		add(m.CPUs)
	}
	if c.known == nil {
		c.known = map[machineUnit][]topology.CPUSet{}
	}
	c.known[machineUnit{m, unit}] = sets
	return sets
}

// mapped returns the domains that the policy spreads a host's ranks over, or nil if it does not map by a domain.
func (c *domainCache) mapped(h *jobHost) []topology.CPUSet {
	if !c.policy.withinHost() {
		return nil
	}
	return c.of(h.Machine, string(c.policy.MapBy))
}

// check returns an error if the unit is a cache that the host is known not to have.
func (c *domainCache) check(h *jobHost, unit string) error {
	if cacheLevel(unit) > 0 && h.Machine != nil && len(h.Machine.Cores) > 0 && len(c.of(h.Machine, unit)) == 0 {
		return fmt.Errorf("%s shows no %s; map and bind by numa or core", h.Host, unit)
	}
	return nil
}

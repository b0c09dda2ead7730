package topology

import (
	"cmp"
	"slices"
)

// A builder collects what a reader finds, in any order, and makes a Machine of it. The reader sets CPUs to those that
// the process may use. Everything else may still refer to other CPUs, until finish removes them.
type builder struct {
	Machine
	bridgeSeen map[string]bool
}

func (b *builder) addBridge(bridge Bridge) {
	if b.bridgeSeen == nil {
		b.bridgeSeen = map[string]bool{}
	}
	if !b.bridgeSeen[bridge.PCI] {
		b.bridgeSeen[bridge.PCI] = true
		b.Bridges = append(b.Bridges, bridge)
	}
}

// addLink adds count links to a GPU's bundle for a peer.
func (g *GPU) addLink(to string, count int, bandwidth float64) {
	i := slices.IndexFunc(g.Links, func(l Link) bool { return l.To == to })
	if i < 0 {
		i, g.Links = len(g.Links), append(g.Links, Link{To: to})
	}
	g.Links[i].Count += count
	g.Links[i].Bandwidth += bandwidth
}

// finish removes the CPUs that are not allowed, fills in what the description left out, sorts the lists and checks the result.
func (b *builder) finish() (*Machine, error) {
	m := &b.Machine
	if err := m.checkLimits(); err != nil {
		return nil, err
	}
	if len(m.NUMANodes) == 0 {
		m.NUMANodes = []NUMANode{{CPUs: m.CPUs}}
	}
	slices.SortStableFunc(m.NUMANodes, func(a, b NUMANode) int { return cmp.Compare(a.ID, b.ID) })
	b.locateDevices()

	for i := range m.NUMANodes {
		m.NUMANodes[i].CPUs = m.NUMANodes[i].CPUs.Intersect(m.CPUs)
	}
	m.Packages = keepAllowed(m.Packages, m.CPUs, func(p *Package) *CPUSet { return &p.CPUs })
	m.Caches = keepAllowed(m.Caches, m.CPUs, func(c *Cache) *CPUSet { return &c.CPUs })
	m.Cores = keepAllowed(m.Cores, m.CPUs, func(c *Core) *CPUSet { return &c.CPUs })
	slices.SortStableFunc(m.Packages, func(a, b Package) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortStableFunc(m.Caches, func(a, b Cache) int {
		return cmp.Or(cmp.Compare(b.Level, a.Level), cmp.Compare(a.CPUs.First(), b.CPUs.First()))
	})
	b.arrangeCores()

	slices.SortStableFunc(m.GPUs, func(a, b GPU) int { return ComparePCI(a.PCI, b.PCI) })
	slices.SortStableFunc(m.NICs, func(a, b NIC) int { return ComparePCI(a.PCI, b.PCI) })
	slices.SortStableFunc(m.NVSwitches, func(a, b Device) int { return ComparePCI(a.PCI, b.PCI) })
	slices.SortStableFunc(m.Unclassified, func(a, b Device) int { return ComparePCI(a.PCI, b.PCI) })
	b.numberGPUs()
	m.forgetScrubbedUUIDs()
	for i := range m.NICs {
		m.NICs[i].Names = append([]string{}, m.NICs[i].Names...)
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	return m, nil
}

// keepAllowed cuts each item's CPUs down to those allowed, and drops items left with none.
func keepAllowed[T any](items []T, allowed CPUSet, cpusOf func(*T) *CPUSet) []T {
	var kept []T
	for i := range items {
		cpus := cpusOf(&items[i])
		*cpus = cpus.Intersect(allowed)
		if !cpus.IsEmpty() {
			kept = append(kept, items[i])
		}
	}
	return kept
}

// locateDevices works out a device's NUMA nodes from its CPUs or the reverse. A device with neither is local to all CPUs.
// It runs before disallowed CPUs are dropped, since a device keeps its node even if no CPU of that node is allowed.
func (b *builder) locateDevices() {
	nodes := map[int]CPUSet{}
	for _, node := range b.NUMANodes {
		nodes[node.ID] = node.CPUs
	}
	for _, d := range b.devices() {
		d.NUMA = slices.DeleteFunc(append([]int{}, d.NUMA...), func(id int) bool { _, ok := nodes[id]; return !ok })
		if d.CPUs.IsEmpty() && len(d.NUMA) == 1 {
			d.CPUs = nodes[d.NUMA[0]]
		} else if d.CPUs.IsEmpty() {
			d.CPUs = b.CPUs
		}
		if len(d.NUMA) == 0 {
			d.NUMA = b.NUMANodesOf(d.CPUs)
		}
		d.CPUs = d.CPUs.Intersect(b.CPUs)
	}
}

// arrangeCores makes a core of each CPU that is in none, and puts neighbours next to each other.
func (b *builder) arrangeCores() {
	const byPackage, byNode, byL3, byL2, byCore = 0, 1, 2, 3, 4
	ids := b.CPUs.IDs()
	if len(ids) == 0 {
		return
	}
	// A CPU's sort key has, for each level, one more than the first CPU of the package, node, cache or core that holds it.
	key := make([][5]int, ids[len(ids)-1]+1)
	mark := func(level int, cpus CPUSet) {
		for _, cpu := range cpus.IDs() {
			key[cpu][level] = cpus.First() + 1
		}
	}
	for _, p := range b.Packages {
		mark(byPackage, p.CPUs)
	}
	for _, node := range b.NUMANodes {
		mark(byNode, node.CPUs)
	}
	for _, cache := range b.Caches {
		switch cache.Level {
		case 3:
			mark(byL3, cache.CPUs)
		case 2:
			mark(byL2, cache.CPUs)
		}
	}
	for _, core := range b.Cores {
		mark(byCore, core.CPUs)
	}
	for _, cpu := range ids {
		if key[cpu][byCore] == 0 {
			key[cpu][byCore], b.Cores = cpu+1, append(b.Cores, Core{NewCPUSet(cpu)})
		}
	}
	slices.SortFunc(b.Cores, func(x, y Core) int { return slices.Compare(key[x.CPUs.First()][:], key[y.CPUs.First()][:]) })
}

// numberGPUs sets each GPU's Index, and its Ordinal among the cards of its vendor.
func (b *builder) numberGPUs() {
	seen := map[Vendor]int{}
	for i := range b.GPUs {
		gpu := &b.GPUs[i]
		gpu.Index = i
		if gpu.MIG && i > 0 && b.GPUs[i-1].PCI == gpu.PCI {
			gpu.Ordinal = b.GPUs[i-1].Ordinal
			continue
		}
		gpu.Ordinal = seen[gpu.Vendor]
		seen[gpu.Vendor]++
	}
}

package draw

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A kind is a sort of part. Of two parts with the same CPUs, the one of the lower kind holds the other.
type kind int

const (
	kindMachine kind = iota
	kindPackage
	kindNUMA
	kindL3
	kindL2
	kindL1
	kindCore
	kindHostBridge
	kindSwitch
	kindGPU
	kindNIC
	kindOther
)

// A part is one piece of a machine, with what it contains.
type part struct {
	kind    kind
	title   string
	details []string
	cpus    topology.CPUSet
	index   int     // of a GPU or NIC; a NUMA node's ID
	inner   []*part // packages, NUMA nodes, caches and cores
	devices []*part
}

func (p *part) isCache() bool { return p.kind >= kindL3 && p.kind <= kindL1 }

// withInner returns parts and their inner parts at every depth, each before those that it holds.
func withInner(parts ...*part) (all []*part) {
	for _, p := range parts {
		all = append(append(all, p), withInner(p.inner...)...)
	}
	return all
}

// hasOnlyCores reports whether p is a core, or a cache with nothing but caches and cores in it.
func (p *part) hasOnlyCores() bool {
	return p.kind >= kindL3 && !slices.ContainsFunc(p.inner, func(inner *part) bool { return !inner.hasOnlyCores() })
}

// arrange nests a machine's parts by the CPUs they hold, because machines differ in what holds what.
// It then adds the devices.
func arrange(m *topology.Machine) *part {
	var parts []*part
	for _, p := range m.Packages {
		parts = append(parts, &part{kind: kindPackage, title: fmt.Sprint("Package ", p.ID), details: []string{printable(p.Model)}, cpus: p.CPUs})
	}
	for _, n := range m.NUMANodes {
		title := fmt.Sprint("NUMA node ", n.ID)
		parts = append(parts, &part{kind: kindNUMA, title: title, details: []string{size(n.Memory)}, cpus: n.CPUs, index: n.ID})
	}
	for _, c := range m.Caches {
		if c.Level >= 1 && c.Level <= 3 && !c.CPUs.IsEmpty() {
			title := fmt.Sprint("L", c.Level)
			parts = append(parts, &part{kind: kindCore - kind(c.Level), title: title, details: []string{size(c.Size)}, cpus: c.CPUs})
		}
	}
	for _, c := range m.Cores {
		parts = append(parts, &part{kind: kindCore, cpus: c.CPUs})
	}
	slices.SortStableFunc(parts, func(a, b *part) int { return cmp.Or(b.cpus.Len()-a.cpus.Len(), int(a.kind-b.kind)) })

	root := &part{kind: kindMachine, title: machineName(m), details: []string{countParts(m)}, cpus: m.CPUs}
	holders := map[int][]*part{} // for each CPU, the parts that hold it, the outermost first
	nodes := map[int]*part{}
	for _, p := range parts {
		parent, isDuplicate := root, false
		for _, holder := range holders[p.cpus.First()] {
			if holder.kind == p.kind { // for example, a second bank of memory for the same CPUs
				isDuplicate = true
				break
			}
			if p.cpus.SubsetOf(holder.cpus) {
				parent = holder
			}
		}
		parent.inner = append(parent.inner, p)
		if p.kind == kindNUMA {
			nodes[p.index] = p
		}
		if !isDuplicate {
			for _, cpu := range p.cpus.IDs() {
				holders[cpu] = append(holders[cpu], p)
			}
		}
	}
	for _, p := range withInner(root) { // parts with no CPU come last, because their First is -1
		slices.SortStableFunc(p.inner, func(a, b *part) int { return cmp.Compare(uint(a.cpus.First()), uint(b.cpus.First())) })
	}

	addDevices(m, func(d topology.Device) *part {
		if len(d.NUMA) == 1 && nodes[d.NUMA[0]] != nil {
			return nodes[d.NUMA[0]]
		}
		home := root
		for _, holder := range holders[d.CPUs.First()] {
			if holder.kind <= kindNUMA && d.CPUs.SubsetOf(holder.cpus) {
				home = holder
			}
		}
		return home
	})
	return root
}

// addDevices hangs the GPUs and NICs, with the bridges above them, below the parts that homeOf chooses.
func addDevices(m *topology.Machine, homeOf func(topology.Device) *part) {
	bridges := map[string]topology.Bridge{}
	for _, b := range m.Bridges {
		bridges[b.PCI] = b
	}
	// A host bridge is drawn once for each home, as a virtual machine puts every node's devices on one bus.
	type placed struct {
		home *part
		pci  string
	}
	drawn := map[placed]*part{}
	add := func(d topology.Device, p *part) {
		home := homeOf(d)
		for b, ok := bridges[d.Parent]; ok; b, ok = bridges[b.Parent] {
			if above := drawn[placed{home, b.PCI}]; above != nil {
				above.devices = append(above.devices, p)
				return
			}
			p = &part{kind: kindHostBridge, title: "Host bridge", details: []string{printable(b.PCI), speed(b.Bandwidth)}, devices: []*part{p}}
			if b.Switch {
				p.kind, p.title = kindSwitch, "PCIe switch"
			}
			drawn[placed{home, b.PCI}] = p
		}
		home.devices = append(home.devices, p)
	}
	for i, gpu := range m.GPUs {
		p := &part{kind: kindGPU, title: fmt.Sprint("GPU ", i), index: i}
		name := cmp.Or(gpu.Name, strings.ToUpper(string(gpu.Vendor)))
		p.details = []string{printable(name), printable(gpu.PCI), size(gpu.Memory), speed(gpu.Bandwidth)}
		add(gpu.Device, p)
	}
	for i, nic := range m.NICs {
		p := &part{kind: kindNIC, title: "NIC", index: i, details: []string{printable(nic.PCI), speed(nic.Bandwidth)}}
		if len(nic.Names) > 0 {
			p.title += " " + printable(nic.Name())
		}
		if nic.Down {
			p.details = append(p.details, "no link")
		}
		add(nic.Device, p)
	}
	for _, d := range m.Unclassified {
		add(d, &part{kind: kindOther, title: "Unknown device", details: []string{printable(d.PCI)}})
	}
}

// cacheCounts sums up the caches among parts and within them, as in "L2 16 × 1 MiB".
func cacheCounts(parts []*part) []string {
	type cacheType struct {
		kind        kind
		title, size string
	}
	var types []cacheType
	counts := map[cacheType]int{}
	for _, p := range withInner(parts...) {
		if p.isCache() {
			s := cacheType{p.kind, p.title, p.details[0]}
			counts[s]++
			if counts[s] == 1 {
				types = append(types, s)
			}
		}
	}
	slices.SortStableFunc(types, func(a, b cacheType) int { return int(a.kind - b.kind) })
	var texts []string
	for _, s := range types {
		if counts[s] > 1 {
			s.title += fmt.Sprintf(" %d ×", counts[s])
		}
		texts = append(texts, join(" ", s.title, s.size))
	}
	return texts
}

// coresIn returns the cores among parts and within them.
func coresIn(parts []*part) []*part {
	return slices.DeleteFunc(withInner(parts...), func(p *part) bool { return p.kind != kindCore })
}

// partition splits parts into those that pass a test and the rest.
func partition(parts []*part, test func(*part) bool) (pass, rest []*part) {
	for _, p := range parts {
		if test(p) {
			pass = append(pass, p)
		} else {
			rest = append(rest, p)
		}
	}
	return pass, rest
}

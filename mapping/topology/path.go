package topology

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// A Class says how far data travels between two devices, in the terms of nvidia-smi. Lower is nearer.
type Class int

// The classes, nearest first.
const (
	ClassSame   Class = iota // one card
	ClassNVLink              // NVLink, direct or through NVSwitches
	ClassXGMI                // AMD's counterpart of NVLink
	ClassPIX                 // at most one PCIe switch
	ClassPXB                 // several PCIe switches
	ClassPHB                 // a host bridge
	ClassNODE                // between the host bridges of one NUMA node
	ClassSYS                 // between NUMA nodes
)

// String returns the class's name in a matrix.
func (c Class) String() string {
	names := [...]string{"X", "NV", "XGMI", "PIX", "PXB", "PHB", "NODE", "SYS"}
	if c < 0 || int(c) >= len(names) {
		return "Class(" + strconv.Itoa(int(c)) + ")"
	}
	return names[c]
}

// A Connection is the direct way between two devices.
type Connection struct {
	Class     Class
	Links     int     // the number of NVLinks or XGMI links
	Bandwidth float64 // of the narrowest link: an estimate from link speeds, never 0

	// These fields decide which of two connections of the same class is nearer.
	hops         int
	otherPackage bool
	pcieDistance int // the distance over PCIe between two GPUs that NVLink joins
}

// String returns the connection as nvidia-smi shows it, such as "NV6" or "PXB".
func (c Connection) String() string {
	if c.Class == ClassNVLink {
		return c.Class.String() + strconv.Itoa(c.Links)
	}
	return c.Class.String()
}

// Nominal figures, for what descriptions leave out.
const (
	defaultPCIeBandwidth = 15.75 // PCIe 3 x16
	sameCardBandwidth    = 1000
	interNodeShare       = 0.5 // the share of its PCIe links' speed that a copy between NUMA nodes gets
)

// Between returns the best direct connection between two GPUs, given by index.
func (m *Machine) Between(gpu, peer int) Connection {
	a, b := &m.GPUs[gpu], &m.GPUs[peer]
	if gpu == peer || a.PCI != "" && a.PCI == b.PCI {
		return Connection{Class: ClassSame, Bandwidth: sameCardBandwidth}
	}
	c := m.PCIePath(a.Device, b.Device)
	if link := fastLink(a, b); link.Count > 0 {
		c.pcieDistance = c.distance()
		c.Class, c.Links, c.Bandwidth = ClassNVLink, link.Count, cmp.Or(link.Bandwidth, c.Bandwidth)
		if a.Vendor == AMD {
			c.Class = ClassXGMI
		}
	}
	return c
}

// fastLink returns the links that join two GPUs, directly or through NVSwitches. Either end may be the one that lists them.
func fastLink(a, b *GPU) Link {
	if a.MIG || b.MIG { // MIG turns NVLink off
		return Link{}
	}
	narrower := func(x, y Link) int {
		return cmp.Or(cmp.Compare(x.Count, y.Count), cmp.Compare(x.Bandwidth, y.Bandwidth))
	}
	switched := slices.MinFunc([]Link{a.linkTo(ToNVSwitch), b.linkTo(ToNVSwitch)}, narrower)
	return slices.MaxFunc([]Link{switched, a.linkTo(b.PCI), b.linkTo(a.PCI)}, narrower)
}

func (g *GPU) linkTo(peer string) Link {
	for _, link := range g.Links {
		if link.To == peer {
			return link
		}
	}
	return Link{}
}

// PCIePath returns the connection between two devices over PCIe, whatever other links they have.
func (m *Machine) PCIePath(a, b Device) Connection {
	upA, upB := m.bridgesAbove(a), m.bridgesAbove(b)
	var common *Bridge
	for len(upA) > 0 && len(upB) > 0 && upA[len(upA)-1] == upB[len(upB)-1] {
		common, upA, upB = upA[len(upA)-1], upA[:len(upA)-1], upB[:len(upB)-1]
	}
	c := Connection{hops: len(upA) + len(upB)}
	c.Bandwidth = min(cmp.Or(a.Bandwidth, defaultPCIeBandwidth), cmp.Or(b.Bandwidth, defaultPCIeBandwidth))
	for _, bridge := range slices.Concat(upA, upB) {
		if bridge.Bandwidth > 0 {
			c.Bandwidth = min(c.Bandwidth, bridge.Bandwidth)
		}
	}
	slotA, _, _ := strings.Cut(a.PCI, ".")
	slotB, _, _ := strings.Cut(b.PCI, ".")
	switch {
	case slotA != "" && slotA == slotB, common != nil && common.Switch && c.hops == 0:
		c.Class = ClassPIX
	case common != nil && common.Switch:
		c.Class = ClassPXB
	case !sameNUMA(a, b):
		c.Class, c.otherPackage = ClassSYS, m.packageOf(a) != m.packageOf(b)
		c.Bandwidth *= interNodeShare
	case common != nil:
		c.Class = ClassPHB
	default:
		c.Class = ClassNODE
	}
	return c
}

// sameNUMA reports whether two devices share a NUMA node, as they may when either's is unknown.
func sameNUMA(a, b Device) bool {
	return len(a.NUMA) == 0 || len(b.NUMA) == 0 || slices.ContainsFunc(a.NUMA, func(id int) bool { return slices.Contains(b.NUMA, id) })
}

func (m *Machine) packageOf(d Device) int {
	return slices.IndexFunc(m.Packages, func(p Package) bool { return p.CPUs.Contains(d.CPUs.First()) })
}

// bridgesAbove returns the bridges between a device and the CPU, nearest first.
func (m *Machine) bridgesAbove(d Device) []*Bridge {
	var above []*Bridge
	for i, parent := len(m.Bridges)-1, d.Parent; i >= 0 && parent != ""; i-- {
		if bridge := &m.Bridges[i]; bridge.PCI == parent {
			above, parent = append(above, bridge), bridge.Parent
		}
	}
	return above
}

// SwitchGroups returns the indexes of the GPUs directly below each PCIe switch that has any.
func (m *Machine) SwitchGroups() [][]int {
	groups := [][]int{}
	groupOf := map[*Bridge]int{}
	for i, gpu := range m.GPUs {
		above := m.bridgesAbove(gpu.Device)
		if len(above) == 0 || !above[0].Switch {
			continue
		}
		if _, ok := groupOf[above[0]]; !ok {
			groupOf[above[0]], groups = len(groups), append(groups, nil)
		}
		groups[groupOf[above[0]]] = append(groups[groupOf[above[0]]], i)
	}
	return groups
}

// NearestNICs returns the NICs that are best for a GPU, given by index. They are all equally good.
// Ports with no link, management ports, and plain Ethernet beside RDMA are left out unless there is nothing else.
func (m *Machine) NearestNICs(gpu int) []NIC {
	nics := slices.Clone(m.NICs)
	keep := func(good func(NIC) bool) {
		if slices.ContainsFunc(nics, good) {
			nics = slices.DeleteFunc(nics, func(n NIC) bool { return !good(n) })
		}
	}
	keep(func(n NIC) bool { return !n.Down })
	keep(func(n NIC) bool { return len(n.Names) > 0 })
	fastest := 0.0
	for _, n := range nics {
		fastest = max(fastest, n.Bandwidth)
	}
	keep(func(n NIC) bool { return n.Bandwidth == 0 || n.Bandwidth > fastest/5 })
	keep(func(n NIC) bool { return n.RDMA })
	if len(nics) == 0 {
		return nil
	}

	nearer := func(x, y NIC) int {
		a, b := m.PCIePath(m.GPUs[gpu].Device, x.Device), m.PCIePath(m.GPUs[gpu].Device, y.Device)
		return cmp.Or(cmp.Compare(a.distance(), b.distance()), cmp.Compare(b.Bandwidth, a.Bandwidth))
	}
	best := slices.MinFunc(nics, nearer)
	keep(func(n NIC) bool { return nearer(n, best) == 0 })
	return nics
}

// distance returns the class as a number, with one more step beyond ClassSYS for crossing between packages.
func (c Connection) distance() int {
	if c.Class == ClassSYS && c.otherPackage {
		return int(ClassSYS) + 1
	}
	return int(c.Class)
}

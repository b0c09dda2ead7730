// Package draw shows a machine, and the ranks placed on it, as text or as an SVG picture.
//
// Both [Text] and [SVG] start from the tree of parts that parts.go builds. box.go lays out the picture.
package draw

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A Rank is a process to show on the machine.
type Rank struct {
	Rank int
	CPUs topology.CPUSet // empty if it is not bound
	GPUs []int           // indexes into Machine.GPUs
	NIC  string          // any of the NIC's names, or its PCI address
}

// A scene is a machine with its ranks.
type scene struct {
	*topology.Machine
	ranks []Rank
}

// ranksWhere returns the numbers of the ranks that pass a test.
func (s scene) ranksWhere(uses func(Rank) bool) []int {
	var found []int
	for _, r := range s.ranks {
		if uses(r) {
			found = append(found, r.Rank)
		}
	}
	return found
}

// ranksOn returns the ranks on a core, GPU or NIC.
func (s scene) ranksOn(p *part) []int {
	switch p.kind {
	case kindCore:
		return s.ranksWhere(func(r Rank) bool { return r.CPUs.Overlaps(p.cpus) })
	case kindGPU:
		return s.ranksWhere(func(r Rank) bool { return slices.Contains(r.GPUs, p.index) })
	case kindNIC:
		nic := s.NICs[p.index]
		return s.ranksWhere(func(r Rank) bool { return r.NIC != "" && (r.NIC == nic.PCI || slices.Contains(nic.Names, r.NIC)) })
	}
	return nil
}

// countParts counts a machine's parts, as in "2 packages, 48 cores, 8 GPUs".
func countParts(m *topology.Machine) string {
	var counts []string
	for _, c := range []struct {
		n    int
		noun string
	}{
		{len(m.Packages), "package"}, {len(m.NUMANodes), "NUMA node"}, {len(m.Cores), "core"},
		{m.CPUs.Len(), "thread"}, {len(m.GPUs), "GPU"}, {len(m.NICs), "NIC"},
	} {
		if c.n > 0 || c.noun == "GPU" {
			counts = append(counts, text.Plural(c.n, c.noun))
		}
	}
	return strings.Join(counts, ", ")
}

// size returns "32 MiB", or "" for an unknown size.
func size(bytes int64) string {
	if bytes <= 0 {
		return ""
	}
	return text.Size(bytes)
}

// speed returns "31.5 GB/s", or "" for an unknown bandwidth.
func speed(bandwidth float64) string {
	switch {
	case bandwidth <= 0:
		return ""
	case bandwidth >= 100:
		return fmt.Sprintf("%.0f GB/s", bandwidth)
	}
	return fmt.Sprintf("%.3g GB/s", bandwidth)
}

// join joins the items that are not empty.
func join(separator string, items ...string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(items), func(s string) bool { return s == "" }), separator)
}

// printable makes a name from a machine's description safe for a terminal, and short enough for a line.
func printable(name string) string { return text.Shorten(text.Masked(name), 120) }

func machineName(m *topology.Machine) string { return cmp.Or(printable(m.Name), "Machine") }

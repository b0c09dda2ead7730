// Package draw shows a machine, and the ranks placed on it, as text or as an SVG picture.
package draw

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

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

// users returns the ranks on a core, GPU or NIC.
func (s scene) users(p *part) []int {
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

// census counts a machine's parts, as in "2 packages, 48 cores, 8 GPUs".
func census(m *topology.Machine) string {
	var counts []string
	for _, c := range []struct {
		n    int
		noun string
	}{
		{len(m.Packages), "package"}, {len(m.NUMANodes), "NUMA node"}, {len(m.Cores), "core"},
		{m.CPUs.Len(), "thread"}, {len(m.GPUs), "GPU"}, {len(m.NICs), "NIC"},
	} {
		if c.n > 0 || c.noun == "GPU" {
			counts = append(counts, plural(c.n, c.noun))
		}
	}
	return strings.Join(counts, ", ")
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// named lists things by number, as in "GPU 3" or "ranks 0-3,8".
func named(noun string, ids []int) string {
	if len(ids) > 1 {
		noun += "s"
	}
	return noun + " " + topology.NewCPUSet(ids...).String()
}

// size returns "32 MiB", or "" for an unknown size.
func size(bytes int64) string {
	if bytes <= 0 {
		return ""
	}
	value, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for ; value >= 1024 && len(units) > 1; units = units[1:] {
		value /= 1024
	}
	if value >= 10 {
		return fmt.Sprintf("%.0f %s", value, units[0])
	}
	return fmt.Sprintf("%.3g %s", value, units[0])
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

// plain makes a name from a description safe for a terminal, and short enough for a line.
func plain(text string) string {
	return shorten(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return '?'
		}
		return r
	}, text), 120)
}

func shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

func machineName(m *topology.Machine) string { return cmp.Or(plain(m.Name), "Machine") }

// Package corelist reads lists of cores as mpirun's --cpu-set and rankfiles write them, and finds those cores in a machine.
package corelist

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A Range names cores as mpirun does: by their positions in the machine or in one socket, and not by the kernel's numbers.
type Range struct {
	socket      int // or wholeMachine
	first, last int // last may be toTheEnd
}

const wholeMachine, toTheEnd = -1, -1

// Parse reads "0-3,8", "1:0-2" for cores of socket 1, "0:*", or several of those with ";" or "," between.
func Parse(text string) ([]Range, error) {
	valid := true
	number := func(text string) int {
		n, err := strconv.Atoi(strings.TrimLeft(strings.TrimSpace(text), "sScC")) // as in S0:C1
		valid = valid && err == nil && n >= 0
		return n
	}
	var list []Range
	for group := range strings.SplitSeq(text, ";") {
		socket := wholeMachine
		for item := range strings.SplitSeq(group, ",") {
			if before, after, found := strings.Cut(item, ":"); found {
				socket, item = number(before), after
			}
			r := Range{socket: socket, last: toTheEnd}
			if strings.TrimSpace(item) != "*" {
				first, last, isRange := strings.Cut(item, "-")
				r.first, r.last = number(first), number(cmp.Or(last, first))
				if r.last < r.first || isRange && last == "" {
					valid = false
				}
			}
			list = append(list, r)
			if !valid || len(list) > topology.MaxCPUs {
				return nil, errors.New("want cores such as 0-3,8, or a socket and its cores such as 1:0-2 or 1:*")
			}
		}
	}
	return list, nil
}

// Pick returns the listed cores, in the order of the list. Its errors are worded to follow a host's name.
func Pick(m *topology.Machine, list []Range, threads bool) ([]topology.Core, error) {
	var picked []topology.Core
	all, taken := All(m, threads), map[int]bool{}
	for _, r := range list {
		cores, where := all, ""
		if sockets := max(len(m.Packages), 1); r.socket >= sockets {
			return nil, fmt.Errorf("has no socket %d, as it has %s, numbered from 0", r.socket, text.Plural(sockets, "socket"))
		}
		if r.socket != wholeMachine && len(m.Packages) > 0 {
			cores = slices.DeleteFunc(slices.Clone(all), func(c topology.Core) bool { return !c.CPUs.Overlaps(m.Packages[r.socket].CPUs) })
			where = fmt.Sprintf(" in socket %d", r.socket)
		}
		if r.last >= len(cores) {
			return nil, fmt.Errorf("has no %s %d%s, as it allows %d, numbered from 0", Noun(threads), r.last, where, len(cores))
		}
		if r.last != toTheEnd {
			cores = cores[r.first : r.last+1]
		}
		for _, core := range cores {
			if !taken[core.CPUs.First()] {
				taken[core.CPUs.First()], picked = true, append(picked, core)
			}
		}
	}
	return picked, nil
}

// Restrict returns a copy of a machine that has only the picked cores or hardware threads, in that order.
func Restrict(m topology.Machine, picked []topology.Core) *topology.Machine {
	m.CPUs = CPUs(picked)
	whole := m.Cores
	m.Cores = nil
	for _, part := range picked {
		holds := func(c topology.Core) bool { return c.CPUs.Overlaps(part.CPUs) }
		if !slices.ContainsFunc(m.Cores, holds) {
			m.Cores = append(m.Cores, topology.Core{CPUs: whole[slices.IndexFunc(whole, holds)].CPUs.Intersect(m.CPUs)})
		}
	}
	m.Packages, m.NUMANodes, m.Caches = slices.Clone(m.Packages), slices.Clone(m.NUMANodes), slices.Clone(m.Caches)
	for i, socket := range m.Packages {
		m.Packages[i].CPUs = socket.CPUs.Intersect(m.CPUs)
	}
	for i, node := range m.NUMANodes {
		m.NUMANodes[i].CPUs = node.CPUs.Intersect(m.CPUs)
	}
	for i, cache := range m.Caches {
		m.Caches[i].CPUs = cache.CPUs.Intersect(m.CPUs)
	}
	return &m
}

// All returns a machine's cores or, with threads, each hardware thread as a core of its own. It is read-only.
func All(m *topology.Machine, threads bool) []topology.Core {
	if !threads {
		return m.Cores
	}
	var each []topology.Core
	for _, core := range m.Cores {
		for _, cpu := range core.CPUs.IDs() {
			each = append(each, topology.Core{CPUs: topology.NewCPUSet(cpu)})
		}
	}
	return each
}

// Noun returns what messages call the items that [All] returns.
func Noun(threads bool) string {
	if threads {
		return "hardware thread"
	}
	return "core"
}

// CPUs returns the hardware threads of the cores.
func CPUs(cores []topology.Core) topology.CPUSet {
	var ids []int
	for _, core := range cores {
		ids = append(ids, core.CPUs.IDs()...)
	}
	return topology.NewCPUSet(ids...)
}

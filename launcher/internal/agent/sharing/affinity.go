package sharing

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

const thisThread = 0

// bindThread sets the calling thread's CPUs and its preferred memory nodes, until undo is called.
func bindThread(cpus, nodes []int) (undo func(), err error) {
	if len(cpus) == 0 {
		return func() {}, nil
	}
	before, wanted := unix.NewCPUSet(topology.MaxCPUs), unix.NewCPUSet(topology.MaxCPUs)
	if err := unix.SchedGetaffinityDynamic(thisThread, before); err != nil {
		return nil, fmt.Errorf("reading the CPU set: %w", err)
	}
	for _, cpu := range cpus {
		wanted.Set(cpu)
	}
	if err := unix.SchedSetaffinityDynamic(thisThread, wanted); err != nil {
		return nil, fmt.Errorf("binding to CPUs %v: %w; try --bind-to none", topology.NewCPUSet(cpus...), err)
	}
	var preferred unix.CPUSet // the kernel's sets of nodes have the same form
	for _, node := range nodes {
		preferred.Set(node)
	}
	// Errors are ignored. Containers often forbid this call, and the kernel's default policy then picks the same nodes.
	switch {
	case len(nodes) == 1:
		_ = unix.SetMemPolicy(unix.MPOL_PREFERRED, &preferred)
	case len(nodes) > 1:
		_ = unix.SetMemPolicy(unix.MPOL_PREFERRED_MANY, &preferred)
	}
	return func() {
		_ = unix.SchedSetaffinityDynamic(thisThread, before)
		if len(nodes) > 0 {
			_ = unix.SetMemPolicy(unix.MPOL_DEFAULT, new(unix.CPUSet))
		}
	}, nil
}

// keepThreadOff removes CPUs from another thread's set. The kernel refuses if none would be left, as when a program has
// pinned the thread to one of them.
func keepThreadOff(thread int, cpus []int) {
	allowed := unix.NewCPUSet(topology.MaxCPUs)
	if unix.SchedGetaffinityDynamic(thread, allowed) != nil {
		return
	}
	for _, cpu := range cpus {
		allowed.Clear(cpu)
	}
	_ = unix.SchedSetaffinityDynamic(thread, allowed)
}

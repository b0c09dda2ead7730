package sharing

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// The kernel's memory policies.
const (
	policyDefault       = 0
	policyPreferred     = 1
	policyPreferredMany = 5
)

// bindThread sets the calling thread's CPUs and its preferred memory nodes, until undo is called.
func bindThread(cpus, nodes []int) (undo func(), err error) {
	if len(cpus) == 0 {
		return func() {}, nil
	}
	before := make([]uint64, topology.MaxCPUs/64)
	if err := affinity(unix.SYS_SCHED_GETAFFINITY, thisThread, before); err != nil {
		return nil, fmt.Errorf("reading the CPU set: %w", err)
	}
	if err := affinity(unix.SYS_SCHED_SETAFFINITY, thisThread, mask(cpus)); err != nil {
		return nil, fmt.Errorf("binding to CPUs %v: %w; try --bind-to none", topology.NewCPUSet(cpus...), err)
	}
	// Errors are ignored. Containers often forbid this call, and the kernel's default policy then picks the same nodes.
	switch {
	case len(nodes) == 1:
		setMemoryPolicy(policyPreferred, mask(nodes))
	case len(nodes) > 1:
		setMemoryPolicy(policyPreferredMany, mask(nodes))
	}
	return func() {
		_ = affinity(unix.SYS_SCHED_SETAFFINITY, thisThread, before)
		if len(nodes) > 0 {
			setMemoryPolicy(policyDefault, []uint64{0})
		}
	}, nil
}

// keepThreadOff removes CPUs from another thread's set. The kernel refuses if none would be left, as when a program has
// pinned the thread to one of them.
func keepThreadOff(thread int, cpus []int) {
	allowed := make([]uint64, topology.MaxCPUs/64)
	if affinity(unix.SYS_SCHED_GETAFFINITY, thread, allowed) != nil {
		return
	}
	for i, word := range mask(cpus) {
		allowed[i] &^= word
	}
	_ = affinity(unix.SYS_SCHED_SETAFFINITY, thread, allowed)
}

func mask(ids []int) []uint64 {
	words := make([]uint64, slices.Max(ids)/64+1)
	for _, id := range ids {
		words[id/64] |= 1 << (id % 64)
	}
	return words
}

const thisThread = 0

func affinity(call uintptr, thread int, words []uint64) error {
	if _, _, errno := unix.RawSyscall(call, uintptr(thread), uintptr(8*len(words)), uintptr(unsafe.Pointer(&words[0]))); errno != 0 {
		return errno
	}
	return nil
}

func setMemoryPolicy(policy uintptr, nodes []uint64) {
	_, _, _ = unix.RawSyscall(unix.SYS_SET_MEMPOLICY, policy, uintptr(unsafe.Pointer(&nodes[0])), uintptr(64*len(nodes)+1))
}

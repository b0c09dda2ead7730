// Package proctree finds and signals the descendants of this process.
package proctree

import (
	"bytes"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// exitingFlag is the kernel's PF_EXITING.
const exitingFlag = 0x4

// A Process is one line of the kernel's process table.
type Process struct {
	PID, Parent, Group int
	State              byte   // as ps shows it
	Resident           uint64 // bytes

	exiting bool
}

// Read describes one process.
func Read(pid int) (Process, bool) { return read(pid, "/stat") }

func read(pid int, file string) (Process, bool) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + file)
	if err != nil {
		return Process{}, false
	}
	// The command's name may hold anything, so the fields are counted from its end.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 22 {
		return Process{}, false
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(fields[i])
		return n
	}
	return Process{
		PID:      pid,
		Parent:   number(1),
		Group:    number(2),
		State:    fields[0][0],
		exiting:  number(6)&exitingFlag != 0,
		Resident: uint64(number(21)) * uint64(os.Getpagesize()),
	}, true
}

// Dying reports whether a process has begun to exit, or has done so.
func Dying(pid int) bool {
	p, ok := Read(pid)
	return !ok || p.exiting
}

// ThreadStates returns the state of each thread of a process. Its own is only that of the first.
func ThreadStates(pid int) []byte {
	var states []byte
	threads, _ := os.ReadDir("/proc/" + strconv.Itoa(pid) + "/task")
	for _, thread := range threads {
		if p, ok := read(pid, "/task/"+thread.Name()+"/stat"); ok {
			states = append(states, p.State)
		}
	}
	return states
}

// A Tree holds each process's children at one moment.
type Tree map[int][]Process

// Scan reads the process table.
func Scan() Tree {
	tree := Tree{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if p, ok := Read(pid); ok {
				tree[p.Parent] = append(tree[p.Parent], p)
			}
		}
	}
	return tree
}

// Below returns the descendants of a process, parents before their children.
func (t Tree) Below(pid int) []Process {
	found := append([]Process(nil), t[pid]...)
	for i := 0; i < len(found); i++ {
		found = append(found, t[found[i].PID]...)
	}
	return found
}

// Adopt makes this process the parent of its orphaned descendants, so that none can slip away.
func Adopt() error {
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

// Signal sends the signals, in order, once to every descendant. Whole process groups are
// signalled, which also reaches a child that is being forked. The descendants must be in
// sessions that hold no stranger, as a process can join only a group of its own session.
func Signal(signals ...syscall.Signal) {
	done := map[int]bool{unix.Getpgrp(): true, 0: true, 1: true}
	// The second pass finds those that moved to a new group during the first.
	for range 2 {
		for _, p := range Scan().Below(os.Getpid()) {
			if done[p.Group] {
				continue
			}
			done[p.Group] = true
			for _, signal := range signals {
				_ = syscall.Kill(-p.Group, signal)
			}
		}
	}
}

// Kill sends SIGKILL to every descendant. Repeat it until Reap finds no child.
func Kill() {
	for _, p := range Scan().Below(os.Getpid()) {
		_ = syscall.Kill(p.PID, syscall.SIGKILL)
		if p.Group > 1 && p.Group != unix.Getpgrp() {
			_ = syscall.Kill(-p.Group, syscall.SIGKILL)
		}
	}
}

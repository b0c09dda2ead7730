// Package proctree finds, signals and reaps the descendants of this process. Scan reads them from /proc, Tree.Program
// finds the program below a rank's wrappers, and a Terminator and KillAll end them.
package proctree

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The kernel's PF_EXITING and PF_FORKNOEXEC.
const (
	exitingFlag = 0x4
	forkedFlag  = 0x40
)

// A Process is one line of the kernel's process table.
type Process struct {
	PID, Parent, Group int
	Name               string // its first 15 bytes
	State              byte   // as ps shows it
	Resident           uint64 // bytes
	CPUTicks           int    // the CPU time that it has used
	StartTime          int    // distinguishes it from a later process that has its id

	session         int
	foreground      int // the group that has its terminal
	threads         int
	exiting         bool
	forked          bool // it has not called exec, and so runs its parent's program
	code, stack     int  // where its program and its stack start; code is 0 until the kernel has loaded a new program
	ignored, caught signalSet
}

// A signalSet holds signals 1 to 31, which are all that the table shows.
type signalSet uint32

func (s signalSet) has(signal syscall.Signal) bool { return s&(1<<(signal-1)) != 0 }

// Read describes one process.
func Read(pid int) (Process, bool) { return readStat(pid, "/proc/"+strconv.Itoa(pid)+"/stat") }

func readStat(pid int, path string) (Process, bool) {
	stat, err := os.ReadFile(path)
	if err != nil {
		return Process{}, false
	}
	// The command's name may hold anything, so the fields are counted from its end.
	nameEnd := bytes.LastIndexByte(stat, ')')
	fields := strings.Fields(string(stat[nameEnd+1:]))
	if len(fields) < 32 {
		return Process{}, false
	}
	number := func(i int) int {
		n, _ := strconv.Atoi(fields[i])
		return n
	}
	return Process{
		PID:        pid,
		Parent:     number(1),
		Group:      number(2),
		Name:       string(stat[bytes.IndexByte(stat, '(')+1 : nameEnd]),
		State:      fields[0][0],
		session:    number(3),
		foreground: number(5),
		threads:    number(17),
		CPUTicks:   number(11) + number(12),
		StartTime:  number(19),
		code:       number(23),
		stack:      number(25),
		ignored:    signalSet(number(30)),
		caught:     signalSet(number(31)),
		exiting:    number(6)&exitingFlag != 0,
		forked:     number(6)&forkedFlag != 0,
		Resident:   uint64(number(21)) * uint64(os.Getpagesize()),
	}, true
}

// Dying reports whether a process has begun to exit, or has done so.
func Dying(pid int) bool {
	p, ok := Read(pid)
	return !ok || p.exiting
}

// Alive reports whether the process has yet to end.
func (p Process) Alive() bool {
	now, ok := Read(p.PID)
	return ok && now.StartTime == p.StartTime && (now.State != 'Z' || now.threads > 1)
}

// A Tree holds each process's children at one moment.
type Tree map[int][]Process

// Scan reads the descendants of this process, and perhaps others.
func Scan() Tree { return ScanBelow(os.Getpid()) }

// ScanBelow reads the descendants of a process, and perhaps others.
func ScanBelow(top int) Tree {
	tree := Tree{}
	for _, pid := range candidates(top) {
		if p, ok := Read(pid); ok {
			tree[p.Parent] = append(tree[p.Parent], p)
		}
	}
	return tree
}

// candidates follows the kernel's lists of children, so that the cost does not grow with all else that runs on
// the host. A kernel without CONFIG_PROC_CHILDREN has none, and then every process is a candidate.
func candidates(top int) []int {
	self := strconv.Itoa(os.Getpid())
	if unix.Access("/proc/"+self+"/task/"+self+"/children", unix.R_OK) != nil {
		return numberedEntries("/proc")
	}
	found, seen := []int{top}, map[int]bool{}
	// A list can skip an entry when its neighbour is reaped, and an orphan can move to one that has been read.
	for range 2 {
		for i := 0; i < len(found); i++ {
			for _, child := range childrenOf(found[i]) {
				if !seen[child] {
					seen[child], found = true, append(found, child)
				}
			}
		}
	}
	return found[1:]
}

func childrenOf(pid int) (children []int) {
	for _, thread := range Threads(pid) {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/children", pid, thread))
		for word := range strings.FieldsSeq(string(text)) {
			child, _ := strconv.Atoi(word)
			children = append(children, child)
		}
	}
	return children
}

// Threads returns the ids of a process's threads.
func Threads(pid int) []int { return numberedEntries("/proc/" + strconv.Itoa(pid) + "/task") }

func numberedEntries(dir string) (numbers []int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// Descendants returns the descendants of this process, parents before their children.
func Descendants() []Process { return Scan().Below(os.Getpid()) }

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

// StopAdopting undoes Adopt.
func StopAdopting() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) }

// Signal sends a signal once to every descendant.
func Signal(signal syscall.Signal) {
	signalled := signalledGroups{}
	// The second pass finds those that moved to a new group during the first.
	for range 2 {
		for _, p := range Descendants() {
			signalled.send(p.Group, signal)
		}
	}
}

// signalledGroups holds the process groups that have had their signals, so that none gets them twice.
// Whole groups are signalled, which also reaches a child that is being forked. The descendants
// must be in sessions that hold no outside process, as a process can join only a group of its own session.
type signalledGroups map[int]bool

// send sends the signals, in order, to one group of descendants.
func (done signalledGroups) send(group int, signals ...syscall.Signal) {
	if done[group] || group <= 1 || group == unix.Getpgrp() {
		return
	}
	done[group] = true
	for _, signal := range signals {
		_ = syscall.Kill(-group, signal)
	}
}

// HoldsTerminalAlone reports whether this process is in the foreground of a terminal on which no shell does job control.
func HoldsTerminalAlone() bool {
	self, ok := Read(os.Getpid())
	if !ok || self.foreground != self.Group {
		return false
	}
	for p := self; ok && p.session == self.session; p, ok = Read(p.Parent) {
		if p.Group != self.Group {
			return false
		}
	}
	return true
}

package testcluster

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// A Process is a live process. Its numbers are those seen inside the cluster.
type Process struct {
	PID, Parent int
	Host        string
	Args        []string
}

func (p Process) String() string { return fmt.Sprintf("%s: %d %q", p.Host, p.PID, p.Args) }

// Processes lists what runs in the cluster, apart from zombies and the cluster's own servers. Older processes come first.
func (c *Cluster) Processes() []Process {
	hosts := map[string]string{}
	for _, host := range append([]string{Head}, c.Hosts...) {
		hosts[c.namespace(c.pid(host, "init"))] = host
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	list := slices.DeleteFunc(scan(c.proc), func(p Process) bool { return c.daemons[p.PID] })
	for i, p := range list {
		args, _ := os.ReadFile(fmt.Sprintf("%s/%d/cmdline", c.proc, p.PID))
		list[i].Args = strings.Split(strings.TrimRight(string(args), "\x00"), "\x00")
		list[i].Host = hosts[c.namespace(p.PID)]
	}
	return list
}

// WantIdle fails the test unless Processes soon comes to list nothing. SSH sessions count too.
func (c *Cluster) WantIdle(t testing.TB) {
	t.Helper()
	c.WantIdleBut(t, func(Process) bool { return false })
}

// WantIdleBut is WantIdle with exceptions.
func (c *Cluster) WantIdleBut(t testing.TB, excused func(Process) bool) {
	t.Helper()
	var left []Process
	if !eventually(waitLimit/3, func() bool { left = slices.DeleteFunc(c.Processes(), excused); return len(left) == 0 }) {
		t.Errorf("processes left in the cluster: %v", left)
	}
}

// Signal sends a signal to a process, given its id inside the cluster.
func (c *Cluster) Signal(t testing.TB, pid int, signal syscall.Signal) {
	t.Helper()
	c.Shell(t, Head, fmt.Sprintf("kill -%d %d", signal, pid))
}

// adopt counts all that runs now as part of the cluster.
func (c *Cluster) adopt() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range scan(c.proc) {
		c.daemons[p.PID] = true
	}
}

func (c *Cluster) namespace(pid int) string {
	link, _ := os.Readlink(fmt.Sprintf("%s/%d/ns/uts", c.proc, pid))
	return link
}

// scan returns the id and parent of each live process in a proc file system.
func scan(proc string) []Process {
	var list []Process
	entries, _ := os.ReadDir(proc)
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		text, _ := os.ReadFile(fmt.Sprintf("%s/%d/stat", proc, pid))
		stat := string(text)
		if fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:]); len(fields) > 1 && fields[0] != "Z" {
			parent, _ := strconv.Atoi(fields[1])
			list = append(list, Process{PID: pid, Parent: parent})
		}
	}
	slices.SortFunc(list, func(a, b Process) int { return a.PID - b.PID })
	return list
}

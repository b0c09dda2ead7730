package proctree

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// These lists match the name of a process or of its executable. A program that replaces itself, as env does, needs no entry.
var (
	shells = strings.Fields("sh bash dash ash busybox zsh ksh ksh93 mksh csh tcsh bsd-csh fish")
	// singleRunners run one command, and exit when it does.
	singleRunners = strings.Fields(`micromamba mamba conda pixi uv poetry pipenv pdm hatch go cargo
		bwrap apptainer singularity starter starter-suid appinit sinit enroot ch-run proot firejail unshare nsenter tini dumb-init
		time timeout flock setsid script strace ltrace perf nsys nsys-launcher ncu`)
	// runners run commands, and are never the program themselves.
	runners = slices.Concat(singleRunners, strings.Fields("make xargs"))
	// imageServers serve a container's files.
	imageServers = strings.Fields("squashfuse squashfuse_ll fuse-overlayfs")
	// filters pass their input on, and exit at its end.
	filters = strings.Fields("tee cat grep sed awk gawk mawk head tail ts tr logger gzip pigz bzip2 lz4 zstd xz")
	// utilities are what scripts run beside their program, and are never the program themselves.
	utilities = slices.Concat(filters, imageServers, strings.Fields("sleep nvidia-smi"))
)

// Program returns the process that does the work of a command whose first process is given. It lies below any
// wrappers, and above any workers of its own. Among several, one in the foreground comes first, and then the largest.
func (t Tree) Program(first Process) Process {
	programs := t.programs(first)
	if len(programs) == 0 {
		return first
	}
	if foreground := slices.DeleteFunc(slices.Clone(programs), Process.inBackground); len(foreground) > 0 {
		programs = foreground
	}
	return slices.MaxFunc(programs, func(a, b Process) int { return cmp.Compare(a.Resident, b.Resident) })
}

// programs returns the highest processes, from p down, that are neither wrappers nor utilities.
func (t Tree) programs(p Process) []Process {
	var found []Process
	if p.is(shells) || p.is(runners) || p.onlyWaits() {
		for _, child := range t.children(p) {
			found = append(found, t.programs(child)...)
		}
	}
	if len(found) == 0 && !p.is(shells) && !p.is(runners) && !p.is(utilities) {
		return []Process{p}
	}
	return found
}

// Recipients returns the processes to send a signal to, so that a command's program gets it once.
func (t Tree) Recipients(first Process, signal syscall.Signal) []Process {
	if found := t.catchers(first, signal); len(found) > 0 {
		return found
	}
	return []Process{t.Program(first)}
}

// Ignores reports whether a signal has no effect on the process.
func (p Process) Ignores(signal syscall.Signal) bool { return p.ignored.has(signal) }

// catchers returns the highest processes, from p down, that have a handler for a signal and are not mere wrappers.
func (t Tree) catchers(p Process, signal syscall.Signal) []Process {
	catches, shell, runner := p.caught.has(signal), p.is(shells), p.is(runners)
	var below []Process
	if shell || runner || !catches && p.onlyWaits() {
		for _, child := range t.children(p) {
			below = append(below, t.catchers(child, signal)...)
		}
	}
	switch {
	case !catches || runner || p.is(utilities):
		return below
	case !shell || len(below) == 0:
		return []Process{p}
	case p.caught.has(syscall.SIGXCPU): // with a trap on EXIT, bash catches every deadly signal, and dies of it
		return below
	}
	// A trap can pass the signal on to the background, but does not run until the foreground has ended.
	return append(slices.DeleteFunc(below, Process.inBackground), p)
}

// StopRecipients is like Recipients, for a signal that asks the command to end. It adds what a
// shell that traps the signal is waiting for, since the trap does not run until that has ended.
func (t Tree) StopRecipients(first Process, signal syscall.Signal) []Process {
	found := t.Recipients(first, signal)
	for _, p := range found {
		if !p.is(shells) {
			continue
		}
		awaited := slices.DeleteFunc(t.children(p), func(child Process) bool { return child.Name != "sleep" })
		for _, other := range append(awaited, t.Program(p)) {
			if !other.inBackground() && !slices.Contains(found, other) {
				found = append(found, other)
			}
		}
	}
	return found
}

func (t Tree) children(p Process) []Process {
	return slices.DeleteFunc(slices.Clone(t[p.PID]), func(child Process) bool { return child.State == 'Z' && child.threads <= 1 })
}

func (p Process) file(name string) string { return "/proc/" + strconv.Itoa(p.PID) + "/" + name }

func (p Process) is(names []string) bool {
	if slices.Contains(names, p.Name) {
		return true
	}
	executable, _ := p.Executable() // a script's process has the script's name
	return slices.Contains(names, filepath.Base(executable))
}

// IsLibraryHelper reports whether the process is one that a library starts to clean up after the program, and that then
// exits by itself: PyTorch's manager of shared memory, or the resource tracker of Python's multiprocessing or of joblib.
func (p Process) IsLibraryHelper() bool {
	return p.Name == "torch_shm_manag" || p.commandContains(".resource_tracker import main;")
}

func (p Process) commandContains(text string) bool {
	return slices.ContainsFunc(p.arguments(), func(word string) bool { return strings.Contains(word, text) })
}

// onlyWaits reports whether the process does nothing but wait for a child. That identifies a wrapper of any name, such
// as a Python script in subprocess.run.
func (p Process) onlyWaits() bool { return p.threads == 1 && p.waitsForChild() }

// waitsForChild reports whether the process's main thread sleeps until a child exits.
func (p Process) waitsForChild() bool {
	sleepsIn, _ := os.ReadFile(p.file("wchan"))
	return string(sleepsIn) == "do_wait"
}

// inBackground reports whether a script started the process with &, which makes it ignore SIGINT and SIGQUIT.
func (p Process) inBackground() bool {
	return p.ignored.has(syscall.SIGINT) || p.ignored.has(syscall.SIGQUIT)
}

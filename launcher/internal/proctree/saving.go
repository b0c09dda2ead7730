package proctree

import (
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
)

// delays holds, by process id, the processes whose SIGTERM is to be put off.
type delays map[int]delay

// delaysForSaving finds the processes that a program with a handler for SIGTERM needs while it saves: its workers, and
// those above it that would take it with them. The commands that a program has started are not among them, since it
// may be waiting for the signal to end those.
func (t Tree) delaysForSaving(processes []Process, workerDeadline time.Time) delays {
	found := delays{}
	var withWorkers []Process
	for _, p := range processes {
		switch {
		case len(t[p.PID]) == 0:
		case p.is(singleRunners):
			t.delayRunner(found, p)
		case p.maySave():
			before := len(found)
			t.delayWorkers(found, p, p, workerDeadline)
			if len(found) > before {
				withWorkers = append(withWorkers, p)
			}
		case !p.catchesTERM() && !p.is(shells) && !p.is(runners): // the workers of torch.multiprocessing.spawn are interrupted when it dies
			found.suspendFor(p, slices.DeleteFunc(t.children(p), func(child Process) bool {
				return !child.maySave() || !child.isWorker() || child.loadsDataFor(p)
			}))
		}
	}
	for _, p := range processes {
		if withWorkers != nil && p.IsLibraryHelper() { // it may be an orphan, if an earlier worker started it
			found[p.PID] = delay{isNeeded: anyIsAlive(withWorkers), linger: exitTime}
		}
	}
	return found
}

// delayRunner keeps a runner until the programs below it have saved. It would pass the signal on to their workers, as
// timeout does, or take their container away. So the shells that it waits for stay too, as do the servers of its files.
func (t Tree) delayRunner(found delays, runner Process) {
	programs := t.saversBelow(runner)
	if len(programs) == 0 {
		return
	}
	found[runner.PID] = delay{isNeeded: anyIsAlive(programs), linger: exitTime}
	for _, p := range t.Below(runner.PID) {
		switch {
		case p.is(imageServers):
			found[p.PID] = found[runner.PID]
		case p.is(shells) && !p.catchesTERM():
			found.suspendFor(p, t.saversBelow(p))
		}
	}
}

func (t Tree) saversBelow(p Process) []Process {
	return slices.DeleteFunc(t.Below(p.PID), func(p Process) bool { return !p.maySave() })
}

// delayWorkers keeps a program's workers among the children of parent, which is the program or its fork server.
//
// A DataLoader's workers stay until the program has exited, because PyTorch raises an exception as soon as one dies, even
// in the middle of a save. Other workers may be what the program is waiting for, so they stay no longer than the deadline.
// Those that have a handler may have work of their own to save, and are not kept.
func (t Tree) delayWorkers(found delays, program, parent Process, deadline time.Time) {
	untilExit := delay{isNeeded: program.Alive}
	untilDeadline := delay{isNeeded: func() bool { return program.Alive() && !program.waitsForChild() && jobclock.Until(deadline) > 0 }}
	for _, child := range t.children(parent) {
		family := append(t.Below(child.PID), child)
		switch {
		case !child.forked && child.commandContains("from multiprocessing.forkserver import main;"):
			found[child.PID] = untilExit
			t.delayWorkers(found, program, child, deadline)
		case !child.isWorker():
		case child.loadsDataFor(program):
			found.add(family, untilExit)
		case !slices.ContainsFunc(family, Process.catchesTERM):
			found.add(family, untilDeadline)
		}
	}
}

func (d delays) add(processes []Process, until delay) {
	for _, p := range processes {
		d[p.PID] = until
	}
}

// suspendFor keeps a process that has no handler until some programs have exited. It is suspended meanwhile, or it would
// take their exit for the end of their work, and go on to its next step.
func (d delays) suspendFor(p Process, programs []Process) {
	if _, isKept := d[p.PID]; !isKept && len(programs) > 0 {
		d[p.PID] = delay{isNeeded: anyIsAlive(programs), suspends: true}
	}
}

func anyIsAlive(processes []Process) func() bool {
	return func() bool { return slices.ContainsFunc(processes, Process.Alive) }
}

func (p Process) catchesTERM() bool { return p.caught.has(syscall.SIGTERM) }

// maySave reports whether the process is a program that has a handler for SIGTERM.
func (p Process) maySave() bool {
	return p.catchesTERM() && !p.is(shells) && !p.is(runners) && !p.is(utilities)
}

// isWorker reports whether the process is a copy of its parent: a fork, or one that Python's multiprocessing or joblib has spawned.
func (p Process) isWorker() bool {
	return p.forked || p.commandContains("--multiprocessing-fork") || p.commandContains(".popen_loky_posix")
}

// loadsDataFor reports whether a worker belongs to a PyTorch DataLoader. Its handler for SIGTERM only ends it.
// Older releases give it no name. They show only in the handlers that the DataLoader sets in the worker and in the program.
func (p Process) loadsDataFor(program Process) bool {
	return p.Name == "pt_data_worker" ||
		program.caught.has(syscall.SIGCHLD) && p.caught.has(syscall.SIGBUS) && p.caught.has(syscall.SIGSEGV) && p.caught.has(syscall.SIGFPE)
}

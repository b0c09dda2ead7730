package agent

import (
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

const (
	// helperTime is how long libraries' helper processes get to clean up. PyTorch's manager of shared memory takes two seconds.
	helperTime = 5 * time.Second
	// rescanInterval is how often the agent checks which leftovers it still has to wait for.
	rescanInterval = 250 * time.Millisecond
	// idleInterval is how long leftovers must use no CPU time to count as idle.
	idleInterval = time.Second
	// startupTime is how long a leftover that is at work may take to open its GPU.
	startupTime = time.Minute
)

// schedulerVariables mark a process in a job of Slurm, PBS, LSF or Grid Engine.
var schedulerVariables = []string{"SLURM_TASK_PID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID"}

// applyLeftoverRule deals with the processes that outlive ranks which all exited by themselves. It reports whether any
// is still running, and whether those are to stay. If they are not, the caller ends them.
func (e ending) applyLeftoverRule() (left, stay bool) {
	left = e.await(helperDelay, never) && e.endLeftoversOfFailedRanks() && e.awaitUnfinishedWork()
	if !left {
		return false, false
	}
	rule := e.stop.first.Leftovers
	helpersAreGone := func() bool { return !slices.ContainsFunc(leftovers(), proctree.Process.IsLibraryHelper) }
	left = e.await(helperTime, func() bool { return rule.LetsThemRun() && e.stop.isBroken() || helpersAreGone() })
	if !left {
		return false, false
	}
	if !rule.LetsThemRun() {
		e.reportLeftovers(wire.EndLeftovers, leftovers())
		return true, false
	}
	// The job can still fail or be interrupted while other hosts wait, and then these processes are ended too.
	e.reportLeftovers(wire.LeaveLeftovers, leftovers())
	left = e.await(forever, func() bool { return e.stop.isBroken() || e.stop.mayLeave.Load() })
	return left, left && !e.stop.isBroken()
}

// endLeftoversOfFailedRanks ends what was left by the ranks whose failure the job has outlived, such as a crashed
// trainer's workers. It reports whether any process is left.
func (e ending) endLeftoversOfFailedRanks() (left bool) {
	failed := slices.DeleteFunc(slices.Clone(e.allRanks()), func(r *rank) bool {
		status := r.exit.Load()
		return status == nil || *status == 0
	})
	if len(failed) == 0 || !e.stop.first.Leftovers.LetsThemRun() {
		return true
	}
	theirs := func(tree proctree.Tree) (found []proctree.Process) {
		for _, r := range failed {
			found = append(found, r.processes(tree)...)
		}
		return found
	}
	tree := proctree.Scan()
	atFirst := theirs(tree) // one that is in another group cannot be traced to its rank once its parent has died
	remaining := func() []proctree.Process {
		return slices.DeleteFunc(slices.Concat(atFirst, theirs(proctree.Scan())), func(p proctree.Process) bool { return !p.Alive() })
	}
	terminator := proctree.NewTerminator(e.inputPipes(), e.job.setup.Grace)
	terminator.Groups(tree, atFirst)
	left = e.await(e.job.setup.Grace, func() bool {
		terminator.Overdue()
		return len(remaining()) == 0
	})
	proctree.SignalEach(remaining(), syscall.SIGKILL)
	return left
}

// giveBackGPUs ends the job's claim on each GPU that no leftover uses, since gorun may wait for those for a long time.
// It runs on a goroutine of its own, and does nothing in a job that ends within idleInterval.
func (e ending) giveBackGPUs() {
	claim, began, ticks := e.job.share.Current(), time.Now(), time.Tick(idleInterval)
	lastUsed := -1
	for {
		select {
		case <-ticks:
		case <-e.stop.broken:
			return
		case <-e.job.ctx.Done():
			return
		}
		// A process that is at work may be a program that has yet to open its GPU.
		work := slices.DeleteFunc(leftovers(), proctree.Process.IsMonitor)
		used := 0
		for _, p := range work {
			used += p.CPUTicks
		}
		waitsForDisk := slices.ContainsFunc(work, func(p proctree.Process) bool { return p.State == 'D' })
		isIdle := len(work) == 0 || used == lastUsed && !waitsForDisk
		lastUsed = used
		if isIdle || time.Since(began) > startupTime {
			if kept := e.job.share.KeepBusyGPUs(claim); kept == 0 {
				return
			}
		}
	}
}

// awaitUnfinishedWork waits for the leftovers that the rule says to wait for, and reports whether any process is left.
func (e ending) awaitUnfinishedWork() (left bool) {
	for first := true; !e.stop.isBroken(); first = false {
		action, awaited := e.leftoversToAwait()
		if len(awaited) == 0 {
			break
		}
		if first {
			e.reportLeftovers(action, awaited)
		}
		left = e.await(rescanInterval, e.stop.isBroken)
		if !left {
			return false
		}
	}
	return true
}

func (e ending) leftoversToAwait() (wire.LeftoverAction, []proctree.Process) {
	work := slices.DeleteFunc(leftovers(), proctree.Process.IsLibraryHelper)
	switch {
	case e.stop.first.Leftovers == option.LeftoversWait:
		return wire.AwaitAll, work
	case e.stop.first.Leftovers != option.LeftoversAuto:
		return 0, nil
	}
	work = slices.DeleteFunc(work, proctree.Process.IsService)
	if slices.ContainsFunc(schedulerVariables, func(name string) bool { return os.Getenv(name) != "" }) {
		// To wait for a monitor would use up the job's time limit, and the scheduler ends it anyway.
		return wire.AwaitAllUnderScheduler, slices.DeleteFunc(work, proctree.Process.IsMonitor)
	}
	outputs := e.streams.WithWriters()
	return wire.AwaitOutput, slices.DeleteFunc(work, func(p proctree.Process) bool { return len(outputs) == 0 || !p.MayHold(outputs) })
}

func (e ending) reportLeftovers(action wire.LeftoverAction, processes []proctree.Process) {
	report := wire.Leftovers{Action: action}
	for _, p := range processes {
		report.Names = append(report.Names, p.Name)
	}
	e.job.conn.Send(report)
}

// leftovers returns the agent's descendants that are running.
func leftovers() []proctree.Process {
	return slices.DeleteFunc(proctree.Descendants(), func(p proctree.Process) bool { return !p.Alive() })
}

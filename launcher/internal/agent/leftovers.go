package agent

import (
	"os"
	"slices"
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
)

// schedulerVariables mark a process in a job of Slurm, PBS, LSF or Grid Engine.
var schedulerVariables = []string{"SLURM_TASK_PID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID"}

// applyLeftoverRule deals with the processes that outlive ranks which all exited by themselves. It reports whether any
// is still running, and whether those are to stay. If they are not, the caller ends them.
func (t *attempt) applyLeftoverRule() (left, stay bool) {
	if !t.await(linger, never) || !t.awaitUnfinishedWork() {
		return false, false
	}
	rule := t.order.Leftovers
	helpersAreGone := func() bool { return !slices.ContainsFunc(leftovers(), proctree.Process.IsLibraryHelper) }
	if !t.await(helperTime, func() bool { return rule.LetsThemRun() && t.isBroken() || helpersAreGone() }) {
		return false, false
	}
	if !rule.LetsThemRun() {
		t.reportLeftovers(wire.EndLeftovers, leftovers())
		return true, false
	}
	// The job can still fail or be interrupted while other hosts wait, and then these processes are ended too.
	t.reportLeftovers(wire.LeaveLeftovers, leftovers())
	left = t.await(forever, func() bool { return t.isBroken() || t.mayLeave.Load() })
	return left, left && !t.isBroken()
}

// awaitUnfinishedWork waits for the leftovers that the rule says to wait for, and reports whether any process is left.
func (t *attempt) awaitUnfinishedWork() (left bool) {
	for first := true; !t.isBroken(); first = false {
		action, awaited := t.leftoversToAwait()
		if len(awaited) == 0 {
			break
		}
		if first {
			t.reportLeftovers(action, awaited)
		}
		if !t.await(rescanInterval, t.isBroken) {
			return false
		}
	}
	return true
}

func (t *attempt) leftoversToAwait() (wire.LeftoverAction, []proctree.Process) {
	work := slices.DeleteFunc(leftovers(), proctree.Process.IsLibraryHelper)
	switch {
	case t.order.Leftovers == option.LeftoversWait:
		return wire.AwaitAll, work
	case t.order.Leftovers != option.LeftoversAuto:
		return 0, nil
	case slices.ContainsFunc(schedulerVariables, func(name string) bool { return os.Getenv(name) != "" }):
		return wire.AwaitAllUnderScheduler, work
	}
	outputs := t.openOutputs()
	return wire.AwaitOutput, slices.DeleteFunc(work, func(p proctree.Process) bool { return len(outputs) == 0 || !p.MayHold(outputs) })
}

// openOutputs names the ranks' pipes and terminals that some process can still write to.
func (t *attempt) openOutputs() (names []string) {
	t.streamsMu.Lock()
	defer t.streamsMu.Unlock()
	for _, s := range t.streams {
		_ = s.raw.Control(func(fd uintptr) { // fails if the stream has ended
			if proctree.HasWriter(int(fd)) {
				names = append(names, otherEnd(int(fd)))
			}
		})
	}
	return names
}

func (t *attempt) isBroken() bool { return isClosed(t.broken) }

func (t *attempt) reportLeftovers(action wire.LeftoverAction, processes []proctree.Process) {
	report := wire.Leftovers{Action: action}
	for _, p := range processes {
		report.Names = append(report.Names, p.Name)
	}
	t.agent.conn.Send(report)
}

// leftovers returns the agent's descendants that are running.
func leftovers() []proctree.Process {
	return slices.DeleteFunc(proctree.Scan().Below(os.Getpid()), func(p proctree.Process) bool { return !p.Alive() })
}

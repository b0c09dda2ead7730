package agent

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// helperDelay is how long a helper such as tee, or a wrapper, may take to finish after the program that it serves.
	helperDelay = 500 * time.Millisecond
	// closedTimeout is how long a rank that has called Close may take to exit by itself, within the grace.
	closedTimeout = 5 * time.Second
	// preemptionTimeout is how long Slurm's signal may take to come here, once it has reached another host.
	preemptionTimeout = 2 * time.Second
	// checkInterval is how often the ending checks on processes that are not the agent's children.
	checkInterval = 20 * time.Millisecond
)

// An ending ends the processes of an attempt that has been told to stop. It runs on the attempt's goroutine.
type ending struct{ *attempt }

// endProcesses ends every descendant, and reports whether it could.
func (e ending) endProcesses() bool {
	left := e.reap()
	switch failed := e.failedAt.Load(); {
	case failed != nil:
		e.job.conn.Send(wire.Stopping{Age: jobclock.Since(*failed)})
	case left:
		e.job.conn.Send(wire.Stopping{})
	default: // OutputDone mostly follows at once
		e.job.conn.SendWithNext(wire.Stopping{})
	}

	e.job.keepsLeftovers.Store(false)
	e.job.agent.suspension.awaitEnd(e.stop.hurried)
	grace := e.job.setup.Grace
	if left && e.stop.first.AwaitClosed {
		left = e.await(min(grace, closedTimeout), func() bool { return !slices.ContainsFunc(e.allRanks(), (*rank).runsAfterClose) })
	}
	for pid, r := range e.byPID {
		r.signalled = !proctree.Dying(pid)
	}
	if e.stop.first.Reason == "" && e.stop.first.AllRanksAlive && e.stop.first.Leftovers.LetsThemRun() {
		go e.giveBackGPUs() // even if nothing is left here, as gorun may wait for another host
	}
	if left && e.stop.first.Reason == "" {
		var stay bool
		left, stay = e.applyLeftoverRule()
		if stay {
			e.job.keepsLeftovers.Store(true)
			return true
		}
	}
	if left && e.stop.first.Preempted {
		left = e.await(preemptionTimeout, e.preemption.isRecent)
	}
	e.preemption.close()
	if left {
		e.endGently(grace)
	}
	for _, r := range e.allRanks() {
		r.killed = r.signalled && r.program.Alive()
	}
	defer e.reportStoppedRanks()
	return proctree.KillAll(e.reap, e.job.agent.children)
}

// endGently asks the processes to end, and waits until they have or their time is up.
func (e ending) endGently(grace time.Duration) {
	tree, terminator := proctree.Scan(), proctree.NewTerminator(e.inputPipes(), grace)
	for pid, r := range e.byPID {
		if first, ok := proctree.Read(pid); ok {
			r.program = tree.Program(first)
			e.programs[r.program.PID] = r
		}
	}
	var asked recipients
	deadline := jobclock.Now().Add(grace)
	stopSignal := cmp.Or(e.stop.first.Signal, e.job.setup.StopSignal)
	switch {
	case isClosed(e.stop.hurried) && e.job.agent.suspension.isActive(): // the ranks must not run again
		return
	case e.preemption.isRecent() && e.stop.first.Reason != "":
		preemption := &e.preemption
		asked = preemption.asked
		deadline = jobclock.Now().Add(max(grace, wire.PreemptionGrace-jobclock.Since(preemption.at)))
		if preemption.signalledAll {
			asked = e.countAllAsAsked(tree, terminator)
		}
	case grace == 0:
		return
	case stopSignal != 0:
		asked = findRecipients(e.allRanks(), tree, stopSignal)
		for r, programs := range asked {
			if first, ok := r.first(); ok {
				r.wrapperStayed = terminator.SuspendWrappers(tree, first, programs)
			}
		}
		asked.signal(stopSignal)
		terminator.ResumeOthers(tree)
	}
	if asked == nil {
		terminator.Rest()
	}
	go e.failCallsOnceBroken() // after the signals, so that a rank that they end prints no error first
	if asked != nil {
		left := e.await(jobclock.Until(deadline), e.terminateAfterPrograms(asked, terminator))
		if !left || len(asked) > 0 {
			return
		}
		terminator.Rest()
	}
	e.await(min(jobclock.Until(deadline), grace), func() bool {
		terminator.Overdue()
		return false
	})
}

// countAllAsAsked returns all the processes of each rank, and keeps the terminator from signalling them again.
func (e ending) countAllAsAsked(tree proctree.Tree, terminator *proctree.Terminator) recipients {
	all := recipients{}
	for _, r := range e.allRanks() {
		all[r] = r.processes(tree)
		for _, p := range all[r] {
			terminator.Skip(p.Group)
		}
	}
	return all
}

// terminateAfterPrograms returns a function for await. Once a rank's program has exited, that function terminates the
// rank's other processes and removes the rank from asked. It reports whether asked is empty.
func (e ending) terminateAfterPrograms(asked recipients, terminator *proctree.Terminator) func() bool {
	exitedAt := map[*rank]time.Time{}
	return func() bool {
		scan := sync.OnceValue(proctree.Scan)
		for r, programs := range asked {
			if slices.ContainsFunc(programs, proctree.Process.Alive) {
				continue
			}
			if exitedAt[r].IsZero() {
				exitedAt[r] = jobclock.Now()
			}
			stays := r.pid.Load() != 0
			if stays && jobclock.Since(exitedAt[r]) < helperDelay {
				continue
			}
			r.wrapperStayed = r.wrapperStayed || stays
			delete(asked, r)
			terminator.Groups(scan(), r.processes(scan()))
		}
		terminator.Overdue()
		return len(asked) == 0
	}
}

// failCallsOnceBroken makes the Go ranks' calls fail as soon as a rank of the job is missing.
func (e ending) failCallsOnceBroken() {
	select {
	case <-e.stop.broken:
		for _, s := range e.allSteps() {
			s.goRanks.FailCalls(e.stop.first.Reason)
		}
	case <-e.gone:
	}
}

// killBlockedPrograms kills the programs that have still not handled their signal.
func (e ending) killBlockedPrograms() {
	ctx, cancel := context.WithTimeout(context.Background(), inspectTimeout)
	defer cancel()
	var blocked []proctree.Process
	for _, r := range e.programs {
		inspected := r.pid.Load() != 0 // an inspection does not find a program whose wrapper has exited
		if inspected && r.program.Alive() && stackreader.Read(ctx, r.program.PID, stack.PythonOnly).SignalPending {
			r.blocked, blocked = true, append(blocked, r.program)
		}
	}
	proctree.SignalEach(blocked, syscall.SIGKILL)
}

func (e ending) reportStoppedRanks() {
	for _, s := range e.allSteps() {
		var ended wire.RanksStopped
		for _, r := range s.ranks {
			if r.signalled {
				ended.Ranks = append(ended.Ranks, r.stoppedRank())
			}
		}
		if ended.Ranks != nil {
			s.send(ended)
		}
	}
}

func (r *rank) stoppedRank() wire.StoppedRank {
	status := r.programExit
	if status == nil && !r.wrapperStayed {
		status = r.exit.Load()
	}
	if r.killed || r.blocked || status == nil {
		return wire.StoppedRank{Rank: r.number(), Killed: r.killed, Blocked: r.blocked}
	}
	return wire.StoppedRank{Rank: r.number(), Known: true, Status: *status}
}

const forever = 100 * 365 * 24 * time.Hour

func never() bool { return false }

// await waits until all descendants have ended, or enough returns true, or the limit passes, or the stop is hurried. It
// reports whether any descendant is left.
func (e ending) await(limit time.Duration, enough func() bool) (left bool) {
	expired, cancel := jobclock.WithTimeout(context.Background(), limit)
	defer cancel()
	check := time.Tick(checkInterval)
	for e.reap() {
		if e.stop.killBlocked.Load() {
			e.stop.killBlocked.Store(false)
			e.killBlockedPrograms()
		}
		if enough() {
			return true
		}
		select {
		case <-e.job.agent.children:
		case <-check:
		case <-expired.Done():
			return true
		case <-e.stop.hurried:
			return true
		}
	}
	return false
}

// inputPipes names the pipes on which the attempt's ranks get standard input.
func (e ending) inputPipes() (names []string) {
	for _, s := range e.allSteps() {
		names = append(names, s.inputPipe)
	}
	return names
}

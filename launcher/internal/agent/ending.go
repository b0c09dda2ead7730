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
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// linger is how long a helper such as tee, or a wrapper, may take to finish after the program that it serves.
	linger = 500 * time.Millisecond
	// closedPatience is how long a rank that has called Close may take to exit by itself, within the grace.
	closedPatience = 5 * time.Second
	// warningPatience is how long Slurm's signal may take to come here, once it has reached another host.
	warningPatience = 2 * time.Second
	// checkInterval is how often processes that are not the agent's children are looked at, while the job ends.
	checkInterval = 20 * time.Millisecond
)

// A notice is the request to end that the ranks' programs get, from Slurm or from gorun, whichever is first.
type notice struct {
	mu       sync.Mutex
	warnedAt time.Time // zero unless Slurm gave it
	swept    bool      // Slurm signalled every process itself
	told     recipients
	final    bool // the attempt is ending, and takes no further notice
}

// recipients holds the processes of each rank that have been asked to end.
type recipients map[*rank][]proctree.Process

// warn passes on a signal by which Slurm asks the job to end. The ranks may yet go on.
func (t *attempt) warn(number syscall.Signal, swept bool) {
	n := &t.notice
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.final {
		return
	}
	n.warnedAt, n.swept = jobclock.Now(), swept
	if !swept {
		n.told = t.tell(proctree.Scan(), number)
	}
}

func (n *notice) warned() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return jobclock.Since(n.warnedAt) < wire.PreemptionGrace
}

func (n *notice) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.final = true
}

// tell asks each rank's program to end, and leaves its wrappers and workers alone.
func (t *attempt) tell(tree proctree.Tree, number syscall.Signal) recipients {
	told := recipients{}
	for _, r := range t.allRanks() {
		told[r] = nil
		if first, ok := r.first(); ok {
			told[r] = tree.StopRecipients(first, number)
			send(told[r], number)
		}
	}
	return told
}

// endProcesses ends every descendant, and reports whether it could.
func (t *attempt) endProcesses() bool {
	left := t.reap()
	stopping := wire.Stopping{}
	if failed := t.failedAt.Load(); failed != nil {
		stopping.Age = jobclock.Since(*failed)
	}
	t.agent.conn.Send(stopping)

	t.agent.keepsLeftovers.Store(false)
	t.agent.suspension.awaitEnd(t.hurried)
	grace := t.agent.setup.Grace
	if left && t.order.AwaitClosed {
		left = t.await(min(grace, closedPatience), func() bool { return !slices.ContainsFunc(t.allRanks(), (*rank).lingersClosed) })
	}
	for pid, r := range t.byPID {
		r.signalled = !proctree.Dying(pid)
	}
	if left && t.order.Reason == "" {
		var stay bool
		left, stay = t.applyLeftoverRule()
		if stay {
			t.agent.keepsLeftovers.Store(true)
			return true
		}
	}
	if left && t.order.Preempted {
		left = t.await(warningPatience, t.notice.warned)
	}
	t.notice.close()
	if left {
		t.endGently(grace)
	}
	for _, r := range t.allRanks() {
		r.killed = r.signalled && r.program.Alive()
	}
	defer t.reportFates()
	return killAll(t.reap, t.agent.children)
}

// endGently asks the processes to end, and waits until they have or their time is up.
func (t *attempt) endGently(grace time.Duration) {
	tree, terminator := proctree.Scan(), proctree.NewTerminator(t.inputPipes())
	for pid, r := range t.byPID {
		if first, ok := proctree.Read(pid); ok {
			r.program = tree.Program(first)
			t.programs[r.program.PID] = r
		}
	}
	var told recipients
	deadline := jobclock.Now().Add(grace)
	stopSignal := cmp.Or(t.order.Signal, t.agent.setup.StopSignal)
	switch {
	case isClosed(t.hurried) && t.agent.suspension.holds(): // the ranks must not run again
		return
	case t.notice.warned() && t.order.Reason != "":
		told, deadline = t.notice.told, jobclock.Now().Add(max(grace, wire.PreemptionGrace-jobclock.Since(t.notice.warnedAt)))
		if t.notice.swept {
			told = t.everyone(tree, terminator)
		}
	case grace == 0:
		return
	case stopSignal != 0:
		told = t.tell(tree, stopSignal)
		proctree.Signal(syscall.SIGCONT)
	}
	if told == nil {
		terminator.Rest()
	}
	go t.failCallsOnceBroken() // only now, so that a rank which the signal ends has no error to print first
	if told != nil {
		if !t.await(jobclock.Until(deadline), t.sweeper(told, terminator)) || len(told) > 0 {
			return
		}
		terminator.Rest()
	}
	t.await(min(jobclock.Until(deadline), grace), func() bool {
		terminator.OverdueFilters()
		return false
	})
}

// everyone returns all the processes of each rank, and counts them as signalled.
func (t *attempt) everyone(tree proctree.Tree, terminator *proctree.Terminator) recipients {
	all := recipients{}
	for _, r := range t.allRanks() {
		all[r] = r.processes(tree)
		for _, p := range all[r] {
			terminator.Skip(p.Group)
		}
	}
	return all
}

// sweeper returns a function that signals the other processes of each rank whose program has exited,
// takes that rank out of told, and reports whether it was the last.
func (t *attempt) sweeper(told recipients, terminator *proctree.Terminator) func() bool {
	exitedAt := map[*rank]time.Time{}
	return func() bool {
		scan := sync.OnceValue(proctree.Scan)
		for r, programs := range told {
			if slices.ContainsFunc(programs, proctree.Process.Alive) {
				continue
			}
			if exitedAt[r].IsZero() {
				exitedAt[r] = jobclock.Now()
			}
			stays := r.pid.Load() != 0
			if stays && jobclock.Since(exitedAt[r]) < linger {
				continue
			}
			r.wrapperStayed = stays
			delete(told, r)
			terminator.Groups(scan(), r.processes(scan()))
		}
		terminator.OverdueFilters()
		return len(told) == 0
	}
}

func (t *attempt) failCallsOnceBroken() {
	select {
	case <-t.broken:
		for _, s := range t.allSteps() {
			s.members.fail(t.order.Reason)
		}
	case <-t.gone:
	}
}

func (t *attempt) reportFates() {
	for _, s := range t.allSteps() {
		var ended wire.RanksStopped
		for _, r := range s.ranks {
			if r.signalled {
				ended.Ranks = append(ended.Ranks, r.fate())
			}
		}
		if ended.Ranks != nil {
			s.send(ended)
		}
	}
}

func (r *rank) fate() wire.StoppedRank {
	status := r.programExit
	if status == nil && !r.wrapperStayed {
		status = r.exit.Load()
	}
	if r.killed || status == nil {
		return wire.StoppedRank{Rank: r.number(), Killed: r.killed}
	}
	return wire.StoppedRank{Rank: r.number(), Known: true, Status: *status}
}

const forever = 100 * 365 * 24 * time.Hour

func never() bool { return false }

// await waits until all descendants have ended, or enough have, and reports whether any is left.
func (t *attempt) await(limit time.Duration, enough func() bool) (left bool) {
	expired, cancel := jobclock.WithTimeout(context.Background(), limit)
	defer cancel()
	check := time.Tick(checkInterval)
	for t.reap() {
		if enough() {
			return true
		}
		select {
		case <-t.agent.children:
		case <-check:
		case <-expired.Done():
			return true
		case <-t.hurried:
			return true
		}
	}
	return false
}

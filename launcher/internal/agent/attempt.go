package agent

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/agent/monitor"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/stdio"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/torchstore"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/wronggpu"
	"github.com/gorun-hpc/gorun/launcher/internal/errortext"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// An attempt is all the job's processes on this host, from a Start to OutputDone. They end together, whichever step they are of.
type attempt struct {
	job *job

	mu    sync.Mutex // held while a step is added, so that none is added after the first Stop
	steps []*step
	mpi   *wireup.Host       // nil until the first step is added
	store *torchstore.Server // nil unless this agent serves PyTorch's store
	later []func()           // what afterStarts has put off

	stop       *stopRequest
	preemption preemption
	gone       chan struct{} // closed once no process is left

	failedAt atomic.Pointer[time.Time] // when the first rank on this host failed
	oomKills uint64                    // the kernel's count when the attempt began
	streams  stdio.Set
	monitor  *monitor.Monitor
	wrongGPU *wronggpu.Watcher // nil if no GPU is off limits; set with mu held

	forkResults chan forkResult
	starting    atomic.Int32 // ranks whose forkResult has not been handled

	// These belong to run's goroutine.
	reaper   *proctree.Reaper
	byPID    map[int]*rank
	programs map[int]*rank              // during the ending: programs that become the agent's children if their wrapper dies
	early    map[int]syscall.WaitStatus // children that ended or stopped before their forkResult was handled
}

// A forkResult has neither a pid nor an error if the attempt was stopped before the rank's turn came.
type forkResult struct {
	rank *rank
	pid  int
	err  error
}

func newAttempt(j *job) *attempt {
	return &attempt{
		job:         j,
		stop:        newStopRequest(),
		gone:        make(chan struct{}),
		oomKills:    j.agent.oomKills.recent(),
		streams:     stdio.Set{Sender: j.output},
		monitor:     monitor.New(j.reportFindings),
		forkResults: make(chan forkResult, 256),
		byPID:       map[int]*rank{},
		programs:    map[int]*rank{},
		early:       map[int]syscall.WaitStatus{},
	}
}

// addStep starts a step's ranks.
func (t *attempt) addStep(id int, start wire.Start) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if isClosed(t.stop.requested) {
		return nil
	}
	if start.Self < 0 { // it was spawned on other hosts
		world, err := t.mpi.Introduce(start.Layout)
		if err == nil {
			t.mpi.Welcome(world, start.Spawned.Hosts, start.Spawned.Answers)
		}
		return err
	}
	s, err := newStep(t, id, start)
	if err != nil {
		return err
	}
	if err := t.serveStore(s, start.Rendezvous); err != nil {
		s.close()
		return err
	}
	t.job.agent.lifeline.AnnounceStep(s.layout.Name())
	t.job.agent.steps.Add(1)
	t.watchHardware(s)
	t.watchForWrongGPU(s, start)
	t.watchForCleanEnv(s)
	t.steps = append(t.steps, s)
	t.starting.Add(int32(len(s.ranks)))
	t.job.agent.useAllThreads()
	go func() {
		for _, r := range s.ranks {
			t.job.agent.forkers() <- func() {
				result := forkResult{rank: r}
				t.job.agent.suspension.whenRunning(t.stop.requested, func() { result.pid, result.err = s.fork(r) })
				t.forkResults <- result
			}
		}
	}()
	return nil
}

func (t *attempt) allSteps() []*step {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.steps
}

func (t *attempt) allRanks() (ranks []*rank) {
	for _, s := range t.allSteps() {
		ranks = append(ranks, s.ranks...)
	}
	return ranks
}

// handle acts on a message from the launcher, without blocking.
func (t *attempt) handle(envelope wire.Envelope[wire.ToAgent]) {
	if stop, ok := envelope.Message.(wire.Stop); ok {
		t.requestStop(stop)
		return
	}
	if m, ok := envelope.Message.(wire.Wireup); ok && t.mpi != nil {
		t.mpi.Deliver(m.Data)
		return
	}
	for _, s := range t.allSteps() {
		if envelope.Step == s.id || envelope.Step == 0 {
			s.handle(envelope.Message)
		}
	}
}

func (t *attempt) requestStop(stop wire.Stop) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stop.add(stop)
}

// run supervises the ranks until the attempt is told to stop, and then ends it.
func (t *attempt) run() {
	t.reaper = proctree.NewReaper()
	defer t.reaper.Close()
	t.supervise()
	allEnded := ending{t}.endProcesses()
	for _, r := range t.allRanks() {
		r.groupKill.Cancel()
	}
	if !allEnded {
		t.job.conn.Send(wire.AgentFailure{Reason: "a process of the job survives SIGKILL; " +
			"it is probably stuck in a driver or on a file server, and the host needs an administrator"})
	}
	for _, s := range t.allSteps() {
		s.close()
	}
	if t.mpi != nil {
		t.mpi.Close()
	}
	if t.store != nil {
		t.store.Close()
	}
	_ = os.RemoveAll(t.job.agent.scratch.SharedMemoryPath())
	close(t.gone)
	t.job.conn.SendWithNext(wire.ProcessesGone{})

	t.streams.Finish()
	t.monitor.Finish(t.needsVerdict(), t.stop.hurried)
	t.job.conn.Send(wire.OutputDone{})
}

// supervise reports the ranks' starts and exits, until told to stop.
func (t *attempt) supervise() {
	for stopped := t.stop.requested; stopped != nil || t.starting.Load() > 0; {
		select {
		case result := <-t.forkResults:
			t.started(result)
			if t.starting.Add(-1) == 0 {
				t.runLater()
			}
		case <-t.job.agent.children:
			t.reap()
		case <-stopped:
			stopped = nil
		}
	}
}

// afterStarts calls a function at once or, while ranks are starting, as soon as all their process ids are known.
func (t *attempt) afterStarts(do func()) {
	t.mu.Lock()
	t.later = append(t.later, do)
	t.mu.Unlock()
	if t.starting.Load() == 0 {
		t.runLater()
	}
}

func (t *attempt) runLater() {
	t.mu.Lock()
	later := t.later
	t.later = nil
	t.mu.Unlock()
	for _, do := range later {
		do()
	}
}

func (t *attempt) started(s forkResult) {
	if step := s.rank.step; len(step.ranks) == 1 && step.layout.World == 0 {
		t.job.agent.useOneThread()
	}
	switch {
	case s.err != nil:
		s.rank.step.abort(s.rank.step.cannotStart(s.rank, s.err))
	case s.pid != 0:
		s.rank.pid.Store(int64(s.pid))
		s.rank.group = s.pid
		t.byPID[s.pid] = s.rank
		if 2*s.rank.step.descriptorsNeeded() <= descriptorLimit() { // the ranks' own needs come first
			s.rank.groupKill = proctree.KillGroupOnDeath(s.pid)
		}
		status, changed := t.early[s.pid]
		delete(t.early, s.pid)
		if changed && !status.Stopped() {
			t.exited(s.pid, status)
			return
		}
		if s.rank.step.watchesExitOrder {
			t.reaper.Watch(s.pid)
		}
		if changed {
			t.suspended(s.pid, status)
		}
	}
}

// reap handles the children that have ended or stopped, and reports whether any child is left.
func (t *attempt) reap() (left bool) { return t.reaper.Reap(t.exited, t.suspended) }

// suspended reports a rank that a signal has stopped, which would otherwise hold up the job with no explanation.
func (t *attempt) suspended(pid int, status syscall.WaitStatus) {
	r := t.byPID[pid]
	if t.job.agent.suspension.isActive() {
		return
	}
	switch now, _ := proctree.Read(pid); {
	case now.State != 'T': // it has been resumed since
	case r == nil && t.starting.Load() > 0:
		t.early[pid] = status
	case r != nil && !r.wasSuspended && !r.signalled: // the ending itself suspends some processes
		r.wasSuspended = true // a profiler may stop it many times a second
		r.step.send(wire.RankSuspended{Rank: r.ID, PID: pid, Signal: status.StopSignal()})
	}
}

// exited records the end of a child, and reports it if it is a rank that gorun did not ask to end.
func (t *attempt) exited(pid int, status syscall.WaitStatus) {
	if r := t.programs[pid]; r != nil {
		r.programExit = &status
	}
	r := t.byPID[pid]
	if r == nil {
		if t.starting.Load() > 0 {
			t.early[pid] = status
		}
		return
	}
	delete(t.byPID, pid)
	r.exit.Store(&status)
	r.pid.Store(0)
	if r.signalled {
		return
	}
	if status == 0 { // what it leaves may be meant to outlive the job
		r.groupKill.Cancel()
	}
	exit := wire.Exit{Rank: r.ID, Status: status, UsedMPI: r.usedMPI.Load()}
	switch {
	case r.goRank.OwesClose.Load():
		exit.Unfinished = "Close"
	case r.owesFinalize.Load():
		exit.Unfinished = "MPI_Finalize"
	}
	if exit.Failed() {
		t.noteFailure()
		exit.ErrorOutput = r.errorOutput()
		if closed := r.goRank.ClosedAt.Load(); closed != nil {
			exit.Closed = jobclock.Since(*closed)
		}
		killed := wire.ShellStatus(status) == wire.StatusSignaled+int(syscall.SIGKILL) || errortext.WorkerWasKilled(exit.ErrorOutput)
		exit.OutOfMemory = killed && t.job.agent.oomKills.read() > t.oomKills
	} else if r.cleanEnv != nil {
		r.cleanEnv.Exited()
	}
	r.step.sendExit(exit)
}

func (t *attempt) noteFailure() {
	t.failedAt.CompareAndSwap(nil, new(jobclock.Now()))
	t.monitor.NoteFailure()
}

// An oomCounter counts the processes that this kernel has killed for want of memory.
type oomCounter struct {
	mu    sync.Mutex
	count uint64
	at    time.Time
}

func (c *oomCounter) read() uint64 { return c.within(0) }

// recent is like read, but may be a second old. The kernel adds up all its counters for a reading, which is too slow for every short task.
func (c *oomCounter) recent() uint64 { return c.within(time.Second) }

func (c *oomCounter) within(age time.Duration) uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.at) >= age {
		c.count, c.at = readCounter("/proc/vmstat", "oom_kill "), time.Now()
	}
	return c.count
}

// readCounter returns the number that follows a label at the start of a line in a file of /proc, or 0.
func readCounter(path, label string) uint64 {
	counters, _ := os.ReadFile(path)
	_, rest, _ := strings.Cut(string(counters), "\n"+label)
	count, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.ParseUint(strings.TrimSpace(count), 10, 64)
	return n
}

// closeEndedSpawns closes the socket of each spawned step whose ranks have all exited, since a job may spawn any number
// of workers in turn. The caller holds t.mu.
func (t *attempt) closeEndedSpawns() {
	isRunning := func(r *rank) bool { return r.exit.Load() == nil }
	for _, s := range t.steps {
		if s.layout.World > 0 && !slices.ContainsFunc(s.ranks, isRunning) {
			s.goRanks.StopListening()
		}
	}
}

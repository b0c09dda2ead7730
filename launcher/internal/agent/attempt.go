package agent

import (
	"bytes"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// An attempt is all the job's processes on this host, from a Start to Done. They end together, whichever step they are of.
type attempt struct {
	agent *agent

	mu     sync.Mutex // held while a step is added, so that none is once stopped is closed
	steps  []*step
	wireup *wireup.Host // nil until the first is

	stopped  chan struct{} // closed by the first Stop, after order is set
	broken   chan struct{} // closed by a Stop that is not Intact
	hurried  chan struct{} // closed by a Stop without grace
	gone     chan struct{} // closed once no process is left
	stopOnce sync.Once
	hurry    func()
	breakUp  func()
	order    wire.Stop
	notice   notice
	mayLeave atomic.Bool // a Stop has said Leave

	failedAt atomic.Pointer[time.Time]
	oomKills int

	streamsMu sync.Mutex
	streams   []*stream
	pumps     sync.WaitGroup

	results  chan spawned
	starting atomic.Int32 // spawns that have not reported

	// These belong to run's goroutine.
	reaper   *proctree.Reaper
	byPID    map[int]*rank
	programs map[int]*rank              // while it ends: those that a dying wrapper may leave to the agent
	early    map[int]syscall.WaitStatus // ended or stopped before their spawn reported
}

type spawned struct {
	rank *rank
	pid  int
	err  error
}

func newAttempt(a *agent) *attempt {
	t := &attempt{
		agent:    a,
		results:  make(chan spawned, 256),
		stopped:  make(chan struct{}),
		broken:   make(chan struct{}),
		programs: map[int]*rank{},
		hurried:  make(chan struct{}),
		gone:     make(chan struct{}),
		oomKills: oomKills(),
		byPID:    map[int]*rank{},
		early:    map[int]syscall.WaitStatus{},
	}
	t.hurry = sync.OnceFunc(func() { close(t.hurried) })
	t.breakUp = sync.OnceFunc(func() { close(t.broken) })
	return t
}

// add starts a step's ranks.
func (t *attempt) add(id int, start wire.Start) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if isClosed(t.stopped) {
		return nil
	}
	if start.Self < 0 {
		return t.welcome(start)
	}
	s, err := newStep(t, id, start)
	if err != nil {
		return err
	}
	_ = t.agent.guard.SetWriteDeadline(time.Now().Add(time.Second)) // it reads only once the agent is dead
	if !t.agent.guardIsFull {
		_, err = t.agent.guard.Write([]byte(s.layout.Name()))
		t.agent.guardIsFull = err != nil
	}
	t.steps = append(t.steps, s)
	t.starting.Add(int32(len(s.ranks)))
	go func() {
		for _, r := range s.ranks {
			t.agent.spawner().work <- func() {
				result := spawned{rank: r}
				t.agent.suspension.outside(t.stopped, func() { result.pid, result.err = s.spawn(r) })
				t.results <- result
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
		t.stop(stop)
		return
	}
	if m, ok := envelope.Message.(wire.Wireup); ok && t.wireup != nil {
		t.wireup.Deliver(m.Data)
		return
	}
	for _, s := range t.allSteps() {
		if envelope.Step == s.id || envelope.Step == 0 {
			s.handle(envelope.Message)
		}
	}
}

func (t *attempt) stop(stop wire.Stop) {
	if stop.Now {
		t.hurry()
	}
	t.stopOnce.Do(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.order = stop
		close(t.stopped)
	})
	if stop.Leave {
		t.mayLeave.Store(true)
	}
	if !stop.AllRanksAlive {
		t.breakUp()
	}
}

func (t *attempt) run() {
	t.reaper = proctree.NewReaper()
	defer t.reaper.Close()
	t.supervise()
	if !t.endProcesses() {
		t.agent.conn.Send(wire.AgentFailure{Reason: "a process of the job survives SIGKILL; it is probably stuck in a driver or on a file server, and the host needs an administrator"})
	}
	for _, s := range t.allSteps() {
		s.close()
	}
	if t.wireup != nil {
		t.wireup.Close()
	}
	_ = os.RemoveAll(t.agent.files.sharedMemoryPath())
	close(t.gone)
	t.agent.conn.Send(wire.ProcessesGone{})

	for _, s := range t.streams {
		s.finish()
	}
	t.pumps.Wait()
	t.agent.conn.Send(wire.OutputDone{})
}

// supervise reports the ranks' starts and exits, until told to stop.
func (t *attempt) supervise() {
	for stopped := t.stopped; stopped != nil || t.starting.Load() > 0; {
		select {
		case result := <-t.results:
			t.started(result)
		case <-t.agent.children:
			t.reap()
		case <-stopped:
			stopped = nil
		}
	}
}

func (t *attempt) started(s spawned) {
	t.starting.Add(-1)
	switch {
	case s.err != nil:
		s.rank.step.abort(s.rank.step.cannotStart(s.rank, s.err))
	case s.pid != 0:
		s.rank.pid.Store(int64(s.pid))
		s.rank.group = s.pid
		t.byPID[s.pid] = s.rank
		status, changed := t.early[s.pid]
		delete(t.early, s.pid)
		if changed && !status.Stopped() {
			t.exited(s.pid, status)
			return
		}
		if s.rank.step.ordered {
			t.reaper.Watch(s.pid)
		}
		if changed {
			t.halted(s.pid, status)
		}
	}
}

func (t *attempt) reap() (left bool) { return t.reaper.Reap(t.exited, t.halted) }

// halted reports a rank that has been stopped, which would otherwise hold up the job in silence.
func (t *attempt) halted(pid int, status syscall.WaitStatus) {
	r := t.byPID[pid]
	if t.agent.suspension.holds() {
		return
	}
	switch now, _ := proctree.Read(pid); {
	case now.State != 'T': // it has been resumed since
	case r == nil && t.starting.Load() > 0:
		t.early[pid] = status
	case r != nil && !r.halted:
		r.halted = true // a profiler may stop it many times a second
		r.step.send(wire.RankSuspended{Rank: r.ID, PID: pid, Signal: status.StopSignal()})
	}
}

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
	exit := wire.Exit{Rank: r.ID, Status: status, UsedMPI: r.usedMPI.Load()}
	switch {
	case r.owesClose.Load():
		exit.Unfinished = "Close"
	case r.owesFinalize.Load():
		exit.Unfinished = "MPI_Finalize"
	}
	if exit.Failed() {
		t.noteFailure()
		exit.ErrorOutput = r.lastWords()
		if closed := r.closedAt.Load(); closed != nil {
			exit.Closed = jobclock.Since(*closed)
		}
		exit.OutOfMemory = wire.ShellStatus(status) == wire.StatusSignaled+int(syscall.SIGKILL) && oomKills() > t.oomKills
	}
	r.step.send(exit)
}

func (t *attempt) noteFailure() { t.failedAt.CompareAndSwap(nil, new(jobclock.Now())) }

// oomKills returns how many processes this kernel has killed for want of memory.
func oomKills() int {
	counters, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := bytes.Cut(counters, []byte("\noom_kill "))
	count, _, _ := bytes.Cut(rest, []byte("\n"))
	n, _ := strconv.Atoi(string(count))
	return n
}

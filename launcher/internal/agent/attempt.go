package agent

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/wireup"
)

// linger is how long helpers that ranks left behind, such as a tee, may take to finish after a success.
const linger = 500 * time.Millisecond

// An attempt is one run of the job's ranks on this host.
type attempt struct {
	*agent
	host    *host
	layout  wireup.Layout
	ranks   []*rank
	byID    map[int]*rank
	wireup  *wireup.Server
	members *members
	input   *input

	stopped  chan struct{} // closed by the first Stop, after reason is set
	hurried  chan struct{} // closed by a Stop without grace
	gone     chan struct{} // closed once no process is left
	stopOnce sync.Once
	hurry    func()
	reason   string

	failedAt atomic.Pointer[time.Time]
	usesMPI  sync.Once
	oomKills int

	streamsMu sync.Mutex
	streams   []*stream
	pumps     sync.WaitGroup

	// These belong to run's goroutine.
	reaper   *proctree.Reaper
	ordered  bool // there are descriptors to spare for the order of exits
	byPID    map[int]*rank
	starting int                        // spawns that have not reported
	early    map[int]syscall.WaitStatus // ended or stopped before their spawn reported
}

type spawned struct {
	rank *rank
	pid  int
	err  error
}

func newAttempt(a *agent, start *wire.Start) (*attempt, error) {
	layout, err := start.Unpack()
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	}
	t := &attempt{
		agent:    a,
		host:     a.host.Load(),
		layout:   layout,
		byID:     map[int]*rank{},
		input:    newInput(),
		stopped:  make(chan struct{}),
		hurried:  make(chan struct{}),
		gone:     make(chan struct{}),
		oomKills: oomKills(),
		byPID:    map[int]*rank{},
		early:    map[int]syscall.WaitStatus{},
	}
	t.hurry = sync.OnceFunc(func() { close(t.hurried) })
	for local, planned := range start.Ranks {
		r := &rank{Rank: planned, local: local}
		t.ranks, t.byID[r.ID] = append(t.ranks, r), r
	}
	if t.members, err = listenForMembers(t, start); err != nil {
		return nil, fmt.Errorf("opening the ranks' socket: %w", err)
	}
	if t.wireup, err = wireup.NewServer(layout, mpiAgent{t}); err != nil {
		return nil, err
	}
	return t, nil
}

// handle acts on a message from the launcher, without blocking.
func (t *attempt) handle(m wire.Down) {
	switch {
	case m.Stop != nil:
		t.stop(*m.Stop)
	case m.Signal != 0:
		for _, r := range t.ranks {
			if pid := r.pid.Load(); pid != 0 {
				_ = syscall.Kill(int(pid), m.Signal)
			}
		}
	case m.Inspect != nil:
		go t.inspect(*m.Inspect)
	case m.Poll != 0:
		t.members.sendPages(m.Poll)
	case m.Input != nil || m.InputEnd:
		t.input.add(m.Input, m.InputEnd)
	case m.Contact != nil:
		t.members.found(*m.Contact)
	case m.Wireup != nil:
		t.wireup.Deliver(m.Wireup)
	}
}

func (t *attempt) stop(stop wire.Stop) {
	if stop.Now {
		t.hurry()
	}
	t.stopOnce.Do(func() {
		t.reason = stop.Reason
		close(t.stopped)
	})
}

func (t *attempt) run() {
	t.reaper = proctree.NewReaper()
	defer t.reaper.Close()
	t.ordered = t.descriptorsNeeded()+uint64(len(t.ranks)) <= descriptorLimit()
	t.supervise()
	if !t.endProcesses() {
		t.conn.Send(wire.Up{Fault: "a process of the job survives SIGKILL; it is probably stuck in a driver or on a file server, and the host needs an administrator"})
	}
	t.input.add(nil, true)
	t.members.close()
	t.wireup.Close()
	_ = os.RemoveAll(t.files.sharedMemoryPath())
	close(t.gone)
	t.conn.Send(wire.Up{Gone: true})

	for _, s := range t.streams {
		s.finish()
	}
	t.pumps.Wait()
	t.conn.Send(wire.Up{Done: true})
}

// supervise starts the ranks and reports their exits, until told to stop.
func (t *attempt) supervise() {
	results := make(chan spawned, len(t.ranks))
	t.starting = len(t.ranks)
	go func() {
		for _, r := range t.ranks {
			t.spawner().work <- func() {
				result := spawned{rank: r}
				t.suspension.outside(t.stopped, func() { result.pid, result.err = t.spawn(r) })
				results <- result
			}
		}
	}()
	for stopped := t.stopped; stopped != nil || t.starting > 0; {
		select {
		case result := <-results:
			t.started(result)
		case <-t.children:
			t.reap()
		case <-stopped:
			stopped = nil
		}
	}
}

func (t *attempt) started(s spawned) {
	t.starting--
	switch {
	case s.err != nil:
		t.abort(t.cannotStart(s.rank, s.err))
	case s.pid != 0:
		s.rank.pid.Store(int64(s.pid))
		t.byPID[s.pid] = s.rank
		status, changed := t.early[s.pid]
		delete(t.early, s.pid)
		if changed && !status.Stopped() {
			t.exited(s.pid, status)
			return
		}
		if t.ordered {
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
	if t.suspension.holds() {
		return
	}
	switch now, _ := proctree.Read(pid); {
	case now.State != 'T': // it has been resumed since
	case r == nil && t.starting > 0:
		t.early[pid] = status
	case r != nil && !r.halted:
		r.halted = true // a profiler may stop it many times a second
		t.conn.Send(wire.Up{Halt: &wire.Halt{Rank: r.ID, PID: pid, Signal: status.StopSignal()}})
	}
}

func (t *attempt) exited(pid int, status syscall.WaitStatus) {
	r := t.byPID[pid]
	if r == nil {
		if t.starting > 0 {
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
	exit := &wire.Exit{Rank: r.ID, Status: status, UsedMPI: r.usedMPI.Load()}
	switch {
	case r.owesClose.Load():
		exit.Unfinished = "Close"
	case r.owesFinalize.Load():
		exit.Unfinished = "MPI_Finalize"
	}
	if exit.Failed() {
		t.noteFailure()
		exit.Stderr = r.lastWords()
		exit.OutOfMemory = wire.ShellStatus(status) == wire.StatusSignaled+int(syscall.SIGKILL) && oomKills() > t.oomKills
	}
	t.conn.Send(wire.Up{Exit: exit})
}

func (t *attempt) noteFailure() { t.failedAt.CompareAndSwap(nil, new(time.Now())) }

// abort asks the launcher to end the job. Any goroutine may call it.
func (t *attempt) abort(abort *wire.Abort) {
	if isClosed(t.stopped) {
		return
	}
	t.noteFailure()
	if r := t.byID[abort.Rank]; r != nil {
		abort.Stderr = r.lastWords()
	}
	t.conn.Send(wire.Up{Abort: abort})
}

// endProcesses ends every descendant, and reports whether it could.
func (t *attempt) endProcesses() bool {
	left := t.reap()
	for pid, r := range t.byPID {
		r.signalled = !proctree.Dying(pid)
	}
	stopping := &wire.Stopping{}
	if failed := t.failedAt.Load(); failed != nil {
		stopping.Age = time.Since(*failed)
	}
	t.conn.Send(wire.Up{Stopping: stopping})

	if left && t.reason == "" {
		left = t.await(linger)
	}
	if left && t.setup.Grace > 0 {
		proctree.Signal(syscall.SIGTERM, syscall.SIGCONT)
		// Only now, so that a rank which SIGTERM ends has no error to print first.
		t.members.fail(t.reason)
		t.await(t.setup.Grace)
	}
	return killAll(t.reap, t.children)
}

// await waits for all descendants to end, and reports whether any is left.
func (t *attempt) await(limit time.Duration) (left bool) {
	expired := time.After(limit)
	for t.reap() {
		select {
		case <-t.children:
		case <-expired:
			return true
		case <-t.hurried:
			return true
		}
	}
	return false
}

// oomKills returns how many processes this kernel has killed for want of memory.
func oomKills() int {
	counters, _ := os.ReadFile("/proc/vmstat")
	_, rest, _ := bytes.Cut(counters, []byte("\noom_kill "))
	count, _, _ := bytes.Cut(rest, []byte("\n"))
	n, _ := strconv.Atoi(string(count))
	return n
}

// Package monitor looks for signs of trouble in a host's GPUs and RDMA ports. [Survey] reads their state once, and a
// [Monitor] follows them through an attempt. Package health says what each sign means.
//
// Any call to a driver may block for ever. So each source of findings has a goroutine of its own, for which nothing
// waits without a limit.
package monitor

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

const (
	// QuickInterval spaces the looks at the queue of Xids, which cost 0.1 ms of CPU time for any number of cards.
	QuickInterval = time.Second
	// RoutineInterval spaces the looks at what is cheap to poll.
	RoutineInterval = time.Minute

	// silenceTimeout is how long a look may take while ranks run, in whole quick intervals.
	silenceTimeout = 30
	// lastLookTimeout is how long the look after a failure may take once the ranks are gone, and with them any reason
	// for a healthy driver to be slow.
	lastLookTimeout = 5 * time.Second
	// lastQuickTimeout is how long a successful attempt waits for its last Xids.
	lastQuickTimeout = 50 * time.Millisecond
)

// A depth is how much a look reads.
type depth int

const (
	quick depth = iota
	routine
	full // after a failure
)

// A source is hardware that can be looked at. One goroutine calls its methods, apart from silence.
type source interface {
	// begin takes the readings with which later ones are compared.
	begin()
	// look returns what is wrong, which may repeat earlier findings.
	look(depth) []health.Finding
	// silence returns what to report if the call that is under way does not return.
	silence() []health.Finding
	end()
}

// A Monitor follows the hardware of one attempt. Any goroutine may use it, and only Finish blocks.
type Monitor struct {
	report func([]health.Finding)

	mu       sync.Mutex
	watchers []*watcher
	gpus     []int // the positions of those that are watched
	reported map[subject]time.Time
	finished bool
}

// A subject is what a finding is about. A state is reported once in an attempt. An incident is reported each time, but
// at most once in a RoutineInterval.
type subject struct {
	kind     health.Kind
	xid, gpu int
	port     string
}

// A watcher is the goroutine that looks at one source.
type watcher struct {
	source
	failures chan struct{} // asks for a full look
	last     chan depth    // asks for a last look
	begun    atomic.Bool
	silent   atomic.Bool   // the look that is under way has been reported as taking too long
	done     chan struct{} // closed after the last look
}

// New returns a Monitor that watches nothing yet. It calls report, which must not block, with findings that are new.
func New(report func([]health.Finding)) *Monitor {
	return &Monitor{report: report, reported: map[subject]time.Time{}}
}

// WatchGPUs adds those of this machine's GPUs that are NVIDIA's, and are not watched yet.
func (m *Monitor) WatchGPUs(gpus []topology.GPU) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var added []topology.GPU
	for _, gpu := range gpus {
		if gpu.Vendor == topology.NVIDIA && !slices.Contains(m.gpus, gpu.Index) {
			added, m.gpus = append(added, gpu), append(m.gpus, gpu.Index)
		}
	}
	if added != nil {
		m.watch(newCards(added))
	}
}

// WatchPorts adds the host's active InfiniBand and RoCE ports.
func (m *Monitor) WatchPorts() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watch(new(ports))
}

// watch starts a watcher. The caller holds m.mu.
func (m *Monitor) watch(s source) {
	w := &watcher{source: s, failures: make(chan struct{}, 1), last: make(chan depth, 1), done: make(chan struct{})}
	m.watchers = append(m.watchers, w)
	go m.run(w)
}

func (m *Monitor) run(w *watcher) {
	m.timeCall(w, w.begin)
	defer w.end()
	defer close(w.done)
	w.begun.Store(true)
	look := func(d depth) { m.timeCall(w, func() { m.reportNew(w.look(d)) }) }
	quickTicks, routineTicks := time.Tick(QuickInterval), time.Tick(RoutineInterval)
	for {
		select {
		case <-quickTicks:
			look(quick)
		case <-routineTicks:
			look(routine)
		case <-w.failures:
			look(full)
		case d := <-w.last:
			look(d)
			return
		}
	}
}

// timeCall makes a call, and reports the source's silence if that takes too long. It counts intervals and reads no
// clock, so that the time for which a scheduler has suspended the agent counts as only one.
func (m *Monitor) timeCall(w *watcher, call func()) {
	returned := make(chan struct{})
	slow := time.AfterFunc(QuickInterval, func() {
		for range silenceTimeout - 1 {
			select {
			case <-returned:
				return
			case <-time.After(QuickInterval):
			}
		}
		w.silent.Store(true)
		m.reportNew(w.silence())
	})
	call()
	slow.Stop()
	close(returned)
	w.silent.Store(false)
}

func (m *Monitor) reportNew(findings []health.Finding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	findings = slices.DeleteFunc(findings, func(f health.Finding) bool {
		about := subject{f.Kind, f.Xid, f.GPU, f.Port}
		isIncident := f.Kind == health.Xid || f.Kind == health.MemoryErrors || f.Kind == health.PortWentDown
		if last, known := m.reported[about]; known && (!isIncident || time.Since(last) < RoutineInterval) {
			return true
		}
		m.reported[about] = time.Now()
		return false
	})
	if len(findings) > 0 && !m.finished {
		m.report(findings)
	}
}

func (m *Monitor) allWatchers() []*watcher {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.watchers
}

// NoteFailure has everything read that could explain a rank's failure.
func (m *Monitor) NoteFailure() {
	for _, w := range m.allWatchers() {
		select {
		case w.failures <- struct{}{}:
		default: // a look is due already
		}
	}
}

// Finish takes a last look once the attempt's processes are gone, and a full one if it has failed. It waits for that
// until a limit, or until hurried is closed. Nothing is reported after it has returned.
func (m *Monitor) Finish(failed bool, hurried <-chan struct{}) {
	d, limit := quick, lastQuickTimeout
	if failed {
		d, limit = full, lastLookTimeout
	}
	watchers, overdue := m.allWatchers(), make(chan struct{})
	defer time.AfterFunc(limit, func() { close(overdue) }).Stop()
	for _, w := range watchers {
		w.last <- d
	}
	for _, w := range watchers {
		if w.silent.Load() || !failed && !w.begun.Load() {
			continue
		}
		select {
		case <-w.done:
		case <-hurried:
		case <-overdue:
			if failed && !isClosed(w.done) {
				m.reportNew(w.silence())
			}
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.finished = true
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

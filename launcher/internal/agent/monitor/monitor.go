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
	// quickInterval spaces the looks at the queue of Xids, of which there is one for all cards. Waking the process for
	// a look costs more than the driver's 0.1 ms.
	quickInterval = 2 * time.Second
	// routineInterval spaces the looks at what is cheap to poll.
	routineInterval = time.Minute

	// silenceTimeout is how long a look may take while ranks run. It is reported after about twice that at the latest.
	silenceTimeout = 20 * time.Second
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
	report   func([]health.Finding)
	finished chan struct{} // closed with mu held

	mu       sync.Mutex
	watchers []*watcher
	gpus     []int // the positions of those that are watched
	reported map[subject]time.Time
	unusable map[int]bool // the positions of the GPUs that a finding has made so
}

// A subject is what a finding is about. A state is reported once in an attempt. An incident is reported each time, but
// at most once in a routineInterval.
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
	steps    atomic.Int64  // counts the starts and ends of calls, and so is odd during one
	silentAt atomic.Int64  // steps, when a call was last reported as taking too long
	done     chan struct{} // closed after the last look
}

// New returns a Monitor that watches nothing yet. It calls report, which must not block, with findings that are new.
func New(report func([]health.Finding)) *Monitor {
	return &Monitor{report: report, finished: make(chan struct{}), reported: map[subject]time.Time{}, unusable: map[int]bool{}}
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
		m.watch(newCards(added), time.Tick(quickInterval))
	}
}

// WatchPorts adds the host's active InfiniBand and RoCE ports.
func (m *Monitor) WatchPorts() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.watch(new(ports), nil)
}

// watch starts a watcher, which takes a quick look at each of quickTicks. The caller holds m.mu.
func (m *Monitor) watch(s source, quickTicks <-chan time.Time) {
	w := &watcher{source: s, failures: make(chan struct{}, 1), last: make(chan depth, 1), done: make(chan struct{})}
	m.watchers = append(m.watchers, w)
	go m.run(w, quickTicks)
	go m.reportSilences(w)
}

func (m *Monitor) run(w *watcher, quickTicks <-chan time.Time) {
	w.call(w.begin)
	defer w.end()
	defer close(w.done)
	w.begun.Store(true)
	look := func(d depth) { w.call(func() { m.reportNew(w.look(d)) }) }
	routineTicks := time.Tick(routineInterval)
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

func (w *watcher) call(do func()) {
	w.steps.Add(1)
	defer w.steps.Add(1)
	do()
}

// isSilent reports whether the call that is under way has been reported as taking too long.
func (w *watcher) isSilent() bool {
	return w.silentAt.Load() == w.steps.Load() && w.silentAt.Load() > 0
}

// reportSilences reports a call that is under way at two checks in a row, and still at a third soon after. That one is
// for an agent that a scheduler has suspended in the middle of a call.
func (m *Monitor) reportSilences(w *watcher) {
	staysAt := func(steps int64, wait time.Duration) bool {
		select {
		case <-time.After(wait):
		case <-m.finished:
		}
		return w.steps.Load() == steps
	}
	for !isClosed(m.finished) {
		steps := w.steps.Load()
		if staysAt(steps, silenceTimeout) && steps%2 == 1 && staysAt(steps, quickInterval) {
			w.silentAt.Store(steps)
			m.reportNew(w.silence())
		}
	}
}

func (m *Monitor) reportNew(findings []health.Finding) {
	m.mu.Lock()
	defer m.mu.Unlock()
	findings = slices.DeleteFunc(findings, func(f health.Finding) bool {
		about := subject{f.Kind, f.Xid, f.GPU, f.Port}
		isIncident := f.Kind == health.Xid || f.Kind == health.MemoryErrors || f.Kind == health.PortWentDown
		if last, known := m.reported[about]; known && (!isIncident || time.Since(last) < routineInterval) {
			return true
		}
		m.reported[about] = time.Now()
		return false
	})
	for i, f := range findings {
		// These follow the Xid that has made a card unusable, and tell the user nothing more.
		isEcho := f.Kind == health.NeedsReset || f.Kind == health.Lost || f.Kind == health.MemoryErrors
		findings[i].Minor = f.Minor || isEcho && m.unusable[f.GPU]
		m.unusable[f.GPU] = m.unusable[f.GPU] || f.Unusable()
	}
	if len(findings) > 0 && !isClosed(m.finished) {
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
		if w.isSilent() || !failed && !w.begun.Load() {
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
	close(m.finished)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

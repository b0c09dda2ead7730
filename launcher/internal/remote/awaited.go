package remote

import (
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
)

const (
	firstNotice  = 2 * time.Second // with no host arriving
	noticePeriod = 10 * time.Second
)

// awaited tracks the hosts that have not been reached, and names them when the launch stalls.
type awaited struct {
	events event.Sink
	limit  time.Duration

	mu      sync.Mutex
	waits   map[*wait]bool
	arrival time.Time       // when a host was last reached
	timer   *jobclock.Timer // nil while none is awaited
}

type wait struct {
	name  string
	cause error // of its latest failure, if any
}

func (a *awaited) add(name string) *wait {
	a.mu.Lock()
	defer a.mu.Unlock()
	w := &wait{name: name}
	a.waits[w] = true
	if a.timer == nil {
		a.timer = jobclock.AfterFunc(firstNotice, a.report)
	}
	return w
}

func (a *awaited) explain(w *wait, cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	w.cause = cause
}

func (a *awaited) remove(w *wait, arrived bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.waits, w)
	if arrived {
		a.arrival = jobclock.Now()
		a.timer.Reset(firstNotice)
	}
	if len(a.waits) == 0 {
		a.timer.Stop()
		a.timer = nil
	}
}

func (a *awaited) lastArrival() time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.arrival
}

func (a *awaited) report() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer == nil {
		return
	}
	a.timer.Reset(noticePeriod)
	byCause := map[string][]string{}
	for w := range a.waits {
		cause := "no answer yet"
		if w.cause != nil {
			cause = causeOf(w.cause)
		}
		byCause[cause] = append(byCause[cause], w.name)
	}
	a.events.Emit(event.LoginsPending{Timeout: a.limit, ByCause: byCause})
}

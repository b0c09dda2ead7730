package remote

import (
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
)

const (
	firstNotice  = 2 * time.Second // counted from when a host was last reached
	noticePeriod = 10 * time.Second
)

// pendingHosts tracks the hosts that have not been reached, and names them when the launch stalls.
type pendingHosts struct {
	events event.Sink
	limit  time.Duration

	mu      sync.Mutex
	hosts   map[*pendingHost]bool
	arrival time.Time       // when a host was last reached
	timer   *jobclock.Timer // nil while no host is pending
}

type pendingHost struct {
	name  string
	cause error // of its latest failure, if any
}

func (p *pendingHosts) add(name string) *pendingHost {
	p.mu.Lock()
	defer p.mu.Unlock()
	host := &pendingHost{name: name}
	p.hosts[host] = true
	if p.timer == nil {
		p.timer = jobclock.AfterFunc(firstNotice, p.report)
	}
	return host
}

func (p *pendingHosts) explain(host *pendingHost, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	host.cause = cause
}

func (p *pendingHosts) remove(host *pendingHost, arrived bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.hosts, host)
	if arrived {
		p.arrival = jobclock.Now()
		p.timer.Reset(firstNotice)
	}
	if len(p.hosts) == 0 {
		p.timer.Stop()
		p.timer = nil
	}
}

func (p *pendingHosts) lastArrival() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.arrival
}

func (p *pendingHosts) report() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer == nil {
		return
	}
	p.timer.Reset(noticePeriod)
	byCause := map[string][]string{}
	for host := range p.hosts {
		cause := "no answer yet"
		if host.cause != nil {
			cause = causeOf(host.cause)
		}
		byCause[cause] = append(byCause[cause], host.name)
	}
	p.events.Emit(event.LoginsPending{Timeout: p.limit, ByCause: byCause})
}

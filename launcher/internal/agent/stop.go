package agent

import (
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A stopRequest sums up the Stop messages that an attempt has got. Each can only make the ending harsher.
type stopRequest struct {
	first     wire.Stop     // set before requested is closed
	requested chan struct{} // closed by the first Stop
	broken    chan struct{} // closed by a Stop without AllRanksAlive
	hurried   chan struct{} // closed by a Stop with Now, or by hurry
	hurry     func()
	mayLeave  atomic.Bool // a Stop has said Leave

	killBlocked atomic.Bool // a Stop has said KillBlocked, and that is still to be done
}

func newStopRequest() *stopRequest {
	s := &stopRequest{requested: make(chan struct{}), broken: make(chan struct{}), hurried: make(chan struct{})}
	s.hurry = sync.OnceFunc(func() { close(s.hurried) })
	return s
}

// add takes a Stop. The caller holds the attempt's lock.
func (s *stopRequest) add(stop wire.Stop) {
	if stop.Now {
		s.hurry()
	}
	if !isClosed(s.requested) {
		s.first = stop
		close(s.requested)
	}
	if stop.KillBlocked {
		s.killBlocked.Store(true)
	}
	if stop.Leave {
		s.mayLeave.Store(true)
	}
	if !stop.AllRanksAlive && !s.isBroken() {
		close(s.broken)
	}
}

// isBroken reports whether some rank of the job is missing, so that no collective can finish.
func (s *stopRequest) isBroken() bool { return isClosed(s.broken) }

// A preemption records that Slurm has asked the ranks to end. They may go on running, and gorun does not ask them again.
type preemption struct {
	mu           sync.Mutex
	at           time.Time // zero unless there has been one
	signalledAll bool      // Slurm signalled every process itself
	asked        recipients
	isClosed     bool // the ending has taken over, and the fields above do not change any more
}

// recipients holds the processes of each rank that have been asked to end.
type recipients map[*rank][]proctree.Process

// begin records Slurm's signal, and passes it to the ranks unless Slurm has signalled them all itself.
func (p *preemption) begin(ranks []*rank, number syscall.Signal, signalledAll bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isClosed {
		return
	}
	p.at, p.signalledAll = jobclock.Now(), signalledAll
	if !signalledAll {
		p.asked = findRecipients(ranks, proctree.Scan(), number)
		p.asked.signal(number)
	}
}

func (p *preemption) isRecent() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return jobclock.Since(p.at) < wire.PreemptionGrace
}

func (p *preemption) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isClosed = true
}

// findRecipients returns each rank's program, and not its wrappers or workers.
func findRecipients(ranks []*rank, tree proctree.Tree, number syscall.Signal) recipients {
	asked := recipients{}
	for _, r := range ranks {
		asked[r] = nil
		if first, ok := r.first(); ok {
			asked[r] = tree.StopRecipients(first, number)
		}
	}
	return asked
}

func (asked recipients) signal(number syscall.Signal) {
	for _, programs := range asked {
		proctree.SignalEach(programs, number)
	}
}

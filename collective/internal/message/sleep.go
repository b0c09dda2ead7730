package message

import (
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// firstTick is how soon a request that nobody waits for is moved along. The interval grows while nothing moves.
const firstTick = time.Millisecond

// A sleeper parks waiting goroutines until a peer, the network or the time has news. The engine's lock guards it.
type sleeper struct {
	cond    sync.Cond
	poller  *poller
	segment *shm.Segment
	network transport.Network // nil in a job of one host

	armed    int    // waits that are about to sleep, or do
	count    int    // those that do
	looked   int    // those that have looked in vain since they were last woken
	rouses   uint64 // counts wake-ups
	ticking  bool
	interval time.Duration
}

// arm asks to be roused by whatever happens from now on. The caller must look once more before it dozes.
func (s *sleeper) arm() {
	s.armed++
	s.segment.SetAsleep(true)
	if s.network != nil {
		s.poller.watchNetwork(s.network.Watch())
	}
}

func (s *sleeper) disarm() {
	if s.armed--; s.armed == 0 {
		s.segment.SetAsleep(false)
	}
}

func (s *sleeper) doze(most time.Duration) {
	s.tickWithin(most)
	s.count++
	s.looked++
	s.cond.Wait()
	s.count--
}

// rouse makes every wait look again, even one that is only about to sleep.
func (s *sleeper) rouse() {
	s.rouses++
	s.wake()
}

func (s *sleeper) wake() {
	s.looked = 0
	s.cond.Broadcast()
}

func (s *sleeper) tickWithin(interval time.Duration) {
	if !s.ticking || interval < s.interval {
		s.ticking, s.interval = true, interval
		s.poller.setAlarm(interval)
	}
}

func (e *Engine) startSleeper() (err error) {
	watched := -1
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.network != nil {
		watched = e.network.Watch()
	}
	e.sleep.segment, e.sleep.network = e.segment, e.network
	e.sleep.poller, err = newPoller(e.segment.Doorbell(), watched, e.heard)
	return err
}

func (e *Engine) heard(from signal) {
	switch from {
	case fromAlarm:
		e.tick()
	case fromDoorbell:
		e.segment.DrainDoorbell()
		e.Rouse()
	default:
		e.Rouse()
	}
}

// Rouse makes every sleeping wait look again.
func (e *Engine) Rouse() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.sleep.rouse()
}

// Announce tells waits that something has finished which is not a Request of the engine's.
func (e *Engine) Announce() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.moved()
}

// Unattended counts a request that the program has walked away from (1), or has seen finish (-1).
// While there are any, the alarm keeps them moving.
func (e *Engine) Unattended(delta int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.unattended += delta; delta > 0 {
		e.sleep.tickWithin(firstTick)
	}
}

func (e *Engine) tick() {
	e.mu.Lock()
	defer e.mu.Unlock()
	s := &e.sleep
	e.lookAtRank()
	s.ticking = false
	s.rouse()
	if e.unattended == 0 || e.unfinished.Load() == 0 || e.failed() {
		return
	}
	before := e.moves
	e.progress()
	if e.moves != before {
		s.tickWithin(firstTick / 8)
	} else {
		s.tickWithin(min(2*s.interval, e.config.CheckInterval/4))
	}
}

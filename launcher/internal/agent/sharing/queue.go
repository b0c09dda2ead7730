package sharing

import (
	"context"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/claims"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// renewalPeriod is the longest that a Wait goes unanswered. The launcher then asks again, which renews the job's place.
const renewalPeriod = time.Second

// placeState is what has happened to a waiting job since the launcher last asked.
type placeState struct {
	mu        sync.Mutex
	changed   chan struct{} // closed if there is reason to ask for Usage again; nil before the first Usage
	isOpen    bool          // changed exists and has not been closed
	suspended bool
	lost      bool // as wire.Usage.LostPlace
}

func (p *placeState) markChanged() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isOpen {
		close(p.changed)
	}
	p.isOpen = false
}

// clearChanged also reports whether the job has lost its place.
func (p *placeState) clearChanged() (lost bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.isOpen {
		p.changed, p.isOpen = make(chan struct{}), true
	}
	return p.lost
}

// Wait takes or renews the job's place in the queue. The function that it returns waits for the answer.
func (s *Share) Wait(want wire.Wait) func(context.Context) wire.WaitResult {
	p := &s.place
	p.mu.Lock()
	p.lost = p.lost || p.suspended
	lost, changed := p.lost, p.changed
	p.mu.Unlock()
	if holder := s.holder.Load(); holder != nil && !lost && want.Count > 0 {
		machine, _ := s.gpus()
		need := claims.Need{Ticket: want.Ticket, Count: want.Count, Total: want.Total}
		for _, name := range namesAt(machine, want.GPUs) {
			need.GPUs = append(need.GPUs, claims.KeyOf(name))
		}
		isNew, _ := holder.Wait(need) // a claim will meet the same error, and report it
		if isNew {
			p.markChanged() // nobody notified the job of what was released since its last Usage
		}
	}
	return func(ctx context.Context) wire.WaitResult {
		select {
		case <-changed:
			return wire.WaitResult{Changed: true}
		case <-time.After(renewalPeriod):
		case <-ctx.Done():
		}
		return wire.WaitResult{}
	}
}

// LeaveQueue gives up the job's place, and tells the waiters that are next in line. The job may then wait anew.
func (s *Share) LeaveQueue() {
	s.leave()
	s.place.mu.Lock()
	defer s.place.mu.Unlock()
	s.place.lost = false
}

func (s *Share) leave() (hadPlace bool) {
	holder := s.holder.Load()
	if holder == nil || !holder.Leave() {
		return false
	}
	s.notifyNextInLine()
	return true
}

// Suspend gives up the job's place, since a suspended job could not use the GPUs that it reserves.
func (s *Share) Suspend() {
	hadPlace := s.leave()
	s.place.mu.Lock()
	defer s.place.mu.Unlock()
	s.place.suspended, s.place.lost = true, s.place.lost || hadPlace
}

// Resume ends a suspension.
func (s *Share) Resume() {
	s.place.mu.Lock()
	s.place.suspended = false
	s.place.mu.Unlock()
	s.place.markChanged()
}

func (s *Share) notifyNextInLine() {
	others, _ := s.holder.Load().Others() // if this fails, the waiters find out when they next poll
	machine, held := s.gpus()
	for _, waiter := range others.NextInLine(namesOf(machine), held) {
		waiter.Notify()
	}
}

package wait

import "sync"

// Sleepers are the goroutines of a rank that sleep in a wait, and the count of progress that wakes them.
// The message engine's lock guards it.
type Sleepers struct {
	// Moves counts the engine's progress of any kind. A wait that sees it change starts to spin or yield again.
	Moves uint64

	cond    sync.Cond
	asleep  int    // waits that are asleep
	checked int    // waits that have checked their condition and gone back to sleep since the last broadcast
	wakeups uint64 // counts the calls of WakeAll
	stopped bool
}

// Moved records progress, and wakes the waits that are asleep.
func (s *Sleepers) Moved() {
	s.Moves++
	if s.asleep > 0 {
		s.broadcast()
	}
}

// Stop wakes all waits and lets none sleep again. The engine calls it when it fails.
func (s *Sleepers) Stop() {
	s.stopped = true
	s.broadcast()
}

// WakeAll makes every wait check its condition again, even one that is only about to sleep.
func (s *Sleepers) WakeAll() {
	s.wakeups++
	s.broadcast()
}

func (s *Sleepers) broadcast() {
	s.checked = 0
	s.cond.Broadcast()
}

func (s *Sleepers) sleep() {
	s.asleep++
	s.checked++
	s.cond.Wait()
	s.asleep--
}

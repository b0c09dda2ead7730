package supervisor

import (
	"slices"
	"syscall"
	"time"
)

// warningSpread is how long Slurm's signal to a job may take to reach all of its hosts.
const warningSpread = 2 * time.Second

// warnings follows Slurm's signals across attempts.
type warnings struct {
	hosts   []int        // of the latest attempt's plan, spares included
	warned  map[int]bool // in the latest round
	settled time.Time    // when that round is over; no attempt starts before
}

// warn ends a job that Slurm signals while no rank is there to take it. With spares it outlives a signal to only some nodes.
func (s *Supervisor) warn(host int, signal syscall.Signal) {
	w := &s.warnings
	if !s.now.Before(w.settled) {
		w.warned, w.settled = map[int]bool{}, s.now.Add(warningSpread)
	}
	w.warned[host] = true
	unwarned := func(number int) bool {
		_, lost := s.lost[number]
		return !lost && !w.warned[number]
	}
	if s.attempt != nil || s.config.Spares && slices.ContainsFunc(w.hosts, unwarned) {
		return
	}
	s.interrupt(Interrupt{Failure: preemption(signal, "")})
	if !s.finished {
		s.do(CancelPrepare{Failure: *s.ending})
	}
}

// Package stall detects ranks that are alive but make no progress. It works on plain data, with no I/O and no clock: the
// supervisor polls the hosts, passes their answers in, and acts on what comes back.
//
// Silence (silence.go) works for any program, from its output and its Python stacks. Library (library.go) works for
// programs that use gorun's Go library, from the status pages on which their ranks say what they are waiting for.
package stall

import (
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stackmerge"
)

const (
	// The hosts are polled pollsPerLimit times within the shorter limit, but no more often than every minPollInterval.
	pollsPerLimit   = 10
	minPollInterval = 50 * time.Millisecond
)

// Silence measures how long no rank has written output, and how long the ranks' Python stacks have stood still. It counts
// the polls that a host has answered and not the time on a clock, so that the time for which a job was suspended does not
// count.
type Silence struct {
	HangTimeout, StallWarning time.Duration // the limits; 0 means none

	length   time.Duration // of the silence so far
	answered bool          // some host has answered since the last poll

	// Stalls are timed apart from the silence, because another thread of a stalled rank may still write output.
	now         time.Duration // the time that has been counted since the start
	inspecting  bool          // an inspection of the stacks is under way
	inspectedAt time.Duration
	wroteOutput bool // since the last inspection
	suspected   *suspicion
}

// A suspicion is a time for which the ranks' stacks have looked stalled, and have not moved.
type suspicion struct {
	since       time.Duration
	stacks      *stackmerge.Result // the latest
	wroteOutput bool
	warned      bool
}

// PollInterval returns how often the hosts should be asked whether their ranks wrote output, or 0 if there is no limit.
func (s *Silence) PollInterval() time.Duration {
	limits := slices.DeleteFunc([]time.Duration{s.HangTimeout, s.StallWarning}, func(d time.Duration) bool { return d <= 0 })
	if len(limits) == 0 {
		return 0
	}
	return max(slices.Min(limits)/pollsPerLimit, minPollInterval)
}

// Advance records that a poll interval has passed.
func (s *Silence) Advance() {
	if s.answered {
		s.length += s.PollInterval()
		s.now += s.PollInterval()
	}
	s.answered = false
}

// Observe records a host's answer to a poll.
func (s *Silence) Observe(wroteOutput bool) {
	if wroteOutput {
		s.length, s.wroteOutput = 0, true
	}
	s.answered = true
}

// TimedOut reports whether the silence has outlasted HangTimeout. The answers to a poll describe the time before it, so
// that is only certain one poll later.
func (s *Silence) TimedOut() bool {
	return s.HangTimeout > 0 && s.length >= s.HangTimeout+s.PollInterval()
}

// StartInspection reports whether the ranks' Python stacks should be read now. If so, the caller must pass them to Inspected.
func (s *Silence) StartInspection() bool {
	if s.StallWarning <= 0 || s.inspecting || s.now < s.inspectedAt+s.inspectionInterval() {
		return false
	}
	s.inspecting = true
	return true
}

func (s *Silence) inspectionInterval() time.Duration {
	limit := s.StallWarning
	if s.suspected != nil && !s.suspected.warned {
		return limit / pollsPerLimit
	}
	// An inspection costs each host some CPU time, so they become rarer in a job that is silent by nature.
	return min(max(limit/2, s.length/10), 4*limit)
}

// Inspected takes the ranks' stacks, and reports whether to warn the user. It does so once for each stall, when the stacks
// have not moved for StallWarning.
func (s *Silence) Inspected(stacks *stackmerge.Result) (warn bool) {
	p, wroteOutput := s.suspected, s.wroteOutput
	s.inspecting, s.inspectedAt, s.wroteOutput = false, s.now, false
	switch {
	case !stacks.SeemsStalled() && !stacks.MayHideStall(), p != nil && !stacks.NoProgressSince(*p.stacks, p.wroteOutput || wroteOutput):
		s.suspected = nil
		return false
	case p == nil:
		s.suspected = &suspicion{since: s.now, stacks: stacks}
		return false
	}
	p.stacks, p.wroteOutput = stacks, p.wroteOutput || wroteOutput
	warn = !p.warned && s.now-p.since >= s.StallWarning
	p.warned = p.warned || warn
	return warn
}

// ForgetStall makes the timing of a stall begin again, because the ranks have a good reason to stand still.
func (s *Silence) ForgetStall() { s.suspected = nil }

// Stalled reports whether the latest inspection found the job still in a stall that has lasted for StallWarning.
func (s *Silence) Stalled() bool { return s.suspected != nil && s.suspected.warned }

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

// Silence measures how long no rank has written output. It counts the polls that a host has answered and not the time on
// a clock, so that the time for which a job was suspended does not count.
type Silence struct {
	HangTimeout, StallWarning time.Duration // the limits; 0 means none

	inspecting bool // an inspection of the stacks is under way
	current    silentPeriod
}

// A silentPeriod is the time since a rank last wrote output. Its durations count from its start.
type silentPeriod struct {
	length         time.Duration
	answered       bool // some host has answered since the last poll
	nextInspection time.Duration
	stalledStacks  *stackmerge.Result // the latest stacks, if they looked stalled
	stalledSince   time.Duration      // when the stacks first looked like that
	warned         bool               // the user has been warned of this stall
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
	if s.current.answered {
		s.current.length += s.PollInterval()
	}
	s.current.answered = false
}

// Observe records a host's answer to a poll.
func (s *Silence) Observe(wroteOutput bool) {
	if wroteOutput {
		s.current = silentPeriod{}
	}
	s.current.answered = true
}

// TimedOut reports whether the silence has outlasted HangTimeout. The answers to a poll describe the time before it, so
// that is only certain one poll later.
func (s *Silence) TimedOut() bool {
	return s.HangTimeout > 0 && s.current.length >= s.HangTimeout+s.PollInterval()
}

// StartInspection reports whether the ranks' Python stacks should be read now. If so, the caller must pass them to Inspected.
func (s *Silence) StartInspection() bool {
	if s.StallWarning <= 0 || s.inspecting || s.current.length < max(s.current.nextInspection, s.StallWarning/2) {
		return false
	}
	s.inspecting = true
	return true
}

// Inspected takes the ranks' stacks, and reports whether to warn the user. It does so once for each stall, when the stacks
// have not moved for StallWarning.
func (s *Silence) Inspected(stacks *stackmerge.Result) (warn bool) {
	p, limit := &s.current, s.StallWarning
	s.inspecting = false
	// An inspection costs each host some CPU time, so they become rarer in a job that is silent by nature.
	p.nextInspection = p.length + min(max(limit/2, p.length/10), 4*limit)
	switch {
	case !stacks.SeemsStalled() || p.stalledStacks != nil && !stacks.NoProgressSince(*p.stalledStacks):
		p.stalledStacks, p.warned = nil, false
		return false
	case p.stalledStacks == nil:
		p.stalledSince = p.length
	}
	p.stalledStacks = stacks
	if p.warned {
		return false
	}
	if p.length-p.stalledSince < limit {
		p.nextInspection = p.length + limit/pollsPerLimit // inspect often while a stall is suspected
		return false
	}
	p.warned = true
	return true
}

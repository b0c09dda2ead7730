package supervisor

import (
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// An attempt that fails within quickFailure is likely to do so again. The second such failure in a row is followed by
	// a pause of firstPause, which doubles with each further one, up to longestPause.
	quickFailure = 10 * time.Second
	firstPause   = 250 * time.Millisecond
	longestPause = 30 * time.Second
	// lostRanksMargin allows for an agent that is slow to notice that it is cut off, and for killed processes to end.
	lostRanksMargin = time.Second
)

// restarts holds what the next attempt needs to know about the earlier ones.
type restarts struct {
	quickFailures int       // in a row
	due           time.Time // when the next attempt may begin; zero unless the job is waiting for that
}

// restart asks for another attempt, once the pause is over and no rank of this one can still be running.
// It ends the job instead if the same error has come too often.
func (s *Supervisor) restart(a *attempt, outcome event.Attempt) {
	if limit := s.config.MaxRepeats; limit > 0 && outcome.Failure.Repeats >= limit {
		outcome.Failure.LastRepeat = true
		s.finish(outcome.Failure)
		return
	}
	restarting := event.Restarting{Failure: outcome.Failure, Restart: len(s.result.Attempts), Of: s.config.MaxRestarts}
	restarting.Wait = s.restarts.nextPause(s.config, outcome)
	for _, h := range a.hosts.all {
		if wait := h.safeAt.Sub(s.now); wait > 0 {
			restarting.CutOff, restarting.Wait = append(restarting.CutOff, h.Label), max(restarting.Wait, wait)
		}
	}
	s.emit(restarting)
	if restarting.Wait == 0 {
		s.prepare()
		return
	}
	s.restarts.due = s.now.Add(restarting.Wait)
	s.after(restarting.Wait, s.prepare)
}

func (s *Supervisor) prepare() {
	s.restarts.due = time.Time{}
	s.do(Prepare{Attempt: len(s.result.Attempts), Suspects: s.history.Suspects()})
}

// nextPause counts a failed attempt, and returns how long to wait before the next.
func (r *restarts) nextPause(config Config, outcome event.Attempt) time.Duration {
	if config.RestartDelay != 0 {
		return max(config.RestartDelay, 0)
	}
	if outcome.Ended.Sub(outcome.Began) >= quickFailure || outcome.Failure.Cause == event.HostLost {
		r.quickFailures = 0
		return 0
	}
	r.quickFailures++
	if r.quickFailures == 1 {
		return 0
	}
	return min(firstPause<<min(r.quickFailures-2, 16), longestPause)
}

// LostRanksLifetime returns how long a host may still run ranks after gorun has lost it. Its agent may have received
// heartbeats until that moment. It then needs a whole heartbeat timeout and one more heartbeat to notice, and gives its
// ranks their grace.
func (c Config) LostRanksLifetime() time.Duration {
	return c.HeartbeatTimeout + c.HeartbeatTimeout/10 + c.Grace + lostRanksMargin
}

// cannotRestart returns the failure of a job whose next attempt was refused. It keeps the status of the last attempt's
// failure, unless a host is to blame for the refusal.
func cannotRestart(last *event.Failure, why event.Failure) *event.Failure {
	if why.Cause != event.NotStarted {
		return &why
	}
	if why.Status == wire.StatusHost {
		why.Cause, why.Fault, last = event.HostLost, event.FaultHost, &why
	}
	return &event.Failure{
		Cause:   last.Cause,
		Status:  last.Status,
		Rank:    last.Rank,
		Host:    last.Host,
		Verdict: event.Verdict{Fault: last.Fault},
		Err:     fmt.Errorf("cannot start the job again: %w", why.Err),
	}
}

package supervisor

import (
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// An attempt that fails within shortLife is likely to do so again. The second of these in a row is followed
	// by a pause of firstPause, which doubles up to longestPause.
	shortLife    = 10 * time.Second
	firstPause   = 250 * time.Millisecond
	longestPause = 30 * time.Second
	// fenceMargin allows for an agent that is slow to notice, and for killed processes to go.
	fenceMargin = time.Second
)

// restarts is what earlier attempts mean for the next.
type restarts struct {
	shortLives int         // in a row
	blamed     []*Hardware // for each attempt
	due        time.Time   // of the next Prepare, while the job waits for it
}

// restart asks for another attempt, once that is safe and the pause is over.
func (s *Supervisor) restart(t *attempt, outcome event.Attempt) {
	restarting := event.Restarting{Failure: outcome.Failure, Restart: len(s.result.Attempts), Of: s.config.MaxRestarts, Wait: s.pause(outcome)}
	for _, h := range t.hosts {
		if wait := h.fencedAt.Sub(s.now); wait > 0 {
			restarting.CutOff, restarting.Wait = append(restarting.CutOff, h.label), max(restarting.Wait, wait)
		}
	}
	s.restarts.blamed = append(s.restarts.blamed, t.firstFailure().hardware())
	s.tell(restarting)
	if restarting.Wait == 0 {
		s.prepare()
		return
	}
	s.restarts.due = s.now.Add(restarting.Wait)
	s.after(restarting.Wait, s.prepare)
}

func (s *Supervisor) prepare() {
	s.restarts.due = time.Time{}
	s.do(Prepare{Attempt: len(s.result.Attempts), Blamed: s.restarts.blamed})
}

func (s *Supervisor) pause(outcome event.Attempt) time.Duration {
	if s.config.RestartDelay != 0 {
		return max(s.config.RestartDelay, 0)
	}
	if outcome.Ended.Sub(outcome.Began) >= shortLife || outcome.Failure.Cause == event.HostLost {
		s.restarts.shortLives = 0
		return 0
	}
	s.restarts.shortLives++
	if s.restarts.shortLives == 1 {
		return 0
	}
	return min(firstPause<<min(s.restarts.shortLives-2, 16), longestPause)
}

// hardware returns what the blamed rank ran on, or nil if no rank is blamed.
func (f failure) hardware() *Hardware {
	if f.step == nil {
		return nil
	}
	return &Hardware{Host: f.step.hostOf(f.Rank).number, GPUs: f.step.plan.Ranks[f.Rank].GPUs}
}

// fence returns how long after its loss a host may still run ranks. The agent may have heard from gorun until that
// moment, so it can take a whole heartbeat timeout and one more beat to notice, and then gives its ranks their grace.
func (c Config) fence() time.Duration {
	return c.HeartbeatTimeout + c.HeartbeatTimeout/10 + c.Grace + fenceMargin
}

// cannotRestart is the end of a job whose next attempt was refused. Unless a host is to blame for that, its status
// is that of the failure that led there.
func cannotRestart(last *event.Failure, why event.Failure) *event.Failure {
	if why.Cause != event.NotStarted {
		return &why
	}
	if why.Status == wire.StatusHost {
		why.Cause, last = event.HostLost, &why
	}
	return &event.Failure{
		Cause:  last.Cause,
		Status: last.Status,
		Rank:   last.Rank,
		Host:   last.Host,
		Err:    fmt.Errorf("cannot start the job again: %w", why.Err),
	}
}

package supervisor

import (
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// OutputTimeout is how long an interrupted job waits for a slow reader of its output.
	OutputTimeout = time.Second
	// slowStop is how long a job may take to end before gorun says what it is waiting for.
	slowStop = time.Second
	// killTimeout is how long hosts get to confirm a kill without grace.
	killTimeout = 3 * time.Second
)

// A stopper tells the agents how to end an attempt's processes, and gives up on hosts that do not confirm it in time.
type stopper struct {
	job     *Supervisor
	attempt *attempt

	started           bool           // a Stop has been sent
	agentHasStopped   bool           // the only agent has ended the attempt without a Stop
	allRanksAlive     bool           // the last Stop let the ranks go on calling collectives
	collectivesBroken bool           // a Go program has ended without Close
	signal            syscall.Signal // the one that an Interrupt asked for
	abandoning        bool           // a timer is set, after which no host is waited for
	stoppedRanks      []wire.StoppedRank

	ranToEnd  bool // the ranks all exited by themselves and no restart follows, so --leftovers applies
	tolerated int  // how many failures they outlived, under --keep-going
}

// stop asks every host to end its processes, with grace. Only the first call counts. reason is empty if the ranks
// have all exited by themselves.
func (s *stopper) stop(reason string) {
	if s.started {
		return
	}
	s.started = true
	s.job.after(slowStop, s.explainSlowStop)
	stop := wire.Stop{Signal: s.signal, Reason: reason, Preempted: s.job.preemption.inGrace()}
	failures := s.attempt.failures.Failures
	s.tolerated = len(failures)
	s.ranToEnd = len(failures) == 0 || reason == "" && !stop.Preempted && !s.job.mayRestart()
	if s.ranToEnd {
		stop.Leftovers = s.job.config.Leftovers
		stop.AllRanksAlive = stop.Leftovers.LetsThemRun()
	} else {
		last := failures[len(failures)-1]
		// A rank that failed after Slurm's signal may be only a wrapper, whose program is still saving its state.
		noRankMissing := last.Independent || stop.Preempted && last.Cause != event.HostLost
		stop.AllRanksAlive = noRankMissing && !s.collectivesBroken
		stop.AwaitClosed = last.Collective
	}
	// At --hang-timeout no rank has died, so a wait may still end.
	if !s.ranToEnd && !stop.AllRanksAlive && failures[0].Cause != event.Hang {
		s.watchForBlockedRanks(signalDelay)
	}
	s.allRanksAlive = stop.AllRanksAlive
	if !s.agentHasStopped {
		s.broadcast(stop)
	}
}

// isEndingForFailure reports whether the attempt has a failure, other than those that its ranks ran to their end in spite of.
func (s *stopper) isEndingForFailure() bool {
	if s.ranToEnd {
		return len(s.attempt.failures.Failures) > s.tolerated
	}
	return !s.attempt.failures.Empty()
}

// ranksAreSaving reports whether the ranks have been asked to end, and may still use their communicators.
func (s *stopper) ranksAreSaving() bool {
	return s.allRanksAlive && s.isEndingForFailure() && !s.attempt.hosts.allReached(processesGone)
}

// abortCollectives follows a Stop that said AllRanksAlive with one that does not, so that no rank waits for another.
func (s *stopper) abortCollectives(reason string) {
	if s.allRanksAlive {
		s.allRanksAlive = false
		s.broadcast(wire.Stop{Reason: reason})
	}
}

// kill ends the processes without grace.
func (s *stopper) kill() {
	s.stop("gorun was interrupted")
	s.broadcast(wire.Stop{Now: true})
	s.abandonAfter(killTimeout)
}

func (s *stopper) broadcast(stop wire.Stop) {
	for _, h := range s.attempt.hosts.all {
		s.job.do(Send{Host: h.Number, Message: stop})
	}
}

// afterInput takes the steps that depend on the state of all hosts, which any input may have changed.
func (s *stopper) afterInput() {
	a := s.attempt
	if s.allRanksAlive && !s.isEndingForFailure() && a.leftovers.canBeLeft() {
		a.leftovers.reportAction(wire.LeaveLeftovers)
		s.broadcast(wire.Stop{AllRanksAlive: true, Leave: true})
	}
	if a.interrupted && a.hosts.allReached(processesGone) && !s.abandoning {
		s.abandonAfter(OutputTimeout)
	}
}

func (s *stopper) explainSlowStop() {
	a := s.attempt
	a.leftovers.report()
	slow := event.SlowEnding{Silent: a.hosts.behind(stopping), Grace: s.grace()}
	switch {
	case s.isEndingForFailure():
		slow.Busy = a.hosts.behind(processesGone)
	case !s.job.config.Leftovers.LetsThemRun():
		// The ranks have exited, so only a host that has answered is known to have processes.
		slow.Busy = a.hosts.labels(func(h *host) bool { return h.phase == stopping })
	}
	if slow.Silent == nil && slow.Busy == nil {
		return
	}
	if !a.failures.Empty() {
		slow.Failure = new(a.failures.RootCause().Failure)
	}
	s.job.emit(slow)
}

func (s *stopper) abandonAfter(timeout time.Duration) {
	s.abandoning = true
	s.job.after(timeout, func() { s.abandonHostsBehind(done) })
}

// abandonHostsBehind stops waiting for the hosts that have not reached a phase.
func (s *stopper) abandonHostsBehind(p phase) {
	hosts := &s.attempt.hosts
	if silent := hosts.behind(min(p, processesGone)); silent != nil {
		s.job.emit(event.Abandoned{Hosts: silent})
	}
	for _, h := range hosts.all {
		if h.phase < p {
			h.lost = h.lost || h.phase < processesGone
			hosts.advance(h, done)
		}
	}
}

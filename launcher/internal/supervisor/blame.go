package supervisor

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A failure is one thing that went wrong. The earliest is reported as the cause of the rest.
type failure struct {
	event.Failure
	step  *step // of the rank, if there is one
	where *host // the host that reported it or was lost, or nil
	at    time.Time
	final bool // another attempt would be pointless
	own   bool // it is a signal or the like, which no host can have caused
	// ofPeers says that Go ranks could not go on together, which one that called Close early may yet explain.
	ofPeers    bool
	complaint  wire.PeerError
	unfinished bool          // the rank left without saying goodbye to its peers
	closed     time.Duration // how long before it failed the rank called Close
	victim     *member       // the rank that failed, or -1, if the blame has moved to one that held it up
}

func (t *attempt) failure(cause event.Cause, status int, err error) failure {
	return failure{Failure: event.Failure{Cause: cause, Status: status, Rank: -1, Err: err}, at: t.job.now, ofPeers: cause == event.Hang}
}

func (t *attempt) hostFailure(h *host, reason string) failure {
	f := t.failure(event.HostLost, wire.StatusHost, fmt.Errorf("host %s was lost: %s", h.label, reason))
	f.Host, f.where, f.final = h.name, h, !t.job.config.Spares
	return f
}

// rankFailure blames a rank. what continues its name.
func (s *step) rankFailure(rank int, cause event.Cause, status int, what string) failure {
	f := s.attempt.failure(cause, status, fmt.Errorf("%v %s", s.rank(rank), what))
	f.step, f.Rank, f.Host = s, rank, s.hostOf(rank).name
	return f
}

func (s *step) exitFailure(exit wire.Exit) failure {
	cause, status, what := event.Exit, wire.ShellStatus(exit.Status), wire.DescribeExit(exit.Status)
	if exit.Status.Signaled() {
		cause = event.Signal
	}
	switch {
	case status == 0:
		status = wire.StatusFailed
		what += " without calling " + exit.Unfinished + ", so other ranks could wait for it for ever; call that before exiting"
	case exit.OutOfMemory:
		what += ", probably by the kernel's out-of-memory killer; use less memory, or fewer ranks on a host"
	}
	f := s.rankFailure(exit.Rank, cause, status, what)
	f.where, f.ErrorOutput, f.closed = s.hostOf(exit.Rank), exit.ErrorOutput, exit.Closed
	f.complaint, f.unfinished = exit.PeerError, exit.Unfinished != ""
	return f
}

func (s *step) abortFailure(h *host, abort wire.Abort) failure {
	cause := event.Exit
	if abort.Final {
		cause = event.NotStarted
	}
	f := s.attempt.failure(cause, abort.Status, fmt.Errorf("%s: %s", h.label, abort.Text))
	if abort.Rank >= 0 {
		f = s.rankFailure(abort.Rank, cause, abort.Status, abort.Text)
	}
	f.Host, f.where, f.ErrorOutput, f.final = h.name, h, abort.ErrorOutput, abort.Final || abort.Status == 0
	f.ofPeers = abort.Status == wire.StatusFailed && !abort.Final && !abort.Alone
	return f
}

// blames reports whether the host itself has been reported as failed.
func (t *attempt) blames(h *host) bool {
	return slices.ContainsFunc(t.failures, func(f failure) bool { return f.where == h && f.Cause == event.HostLost })
}

// backdate corrects when a host's first failure happened, in case the news of it was held up on the way.
func (t *attempt) backdate(h *host, age time.Duration) {
	if i := slices.IndexFunc(t.failures, func(f failure) bool { return f.where == h }); i >= 0 {
		if at := t.job.now.Add(-age); at.Before(t.failures[i].at) {
			t.failures[i].at = at
		}
	}
}

func (t *attempt) firstFailure() failure {
	first := slices.MinFunc(t.failures, func(a, b failure) int { return a.at.Compare(b.at) })
	if t.job.config.KeepGoing { // its ranks fail for reasons of their own
		return first
	}
	if leaver, ok := t.closedFirst(first); ok {
		return leaver
	}
	// A process closes its sockets before it has ended, and releasing a GPU can take seconds. So the
	// ranks that notice a crash may be seen to end first.
	if first.endedBy(syscall.SIGABRT, syscall.SIGPIPE) || first.Rank >= 0 && first.Status == wire.StatusFailed || first.lostMPIPeer() {
		for _, f := range t.failures {
			if f.endedBy(syscall.SIGKILL, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGILL, syscall.SIGFPE) {
				return f
			}
		}
	}
	if first.lostMPIPeer() {
		for _, f := range t.failures {
			if f.unfinished && f.failed() != first.failed() && !f.lostMPIPeer() {
				return f
			}
		}
	}
	return t.inquest.verdict(t, first)
}

// lostMPIPeer knows Open MPI 5's words for a connection that the other end has dropped.
func (f failure) lostMPIPeer() bool {
	return f.PeerError == wire.MPIPeerDisconnected
}

func (f failure) endedBy(signals ...syscall.Signal) bool {
	return f.Rank >= 0 && slices.Contains(signals, syscall.Signal(f.Status-wire.StatusSignaled))
}

// isFinal reports whether another attempt would be pointless.
func (t *attempt) isFinal() bool {
	return slices.ContainsFunc(t.failures, func(f failure) bool { return f.final }) || t.isPreempted() ||
		!t.job.config.Spares && slices.ContainsFunc(t.hosts, func(h *host) bool { return h.lost })
}

func (t *attempt) outcome() event.Attempt {
	outcome := event.Attempt{Began: t.began, Ended: t.job.now}
	for _, s := range t.steps {
		outcome.Size += len(s.exited)
	}
	for _, h := range t.hosts {
		outcome.Hosts = append(outcome.Hosts, h.name)
	}
	if len(t.failures) > 0 {
		outcome.Failure = t.withAftermath(t.afterPreemption(t.firstFailure()))
	}
	return outcome
}

// number returns the rank to blame as users know it, or -1.
func (f failure) number() int {
	if f.step == nil {
		return f.Rank
	}
	return f.step.firstRank + f.Rank
}

// A member is a rank of one step.
type member struct {
	step *step
	rank int
}

// failed returns the rank whose failure this is, which need not be the one to blame.
func (f failure) failed() member {
	if f.victim != nil {
		return *f.victim
	}
	return member{f.step, f.Rank}
}

func (t *attempt) withAftermath(first failure) *event.Failure {
	report := first.Failure
	report.Rank, report.Stopped = first.number(), t.ending.fates
	failed := map[member]bool{first.failed(): true}
	for _, f := range t.failures {
		switch m := f.failed(); {
		case m.rank >= 0 && !failed[m]:
			failed[m] = true
			report.AlsoFailed = append(report.AlsoFailed, f.number())
		case f.Cause == event.HostLost && f.where != first.where && !t.isPreempted():
			report.AlsoLost = append(report.AlsoLost, f.where.label)
		}
	}
	for _, s := range t.steps {
		for rank, exited := range s.exited {
			if !exited && !failed[member{s, rank}] && !s.hostOf(rank).lost {
				report.StoppedCount++
			}
		}
	}
	return &report
}

// Package event holds what a job has to tell, as values. Text for people is one view of them, and JSON another.
package event

import (
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An Event is something that happened to a job.
type Event interface {
	// Text returns whole lines for the user.
	Text() string
}

func note(format string, args ...any) string { return fmt.Sprintf("gorun: "+format+"\n", args...) }

// RDMAAdvice says why Go ranks are not using RDMA, and what to do about it.
type RDMAAdvice struct{ Words string }

// Text implements Event.
func (e RDMAAdvice) Text() string { return note("%s", e.Words) }

// RankSuspended says that somebody else has stopped a rank's process.
type RankSuspended struct {
	Rank   Rank
	PID    int
	Signal syscall.Signal
}

// Text implements Event.
func (e RankSuspended) Text() string {
	return note("%v was stopped by %s, and the job waits for it; `kill -CONT %d` there resumes it", e.Rank, unix.SignalName(e.Signal), e.PID)
}

// Stalled says that ranks have waited long, in a way that may yet end.
type Stalled struct {
	For   time.Duration
	Waits string
}

// Text implements Event.
func (e Stalled) Text() string {
	return note("no progress for %v: %s (the job goes on; see `gorun status`)", e.For, e.Waits)
}

// DeadlockWhileEnding says that ranks which were asked to end have got into calls that cannot finish.
type DeadlockWhileEnding struct{ Verdict string }

// Text implements Event.
func (e DeadlockWhileEnding) Text() string { return note("while the job was ending: %s", e.Verdict) }

// SlowEnding says what an attempt that is over still waits for.
type SlowEnding struct {
	Failure *Failure // nil after success
	Silent  []string // hosts that have not answered the request to stop
	Busy    []string // hosts that still have processes
	Grace   time.Duration
}

// Text implements Event.
func (e SlowEnding) Text() string {
	why := "all ranks have exited, but they left processes behind"
	if e.Failure != nil {
		why = e.Failure.Headline()
	}
	if len(e.Silent) > 0 {
		why += "; no answer yet from " + Hosts(e.Silent)
	}
	return note("%s; processes on %s have up to %v to end (Ctrl-C kills them now)", why, Hosts(e.Busy), e.Grace)
}

// Abandoned names the hosts that gorun waits for no longer.
type Abandoned struct{ Hosts []string }

// Text implements Event.
func (e Abandoned) Text() string {
	return note("no answer from %s; the agent there ends its ranks when it finds gorun gone", Hosts(e.Hosts))
}

// Restarting says that an attempt has failed, and that another is to follow.
type Restarting struct {
	Failure     *Failure
	Restart, Of int
	Wait        time.Duration
	CutOff      []string // lost hosts that may still run ranks
}

// Text implements Event.
func (e Restarting) Text() string {
	when := ""
	if e.Wait > 0 {
		when = " in " + e.Wait.Round(10*time.Millisecond).String()
	}
	if len(e.CutOff) > 0 {
		when += ", when no old rank can be left on " + Hosts(e.CutOff)
	}
	return note("%v", e.Failure) + note("starting the job again (restart %d of %d)%s", e.Restart, e.Of, when)
}

// FailureTolerated tells of a failure that ends no other rank.
type FailureTolerated struct{ Failure *Failure }

// Text implements Event.
func (e FailureTolerated) Text() string {
	return note("%s (the other ranks go on)", e.Failure.Headline())
}

// Ending says why a job that went on after a failure ends after all. Its report will be of the first failure.
type Ending struct{ Failure *Failure }

// Text implements Event.
func (e Ending) Text() string { return note("%v", e.Failure) }

// Package blame decides which of an attempt's failures caused the others. When one rank or host fails, the rest usually
// fail soon after, and gorun may learn of them in any order.
//
// The package works on plain data, with no I/O and no clock. failure.go turns the agents' reports into Failures, and
// Log.RootCause in log.go holds the rules that choose among them. Judge, in verdict.go, then says whose fault that failure
// was, and history.go says what hardware a job should leave after a series of them.
package blame

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/errortext"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Host identifies a host of the attempt. Each has one Host, so pointers to them can be compared.
type Host struct {
	Number int // in the job's pool
	Name   string
	Label  string // the name, and whatever distinguishes it from other hosts with that name
}

// A Rank identifies a rank of the attempt. Its number counts across all steps, as users see it.
type Rank struct {
	event.Rank
	On *Host
}

// A Failure is one thing that went wrong, with the evidence of whether it is a cause or an effect.
type Failure struct {
	event.Failure
	At       time.Time
	Blamed   *Rank // nil if no rank is to blame
	Reporter *Host // the host that reported the failure or was lost, or nil
	Final    bool  // another attempt would be pointless
	// Independent says that no lost host can have caused the failure, as with a signal to gorun.
	Independent bool
	// Collective says that Go ranks could not continue together. A rank that called Close early may be the reason.
	Collective bool
	// GaveUp says that the rank exited after timing out on its peers, or after losing its connection to one.
	GaveUp bool

	failedRank int           // the rank that failed, or -1; it stays the same when the blame moves to another
	unfinished bool          // the rank exited without calling MPI_Finalize or Close
	sinceClose time.Duration // how long before its failure the rank called Close, or 0

	said        string // what the rank told its agent when it aborted the job
	outOfMemory bool
}

// New returns a failure that no rank is blamed for.
func New(at time.Time, cause event.Cause, status int, err error) Failure {
	failure := event.Failure{Cause: cause, Status: status, Rank: -1, Err: err}
	return Failure{Failure: failure, At: at, Collective: cause == event.Hang, failedRank: -1}
}

// Interrupted returns the failure of an attempt that was ended from outside.
func Interrupted(at time.Time, why event.Failure) Failure {
	return Failure{Failure: why, At: at, Final: true, Independent: true, failedRank: why.Rank}
}

// HostLost returns the failure of a host.
func HostLost(at time.Time, host *Host, reason string) Failure {
	f := New(at, event.HostLost, wire.StatusHost, fmt.Errorf("host %s was lost: %s", host.Label, reason))
	f.Host, f.Reporter = host.Name, host
	return f
}

// RankFailed returns the failure of a rank. Its message is the rank's name, followed by what.
func RankFailed(at time.Time, rank Rank, cause event.Cause, status int, what string) Failure {
	f := New(at, cause, status, fmt.Errorf("%v %s", rank, what))
	f.failedRank = rank.Number
	f.blame(rank)
	return f
}

// Exited returns the failure of a rank whose exit fails the job.
func Exited(at time.Time, rank Rank, exit wire.Exit) Failure {
	cause, status, what := event.Exit, wire.ShellStatus(exit.Status), wire.DescribeExit(exit.Status)
	if exit.Status.Signaled() {
		cause = event.Signal
	}
	switch {
	case status == 0:
		status = wire.StatusFailed
		what += " without calling " + exit.Unfinished + ", so other ranks could wait for it for ever; call that before exiting"
	case exit.OutOfMemory && status != wire.StatusSignaled+int(syscall.SIGKILL):
		what += " after one of its workers was killed, probably by the kernel's out-of-memory killer; use less memory, or fewer workers"
	case exit.OutOfMemory:
		what += ", probably by the kernel's out-of-memory killer; use less memory, or fewer ranks on a host"
	}
	f := RankFailed(at, rank, cause, status, what)
	f.Reporter, f.ErrorOutput, f.GaveUp = rank.On, exit.ErrorOutput, GaveUp(exit.PeerError)
	f.unfinished, f.sinceClose, f.outOfMemory = exit.Unfinished != "", exit.Closed, exit.OutOfMemory
	return f
}

// Raised returns the failure of a Python rank whose program an exception has ended, and which is still exiting.
func Raised(at time.Time, rank Rank, output wire.ErrorOutput) Failure {
	f := RankFailed(at, rank, event.Exit, wire.StatusFailed, "ended with an exception")
	f.Reporter, f.ErrorOutput = rank.On, output
	return f
}

// HasOwnException reports whether a rank has failed with a Python exception that is not about the other ranks.
func (f *Failure) HasOwnException() bool {
	return errortext.IsPythonException(f.Crash) && errortext.OriginOf(f.said, f.ErrorOutput) != errortext.Peers
}

// Aborted returns the failure that a host's Abort reports. rank is nil if the Abort names none.
func Aborted(at time.Time, host *Host, rank *Rank, abort wire.Abort) Failure {
	cause := event.Exit
	if abort.Final && !abort.Started {
		cause = event.NotStarted
	}
	f := New(at, cause, abort.Status, fmt.Errorf("%s: %s", host.Label, abort.Text))
	if rank != nil {
		f = RankFailed(at, *rank, cause, abort.Status, abort.Text)
	}
	f.Host, f.Reporter, f.ErrorOutput, f.said = host.Name, host, abort.ErrorOutput, abort.Text
	f.Final = abort.Final || abort.Status == 0
	f.Collective = abort.Status == wire.StatusFailed && !abort.Final && !abort.Alone
	return f
}

// GaveUp reports whether a rank with this error may have been waiting for another that is stuck.
func GaveUp(e wire.PeerError) bool { return e == wire.PeerTimedOut || e == wire.PeerDisconnected }

func (f *Failure) blame(rank Rank) { f.Blamed, f.Rank, f.Host = &rank, rank.Number, rank.On.Name }

func (f *Failure) lostMPIPeer() bool { return f.PeerError == wire.MPIPeerDisconnected }

func (f *Failure) killedBy(signals ...syscall.Signal) bool {
	return f.Rank >= 0 && slices.Contains(signals, syscall.Signal(f.Status-wire.StatusSignaled))
}

// isCrash reports whether the rank died in a way that another rank cannot cause.
func (f *Failure) isCrash() bool {
	return f.killedBy(syscall.SIGKILL, syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGILL, syscall.SIGFPE)
}

// mayFollowCrash reports whether the rank ended as ranks do when one of their peers has crashed.
func (f *Failure) mayFollowCrash() bool {
	return f.killedBy(syscall.SIGABRT, syscall.SIGPIPE) || f.Rank >= 0 && f.Status == wire.StatusFailed || f.lostMPIPeer()
}

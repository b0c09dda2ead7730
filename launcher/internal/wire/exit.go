package wire

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The exit statuses that are gorun's own. The launcher and its agents both choose among them.
const (
	StatusFailed    = 1
	StatusUsage     = 2
	StatusTimeout   = 124
	StatusCannotRun = 126
	StatusNotFound  = 127
	StatusSignaled  = 128 // plus the signal's number
	StatusHost      = 255 // a host is unreachable, lost or unusable
)

// CleanedUp ends the error message of a guard whose agent has died, if the guard could end all the job's processes.
// The pool searches the stream's diagnostics for this text, so it is part of the protocol.
const CleanedUp = ", and its ranks have been ended"

// ShellStatus returns the status that a shell reports for a process that ended with this wait status.
func ShellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return StatusSignaled + int(status.Signal())
	}
	return status.ExitStatus()
}

// DescribeExit says how a process ended, as in "exited with status 3".
func DescribeExit(status syscall.WaitStatus) string {
	if !status.Signaled() {
		return fmt.Sprintf("exited with status %d", status.ExitStatus())
	}
	signal := status.Signal()
	text := fmt.Sprintf("was killed by %s (signal %d, %v)", cmp.Or(unix.SignalName(signal), "a signal"), int(signal), signal)
	if status.CoreDump() {
		text += " and dumped core"
	}
	return text
}

// An Exit reports a rank that ended before gorun signalled it.
type Exit struct {
	Rank        int
	Status      syscall.WaitStatus
	UsedMPI     bool
	Unfinished  string        // the call that it left out: "Close" or "MPI_Finalize"
	OutOfMemory bool          // it or its worker was killed, and the kernel has killed for memory on the host during the attempt
	Closed      time.Duration // how long before the exit a Go rank called Close, if it did and then failed
	// EndsAttempt says that all the attempt's ranks have succeeded and have left no process, and that the agent goes on
	// as if it had got a Stop.
	EndsAttempt bool
	ErrorOutput
}

// Failed reports whether the exit fails the job.
func (e Exit) Failed() bool { return e.Status != 0 || e.Unfinished != "" }

// ErrorOutput is what a rank's output says of its failure.
type ErrorOutput struct {
	Stderr    []byte   // the end of it
	Crash     []string // the lines of it that give the cause, such as a panic
	Hint      string   // advice, if the output is a known sign of a wrong flag
	PeerError PeerError
}

// An Abort asks for the job to end with a status. Rank is -1 where no rank is the cause.
type Abort struct {
	Rank   int
	Status int
	Text   string // continues "rank 3 on node1 "
	ErrorOutput
	Final   bool // another attempt would end the same way
	Started bool // the ranks have run. Otherwise a Final abort counts as a failure to start
	Alone   bool // the rank has only failed, and does not ask for the others to end
}

// A PeerError is what a rank's error message says about the other ranks. The agent finds it with package errortext.
type PeerError int

// The kinds of PeerError.
const (
	NoPeerError         PeerError = iota
	PeerTimedOut                  // PyTorch or JAX timed out waiting for another rank
	PeerDisconnected              // PyTorch lost a connection, as also happens when the rank at its other end has timed out
	MPIPeerDisconnected           // Open MPI lost a connection
)

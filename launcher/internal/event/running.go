package event

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping"
)

// RDMAAdvice says why Go ranks are not using RDMA, and what to do about it.
type RDMAAdvice struct{ Words string }

func (e RDMAAdvice) Text() string { return note("%s", e.Words) }

// RankSuspended says that somebody else has stopped a rank's process.
type RankSuspended struct {
	Rank   Rank
	PID    int
	Signal syscall.Signal
}

func (e RankSuspended) Text() string {
	return note("%v was stopped by %s, and the job waits for it; `kill -CONT %d` there resumes it",
		e.Rank, unix.SignalName(e.Signal), e.PID)
}

// ConnectUnanswered gives the likely reason why a rank has waited long in MPI_Comm_connect.
type ConnectUnanswered struct {
	Rank Rank
	Port string
}

func (e ConnectUnanswered) Text() string {
	return note("%v is connecting to the port %q, where no rank has called MPI_Comm_accept yet; "+
		"Open MPI cannot connect to another job, so start both sides as one: gorun ./server : ./client", e.Rank, e.Port)
}

// Stalled says that ranks have waited long, in a way that may yet end.
type Stalled struct {
	For         time.Duration
	Waits       string
	Collectives []string // the lines that --trace-collectives adds
}

func (e Stalled) Text() string {
	lines := append([]string{"(the job goes on; see `gorun status`)"}, e.Collectives...)
	return note("no progress for %v: %s %s", e.For, e.Waits, strings.Join(lines, "\n  "))
}

// DeadlockWhileEnding says that ranks which were asked to end have got into calls that cannot finish.
type DeadlockWhileEnding struct{ Verdict string }

func (e DeadlockWhileEnding) Text() string { return note("while the job was ending: %s", e.Verdict) }

// SlowEnding says what an attempt that is over still waits for.
type SlowEnding struct {
	Failure *Failure // nil after success
	Silent  []string // hosts that have not answered the request to stop
	Busy    []string // hosts that still have processes
	Grace   time.Duration
}

func (e SlowEnding) Text() string {
	why := "all ranks have exited, but they left processes behind"
	if e.Failure != nil {
		why = e.Failure.Headline()
	}
	if len(e.Silent) > 0 {
		why += "; no answer yet from " + text.List(e.Silent)
	}
	return note("%s; processes on %s have up to %v to end (Ctrl-C kills them now)", why, text.List(e.Busy), e.Grace)
}

// Abandoned names the hosts that gorun waits for no longer.
type Abandoned struct{ Hosts []string }

func (e Abandoned) Text() string {
	return note("no answer from %s; the agent there ends its ranks when it finds gorun gone", text.List(e.Hosts))
}

// Restarting says that an attempt has failed, and that another is to follow.
type Restarting struct {
	Failure     *Failure
	Restart, Of int
	Wait        time.Duration
	CutOff      []string // lost hosts that may still run ranks
}

func (e Restarting) Text() string {
	when := ""
	if e.Wait > 0 {
		when = " in " + e.Wait.Round(10*time.Millisecond).String()
	}
	if len(e.CutOff) > 0 {
		when += ", when no old rank can be left on " + text.List(e.CutOff)
	}
	return note("%v", e.Failure) + note("starting the job again (restart %d of %d)%s", e.Restart, e.Of, when)
}

// FailureTolerated reports a failure that ends no other rank.
type FailureTolerated struct{ Failure *Failure }

func (e FailureTolerated) Text() string {
	return note("%s (the other ranks go on)", e.Failure.Headline())
}

// FoldedText is the text to show under the tag of the rank's host. It is the same for ranks that fail alike.
func (e FailureTolerated) FoldedText() string { return note("failed with status %d", e.Failure.Status) }

// Ending says why a job that went on after a failure ends after all. Its report will be of the first failure.
type Ending struct{ Failure *Failure }

func (e Ending) Text() string { return note("%v", e.Failure) }

// SuspendRefused says that Ctrl-Z was ignored.
type SuspendRefused struct{}

func (SuspendRefused) Text() string {
	return note("the job goes on, as no shell here could resume it after Ctrl-Z")
}

// ControlUnavailable says that the job runs without its control socket.
type ControlUnavailable struct{ Cause string }

func (e ControlUnavailable) Text() string {
	return note("`gorun status` will not find this job: %s", e.Cause)
}

// A Rank is a rank as messages name it.
type Rank struct {
	Number  int
	Host    string
	Program string // empty if the job has only one
	GPUs    []mapping.GPU
}

func (r Rank) String() string {
	var details []string
	if r.Program != "" {
		details = append(details, r.Program)
	}
	for _, gpu := range r.GPUs {
		details = append(details, strings.TrimSuffix("GPU "+strconv.Itoa(gpu.Index)+", "+gpu.UUID, ", "))
	}
	name := fmt.Sprintf("rank %d on %s", r.Number, r.Host)
	if len(details) > 0 {
		name += " (" + strings.Join(details, "; ") + ")"
	}
	return name
}

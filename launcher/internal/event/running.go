package event

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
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

// StoreRefused says that another user's process has tried to use PyTorch's store.
type StoreRefused struct{ User int }

func (e StoreRefused) Text() string {
	return note("PyTorch's store has refused a process of user %d; if the ranks run as that user, as they may in a container, "+
		"add -x TORCHELASTIC_USE_AGENT_STORE=False, and rank 0 will serve a store that admits anybody", e.User)
}

// CleanStartSeen warns of a rank that has started a program without its variables.
type CleanStartSeen struct {
	Rank  Rank
	Words string // continues "rank 3 on node1 "
}

func (e CleanStartSeen) Text() string {
	return note("%v %s\n  The job goes on, but it will end with status 1 unless that rank joins it.", e.Rank, e.Words)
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
	Busy    []string // hosts whose processes are being ended
	Grace   time.Duration
}

func (e SlowEnding) Text() string {
	why := "all ranks have exited"
	switch {
	case e.Failure != nil:
		why = e.Failure.Headline()
	case len(e.Busy) > 0:
		why += ", but they left processes behind"
	}
	if len(e.Silent) > 0 {
		why += "; no answer yet from " + text.List(e.Silent)
	}
	if len(e.Busy) == 0 {
		return note("%s", why)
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

// Preempted says that Slurm has asked the ranks to end.
type Preempted struct{ Signal syscall.Signal }

func (e Preempted) Text() string {
	return note("Slurm sent the ranks %s; gorun waits for them to exit", unix.SignalName(e.Signal))
}

// Leftovers names what the ranks started and did not wait for.
type Leftovers struct {
	Names, Hosts []string
	Action       wire.LeftoverAction
}

func (e Leftovers) Text() string {
	const remedy = " (Ctrl-C ends them now; --leftovers end would not wait)"
	action := map[wire.LeftoverAction]string{
		wire.EndLeftovers:           "gorun ends these processes",
		wire.AwaitOutput:            "gorun waits for these processes, because they hold the ranks' output" + remedy,
		wire.AwaitAll:               "gorun waits for these processes" + remedy,
		wire.AwaitAllUnderScheduler: "gorun waits for these processes, because the scheduler would kill them" + remedy,
		wire.LeaveLeftovers:         "gorun leaves these processes running (--leftovers end would end them)",
	}[e.Action]
	return note("the ranks left %s running on %s; %s", text.List(e.Names), text.List(e.Hosts), action)
}

// HealthFinding is a sign of trouble in the hardware of a running job. It ends nothing by itself.
type HealthFinding struct {
	Host    string
	Finding health.Finding
}

func (e HealthFinding) Text() string { return note("%s", e.Finding.Advise(e.Host)) }

// KeyboardGiven says which rank gets what is typed.
type KeyboardGiven struct {
	Rank    Rank
	Waiting []int  // the other ranks that want input
	Job     string // the job's id, if it is detached
}

func (e KeyboardGiven) Text() string {
	others := ""
	if len(e.Waiting) > 0 {
		others = fmt.Sprintf(" (next: %s)", text.ShortSet(e.Waiting))
	}
	if e.Job != "" {
		return note("%v waits for input from `gorun attach %s`%s; there, Ctrl-C goes to the rank, and Ctrl-\\ leaves", e.Rank, e.Job, others)
	}
	return note("%v has the keyboard%s; Ctrl-\\ ends the job", e.Rank, others)
}

// KeyboardAwaited names the first rank to want input while another has the keyboard.
type KeyboardAwaited struct{ Rank Rank }

func (e KeyboardAwaited) Text() string { return note("%v waits for its turn at the keyboard", e.Rank) }

// KeyboardInBackground says why a rank cannot be given the input that it waits for.
type KeyboardInBackground struct{ Rank Rank }

func (e KeyboardInBackground) Text() string {
	return note("%v waits for input, and gorun is in the background; `fg` lets you type", e.Rank)
}

// BarsHidden stands for the unfinished lines that the screen has no room for.
type BarsHidden struct{ Ranks []int }

func (e BarsHidden) Text() string {
	return note("no room for the lines of ranks %s", text.ShortSet(e.Ranks))
}

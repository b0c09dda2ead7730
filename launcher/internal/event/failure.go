package event

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/health"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A failure's report quotes at most quotedLines of a rank's standard error, each of up to quotedWidth bytes.
const (
	quotedLines = 5
	quotedWidth = 300
)

// A Cause is the kind of thing that ended a job or an attempt. The values are those of --report.
type Cause string

// The causes. A Failure has any but the first.
const (
	Success    Cause = "success"
	Exit       Cause = "exit"   // a rank exited with an error, or asked for the end
	Signal     Cause = "signal" // a signal killed a rank
	Hang       Cause = "hang"
	Timeout    Cause = "timeout"
	Stopped    Cause = "stopped" // from outside: a signal to gorun, its context, or a reader that left its output
	HostLost   Cause = "host-lost"
	NotStarted Cause = "not-started"
	OutputLost Cause = "output-lost" // the ranks succeeded, but their output or the profile could not all be written
)

// A Failure is one thing that went wrong. It is the launcher's only type of error that carries an exit status.
type Failure struct {
	Cause  Cause
	Status int    // what gorun exits with
	Rank   int    // the one to blame, or -1
	Host   string // the one to blame, or ""
	Err    error
	wire.ErrorOutput
	Verdict
	// Repeats is how many attempts in a row, with this one, have had the same error at the same place.
	Repeats int
	// LastRepeat says that --max-repeats allows no further attempt.
	LastRepeat bool

	// These say what followed, in the failure that an attempt is blamed on.
	AlsoFailed   []int
	AlsoLost     []string
	StoppedCount int                // ranks that gorun ended
	Stopped      []wire.StoppedRank // how they ended
}

// Failf returns a Failure that blames no rank and no host. Its Cause is left to [Classify].
func Failf(status int, format string, args ...any) *Failure {
	return &Failure{Status: status, Rank: -1, Err: fmt.Errorf(format, args...)}
}

// Interruption says why a job's context has ended.
func Interruption(ctx context.Context) *Failure {
	cause := context.Cause(ctx)
	if known, ok := errors.AsType[*Failure](cause); ok {
		return known
	}
	if errors.Is(cause, context.DeadlineExceeded) {
		return Failf(wire.StatusTimeout, "the job was ended: %w", cause)
	}
	return Failf(wire.StatusSignaled+int(syscall.SIGTERM), "the job was ended: %w", cause)
}

// Classify gives a Cause to an error that no rank is to blame for. The status of a timeout or a signal implies its
// cause, and any other error gets the one that is given. An error without a status counts as a mistake in the job.
func Classify(err error, otherwise Cause) Failure {
	failure := Failure{Cause: otherwise, Status: wire.StatusUsage, Rank: -1, Err: err}
	if known, ok := errors.AsType[*Failure](err); ok {
		failure.Status, failure.Host = known.Status, known.Host
	}
	switch {
	case failure.Status == wire.StatusTimeout:
		failure.Cause = Timeout
	case failure.Status > wire.StatusSignaled && failure.Status != wire.StatusHost:
		failure.Cause = Stopped
	}
	return failure
}

// Headline says what went wrong in one line.
func (f *Failure) Headline() string {
	line, _, _ := strings.Cut(cmp.Or(f.lead(), f.Err.Error()), "\n")
	return line
}

// Error describes the failure: the verdict, the error, the advice, and what followed. It does not quote an error that the
// report of the attempt before has quoted.
func (f *Failure) Error() string { return f.describe(f.quoteOrRecall()) }

// InFull is like Error, but always quotes the error, for a reader who may not have the earlier reports.
func (f *Failure) InFull() string { return f.describe(quoteErrorOutput(f.ErrorOutput)) }

func (f *Failure) describe(quoted string) string {
	out := f.Err.Error() + quoted
	if lead := f.lead(); lead != "" {
		out = lead + "\n  " + out
	}
	for _, advice := range []string{f.Hint, f.Remedy} {
		if advice != "" {
			out += "\n  " + advice
		}
	}
	out += f.consequences()
	if f.LastRepeat {
		out += fmt.Sprintf("\n  there is no restart, because the job has reached its --max-repeats of %d", f.Repeats)
	}
	return out
}

func (f *Failure) quoteOrRecall() string {
	if f.Repeats < 2 || len(f.Crash) == 0 {
		return quoteErrorOutput(f.ErrorOutput)
	}
	out := fmt.Sprintf("\n  %d attempts in a row have failed with the same error at the same place", f.Repeats)
	if f.Fault == FaultProgram && f.Evidence == "" {
		out += ", and the program is at fault"
	}
	return out
}

// Unwrap returns the cause.
func (f *Failure) Unwrap() error { return f.Err }

// MarshalJSON gives the report in place of the error value, which has no form in JSON.
func (f *Failure) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"Cause": f.Cause, "Fault": f.Fault, "Status": f.Status, "Rank": f.Rank, "Host": f.Host, "Report": f.Error()})
}

func (f *Failure) consequences() string {
	var followed []string
	if len(f.AlsoFailed) > 0 {
		followed = append(followed, text.Numbered("rank", f.AlsoFailed)+" failed too")
	}
	if len(f.AlsoLost) > 0 {
		followed = append(followed, "gorun lost "+text.List(f.AlsoLost))
	}
	if f.StoppedCount > 0 {
		followed = append(followed, "gorun ended "+text.Plural(f.StoppedCount, "rank"))
	}
	if len(followed) == 0 {
		return ""
	}
	return "\n  then " + strings.Join(followed, ", and ") + describeStopped(f.Stopped)
}

// An Attempt is one run of the job's ranks, once it is over.
type Attempt struct {
	Size         int
	Hosts        []string
	Began, Ended time.Time
	Failure      *Failure // nil after success
}

// A Result is how a job ended.
type Result struct {
	Attempts []Attempt
	Failure  *Failure // nil after success
	// Signal is not 0 if the ranks were passed a signal, by gorun or by Slurm, in the last 15 minutes of their last attempt.
	// A program may then have saved its state and exited with status 0 before its work was done.
	Signal syscall.Signal
}

// Unstarted returns the result of a job that could not start.
func Unstarted(reason error) Result { return Result{Failure: new(Classify(reason, NotStarted))} }

// Err returns the job's failure as an error, or nil.
func (r Result) Err() error {
	switch {
	case r.Failure == nil:
		return nil
	case len(r.Attempts) == 0: // it may be a plain error, for a mistake in the job itself
		return r.Failure.Err
	}
	return r.Failure
}

// quoteErrorOutput quotes the last lines of a rank's stderr, which has its stdout too if the two share a destination.
// It puts the cause of a crash before them, unless they include it.
func quoteErrorOutput(stderr wire.ErrorOutput) string {
	lines := slices.Collect(strings.Lines(strings.TrimSpace(string(stderr.Stderr))))
	last := quote("its last lines:", lines[max(len(lines)-quotedLines, 0):])
	unquoted := func(line string) bool { return !strings.Contains(last, printable(strings.TrimSpace(line))) }
	if !slices.ContainsFunc(stderr.Crash, unquoted) {
		return last
	}
	return quote("its error:", stderr.Crash) + last
}

func quote(title string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	return "\n  " + title + "\n  | " + text.Join(lines, "\n  | ", printable)
}

func printable(line string) string {
	line = strings.TrimRight(line, "\r\n")
	line = line[strings.LastIndexByte(line, '\r')+1:] // what a progress bar showed last
	return strings.ToValidUTF8(line[:min(len(line), quotedWidth)], "?")
}

// describeStopped gives a line to each way in which ranks took the request to end, unless the signal simply ended them all.
func describeStopped(all []wire.StoppedRank) string {
	if !slices.ContainsFunc(all, func(f wire.StoppedRank) bool {
		return !f.Known || !f.Status.Signaled() || f.Status.Signal() != syscall.SIGTERM
	}) {
		return ""
	}
	var ways []string
	ranks := map[string][]int{}
	for _, f := range slices.SortedFunc(slices.Values(all), func(a, b wire.StoppedRank) int { return cmp.Compare(a.Rank, b.Rank) }) {
		way := describeStop(f)
		if ranks[way] == nil {
			ways = append(ways, way)
		}
		ranks[way] = append(ranks[way], f.Rank)
	}
	return text.Join(ways, "", func(way string) string { return "\n    " + text.Numbered("rank", ranks[way]) + " " + way })
}

func describeStop(f wire.StoppedRank) string {
	switch {
	case f.Blocked:
		return "could not act on the signal while waiting for other ranks, and got killed"
	case f.Killed:
		return "had not exited, and got killed (--grace sets the wait)"
	case !f.Known:
		return "exited"
	case f.Status.Signaled():
		return "died of " + cmp.Or(unix.SignalName(f.Status.Signal()), f.Status.Signal().String())
	}
	return wire.DescribeExit(f.Status)
}

// A Fault says whose fault a failure was. The values are those of --report.
type Fault string

// The faults.
const (
	FaultProgram Fault = "program"
	FaultGPU     Fault = "gpu"
	FaultHost    Fault = "host"
	FaultNetwork Fault = "network"
	FaultUnknown Fault = "unknown"
)

// IsHardware reports whether a GPU, a host or the network is at fault.
func (f Fault) IsHardware() bool { return f == FaultGPU || f == FaultHost || f == FaultNetwork }

// A Verdict says whose fault a failed attempt was, and why gorun thinks so. It is zero in any other failure.
type Verdict struct {
	Fault Fault
	// Evidence is empty if gorun knows only what the failure itself says.
	Evidence string
	Remedy   string
	// Finding is set if the evidence is one. FoundOn is the label of its host.
	Finding *health.Finding
	FoundOn string
}

// lead returns the line that begins a failure's report, or "" if the verdict adds nothing to it.
func (v Verdict) lead() string {
	if v.Evidence == "" {
		return ""
	}
	return map[Fault]string{
		FaultProgram: "the program is at fault: ",
		FaultGPU:     "a GPU is at fault: ",
		FaultHost:    "a host is at fault: ",
		FaultNetwork: "the network is at fault: ",
		FaultUnknown: "the cause is unknown, but gorun saw this: ",
	}[v.Fault] + v.Evidence
}

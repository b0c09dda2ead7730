package launcher

import (
	"io"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

// reportVersion changes only if a field of the JSON changes its meaning.
const reportVersion = 1

// A Cause is the kind of thing that ended a job or an attempt.
type Cause = event.Cause

// The causes. Their values are those of --report.
const (
	CauseSuccess    = event.Success
	CauseExit       = event.Exit   // a rank exited with an error, or asked for the job to end
	CauseSignal     = event.Signal // a signal killed a rank
	CauseHang       = event.Hang
	CauseTimeout    = event.Timeout
	CauseStopped    = event.Stopped // by a signal to the launcher, its context, or the reader of its output leaving
	CauseHostLost   = event.HostLost
	CauseNotStarted = event.NotStarted
	CauseOutputLost = event.OutputLost // the ranks succeeded, but their output or the profile could not all be written
)

// A Fault says whose fault a failed attempt was.
type Fault = event.Fault

// The faults. Their values are those of --report.
const (
	FaultProgram = event.FaultProgram
	FaultGPU     = event.FaultGPU
	FaultHost    = event.FaultHost
	FaultNetwork = event.FaultNetwork
	FaultUnknown = event.FaultUnknown
)

// An Error says why a job failed or could not start. Its Status is what the gorun command exits with, its Rank is the
// rank to blame or -1, and its Host is the host to blame, if there is one. Its text may take several lines.
type Error = event.Failure

// NewError returns an Error that blames no rank and no host.
func NewError(status int, cause error) *Error { return &Error{Status: status, Rank: -1, Err: cause} }

// ExitStatus returns what the gorun command exits with for an error of this package: 0 for nil,
// an [Error]'s Status, and otherwise 2.
func ExitStatus(err error) int {
	if err == nil {
		return 0
	}
	return event.Classify(err, event.NotStarted).Status
}

// An Outcome is how a job or an attempt ended.
type Outcome struct {
	// Status is what the gorun command exits with.
	Status int   `json:"status"`
	Cause  Cause `json:"cause"`
	// Fault is set for an attempt that failed, and for a job that ended with one.
	Fault Fault `json:"fault,omitempty"`
	// Rank and Host are to blame, if they are set.
	Rank *int   `json:"rank,omitempty"`
	Host string `json:"host,omitempty"`
	// Message is the report for people.
	Message string `json:"message,omitempty"`
}

// A Result says how a job ended.
type Result struct {
	Outcome
	// Attempts is empty if no rank was started.
	Attempts []Attempt `json:"attempts"`
}

// An Attempt is one run of a job's ranks.
type Attempt struct {
	Size int `json:"size"`
	// Hosts names the hosts that had ranks, in the order of their lowest ranks.
	Hosts []string `json:"hosts"`
	Outcome
	Started time.Time `json:"started"`
	Ended   time.Time `json:"ended"`
}

// WriteJSON writes the result as --report does. Later releases may add fields.
func (r Result) WriteJSON(w io.Writer) error {
	if r.Attempts == nil {
		r.Attempts = []Attempt{}
	}
	return event.WriteJSON(w, struct {
		Version int `json:"version"`
		Result
	}{reportVersion, r})
}

func resultOf(supervised event.Result) Result {
	result := Result{Outcome: outcomeOf(supervised.Failure)}
	for _, a := range supervised.Attempts {
		attempt := Attempt{Size: a.Size, Hosts: a.Hosts, Outcome: outcomeOf(a.Failure), Started: a.Began, Ended: a.Ended}
		result.Attempts = append(result.Attempts, attempt)
	}
	return result
}

func outcomeOf(f *event.Failure) Outcome {
	if f == nil {
		return Outcome{Cause: CauseSuccess}
	}
	outcome := Outcome{Status: f.Status, Cause: f.Cause, Fault: f.Fault, Host: f.Host, Message: f.InFull()}
	if f.Rank >= 0 {
		outcome.Rank = new(f.Rank)
	}
	return outcome
}

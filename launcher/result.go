package launcher

import (
	"encoding/json"
	"io"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

// reportVersion changes only if a field of the JSON changes its meaning.
const reportVersion = 1

// A Cause is the kind of thing that ended a job or an attempt.
type Cause string

// The causes.
const (
	CauseSuccess    Cause = "success"
	CauseExit       Cause = "exit"   // a rank exited with an error, or asked for the job to end
	CauseSignal     Cause = "signal" // a signal killed a rank
	CauseHang       Cause = "hang"
	CauseTimeout    Cause = "timeout"
	CauseStopped    Cause = "stopped" // by a signal to the launcher, its context, or the reader of its output leaving
	CauseHostLost   Cause = "host-lost"
	CauseNotStarted Cause = "not-started"
	CauseOutputLost Cause = "output-lost" // the ranks succeeded, but their output or the profile could not all be written
)

// An Outcome is how a job or an attempt ended.
type Outcome struct {
	// Status is what the gorun command exits with.
	Status int   `json:"status"`
	Cause  Cause `json:"cause"`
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
	// Hosts had ranks. They are in the order of their first.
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
	return writeJSON(w, struct {
		Version int `json:"version"`
		Result
	}{reportVersion, r})
}

func writeJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

func resultOf(supervised event.Result) Result {
	result := Result{Outcome: outcomeOf(supervised.Failure)}
	for _, a := range supervised.Attempts {
		result.Attempts = append(result.Attempts, Attempt{Size: a.Size, Hosts: a.Hosts, Outcome: outcomeOf(a.Failure), Started: a.Began, Ended: a.Ended})
	}
	return result
}

func outcomeOf(f *event.Failure) Outcome {
	if f == nil {
		return Outcome{Cause: CauseSuccess}
	}
	outcome := Outcome{Status: f.Status, Cause: Cause(f.Cause), Host: f.Host, Message: f.Error()}
	if f.Rank >= 0 {
		outcome.Rank = new(f.Rank)
	}
	return outcome
}

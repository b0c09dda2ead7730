package event

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A failure's report quotes at most quotedLines of a rank's standard error, each of up to quotedWidth bytes.
const (
	quotedLines = 5
	quotedWidth = 300
)

// A Cause is the kind of thing that ended a job or an attempt. The values are those of --report.
type Cause string

// The causes of a Failure.
const (
	Exit       Cause = "exit"   // a rank exited with an error, or asked for the end
	Signal     Cause = "signal" // a signal killed a rank
	Hang       Cause = "hang"
	Timeout    Cause = "timeout"
	Stopped    Cause = "stopped" // from outside: a signal to gorun, its context, or a reader that left its output
	HostLost   Cause = "host-lost"
	NotStarted Cause = "not-started"
	OutputLost Cause = "output-lost"
)

// A Failure is one thing that went wrong.
type Failure struct {
	Cause  Cause
	Status int    // what gorun exits with
	Rank   int    // the one to blame, or -1
	Host   string // the one to blame, or ""
	Err    error
	wire.ErrorOutput

	// These say what followed, in the failure that an attempt is blamed on.
	AlsoFailed   []int
	AlsoLost     []string
	StoppedCount int                // ranks that gorun ended
	Stopped      []wire.StoppedRank // of those
}

// Headline says what went wrong in one line.
func (f *Failure) Headline() string {
	line, _, _ := strings.Cut(f.Err.Error(), "\n")
	return line
}

// Error describes the failure in full, and what followed in one line.
func (f *Failure) Error() string {
	out := f.Err.Error() + quoteErrorOutput(f.ErrorOutput)
	if f.Hint != "" {
		out += "\n  " + f.Hint
	}
	return out + f.consequences()
}

// Unwrap returns the cause.
func (f *Failure) Unwrap() error { return f.Err }

// MarshalJSON gives the report in place of the error value, which has no form in JSON.
func (f *Failure) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]any{"Cause": f.Cause, "Status": f.Status, "Rank": f.Rank, "Host": f.Host, "Report": f.Error()})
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
}

// quoteErrorOutput leads with the cause of a crash, unless the last lines hold all of that.
func quoteErrorOutput(stderr wire.ErrorOutput) string {
	lines := slices.Collect(strings.Lines(strings.TrimSpace(string(stderr.Stderr))))
	last := quote("its last lines on stderr:", lines[max(len(lines)-quotedLines, 0):])
	if !slices.ContainsFunc(stderr.Crash, func(line string) bool { return !strings.Contains(last, printable(strings.TrimSpace(line))) }) {
		return last
	}
	return quote("its error on stderr:", stderr.Crash) + last
}

func quote(title string, lines []string) string {
	if len(lines) == 0 {
		return ""
	}
	var out strings.Builder
	out.WriteString("\n  " + title)
	for _, line := range lines {
		out.WriteString("\n  | " + printable(line))
	}
	return out.String()
}

func printable(line string) string {
	line = strings.TrimRight(line, "\r\n")
	line = line[strings.LastIndexByte(line, '\r')+1:] // what a progress bar showed last
	return strings.ToValidUTF8(line[:min(len(line), quotedWidth)], "?")
}

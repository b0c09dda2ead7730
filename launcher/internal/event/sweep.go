package event

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/text"
)

// SweepCounts counts a sweep's tasks. Done includes those that succeeded before the sweep was started again.
type SweepCounts struct{ Total, Done, Failed int }

// Left returns the number of tasks that have neither succeeded nor failed.
func (c SweepCounts) Left() int { return c.Total - c.Done - c.Failed }

// SweepStarted says that a sweep is about to start its first task.
type SweepStarted struct {
	SweepCounts
	Hosts int
	Logs  string
}

func (e SweepStarted) Text() string {
	tasks := text.Plural(e.Total, "task")
	if e.Done > 0 {
		tasks = fmt.Sprintf("the remaining %d of %s", e.Left(), tasks)
	}
	return note("running %s on %s; the logs are in %s", tasks, text.Plural(e.Hosts, "host"), text.Printable(e.Logs))
}

// SweepProgress says how far a sweep has come. TimeLeft is an estimate, and 0 until a task has ended.
type SweepProgress struct {
	SweepCounts
	Running  int
	TimeLeft time.Duration
}

func (e SweepProgress) Text() string { return "gorun: " + e.Summary() }

// Summary returns the progress as a phrase.
func (e SweepProgress) Summary() string {
	line := fmt.Sprintf("%d of %d done, %d running, %d failed", e.Done, e.Total, e.Running, e.Failed)
	switch {
	case e.TimeLeft > time.Hour:
		line += ", about " + strings.TrimSuffix(e.TimeLeft.Round(time.Minute).String(), "0s") + " left"
	case e.TimeLeft > 0:
		line += ", about " + max(e.TimeLeft.Round(time.Second), time.Second).String() + " left"
	}
	return line
}

// SweepProgressNote is the progress as a whole line, for a log.
type SweepProgressNote struct{ SweepProgress }

func (e SweepProgressNote) Text() string { return e.SweepProgress.Text() + "\n" }

// A FailedTask describes the failure of one run.
type FailedTask struct {
	Task   string
	Status int
	Cause  string
	Log    string
}

// TaskFailed says that a run has failed. Retry is 0 if the task has failed for good.
type TaskFailed struct {
	FailedTask
	Retry, Retries int
}

func (e TaskFailed) Text() string {
	if e.Retry > 0 {
		return note("%s: status %d (%s); retry %d of %d follows", e.Task, e.Status, text.Printable(e.Log), e.Retry, e.Retries)
	}
	return note("%s: failed with status %d (%s)", e.Task, e.Status, text.Printable(e.Log))
}

// TaskPutBack says that bad hardware has ended a run.
type TaskPutBack struct{ FailedTask }

func (e TaskPutBack) Text() string {
	return note("%s: %s (%s); the task will run again, and this uses up no retry", e.Task, e.Cause, e.Log)
}

// SweepEnded is a sweep's summary. Failures may hold only the first ones.
type SweepEnded struct {
	SweepCounts
	Earlier  int // of the tasks that are done, how many were before this sweep began
	Failures []FailedTask
	Results  string
}

func (e SweepEnded) Text() string {
	summary := fmt.Sprintf("%d of %s succeeded", e.Done, text.Plural(e.Total, "task"))
	if e.Earlier == e.Total {
		summary += " earlier, so nothing was run"
	}
	if e.Failed > 0 {
		summary += fmt.Sprintf(", %d failed", e.Failed)
	}
	if e.Left() > 0 {
		summary += fmt.Sprintf(", %d left to run", e.Left())
	}
	var out strings.Builder
	out.WriteString(note("%s; the results are in %s", summary, text.Printable(e.Results)))
	if len(e.Failures) == 0 {
		return out.String()
	}
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  TASK\tLOG\tCAUSE")
	for _, f := range e.Failures {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", f.Task, text.Printable(f.Log), f.Cause)
	}
	_ = table.Flush()
	if more := e.Failed - len(e.Failures); more > 0 {
		fmt.Fprintf(&out, "  and %d more\n", more)
	}
	return out.String()
}

// SweepDraining answers the first Ctrl-C.
type SweepDraining struct{ Running int }

func (e SweepDraining) Text() string {
	return note("no more tasks will start; waiting for %s (Ctrl-C again ends them)", text.Plural(e.Running, "running task"))
}

// SweepHostDown says that a sweep cannot reach a host.
type SweepHostDown struct{ Host, Problem string }

func (e SweepHostDown) Text() string {
	return note("%s gets no tasks until it can be reached: %s", e.Host, e.Problem)
}

// SweepHostBack says that a sweep has reached a host that was down.
type SweepHostBack struct{ Host string }

func (e SweepHostBack) Text() string { return note("%s is back", e.Host) }

// SweepHostUnfit says that a host cannot run a task, which may run on another.
type SweepHostUnfit struct{ Problem string }

func (e SweepHostUnfit) Text() string { return note("%s; such tasks go to other hosts", e.Problem) }

// SweepCardLost says that a GPU has failed under a task.
type SweepCardLost struct {
	Host string
	GPU  int
}

func (e SweepCardLost) Text() string {
	return note("GPU %d of %s has failed, and gets no more tasks", e.GPU, e.Host)
}

// SweepAwaitsLostRuns explains why some tasks do not start again at once.
type SweepAwaitsLostRuns struct{ Longest time.Duration }

func (e SweepAwaitsLostRuns) Text() string {
	return note("some tasks may still be running where gorun has lost them; they start again when their hosts report them gone, "+
		"or after %v if those cannot be reached", e.Longest.Round(time.Second))
}

// ScriptChanged says that a sweep's tasks do not all run the same code.
type ScriptChanged struct {
	Files []string // scripts or modules
	Log   string
}

func (e ScriptChanged) Text() string {
	return note("%s since earlier tasks ran; the first run with the new code has the log %s", HaveChanged(e.Files), text.Printable(e.Log))
}

// HaveChanged returns a clause such as `"a.py" has changed`.
func HaveChanged(files []string) string {
	quoted := make([]string, len(files))
	for i, file := range files {
		quoted[i] = strconv.Quote(file)
	}
	if len(files) == 1 {
		return quoted[0] + " has changed"
	}
	return text.List(quoted) + " have changed"
}

// VariablesChanged says that a sweep resumes with other exported variables than its earlier tasks had.
type VariablesChanged struct{ Names []string }

func (e VariablesChanged) Text() string {
	return note("these exported variables have changed since earlier tasks succeeded: %s; to run those tasks again, use another --dir",
		text.Masked(text.Elide(e.Names, 12)))
}

// SweepTasksSignalled says that tasks which have exited with status 0 do not count as done.
type SweepTasksSignalled struct{ Signal syscall.Signal }

func (e SweepTasksSignalled) Text() string {
	return note("tasks that exit soon after %s may have stopped early, so they do not count as done", unix.SignalName(e.Signal))
}

// JournalDamaged names lines of a sweep's journal that cannot be read.
type JournalDamaged struct{ Lines []string }

func (e JournalDamaged) Text() string {
	return note("skipping what cannot be read at %s; a task whose success was recorded there runs again", text.Masked(text.List(e.Lines)))
}

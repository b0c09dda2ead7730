// Package jobs carries out the commands that work on jobs through their records: it detaches a job (detach.go), lists jobs
// (list.go), and follows, awaits and stops one (job.go). None of them needs anything of the job's launcher but its record.
package jobs

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// commandWidth is how many characters of a command the table shows.
const commandWidth = 60

// A Terminal is where a command reads and writes.
type Terminal struct {
	In       io.Reader
	Out, Err io.Writer
}

func (t Terminal) notify(e event.Event) { event.Write(t.Err, e) }

// List writes the live jobs, or all, in one of the formats "table", "json" and "names".
func List(t Terminal, all bool, format string) error {
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // nearly all that is allocated is needed until the end
	store, err := record.Locate()
	if err != nil {
		return event.Failf(wire.StatusFailed, "cannot find the records of jobs: %w", err)
	}
	jobs, err := store.List(t.notify)
	if err != nil {
		return event.Failf(wire.StatusFailed, "cannot read the records of jobs: %w", err)
	}
	jobs = slices.DeleteFunc(jobs, func(job *record.Job) bool { return !all && !isCurrent(job) })
	out := bufio.NewWriterSize(t.Out, 64<<10)
	switch format {
	case "json":
		err = writeJSON(out, jobs)
	case "names":
		writeNames(out, jobs)
	default:
		err = writeTable(out, jobs)
	}
	return cmp.Or(err, out.Flush())
}

// isCurrent reports whether a job is listed without --all. A detached job that was lost is listed for a day,
// because nothing else has told its owner.
func isCurrent(job *record.Job) bool {
	return job.IsLive() || job.State == record.Lost && job.Detached && time.Since(job.Since) < 24*time.Hour
}

func writeTable(w io.Writer, jobs []*record.Job) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tNAME\tSTATE\tSTARTED\tTIME\tHOST\tCOMMAND")
	for _, job := range jobs {
		state, end := string(job.State), time.Now()
		if job.State == record.Ended {
			state += " (" + strconv.Itoa(job.Status) + ")"
		}
		if !job.IsLive() {
			end = job.Since
		}
		command := text.Command(job.Command)
		if utf8.RuneCountInString(command) > commandWidth {
			command = fmt.Sprintf("%.*s...", commandWidth-3, command)
		}
		cells := []string{
			job.ID, text.Word(cmp.Or(job.Name, "-")), state, job.Started.Local().Format("Jan _2 15:04"),
			max(end.Sub(job.Started), 0).Round(time.Second).String(), text.Word(job.Host), command,
		}
		_, _ = io.WriteString(table, strings.Join(cells, "\t")+"\n")
	}
	return table.Flush()
}

// writeNames writes what a shell offers for a JOB: every name once, and the ids of the current jobs.
func writeNames(w io.Writer, jobs []*record.Job) {
	var names []string
	for _, job := range jobs {
		if job.Name != "" && text.IsPrintable(job.Name) {
			names = append(names, job.Name)
		}
		if isCurrent(job) {
			names = append(names, job.ID)
		}
	}
	if len(jobs) > 0 {
		names = append(names, "last")
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		fmt.Fprintln(w, name)
	}
}

// jobJSON is one job in the documented JSON of `gorun jobs`.
type jobJSON struct {
	ID        string       `json:"id"`
	Name      string       `json:"name"`
	State     record.State `json:"state"`
	Command   []string     `json:"command"`
	Directory string       `json:"directory"`
	Host      string       `json:"host"`
	PID       int          `json:"pid"`
	Detached  bool         `json:"detached"`
	Record    string       `json:"record"`
	Started   time.Time    `json:"started"`
	Ended     time.Time    `json:"ended,omitzero"`
	Status    *int         `json:"status,omitempty"`
	Cause     event.Cause  `json:"cause,omitempty"`
	Fault     event.Fault  `json:"fault,omitempty"`
	Message   string       `json:"message,omitempty"`
}

func writeJSON(w io.Writer, jobs []*record.Job) error {
	list := make([]jobJSON, len(jobs))
	for i, job := range jobs {
		list[i] = jobJSON{
			ID: job.ID, Name: job.Name, State: job.State, Command: job.Command, Directory: job.Directory, Host: job.Host, PID: job.PID,
			Detached: job.Detached, Record: job.Dir, Started: job.Started, Cause: job.Cause, Fault: job.Fault, Message: job.Message,
		}
		if job.State == record.Ended {
			list[i].Ended, list[i].Status = job.Since, &job.Status
		}
	}
	return event.WriteJSON(w, map[string][]jobJSON{"jobs": list})
}

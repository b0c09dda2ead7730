// Package control is a running job's socket, through which `gorun status` asks what the job is doing.
//
// Each launcher runs a [Server] on an abstract Unix socket, and both ends accept only the same user. The client, which is
// [WriteStatus], sends a question and gets a status, both as JSON. The text and the JSON that users see are views of that status.
package control

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
)

// exchangeTimeout bounds one exchange with a running job, apart from the time that a sample takes.
const exchangeTimeout = 2 * supervisor.InspectionTimeout

// socketPrefix is how the names of a launcher's abstract sockets begin, or those of all of this user's if pid is 0.
func socketPrefix(pid int) string {
	prefix := "@gorun/job/" + strconv.Itoa(os.Geteuid()) + "/"
	if pid != 0 {
		prefix += strconv.Itoa(pid) + "/"
	}
	return prefix
}

// A question is what a client sends.
type question struct {
	Stacks bool
	Sample time.Duration
}

func (q question) deadline() time.Time { return time.Now().Add(exchangeTimeout).Add(max(q.Sample, 0)) }

// stateUnknown is the state of a job that gives no status.
const stateUnknown record.State = "unknown"

// A status is what a job answers.
type status struct {
	PID               int
	ID, Name          string
	State             record.State
	Programs, Command []string
	Started           time.Time
	Attempt           int

	Readiness   event.Readiness    // while it is starting
	Snapshot    event.SnapshotData // while it has ranks
	Sample      *sample            // while it is running, if one was asked for
	RestartIn   time.Duration      // while it is waiting for a restart
	Explanation string             // in any other case
}

// A sample is the outcome of many inspections. Each rank's share of waiting is in the snapshot.
type sample struct {
	Inspections     int
	Stragglers      []int
	Sentence, Table string
	SlowGPUs        []slowGPU
}

// summary says in a line or two what the job is doing.
func (s *status) summary() string {
	switch {
	case s.Sample != nil:
		lines := s.Sample.Sentence
		for _, gpu := range s.Sample.SlowGPUs {
			lines += "\n" + gpu.String()
		}
		return lines
	case s.Explanation != "":
		return s.Explanation
	case s.State == record.Waiting:
		return fmt.Sprintf("restart %d begins in %v", s.Attempt, s.RestartIn.Round(time.Second))
	case s.State == record.Starting:
		return s.Readiness.Summary()
	}
	return s.Snapshot.Lead
}

// heading names the job and its command.
func (s *status) heading() string {
	job := strconv.Itoa(s.PID)
	if s.ID != "" {
		job = s.ID + ", process " + job
	}
	if s.Name != "" {
		job += ", named " + text.Word(s.Name)
	}
	command := cmp.Or(text.Command(s.Command), strings.Join(s.Programs, " : ")) // an earlier release sends only the programs
	return fmt.Sprintf("job %s: %s, started %v ago\n", job, command, time.Since(s.Started).Round(time.Second))
}

func (s *status) text(stacks bool) string {
	heading := s.heading()
	switch {
	case s.State == stateUnknown:
		return s.summary() + "\n"
	case s.State == record.Stopping && s.Explanation == "" && s.Sample == nil:
		return heading + "stopping: its processes have been asked to end\n" + s.Snapshot.Describe()
	case s.Explanation != "", s.State != record.Running && s.Sample == nil:
		return heading + string(s.State) + ": " + s.summary() + "\n"
	case s.Sample == nil:
		return heading + s.Snapshot.Describe()
	case stacks:
		return heading + s.summary() + "\n" + s.Sample.Table + s.Snapshot.MergedStacks
	}
	return heading + s.summary() + "\n" + s.Sample.Table
}

// jobJSON is one job in the documented JSON of `gorun status`.
type jobJSON struct {
	PID      int              `json:"pid"`
	ID       string           `json:"id,omitempty"`
	Name     string           `json:"name,omitempty"`
	State    record.State     `json:"state"`
	Command  []string         `json:"command,omitempty"`
	Programs []string         `json:"programs,omitempty"`
	Started  time.Time        `json:"started,omitzero"`
	Attempt  int              `json:"attempt"`
	Summary  string           `json:"summary,omitempty"`
	Behind   []int            `json:"behind,omitempty"`
	NCCL     []string         `json:"nccl,omitempty"`
	Sample   *sampleJSON      `json:"sample,omitempty"`
	Ranks    []event.RankData `json:"ranks"`
}

type sampleJSON struct {
	Inspections int       `json:"looks"`
	Stragglers  []int     `json:"stragglers"`
	SlowGPUs    []slowGPU `json:"slow_gpus,omitempty"`
}

func writeJSON(w io.Writer, jobs []*status) error {
	list := make([]jobJSON, len(jobs))
	for i, s := range jobs {
		list[i] = jobJSON{
			PID: s.PID, ID: s.ID, Name: s.Name, Command: s.Command, Programs: s.Programs,
			State: s.State, Started: s.Started, Attempt: s.Attempt, Summary: s.summary(),
			Behind: s.Snapshot.Behind, NCCL: s.Snapshot.NCCL.Lines, Ranks: append([]event.RankData{}, s.Snapshot.Ranks...),
		}
		if s.Sample != nil {
			list[i].Sample = &sampleJSON{Inspections: s.Sample.Inspections, Stragglers: s.Sample.Stragglers, SlowGPUs: s.Sample.SlowGPUs}
		}
	}
	return event.WriteJSON(w, map[string][]jobJSON{"jobs": list})
}

package launcher

import (
	"path"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/jobs"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
)

// This file serves the gorun command's records of jobs, which docs/reference/jobs.md describes. [Run] by itself keeps no record.

type (
	// A Record keeps the record of this process's job, until its End is called with the job's error.
	Record = record.Writer
	// A Terminal holds the standard streams of a command that acts on recorded jobs.
	Terminal = jobs.Terminal
	// A RecordedJob is a job that another process runs or has run.
	RecordedJob = jobs.Job
)

// BeginRecord starts the record of a job, in the background. command is what listings show for it; nil means its programs.
// detachedID is what [TakeDetachedID] returned.
func BeginRecord(job Job, command []string, detachedID string) *Record {
	if command == nil {
		command = prepare.Job(job).Command()
	}
	header := record.Header{Name: job.Name, Command: withoutValues(command)}
	if detachedID != "" {
		header.Display = record.Display{Tag: job.TagOutput, Timestamp: job.TimestampOutput, Fold: job.FoldOutput, Ranks: job.OutputRanks}
	}
	return record.Begin(detachedID, header)
}

// withoutValues hides the values that a command gives to variables through env(1).
func withoutValues(command []string) []string {
	hidden := make([]string, len(command))
	inEnv := false
	for i, word := range command {
		name, _, assigns := strings.Cut(word, "=")
		hidden[i] = word
		if inEnv && assigns {
			hidden[i] = name + "=..."
		}
		isOption := strings.HasPrefix(word, "-") || i > 0 && strings.HasPrefix(command[i-1], "-")
		inEnv = inEnv && (assigns || isOption) || path.Base(word) == "env"
	}
	return hidden
}

// Detach runs this process's command line again in the background, and writes the job's id once it is running or waiting.
// If that process ends first, Detach shows its messages and returns its exit status.
func Detach(t Terminal) (status int, err error) { return jobs.Detach(t) }

// TakeDetachedID returns the id of this process's job if [Detach] has started it, and otherwise "". Call it once.
func TakeDetachedID() string { return jobs.TakeDetachedID() }

// ListJobs writes the user's live jobs, or all, in one of the formats "table", "json" and "names".
func ListJobs(t Terminal, all bool, format string) error { return jobs.List(t, all, format) }

// FindJob returns the job with an id, the latest with a name, or for "last" the latest of all.
func FindJob(t Terminal, job string) (*RecordedJob, error) { return jobs.Find(t, job) }

package launcher

import (
	"context"
	"iter"

	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/sweep"
)

// A Task is one job of a sweep, as the user wrote it. Its Flags and Args identify it when the sweep is started again.
type Task = sweep.Task

// SweepOptions list a sweep's tasks, and name the directory that holds its journal and its logs.
type SweepOptions = sweep.Options

// Sweep runs the tasks that have not succeeded yet, and returns nil if all have. base names the hosts and the way to them,
// and its Stderr gets the sweep's own messages. jobOf returns a task's job, whose output goes to a log in place of its
// Stdout and Stderr. With base.HandleSignals, the first SIGINT starts no more tasks, and the second ends those that run.
func Sweep(ctx context.Context, base Job, options SweepOptions, jobOf func(Task) (Job, error)) error {
	return sweep.Run(ctx, prepare.Job(base), options, func(t Task) (prepare.Job, error) {
		job, err := jobOf(t)
		return prepare.Job(job), err
	})
}

// RemainingTasks yields the tasks that [Sweep] would run. It contacts no host and writes nothing.
func RemainingTasks(options SweepOptions) (iter.Seq[Task], error) { return sweep.Remaining(options) }

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/tasks"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
)

const maxRetries, maxTasksPerGPU = 1000, 64

// A sweep's heap may grow by gcPercent between collections, which keeps a long list of tasks from taking twice its size.
// It includes ballastSize bytes that are never touched, since a small heap would be collected every few tasks.
const gcPercent, ballastSize = 33, 32 << 20

// sweepFlags holds what the flags of `gorun sweep` said.
type sweepFlags struct {
	launcher.SweepOptions
	tasksFile string
	dryRun    bool
}

func sweepCommand() options.Command {
	var f sweepFlags
	return options.Command{
		Name: "sweep", Operands: "PROGRAM [args] ::: VALUE... [::: VALUE...]", Shared: options.AllFlags, Detachable: true,
		Summary: "run many tasks on the GPUs that are free",
		Details: "Each combination of values is one task. Run the same command again to resume a sweep.",
		Examples: []string{
			"gorun sweep --dir runs python train.py --lr {1} ::: 0.1 0.01 0.001",
			"gorun sweep --dir runs --hostfile nodes.txt --tasks tasks.txt",
		},
		Common: []string{"host", "hostfile", "np", "gpu-memory", "sync", "detach"},
		Flags: []flags.Flag{
			{Name: "dir", Value: "DIR", Help: "keep the results and logs here (required)", Set: flags.String(&f.Dir)},
			{Name: "tasks", Value: "FILE", Help: "read the tasks from a file, one on each line", Set: flags.String(&f.tasksFile)},
			{Name: "retries", Value: "N",
				Help: "run a task that fails up to N more times", Set: flags.Int(&f.Retries, 0, maxRetries)},
			{Name: "tasks-per-gpu", Value: "N",
				Help: "let up to N tasks share a GPU (default: 1)", Set: flags.Int(&f.TasksPerGPU, 1, maxTasksPerGPU)},
			{Name: "max-gpus", Value: "N", Help: "use at most N GPUs at once", Set: flags.Int(&f.MaxGPUs, 1, mapping.MaxRanks)},
			{Name: "run-all", Help: "go on even if the first tasks all fail at once", Set: flags.Bool(&f.RunAll)},
			{Name: "allow-other-settings",
				Help: "count earlier successes even if settings differ", Set: flags.Bool(&f.AllowOtherSettings)},
			{Name: "dry-run", Help: "print the tasks that are left to run, and run none", Set: flags.Bool(&f.dryRun)},
		},
		Run: func(ctx context.Context, inv *options.Invocation) error { return runSweep(ctx, inv, f) },
	}
}

func runSweep(ctx context.Context, inv *options.Invocation, f sweepFlags) error {
	defer runtime.KeepAlive(make([]byte, ballastSize)) // first, so that it gets pages which need no clearing
	parser, err := inv.NewTaskParser()
	if err != nil {
		return err
	}
	parser.Warn = func(warning launcher.Event) { launcher.Notify(os.Stderr, warning) }
	list, err := readTasks(parser, f.tasksFile, inv.Operands())
	if err != nil {
		return err
	}
	for _, index := range list.Distinct {
		task := list.Task(index)
		if _, err := parser.Job(task); err != nil && task.Place != "" {
			return fmt.Errorf("%s: %w", task.Place, err)
		} else if err != nil {
			return err
		}
	}
	f.Count, f.Task, f.Distinct = list.Count, list.Task, list.Distinct
	err = inv.Files.Do(func(ctx context.Context) error {
		f.Settings, err = userfile.Await(ctx, f.Dir, func() (map[string]string, error) { return inv.SweepSettings(f.Dir), nil })
		return err
	})
	if err != nil {
		return err
	}
	if f.dryRun {
		return printRemaining(f.SweepOptions)
	}
	if f.Dir == "" {
		return errors.New("a sweep needs --dir DIR, where it keeps its results and its logs")
	}
	beginRecord(inv, f.describe(inv.Operands()))
	job := inv.SweepJob()
	job.HandleSignals = true
	debug.SetGCPercent(gcPercent)
	return launcher.Sweep(ctx, job, f.SweepOptions, parser.Job)
}

func readTasks(parser *options.TaskParser, path string, operands []string) (tasks.List, error) {
	if path == "" {
		if i := slices.IndexFunc(parser.CommonFlags, tasks.HasPlaceholder); i >= 0 {
			return tasks.List{}, fmt.Errorf("%.80q: values go only into the program's arguments, and not into gorun's flags; "+
				"use `env NAME={1} PROGRAM` for a variable, or --tasks", parser.CommonFlags[i])
		}
		return tasks.FromLists(operands, parser.ReadFile)
	}
	if len(operands) > 0 {
		return tasks.List{}, fmt.Errorf("the tasks are in %s, so give no program on the command line", path)
	}
	content, err := parser.ReadFile(path)
	if err != nil {
		return tasks.List{}, err
	}
	return tasks.FromLines(path, content, parser.CountFlags)
}

func printRemaining(sweep launcher.SweepOptions) error {
	remaining, err := launcher.RemainingTasks(sweep)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(stdout)
	for task := range remaining {
		if _, err := fmt.Fprintln(out, task); err != nil {
			return err
		}
	}
	return out.Flush()
}

// describe returns the sweep's command for the list of jobs. It leaves out the jobs' flags, which may hold secrets.
func (f sweepFlags) describe(operands []string) []string {
	if f.tasksFile != "" {
		operands = []string{"--tasks", f.tasksFile}
	}
	return append([]string{"gorun", "sweep", "--dir", f.Dir}, operands...)
}

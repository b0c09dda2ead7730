package main

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/launcher"
)

func terminal() launcher.Terminal {
	return launcher.Terminal{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
}

// beginRecord starts the record of a command that runs a job. execute ends it, after the command's last message.
// command is what listings show; nil means the job's programs.
func beginRecord(inv *options.Invocation, command []string) {
	inv.Job.Record = launcher.BeginRecord(inv.Job, command, inv.DetachedID)
}

// endRecord records the command's result. An attached job is no worse for lacking a record, so only --verbose mentions that.
func endRecord(inv *options.Invocation, result error) {
	if err := inv.Job.Record.End(result); err != nil && (inv.Job.Verbose || inv.DetachedID != "") {
		launcher.Notify(os.Stderr, launcher.RecordIncomplete{Cause: err.Error()})
	}
}

func jobsCommand() options.Command {
	var all bool
	var format string
	return options.Command{
		Name: "jobs", Summary: "list your jobs",
		Examples: []string{"gorun jobs --all"},
		Flags: []flags.Flag{
			{Name: "all", Short: "a", Help: "also list the jobs that have ended", Set: flags.Bool(&all)},
			formatFlag(&format, "print a table (default), JSON, or only names", "table", "json", "names"),
		},
		Run: func(_ context.Context, inv *options.Invocation) error {
			if operands := inv.Operands(); len(operands) > 0 {
				return fmt.Errorf("jobs takes only flags, not %q", operands)
			}
			streams := terminal()
			streams.Out = stdout
			return launcher.ListJobs(streams, all, format)
		},
	}
}

func logsCommand() options.Command {
	var follow bool
	var ranks []int
	c := jobCommand("logs", "show a detached job's output", func(job *launcher.RecordedJob, ctx context.Context) error {
		return job.Logs(ctx, follow, ranks)
	})
	c.Examples = []string{"gorun logs --follow last"}
	c.Flags = []flags.Flag{
		{Name: "follow", Short: "f", Help: "keep showing output until the job ends", Set: flags.Bool(&follow)},
		{Name: "rank", Value: "LIST", Help: "show only these ranks' output, as in 0,4-7", Set: flags.Ranks(&ranks)},
	}
	return c
}

// jobCommand returns a subcommand that acts on one recorded job.
func jobCommand(name, summary string, act func(*launcher.RecordedJob, context.Context) error) options.Command {
	return options.Command{
		Name: name, Operands: "JOB", Summary: summary, TakesJob: true,
		Examples: []string{"gorun " + name + " last"},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			if len(inv.Operands()) != 1 {
				return fmt.Errorf(`%s takes one job: its id, its name or "last"; see gorun jobs`, name)
			}
			job, err := launcher.FindJob(terminal(), inv.Operands()[0])
			if err != nil {
				return err
			}
			return act(job, ctx)
		},
	}
}

func statusCommand() options.Command {
	var format string
	var query launcher.StatusQuery
	return options.Command{
		Name: "status", Operands: "[JOB]", TakesJob: true, Summary: "show what each rank of a running job is doing",
		Examples: []string{"gorun status --stacks last"},
		Flags: []flags.Flag{
			{Name: "stacks", Help: "show where in its code each rank is", Set: flags.Bool(&query.Stacks)},
			{Name: "sample", Value: "TIME",
				Help: "watch for this long, and name the slowest ranks", Set: flags.PositiveDuration(&query.Sample)},
			formatFlag(&format, "print a table (default) or JSON", "table", "json"),
		},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			operands := inv.Operands()
			if len(operands) > 1 {
				return fmt.Errorf("status takes at most one job, not %q", operands)
			}
			if len(operands) == 1 {
				if err := selectJob(&query, operands[0]); err != nil {
					return err
				}
			}
			query.JSON = format == "json"
			return launcher.Status(ctx, stdout, query)
		},
	}
}

// selectJob narrows a query to one job. A number is taken for the process id of its gorun, unless it is a job's name.
func selectJob(query *launcher.StatusQuery, operand string) error {
	job, err := launcher.FindJob(terminal(), operand)
	if err == nil {
		query.Recorded = true
		query.PID, err = job.Launcher()
		return err
	}
	if pid, _ := strconv.Atoi(operand); pid > 0 {
		query.PID = pid
		return nil
	}
	return err
}

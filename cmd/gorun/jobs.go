package main

import (
	"context"
	"fmt"
	"os"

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
		Flags: []flags.Flag{
			{Name: "all", Short: "a", Common: true, Help: "also list the jobs that have ended", Set: flags.Bool(&all)},
			formatFlag(&format, "for people, programs or shells' completions", "table", "json", "names"),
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
	c.Flags = []flags.Flag{
		{Name: "follow", Short: "f", Common: true, Help: "go on until the job has ended", Set: flags.Bool(&follow)},
		{Name: "rank", Value: "LIST", Common: true, Help: "show only these ranks' output, as in 0,4-7", Set: flags.Ranks(&ranks)},
	}
	return c
}

func attachCommand() options.Command {
	return jobCommand("attach", "follow a detached job, with this terminal as its input", (*launcher.RecordedJob).Attach)
}

func waitCommand() options.Command {
	return jobCommand("wait", "wait for a job to end, and exit with its status", (*launcher.RecordedJob).Wait)
}

func stopCommand() options.Command {
	return jobCommand("stop", "end a job as SIGTERM does, and wait until it has ended", (*launcher.RecordedJob).Stop)
}

// jobCommand returns a subcommand that acts on one recorded job.
func jobCommand(name, summary string, act func(*launcher.RecordedJob, context.Context) error) options.Command {
	return options.Command{
		Name: name, Operands: "JOB", Summary: summary, TakesJob: true,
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

package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"

	"github.com/gorun-hpc/gorun/launcher"
)

func statusCommand() options.Command {
	var format string
	var query launcher.StatusQuery
	return options.Command{
		Name: "status", Operands: "[JOB]", TakesJob: true, Summary: "show what each rank of a running job is doing",
		Flags: []flags.Flag{
			{Name: "stacks", Common: true, Help: "say where the ranks are, like stacks merged", Set: flags.Bool(&query.Stacks)},
			{Name: "sample", Value: "TIME", Common: true,
				Help: "watch this long, and say which ranks wait least", Set: flags.PositiveDuration(&query.Sample)},
			formatFlag(&format, "for people, or for programs", "table", "json"),
		},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			operands := inv.Operands()
			if len(operands) > 1 {
				return fmt.Errorf("status takes at most one job, not %q", operands)
			}
			if len(operands) == 1 {
				pid, err := findLauncher(operands[0])
				if err != nil {
					return err
				}
				query.PID = pid
			}
			query.JSON = format == "json"
			return launcher.Status(ctx, stdout, query)
		},
	}
}

// findLauncher returns the process id of a job's gorun. A number is taken for one, unless it is a job's name.
func findLauncher(operand string) (pid int, err error) {
	job, err := launcher.FindJob(terminal(), operand)
	if err == nil {
		return job.Launcher()
	}
	if pid, _ := strconv.Atoi(operand); pid > 0 {
		return pid, nil
	}
	return 0, err
}

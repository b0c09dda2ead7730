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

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
		Name: "status", Operands: "[PID]", Summary: "show what each rank of a running job is doing",
		Flags: []flags.Flag{
			{Name: "stacks", Common: true, Help: "say where the ranks are, like stacks merged", Set: flags.Bool(&query.Stacks)},
			{Name: "sample", Value: "TIME", Common: true,
				Help: "watch this long, and say which ranks wait least", Set: flags.PositiveDuration(&query.Sample)},
			formatFlag(&format, "for people, or for programs", "table", "json"),
		},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			if operands := inv.Operands(); len(operands) > 0 {
				query.PID, _ = strconv.Atoi(operands[0])
				if query.PID <= 0 || len(operands) > 1 {
					return fmt.Errorf("status takes its flags and then at most the process id of a running gorun, not %q", operands)
				}
			}
			query.JSON = format == "json"
			return launcher.Status(ctx, stdout, query)
		},
	}
}

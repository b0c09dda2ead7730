package main

import (
	"context"
	"time"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/launcher"
)

func eachCommand() options.Command {
	var timeout time.Duration
	return options.Command{
		Name: "each", Operands: "PROGRAM [args]", Summary: "run a command once on every host", Shared: options.HostFlags,
		Flags: []flags.Flag{
			{Name: "timeout", Value: "TIME", Common: true, Help: "end it after this long, with status 124", Set: flags.Duration(&timeout)},
		},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			if err := inv.CheckRunnable(); err != nil {
				return err
			}
			inv.Job.HandleSignals, inv.Job.Timeout = true, timeout
			return launcher.RunOnEachHost(ctx, inv.Job)
		},
	}
}

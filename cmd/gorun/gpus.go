package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/launcher"
)

func gpusCommand() options.Command {
	var format string
	var view launcher.GPUsOptions
	return options.Command{
		Name: "gpus", Summary: "show every GPU, who holds it, and who waits", Shared: options.HostFlags,
		Flags: []flags.Flag{
			{Name: "watch", Common: true, Help: "keep the view live, until Ctrl-C", Set: flags.Bool(&view.Watch)},
			formatFlag(&format, "for people, or for programs", "table", "json"),
		},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			if operands := inv.Operands(); len(operands) > 0 {
				return fmt.Errorf("gpus takes only flags, not %q; name hosts with --host or --hostfile", operands)
			}
			if inv.Job.Topology != nil {
				return errors.New("gpus shows what the hosts have, so it cannot take --topology")
			}
			if inv.HasFlag("connect-timeout") {
				view.Wait = inv.Job.ConnectTimeout
			}
			view.JSON = format == "json"
			return launcher.ShowGPUs(ctx, os.Stdout, inv.Job, view)
		},
	}
}

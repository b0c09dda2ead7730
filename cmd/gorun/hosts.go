package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/launcher"
)

// The subcommands here act on every host.

func checkCommand() options.Command {
	var format string
	var check launcher.CheckOptions
	return options.Command{
		Name: "check", Operands: "[PROGRAM]", Summary: "test every host before a job", Shared: options.AllFlags,
		Flags: []flags.Flag{
			formatFlag(&format, "for people, or for programs", "table", "json"),
			{Name: "bandwidth", Common: true, Help: "also measure every link, and name the slow ones", Set: flags.Bool(&check.Bandwidth)},
		},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			inv.Job.HandleSignals, check.JSON = true, format == "json"
			return launcher.CheckWith(ctx, inv.Job, check)
		},
	}
}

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

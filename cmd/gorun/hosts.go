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
		Examples: []string{"gorun check --hostfile nodes.txt ./app"},
		Common:   []string{"host", "hostfile", "health-check", "verbose"},
		Flags: []flags.Flag{
			formatFlag(&format, "print a table (default) or JSON", "table", "json"),
			{Name: "bandwidth", Help: "also measure every link, and name the slow ones", Set: flags.Bool(&check.Bandwidth)},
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
		Details:  `For the flags that choose a job's GPUs, see "gorun help gpu".`,
		Examples: []string{"gorun gpus --hostfile nodes.txt --watch"},
		Common:   []string{"host", "hostfile"},
		Flags: []flags.Flag{
			{Name: "watch", Help: "keep updating the view until Ctrl-C", Set: flags.Bool(&view.Watch)},
			formatFlag(&format, "print a table (default) or JSON", "table", "json"),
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
		Examples: []string{"gorun each -H node1,node2 df -h /scratch"},
		Common:   []string{"host", "hostfile", "exclude"},
		Flags: []flags.Flag{
			{Name: "timeout", Value: "TIME", Help: "end the command after this long", Set: flags.Duration(&timeout)},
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

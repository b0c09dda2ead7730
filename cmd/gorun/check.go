package main

import (
	"context"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"

	"github.com/gorun-hpc/gorun/launcher"
)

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

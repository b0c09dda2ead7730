package main

import (
	"context"
	"io"
	"runtime/debug"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"

	"github.com/gorun-hpc/gorun/launcher"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
)

func mapCommand() options.Command {
	var format string
	var offline bool
	return options.Command{
		Name: "map", Operands: "[PROGRAM...]", Summary: "print the plan and start no rank", Shared: options.AllFlags,
		Flags: []flags.Flag{
			formatFlag(&format, "a line a rank, a line a host, or data", "table", "summary", "json", "toml"),
			{Name: "offline", Common: true, Help: "contact and resolve no host", Set: flags.Bool(&offline)},
		},
		Run: func(ctx context.Context, inv *options.Invocation) error {
			return printPlan(ctx, inv.Job, format, offline)
		},
	}
}

func printPlan(ctx context.Context, job launcher.Job, format string, offline bool) error {
	job.Programs = nil // a plan does not depend on them, and they need not be built yet
	job.Offline = offline || (job.Topology != nil && job.Method != launcher.MethodLocal)
	if job.Offline { // collecting garbage would waste time: nearly all that planning allocates is still in use when it ends
		debug.SetGCPercent(-1)
		debug.SetMemoryLimit(2 << 30)
	}
	plan, err := launcher.Plan(ctx, job)
	if err != nil {
		return err
	}
	writers := map[string]func(io.Writer, *mapping.Plan) error{
		"table": planfmt.WriteTable, "summary": planfmt.WriteSummary, "json": planfmt.WriteJSON, "toml": planfmt.WriteTOML,
	}
	return writers[format](stdout, plan)
}

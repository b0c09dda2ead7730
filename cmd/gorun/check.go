package main

import (
	"context"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/launcher"
)

func setupCheck(*pflag.FlagSet) action {
	return func(ctx context.Context, inv *invocation) error {
		inv.job.HandleSignals = true
		return launcher.Check(ctx, inv.job)
	}
}

package main

import (
	"context"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/help"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
)

func helpCommand() options.Command {
	return options.Command{
		Name: "help", Operands: "[TOPIC]", Summary: "explain a command, a group of flags or one flag",
		Examples: []string{"gorun help topics", "gorun help sweep", "gorun help restarts", "gorun help gpu-busy"},
		Run: func(_ context.Context, inv *options.Invocation) error {
			return help.WriteTopic(stdout, newCLI(), strings.Join(inv.Operands(), " "))
		},
	}
}

package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/help"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
)

func helpCommand() options.Command {
	return options.Command{
		Name: "help", Operands: "[COMMAND]", Summary: "print the help of gorun, or of one of its commands",
		Run: func(_ context.Context, inv *options.Invocation) error { return printHelp(inv.Operands()) },
	}
}

func printHelp(words []string) error {
	cli := newCLI()
	if len(words) == 0 {
		return help.Write(stdout, cli, cli.Main, "help")
	}
	i := slices.IndexFunc(cli.Subcommands, func(c options.Command) bool { return c.Name == words[0] })
	if i < 0 || len(words) > 1 {
		return fmt.Errorf("there is no help on %.80q; gorun help lists the commands", strings.Join(words, " "))
	}
	return help.Write(stdout, cli, cli.Subcommands[i], "help")
}

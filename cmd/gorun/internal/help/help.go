// Package help writes --help, the manual page and shells' completions. All are made from the tables of flags
// in an options.CLI, so a new flag or subcommand needs no change here. Start reading at [Write].
package help

import (
	"bufio"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
)

// Write writes the text that an options.Invocation's Info names. c is the command that was asked about.
func Write(w io.Writer, cli *options.CLI, c options.Command, info string) error {
	out := bufio.NewWriter(w)
	switch info {
	case "help", "help-all":
		writeHelp(out, cli, c, info == "help-all")
	case "version":
		fmt.Fprintf(out, "gorun %s (%s, %s/%s)\n", version(cli), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	case "man":
		writeManual(out, cli)
	case "bash":
		writeBash(out, cli)
	case "zsh":
		writeZsh(out, cli)
	case "fish":
		writeFish(out, cli)
	}
	return out.Flush()
}

// version returns the release's version or, for a build that has none, the module's.
func version(cli *options.CLI) string {
	if info, ok := debug.ReadBuildInfo(); cli.Version == "" && ok {
		return info.Main.Version
	}
	return cli.Version
}

func allCommands(cli *options.CLI) []options.Command {
	return append([]options.Command{cli.Main}, cli.Subcommands...)
}

func usage(c options.Command) string {
	return strings.Join(strings.Fields("gorun "+c.Name+" [flags] "+c.Operands), " ")
}

func sentence(summary string) string { return strings.ToUpper(summary[:1]) + summary[1:] + "." }

func writeHelp(w io.Writer, cli *options.CLI, c options.Command, all bool) {
	fmt.Fprintln(w, "usage: "+usage(c))
	if c.Name == "" {
		var takeJob []string
		for _, sub := range cli.Subcommands {
			if sub.TakesJob {
				takeJob = append(takeJob, sub.Name)
			} else if sub.Name != "help" {
				fmt.Fprintf(w, "       %-21s%s\n", "gorun "+sub.Name, sub.Summary)
			}
		}
		fmt.Fprintf(w, "       gorun %s JOB\n", strings.Join(takeJob, "|"))
	} else {
		fmt.Fprintln(w, sentence(c.Summary))
	}
	hidden := 0
	for _, group := range c.Groups() {
		shown := slices.DeleteFunc(slices.Clone(group.Flags), func(f flags.Flag) bool { return !f.Common && !all })
		hidden += len(group.Flags) - len(shown)
		if len(shown) > 0 {
			fmt.Fprintln(w, group.Title+":")
		}
		for _, f := range shown {
			writeFlag(w, f, all)
		}
	}
	if !all && c.Shared != 0 {
		fmt.Fprintf(w, "%d more flags, mpirun's and torchrun's among them: --help-all\n", hidden)
	}
}

func synopsis(f flags.Flag) string {
	names := "--" + f.Name
	if f.Short != "" {
		names = "-" + f.Short + ", " + names
	}
	return strings.TrimSpace(names + " " + f.Value)
}

func writeFlag(w io.Writer, f flags.Flag, withAliases bool) {
	const width = 26
	left := synopsis(f)
	if len(left) >= width {
		fmt.Fprintln(w, "  "+left)
		left = ""
	}
	fmt.Fprintf(w, "  %-*s%s\n", width, left, f.Help)
	if withAliases && len(f.Aliases) > 0 {
		fmt.Fprintf(w, "  %-*salso --%s\n", width, "", strings.Join(f.Aliases, ", --"))
	}
}

// Package help writes --help, the manual page and shells' completions. All are made from the tables of flags
// in an options.CLI, so a new flag or subcommand needs no change here. Start reading at [Write] and [WriteTopic].
package help

import (
	"bufio"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
)

// Write writes the text that an options.Invocation's Info names. c is the command that was asked about.
func Write(w io.Writer, cli *options.CLI, c options.Command, info string) error {
	out := bufio.NewWriter(w)
	switch info {
	case "help":
		writeHelp(out, cli, c)
	case "help-all":
		writeAllFlags(out, c)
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

// Synopsis returns a flag as its help shows it, such as "-f, --hostfile FILE".
func Synopsis(f flags.Flag) string {
	names := "--" + f.Name
	if f.Short != "" {
		names = "-" + f.Short + ", " + names
	}
	return strings.TrimSpace(names + " " + f.Value)
}

// Description returns a flag's Help and Details.
func Description(f flags.Flag) string {
	if f.Details == "" {
		return f.Help
	}
	return f.Help + ". " + f.Details
}

// withAliases returns a flag's Description, and its other spellings.
func withAliases(f flags.Flag) string {
	if len(f.Aliases) == 0 {
		return Description(f)
	}
	return Description(f) + " (also --" + strings.Join(f.Aliases, ", --") + ")"
}

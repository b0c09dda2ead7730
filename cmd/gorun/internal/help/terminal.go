package help

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/internal/text"
)

// This file writes the help that is read on a terminal.

const (
	screenWidth       = 80
	nameWidth         = 26 // of the column in which flags, commands and topics are named
	describedCommands = 7  // how many subcommands fit on the one screen of --help
)

// WriteTopic answers "gorun help". The topic is a subcommand, a group of flags, a flag's name, "topics" or empty.
func WriteTopic(w io.Writer, cli *options.CLI, topic string) error {
	commands, groups, jobFlags := allCommands(cli), cli.Main.SharedGroups(), allFlags(cli.Main)
	command := slices.IndexFunc(commands, func(c options.Command) bool { return c.Name == topic })
	group := slices.IndexFunc(groups, func(g flags.Group) bool { return g.Topic == topic })
	flag := indexOfFlag(jobFlags, topic)
	hasOwnFlag := func(c options.Command) bool { return indexOfFlag(c.Flags, topic) >= 0 }
	out := bufio.NewWriter(w)
	switch {
	case topic == "topics":
		writeTopics(out, cli)
	case command >= 0:
		writeHelp(out, cli, commands[command])
	case group >= 0:
		writeGroup(out, groups[group])
		writeExamples(out, groups[group].Example)
	case flag >= 0:
		writeRow(out, Synopsis(jobFlags[flag]), withAliases(jobFlags[flag]))
	case slices.ContainsFunc(commands, hasOwnFlag):
		for _, c := range commands {
			if i := indexOfFlag(c.Flags, topic); i >= 0 {
				writeRow(out, c.Name+" "+Synopsis(c.Flags[i]), withAliases(c.Flags[i]))
			}
		}
	default:
		return fmt.Errorf("there is no help on %.80q; name a command, a flag without its dashes, or a topic: %s. "+
			`"gorun help topics" describes them`, topic, topicNames(cli.Main))
	}
	return out.Flush()
}

// indexOfFlag finds a flag by its long name, its letter or an alias.
func indexOfFlag(list []flags.Flag, name string) int {
	return slices.IndexFunc(list, func(f flags.Flag) bool {
		return f.Name == name || f.Short != "" && f.Short == name || slices.Contains(f.Aliases, name)
	})
}

func topicNames(c options.Command) string {
	return text.Join(c.SharedGroups(), ", ", func(g flags.Group) string { return g.Topic })
}

// writeHelp writes a command's --help, which must fit on one screen.
func writeHelp(w io.Writer, cli *options.CLI, c options.Command) {
	fmt.Fprintln(w, "usage: "+usage(c))
	writeWrapped(w, "", sentence(c.Summary)+" "+c.Details)
	if c.TakesJob {
		fmt.Fprintln(w, `JOB is a job's id, its name, or "last" for your latest job.`)
	}
	writeExamples(w, c.Examples...)
	shown, all := slices.Clone(c.Flags), allFlags(c)
	for _, name := range c.Common {
		shown = append(shown, all[indexOfFlag(all, name)])
	}
	if len(shown) > 0 {
		fmt.Fprintln(w, "\nFlags:")
	}
	for _, f := range shown {
		writeRow(w, Synopsis(f), f.Help)
	}
	if c.Name == "" {
		fmt.Fprintln(w, "\nCommands:")
		writeCommands(w, cli.Subcommands[:describedCommands])
		fmt.Fprintf(w, "  also: %s\n", commandNames(cli.Subcommands[describedCommands:]))
		fmt.Fprintln(w, `See "gorun help topics" for the rest, or --help-all for every flag.`)
	} else if c.Shared != 0 {
		fmt.Fprintln(w)
		writeWrapped(w, "", `For its other flags, run "gorun help" with one of: `+topicNames(c)+".")
	}
}

func writeTopics(w io.Writer, cli *options.CLI) {
	fmt.Fprintln(w, "Run \"gorun help\" with one of these words, or with a flag's name.\n\nGroups of flags:")
	for _, group := range cli.Main.SharedGroups() {
		writeRow(w, group.Topic, group.Title)
	}
	fmt.Fprintln(w, "\nCommands:")
	writeCommands(w, cli.Subcommands)
}

func writeCommands(w io.Writer, commands []options.Command) {
	for _, c := range commands {
		writeRow(w, "gorun "+c.Name, c.Summary)
	}
}

func writeAllFlags(w io.Writer, c options.Command) {
	fmt.Fprintln(w, "usage: "+usage(c))
	for _, group := range c.Groups() {
		fmt.Fprintln(w)
		writeGroup(w, group)
	}
}

func writeGroup(w io.Writer, group flags.Group) {
	fmt.Fprintln(w, group.Title+":")
	for _, f := range group.Flags {
		writeRow(w, Synopsis(f), withAliases(f))
	}
}

func writeExamples(w io.Writer, examples ...string) {
	fmt.Fprintf(w, "\nFor example:\n  %s\n", strings.Join(examples, "\n  "))
}

// writeRow writes a name and its description in two columns. A long name gets a line of its own.
func writeRow(w io.Writer, name, description string) {
	if len(name) >= nameWidth {
		fmt.Fprintln(w, "  "+name)
		name = ""
	}
	writeWrapped(w, fmt.Sprintf("  %-*s", nameWidth, name), description)
}

// writeWrapped writes text after a prefix, in lines that fit the screen. Later lines are indented as far as the prefix reaches.
func writeWrapped(w io.Writer, prefix, text string) {
	line := prefix
	for word := range strings.FieldsSeq(text) {
		if len(line)+len(word) > screenWidth {
			fmt.Fprintln(w, strings.TrimRight(line, " "))
			line = strings.Repeat(" ", len(prefix))
		}
		line += word + " "
	}
	fmt.Fprintln(w, strings.TrimRight(line, " "))
}

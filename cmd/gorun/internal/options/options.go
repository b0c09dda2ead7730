// Package options turns a command line into a launcher.Job. Start reading at [CLI.Parse], which takes three steps:
//
//  1. A parser reads the command line, and the file of --app (parse.go).
//  2. Weaker layers of settings fill in what it left open: other launchers' variables and files, and saved defaults (layers.go).
//  3. A builder reads the files that flags name, finds the hosts, and completes the Job (build.go).
//
// The first two steps write to the same [values], through the setters in the table of flags (table.go).
package options

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/foreign"
	"github.com/gorun-hpc/gorun/internal/slurmenv"
	"github.com/gorun-hpc/gorun/launcher"
)

// CLI describes gorun's whole command line.
type CLI struct {
	Version      string
	SiteDefaults string    // the path of the site's saved defaults
	Main         Command   // runs a job, and has no name
	Subcommands  []Command // each is recognised only as the first argument
	// DetachedID is the id of the job if this process is the one that --detach has started.
	DetachedID string
}

// A Command is a subcommand of gorun, or the running of a job.
type Command struct {
	Name       string
	Operands   string // for the usage line
	Summary    string
	Details    string       // further sentences for its help
	Examples   []string     // command lines for its help
	Common     []string     // the names of the flags that --help shows after its own, in that order
	Shared     Scope        // which groups of shared flags it takes
	Flags      []flags.Flag // its own flags; one replaces a shared flag of the same name
	Detachable bool         // it takes --detach. Its Run must begin a record with the Invocation's DetachedID
	TakesJob   bool         // its operand is a JOB, which shells complete and which flags may follow

	// Run carries out a command line.
	Run func(context.Context, *Invocation) error
	// Refuse, if set, is called in place of Run for a line that Parse has refused. It returns the error to report.
	Refuse func(*Invocation, error) error
}

// SharedGroups returns the shared flags that the command takes, for documentation.
func (c Command) SharedGroups() []flags.Group { return newValues().sharedGroups(c) }

// Groups returns all of the command's flags under their headings, for documentation.
func (c Command) Groups() []flags.Group {
	own, info := flags.Group{Title: "Flags", Flags: newValues().ownFlags(c)}, flags.Group{Title: "Help", Flags: newValues().infoFlags(c)}
	groups := slices.Concat([]flags.Group{own}, c.SharedGroups(), []flags.Group{info})
	return slices.DeleteFunc(groups, func(g flags.Group) bool { return len(g.Flags) == 0 })
}

// An Invocation is a parsed command line.
type Invocation struct {
	Command Command
	*values // Job, Info, ReportPath, Warnings and Files

	// Detach says that the command is to be run by another process. No file has been read for it, and Job is incomplete.
	Detach bool
	// DetachedID is the id of the job if this is that process.
	DetachedID string

	cli   *CLI
	flags *flags.Set
}

// Parse reads a command line, and the files that it names. Even with an error, the Invocation holds what was read until then.
func (cli *CLI) Parse(args []string) (*Invocation, error) {
	command := cli.Main
	for _, c := range cli.Subcommands {
		if len(args) > 0 && c.Name == args[0] {
			command, args = c, args[1:]
			break
		}
	}
	p := newParser(cli, command)
	err := p.parse(args)
	p.Detach = p.mustDetach()
	if p.Detach {
		p.Warnings = nil // the other process gives them
	}
	if err == nil && p.Info == "" && !p.Detach {
		err = p.complete()
	}
	return p.Invocation, err
}

// complete applies the weaker layers to what the command line said, and builds the job.
func (inv *Invocation) complete() error {
	b := builder{values: inv.values, typedExclusions: len(inv.Job.Placement.Exclude), typedExcludeLists: inv.hosts.excludeLists}
	l := layering{values: inv.values, flags: inv.flags}
	inv.translator.PlacesNoRanks = inv.Command.Shared&RunFlags == 0 && !inv.PlacesRanks()
	if inv.Command.Shared != 0 {
		if err := l.applyAll(inv.cli.SiteDefaults); err != nil {
			return err
		}
	}
	if err := b.build(inv.Command.Shared); err != nil {
		return err
	}
	inv.Warnings = slices.Concat(inv.Warnings, foreign.Differences(inv.line, &inv.Job, inv.torchrun), inv.translator.Warnings())
	if inv.Job.Verbose {
		for _, origin := range l.origins {
			inv.Warnings = append(inv.Warnings, launcher.SettingOrigin{Origin: origin})
		}
	}
	return nil
}

// Operands returns the words after the flags.
func (inv *Invocation) Operands() []string { return inv.sections[0].args }

// HasFlag reports whether the command line gave the flag with this long name. Saved defaults do not count.
func (inv *Invocation) HasFlag(name string) bool { return inv.flags.WasGiven(name) }

// PlacesRanks reports whether any flag asks for a plan.
func (inv *Invocation) PlacesRanks() bool {
	isGiven := func(f flags.Flag) bool { return inv.HasFlag(f.Name) }
	return inv.Job.Placement.File != nil || slices.ContainsFunc(newValues().placementFlags(), isGiven)
}

// CheckRunnable fails if a program is missing, or if srun has started several goruns that would each take all the nodes.
func (inv *Invocation) CheckRunnable() error {
	missing := slices.IndexFunc(inv.sections, func(s section) bool { return len(s.args) == 0 })
	switch tasks := slurmenv.Tasks(); {
	case missing >= 0 && len(inv.sections) == 1:
		return errors.New("no program to run; see gorun --help")
	case missing >= 0:
		return fmt.Errorf("part %d of the command has no program; after --, a ':' is an ordinary argument", missing+1)
	case inv.hosts.fromSlurm && tasks > 1 && !slurmenv.HasTerminal():
		return fmt.Errorf("srun has started gorun %d times, and each would run the whole job; leave srun out, since gorun starts the ranks on "+
			"every node itself, or add -H localhost for a separate job in each task", tasks)
	}
	return nil
}

// PortHint returns advice about the first host that is written like "a:2222", or "" if there is none.
func (inv *Invocation) PortHint() string {
	for _, h := range listedHosts(inv.Job.Placement) {
		if hint := h.PortHint(); hint != "" {
			return hint
		}
	}
	return ""
}

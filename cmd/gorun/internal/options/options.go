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
	own, info := flags.Group{Title: "Flags", Flags: newValues().ownFlags(c)}, flags.Group{Title: "About gorun", Flags: newValues().infoFlags(c)}
	groups := slices.Concat([]flags.Group{own}, c.SharedGroups(), []flags.Group{info})
	return slices.DeleteFunc(groups, func(g flags.Group) bool { return len(g.Flags) == 0 })
}

// An Invocation is a parsed command line.
type Invocation struct {
	Command    Command
	Job        launcher.Job
	Info       string           // if set, the text to print in place of running the command: help, help-all, version, man or a shell
	ReportPath string           // the value of --report
	Warnings   []launcher.Event // what to tell the user before the command runs
	Files      *Files

	// Detach says that the command is to be run by another process. No file has been read for it, and Job is incomplete.
	Detach bool
	// DetachedID is the id of the job if this is that process.
	DetachedID string

	cli            *CLI
	args           []string // after the subcommand's name
	flags          *flags.Set
	sections       []section
	env            []string // what flags add to every program's environment
	hostsFromSlurm bool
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
	v := newValues()
	p := newParser(cli, command, v)
	inv := &Invocation{Command: command, Files: newFiles(&v.job.Timeout), flags: p.flags}
	inv.cli, inv.args = cli, args
	err := p.parse(args, inv.Files)
	inv.Detach, inv.DetachedID = p.mustDetach(), cli.DetachedID
	if err == nil && v.info == "" && !inv.Detach {
		err = cli.complete(inv, v)
	}
	if inv.Detach {
		v.warnings = nil // the other process gives them
	}
	inv.Job, inv.Info, inv.ReportPath, inv.Warnings, inv.sections = v.job, v.info, v.reportPath, v.warnings, v.sections
	return inv, err
}

// complete applies the weaker layers to what the command line said, and builds the job.
func (cli *CLI) complete(inv *Invocation, v *values) error {
	b := builder{values: v, files: inv.Files, typedExclusions: len(v.job.Placement.Exclude)}
	l := layering{values: v, flags: inv.flags, files: inv.Files}
	v.translator.PlacesNoRanks = inv.Command.Shared&RunFlags == 0 && !inv.PlacesRanks()
	if inv.Command.Shared != 0 {
		if err := l.applyAll(cli.SiteDefaults); err != nil {
			return err
		}
	}
	if err := b.build(inv.Command.Shared); err != nil {
		return err
	}
	inv.env, inv.hostsFromSlurm = v.env, b.hostsFromSlurm
	v.warnings = slices.Concat(v.warnings, foreign.Differences(v.line, &v.job, v.torchrun), v.translator.Warnings())
	if v.job.Verbose {
		for _, origin := range l.origins {
			v.warnings = append(v.warnings, launcher.SettingOrigin{Origin: origin})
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
	case inv.hostsFromSlurm && tasks > 1 && !slurmenv.HasTerminal():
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

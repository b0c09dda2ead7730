// Package codecheck finds out whether hosts would run the code that the user means: that each has the program, its
// directory and its scripts, and that all have the same version of them. Start reading at [Checker.Admit].
package codecheck

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// readyLifetime is how long after the start a host's first report of its programs is believed. A job that has waited
// longer, as for GPUs, asks again.
const readyLifetime = time.Minute

// A programUse is some programs that a host is to run.
type programUse struct {
	host     *pool.Host
	programs []wire.Program
	problem  wire.Problem // what the host has said is wrong with them, if anything
}

// Problems holds a problem for each host that has one.
type Problems map[*pool.Host]wire.Problem

// A Checker checks one job's programs, and remembers the versions that its ranks were started with. It is not safe for concurrent use.
type Checker struct {
	ctx     context.Context // the job's
	hosts   *hostset.Set
	options Options
	env     environ.Env // the forwarded variables
	started map[wire.CodeName]*startedCode
	modules map[wire.CodeName][]code.Module // what each script imports or runs
	used    map[*pool.Host]bool             // hosts that were given ranks
}

// Options configure a Checker.
type Options struct {
	AllowDifferent bool          // hosts may have different versions
	Timeout        time.Duration // for a host's answer
	ThisHost       string
	Events         event.Sink
}

// New returns a Checker for the programs in the Setup of hosts.
func New(ctx context.Context, hosts *hostset.Set, options Options) *Checker {
	c := &Checker{ctx: ctx, hosts: hosts, options: options, env: environ.Env{}}
	c.started, c.used = map[wire.CodeName]*startedCode{}, map[*pool.Host]bool{}
	c.modules = map[wire.CodeName][]code.Module{}
	c.env.Set(hosts.Setup.Env...)
	return c
}

// Admitted reports whether a host has been admitted to run ranks.
func (c *Checker) Admitted(h *pool.Host) bool { return c.used[h] }

// An Assignment is a host, and the indexes of the programs that its ranks run.
type Assignment struct {
	Host     *pool.Host
	Programs []int
}

// jobUses describes hosts that are to run some of the job's programs.
func (c *Checker) jobUses(assigned []Assignment) (uses []programUse) {
	for _, a := range assigned {
		use := programUse{host: a.Host}
		for _, i := range a.Programs {
			use.programs = append(use.programs, c.hosts.Setup.Programs[i])
			if known := a.Host.Description().Programs; i < len(known) {
				use.problem = cmp.Or(use.problem, known[i])
			}
		}
		uses = append(uses, use)
	}
	return uses
}

// anyUse describes hosts that may be given any of the job's programs.
func (c *Checker) anyUse(hosts []*pool.Host) (uses []programUse) {
	programs := c.hosts.Setup.Programs
	if len(programs) > wire.MaxSetupPrograms {
		programs = withDistinctCode(programs)
	}
	for _, h := range hosts {
		use := programUse{host: h, programs: programs}
		for _, problem := range h.Description().Programs {
			use.problem = cmp.Or(use.problem, problem)
		}
		uses = append(uses, use)
	}
	return uses
}

// withDistinctCode keeps the first of the programs that need the same files and differ only in their other arguments.
func withDistinctCode(programs []wire.Program) []wire.Program {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(programs), func(p wire.Program) bool {
		key := fmt.Sprintf("%q %q %q %v", p.Dir, p.Env, p.Args[0], code.Words(p.Args))
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}

// Admit fails unless each of the job's programs can run, in one version, on the hosts that have its ranks.
func (c *Checker) Admit(assigned []Assignment) error {
	uses := c.jobUses(assigned)
	var warnings hostset.Groups[string]
	for _, use := range uses {
		usesDefaultDir := slices.ContainsFunc(use.programs, func(p wire.Program) bool { return p.Dir == "" })
		if warning := use.host.Description().Warning; warning != "" && usesDefaultDir && !c.used[use.host] {
			warnings.Add(warning, use.host)
		}
	}
	if err := c.admitUses(uses); err != nil {
		return err
	}
	for warning, names := range warnings.All {
		c.options.Events(event.DirectoryMissing{Hosts: names, Explanation: warning})
	}
	return nil
}

// AdmitWithPeers fails if a host has found that one of its programs cannot run in a job of several ranks.
func AdmitWithPeers(assigned []Assignment) error {
	hosts, problems := make([]*pool.Host, len(assigned)), Problems{}
	for i, a := range assigned {
		hosts[i] = a.Host
		for _, program := range a.Programs {
			if known := a.Host.Description().WithPeers; program < len(known) {
				problems[a.Host] = cmp.Or(problems[a.Host], known[program])
			}
		}
	}
	return hostset.Refusal(hosts, func(h *pool.Host) wire.Problem { return problems[h] })
}

// AdmitSpawn is like Admit, for the programs of a spawn.
func (c *Checker) AdmitSpawn(assigned []Assignment, commands []wire.Command) error {
	uses := make([]programUse, len(assigned))
	for i, a := range assigned {
		uses[i].host = a.Host
		for _, index := range a.Programs {
			uses[i].programs = append(uses[i].programs, commands[index].Program)
		}
	}
	return c.admitUses(uses)
}

func hostsOf(uses []programUse) []*pool.Host {
	hosts := make([]*pool.Host, len(uses))
	for i, use := range uses {
		hosts[i] = use.host
	}
	return hosts
}

// admitUses remembers the versions that it admits, because restarts and spawns must run the same ones.
func (c *Checker) admitUses(uses []programUse) error {
	problems, files, err := c.check(uses)
	if err != nil {
		return err
	}
	hosts := hostsOf(uses)
	if err := hostset.Refusal(hosts, func(h *pool.Host) wire.Problem { return problems[h] }); err != nil {
		return err
	}
	for _, file := range files {
		c.remember(file)
	}
	for _, h := range hosts {
		c.used[h] = true
	}
	return nil
}

// Problems returns why hosts cannot run their assigned programs, and why spares cannot run all of them. It admits no host.
func (c *Checker) Problems(assigned []Assignment, spares []*pool.Host) (Problems, error) {
	problems, _, err := c.check(append(c.jobUses(assigned), c.anyUse(spares)...))
	return problems, err
}

// check uses what the hosts reported when they became ready, so that an ordinary launch needs no extra round trip.
// It asks them again when those reports may be out of date. It also does so before it refuses anything, because a
// shared file may have been saved between two hosts' reports.
func (c *Checker) check(uses []programUse) (Problems, []*fileCopies, error) {
	reports := make([]wire.Code, len(uses))
	current := len(c.used) == 0 && time.Since(c.hosts.Created) < readyLifetime && len(c.hosts.Setup.Programs) <= wire.MaxSetupPrograms
	if current {
		for i, use := range uses {
			reports[i] = use.host.Description().Code
		}
		problems, files, err := c.findProblems(uses, reports)
		if err != nil || len(problems) == 0 {
			return problems, files, err
		}
	}
	reports, err := c.askForCode(hostsOf(uses), func(i int) wire.ToAgent { return wire.QueryCode{Programs: uses[i].programs} })
	if err != nil {
		return nil, nil, err
	}
	return c.findProblems(uses, reports)
}

// askForCode puts a question to each host, and rejects those that do not answer in time.
func (c *Checker) askForCode(hosts []*pool.Host, question func(i int) wire.ToAgent) ([]wire.Code, error) {
	stuck := errors.New("its agent cannot look at the program; a file server may be stuck there")
	ctx, cancel := jobclock.WithTimeoutCause(c.ctx, c.options.Timeout, stuck)
	defer cancel()
	reports, errs := pool.AskAll[wire.Code](ctx, hosts, question)
	if c.ctx.Err() != nil {
		return nil, event.Interruption(c.ctx)
	}
	for i, err := range errs {
		if err != nil {
			hosts[i].Reject(err.Error())
		}
	}
	return reports, hostset.FirstLost(c.ctx, hosts, errs)
}

// findProblems finds the first problem of each host in its report.
func (c *Checker) findProblems(uses []programUse, reports []wire.Code) (Problems, []*fileCopies, error) {
	problems := readOwnCopy(c, c.hosts.Setup.Dir, func() Problems {
		missing := Problems{}
		for i, use := range uses {
			if problem := c.missingPart(use, reports[i]); problem.Status != 0 {
				missing[use.host] = problem
			}
		}
		return missing
	})
	var files []*fileCopies
	if c.ctx.Err() == nil && !c.options.AllowDifferent {
		files = c.collectCopies(uses, reports, problems)
		c.compare(files, problems)
		modules, err := c.collectModules(files, problems)
		if err != nil {
			return nil, nil, err
		}
		c.compare(modules, problems)
		files = append(files, modules...)
	}
	if c.ctx.Err() != nil {
		return nil, nil, event.Interruption(c.ctx)
	}
	return problems, files, nil
}

// missingPart returns a problem if a host lacks an environment, a program, a directory or a script that it needs.
func (c *Checker) missingPart(use programUse, report wire.Code) wire.Problem {
	for _, p := range use.programs {
		here := c.command(p)
		for _, env := range here.Environments() {
			if slices.Contains(report.MissingEnvironments, env.Dir) && here.MayUse(env) {
				return usageProblem("the active Python environment %s is missing or incomplete, so another Python would run; "+
					"create it there, or add --unset %s to run without it", env.Dir, env.Variable)
			}
		}
	}
	if problem := cmp.Or(use.problem, report.Problem); problem.Status != 0 {
		return c.withEnvironmentRemedy(problem, use.programs)
	}
	present := map[wire.CodeName]bool{}
	for _, file := range report.Files {
		present[file.CodeName] = true
	}
	for _, p := range use.programs {
		if name := c.nameInMissingDir(use.host, p, report); name != "" {
			return usageProblem("there is no directory %s, and the command names %q in it; "+
				"send the files with --sync or --stage, or choose a directory with --wdir", c.hosts.Setup.Dir, name)
		}
		for _, word := range code.Words(p.Args) {
			if word.Required && !present[wire.CodeName{Dir: p.Dir, Name: word.Name}] {
				return usageProblem("%q not found; check the path, or send it with --stage", word.Name)
			}
		}
	}
	return wire.Problem{}
}

// withEnvironmentRemedy replaces the advice to send a missing program, if on this host that is part of a Python environment.
func (c *Checker) withEnvironmentRemedy(problem wire.Problem, programs []wire.Program) wire.Problem {
	for _, p := range programs {
		path, notFound := p.Args[0], fmt.Sprintf("%q not found; ", p.Args[0])
		if !strings.Contains(path, "/") || !strings.HasPrefix(problem.Text, notFound) {
			continue
		}
		if !filepath.IsAbs(path) {
			path = filepath.Join(c.command(p).WorkDir, path)
		}
		for _, marker := range []string{"pyvenv.cfg", "conda-meta"} {
			if _, err := os.Stat(filepath.Join(path, "..", "..", marker)); err == nil {
				problem.Text = notFound + "it is part of a Python environment, which works only where it was made, so " +
					"create the environment there and give its absolute path, or have a tool such as `uv run` create it"
			}
		}
	}
	return problem
}

// nameInMissingDir returns a word of a command that would lead to the wrong file on a host that lacks gorun's directory, or "".
func (c *Checker) nameInMissingDir(h *pool.Host, p wire.Program, report wire.Code) string {
	dir := c.hosts.Setup.Dir
	home, _ := os.UserHomeDir()
	// If gorun runs in the home directory, a host's own home directory is the right place, whatever its path.
	// Once ranks have run on a host, the files there may be ones that they wrote.
	if !report.NoDir || p.Dir != "" || dir == "" || dir == home || c.used[h] {
		return ""
	}
	return cmp.Or(c.command(p).FileInWorkDir(), report.NameInHome)
}

// command returns a program as it would run on the launcher's host.
func (c *Checker) command(p wire.Program) code.Command { return ownCommand(&c.hosts.Setup, c.env, p) }

// ownCommand is like Checker.command. env holds the Setup's variables.
func ownCommand(setup *wire.Setup, env environ.Env, p wire.Program) code.Command {
	return code.Command{Program: p, WorkDir: cmp.Or(p.Dir, setup.Dir), Getenv: env.Getter(p.Env, setup.Unset), LaunchDir: setup.Dir}
}

func usageProblem(format string, args ...any) wire.Problem {
	return wire.Problem{Status: wire.StatusUsage, Text: fmt.Sprintf(format, args...)}
}

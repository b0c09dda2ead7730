package launcher

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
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

// hostProblems holds a problem for each host that has one.
type hostProblems map[*pool.Host]wire.Problem

// A programChecker finds out whether hosts would run the code that the user means. It belongs to whoever plans.
type programChecker struct {
	session *session
	env     environ.Env // the forwarded variables
	started map[wire.CodeName]*startedCode
	used    map[*pool.Host]bool // hosts that were given ranks
}

func newProgramChecker(s *session) *programChecker {
	c := &programChecker{session: s, env: environ.Env{}, started: map[wire.CodeName]*startedCode{}, used: map[*pool.Host]bool{}}
	c.env.Set(s.setup.Env...)
	return c
}

// jobUse describes a host that is to run the job's programs with these indexes.
func (c *programChecker) jobUse(h *pool.Host, indexes []int) programUse {
	use := programUse{host: h}
	for _, i := range indexes {
		use.programs = append(use.programs, c.session.setup.Programs[i])
		if known := h.Description().Programs; i < len(known) {
			use.problem = cmp.Or(use.problem, known[i])
		}
	}
	return use
}

// anyUse describes hosts that may be given any of the job's programs.
func (c *programChecker) anyUse(hosts []*pool.Host) (uses []programUse) {
	programs := c.session.setup.Programs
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

// placedUses describes the hosts that have ranks. use is given the indexes of a host's programs.
func placedUses(placed placement, use func(h *pool.Host, indexes []int) programUse) (uses []programUse) {
	for i, h := range placed.hosts {
		var indexes []int
		for _, rank := range placed.plan.Hosts[i].Ranks {
			indexes = append(indexes, placed.plan.Ranks[rank].Program)
		}
		slices.Sort(indexes)
		if indexes != nil {
			uses = append(uses, use(h, slices.Compact(indexes)))
		}
	}
	return uses
}

// admit fails unless each of the job's programs can run, in one version, on the hosts that have its ranks.
func (c *programChecker) admit(placed placement) error {
	uses := placedUses(placed, c.jobUse)
	var warnings findings
	for _, use := range uses {
		usesDefaultDir := slices.ContainsFunc(use.programs, func(p wire.Program) bool { return p.Dir == "" })
		if warning := use.host.Description().Warning; warning != "" && usesDefaultDir && !c.used[use.host] {
			warnings.add(use.host, warning)
		}
	}
	if err := c.admitUses(uses); err != nil {
		return err
	}
	for _, line := range warnings.lines() {
		c.session.out.Notef("%s", line)
	}
	return nil
}

// admitSpawn is like admit, for the programs of a spawn.
func (c *programChecker) admitSpawn(placed placement, commands []wire.Command) error {
	return c.admitUses(placedUses(placed, func(h *pool.Host, indexes []int) programUse {
		use := programUse{host: h}
		for _, i := range indexes {
			use.programs = append(use.programs, commands[i].Program)
		}
		return use
	}))
}

// admitUses remembers what it admits, since restarts and spawns must run the same.
func (c *programChecker) admitUses(uses []programUse) error {
	problems, files, err := c.check(uses)
	if err != nil {
		return err
	}
	hosts := make([]*pool.Host, len(uses))
	for i, use := range uses {
		hosts[i] = use.host
	}
	if err := refusal(hosts, func(h *pool.Host) wire.Problem { return problems[h] }); err != nil {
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

// problems returns why hosts cannot be given their programs.
func (c *programChecker) problems(uses []programUse) (hostProblems, error) {
	problems, _, err := c.check(uses)
	return problems, err
}

// check goes by what the hosts reported when they became ready, so that an ordinary launch waits for no question.
// It asks them if those reports may be out of date, and before it refuses anything, as a shared file may just have been saved.
func (c *programChecker) check(uses []programUse) (hostProblems, []*fileCopies, error) {
	reports := make([]wire.Code, len(uses))
	current := len(c.used) == 0 && time.Since(c.session.began) < readyLifetime && len(c.session.setup.Programs) <= wire.MaxSetupPrograms
	if current {
		for i, use := range uses {
			reports[i] = use.host.Description().Code
		}
		problems, files, err := c.judge(uses, reports)
		if err != nil || len(problems) == 0 {
			return problems, files, err
		}
	}
	reports, err := c.examine(uses)
	if err != nil {
		return nil, nil, err
	}
	return c.judge(uses, reports)
}

// examine asks each host what it has of its programs at present.
func (c *programChecker) examine(uses []programUse) ([]wire.Code, error) {
	s := c.session
	hosts := make([]*pool.Host, len(uses))
	for i, use := range uses {
		hosts[i] = use.host
	}
	ctx, cancel := jobclock.WithTimeoutCause(s.ctx, s.job.ConnectTimeout, errors.New("its agent cannot look at the program; a file server may be stuck there"))
	defer cancel()
	reports, errs := pool.AskAll[wire.Code](ctx, hosts, func(i int) wire.ToAgent { return wire.QueryCode{Programs: uses[i].programs} })
	if s.ctx.Err() != nil {
		return nil, s.interruption()
	}
	var firstLoss error
	for i, err := range errs {
		if err != nil {
			hosts[i].Reject(err.Error())
			firstLoss = cmp.Or(firstLoss, error(s.lost(hosts[i], err)))
		}
	}
	return reports, firstLoss
}

// judge finds the first problem of each host in its report.
func (c *programChecker) judge(uses []programUse, reports []wire.Code) (hostProblems, []*fileCopies, error) {
	s := c.session
	problems := readOwnCopy(s, s.setup.Dir, func() hostProblems {
		missing := hostProblems{}
		for i, use := range uses {
			if problem := c.missingPart(use, reports[i]); problem.Status != 0 {
				missing[use.host] = problem
			}
		}
		return missing
	})
	var files []*fileCopies
	if s.ctx.Err() == nil && !s.job.AllowDifferentPrograms {
		files = c.compare(uses, reports, problems)
	}
	if s.ctx.Err() != nil {
		return nil, nil, s.interruption()
	}
	return problems, files, nil
}

// missingPart returns a problem if a host lacks an environment, a program, a directory or a script that it needs.
func (c *programChecker) missingPart(use programUse, report wire.Code) wire.Problem {
	for _, p := range use.programs {
		here := c.command(p)
		for _, env := range here.Environments() {
			if slices.Contains(report.MissingEnvironments, env.Dir) && here.MayUse(env) {
				return refusedFor("the active Python environment %s is missing or incomplete, so another Python would run; create it there, or add --unset %s to run without it", env.Dir, env.Variable)
			}
		}
	}
	if problem := cmp.Or(use.problem, report.Problem); problem.Status != 0 {
		return problem
	}
	present := map[wire.CodeName]bool{}
	for _, file := range report.Files {
		present[file.CodeName] = true
	}
	for _, p := range use.programs {
		if name := c.nameInMissingDir(use.host, p, report); name != "" {
			return refusedFor("there is no directory %s, and the command names %q in it; send the files with --stage, or choose a directory with --wdir", c.session.setup.Dir, name)
		}
		for _, word := range code.Words(p.Args) {
			if word.Required && !present[wire.CodeName{Dir: p.Dir, Name: word.Name}] {
				return refusedFor("%q not found; check the path, or send it with --stage", word.Name)
			}
		}
	}
	return wire.Problem{}
}

// nameInMissingDir returns a word of a command that would lead to the wrong file on a host that lacks gorun's directory, or "".
func (c *programChecker) nameInMissingDir(h *pool.Host, p wire.Program, report wire.Code) string {
	dir := c.session.setup.Dir
	home, _ := os.UserHomeDir()
	// A host's home directory is the counterpart of this one's, wherever it is. Once ranks have run, files may be their own.
	if !report.NoDir || p.Dir != "" || dir == "" || dir == home || c.used[h] {
		return ""
	}
	return cmp.Or(c.command(p).FileInWorkDir(), report.NameInHome)
}

// command returns a program as it would run on the launcher's host.
func (c *programChecker) command(p wire.Program) code.Command {
	setup := &c.session.setup
	return code.Command{Program: p, WorkDir: cmp.Or(p.Dir, setup.Dir), Getenv: c.env.Getter(p.Env, setup.Unset)}
}

func refusedFor(format string, args ...any) wire.Problem {
	return wire.Problem{Status: wire.StatusUsage, Text: fmt.Sprintf(format, args...)}
}

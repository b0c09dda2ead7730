package agent

import (
	"cmp"
	"os"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/workdir"
)

// examine tells the launcher what this host has of some programs.
func (a *agent) examine(programs []wire.Program) wire.Code {
	dir, missing := a.defaultDir(a.host.Load().staged)
	env := a.ranksEnv()
	commands := make([]code.Command, len(programs))
	for i, p := range programs {
		commands[i] = code.Command{Program: p, WorkDir: cmp.Or(p.Dir, dir), Getenv: env.Getter(p.Env, a.setup.Unset)}
	}
	found := code.Examine(commands)
	found.NoDir = missing
	if len(a.setup.Programs) == 0 {
		for _, p := range programs {
			found.Problem = cmp.Or(found.Problem, a.resolveIn(p, a.host.Load().staged).problem)
		}
	}
	for _, c := range commands {
		if missing && c.Dir == "" {
			found.NameInHome = cmp.Or(found.NameInHome, c.FileInWorkDir())
		}
	}
	return found
}

// defaultDir returns where ranks start without --wdir, and whether that is only because the launcher's directory is missing.
func (a *agent) defaultDir(staged *workdir.Dir) (dir string, missing bool) {
	if staged != nil {
		return staged.Path(), false
	}
	if enterable(a.setup.Dir) == nil {
		return a.setup.Dir, false
	}
	if home, _ := os.UserHomeDir(); enterable(home) == nil {
		return home, true
	}
	return "/", true
}

// ranksEnv returns the variables that the ranks of all programs start from.
func (a *agent) ranksEnv() environ.Env {
	name, _ := os.Hostname()
	return environ.Merge(environ.OfHost(os.Environ(), a.setup.DropInherited), a.setup.Env, name == a.setup.Host)
}

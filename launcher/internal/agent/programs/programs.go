// Package programs works out how a job's commands run on this host: in which directory, from which file, and with which
// environment. Start at Resolver.Resolve.
package programs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/agent/storage"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// hostEnviron is the agent's environment as it was before any library that the agent loads could change it.
var hostEnviron = sync.OnceValue(os.Environ)

// containerFile returns the path of environ.ContainerFile on this host, or "".
var containerFile = sync.OnceValue(func() string {
	path, _ := storage.KeepFile(environ.ContainerFileName, environ.ContainerFile) // without it, containers get copies
	return path
})

// A Resolver finds one job's programs on this host.
type Resolver struct {
	Setup  *wire.Setup
	Staged *storage.Staged // nil unless the staged files were sent here
}

// A Program is a command as it runs on this host.
type Program struct {
	Asked   wire.Program // as the launcher sent it
	Problem wire.Problem // why it cannot run, if its Status is not 0
	Path    string
	Dir     string
	Env     environ.Env
	Entries []string // Env, sorted once for all ranks

	Command     code.Command
	NeedsCopies bool            // see environ.Env.NeedsCopies
	CleanStart  code.CleanStart // one that would make a rank a job of its own, if it has Libraries
}

// Examine describes this host's copies of some programs, for the launcher to compare with other hosts'.
// withModules is as in wire.Setup.
func (r Resolver) Examine(programs []wire.Program, withModules bool) wire.Code {
	_, missing := r.DefaultDir()
	env := r.ranksEnv()
	commands := make([]code.Command, len(programs))
	for i, p := range programs {
		if withModules && p.Staged != nil && r.Staged != nil {
			p.Staged = new(*p.Staged)
			p.Staged.Source = filepath.Join(r.Staged.Path(), p.Staged.Name)
		}
		commands[i] = code.Command{Program: p, WorkDir: r.Dir(p.Dir), Getenv: env.Getter(p.Env, r.Setup.Unset), LaunchDir: r.Setup.Dir}
	}
	examine := code.Examine
	if withModules {
		examine = code.ExamineWithModules
	}
	found := examine(commands)
	found.NoDir = missing
	if len(r.Setup.Programs) == 0 {
		for _, p := range programs {
			found.Problem = cmp.Or(found.Problem, r.Resolve(p).Problem)
		}
	}
	for _, c := range commands {
		if missing && c.Dir == "" {
			found.NameInHome = cmp.Or(found.NameInHome, c.FileInWorkDir())
		}
	}
	return found
}

// DefaultDir returns where ranks start without --wdir, and whether that is only because the launcher's directory is missing.
func (r Resolver) DefaultDir() (dir string, missing bool) {
	if r.Staged != nil {
		return r.Staged.Path(), false
	}
	if storage.Enterable(r.Setup.Dir) == nil {
		return r.Setup.Dir, false
	}
	if home, _ := os.UserHomeDir(); storage.Enterable(home) == nil {
		return home, true
	}
	return "/", true
}

// Dir returns where the ranks of a program with this Dir start.
func (r Resolver) Dir(asked string) string {
	if r.Staged != nil {
		if name, ok := r.Setup.Staging.Below(r.Setup.Dir, asked); ok {
			return filepath.Join(r.Staged.Path(), name)
		}
	}
	if asked == "" {
		asked, _ = r.DefaultDir()
	}
	return asked
}

// ranksEnv returns the variables that the ranks of all programs start from.
func (r Resolver) ranksEnv() environ.Env {
	name, _ := os.Hostname()
	return environ.Merge(environ.OfHost(hostEnviron(), r.Setup.DropInherited), r.Setup.Env, name == r.Setup.Host)
}

// Resolve chooses a program's directory, and finds it from there.
func (r Resolver) Resolve(p wire.Program) Program {
	dir := r.Dir(p.Dir)
	if err := storage.Enterable(dir); err != nil {
		text := fmt.Sprintf("cannot enter %s: %v; create it there, or change --wdir", dir, err)
		return Program{Asked: p, Problem: wire.Problem{Status: wire.StatusUsage, Text: text}}
	}
	env := r.ranksEnv()
	env.Set("PWD=" + dir)
	if r.Setup.Ports != (hostnet.PortRange{}) {
		env.Set(hostnet.PortsVariable + "=" + r.Setup.Ports.String())
	}
	name := p.Args[0]
	if r.Setup.Staging != nil {
		stageDir, _ := r.DefaultDir()
		env.Set("GORUN_STAGE_DIR=" + stageDir)
	}
	if p.Staged != nil {
		name = p.Staged.Source
		if r.Staged != nil {
			name = filepath.Join(r.Staged.Path(), p.Staged.Name)
		}
	}
	env.Set(p.Env...)
	path, err := code.Find(name, dir, env.Get("PATH"))
	if err != nil {
		return Program{Asked: p, Problem: cannotRun(p.Args[0], err)}
	}
	command := code.Command{Program: p, WorkDir: dir, Getenv: env.Get}
	text := command.Text(path)
	env.UseContainerFile(containerFile(), text)
	resolved := Program{Asked: p, Path: path, Dir: dir, Env: env, Entries: env.Entries(), Command: command, NeedsCopies: env.NeedsCopies(text)}
	if guarded := r.GuardedLibraries() &^ environ.CUDA; guarded != 0 && code.MayStartClean(text) {
		resolved.CleanStart = command.CleanStart(guarded)
	}
	return resolved
}

// GuardedLibraries returns those that the job may not run without a rank's variables.
func (r Resolver) GuardedLibraries() environ.Libraries {
	isUnset := func(name string) bool { return len(environ.Unset([]string{name + "="}, r.Setup.Unset, nil)) == 0 }
	if r.Setup.AllowCleanEnv || isUnset("GORUN_RANK") {
		return 0
	}
	guarded := environ.CUDA
	if r.Setup.MPI != option.MPINone {
		guarded |= environ.MPI
	}
	if r.Setup.Torch {
		guarded |= environ.Torch
	}
	return guarded &^ environ.LibrariesServed(isUnset)
}

// ProblemWithPeers returns why the program cannot run in a job of several ranks, if its Status is not 0.
func (p Program) ProblemWithPeers() wire.Problem {
	if !p.CleanStart.IsOnlyWork {
		return wire.Problem{}
	}
	return wire.Problem{Status: wire.StatusUsage, Text: p.CleanStart.Describe()}
}

func cannotRun(name string, err error) wire.Problem {
	if errors.Is(err, fs.ErrNotExist) {
		remedy := "check the path, or send it with --stage"
		if !strings.Contains(name, "/") {
			remedy = "install it there, or give its path"
		}
		return wire.Problem{Status: wire.StatusNotFound, Text: fmt.Sprintf("%q not found; %s", name, remedy)}
	}
	remedy := "it must be an executable file on a file system without noexec"
	if strings.HasSuffix(name, ".py") {
		remedy = "put python3 before it, or give torchrun's flags, such as --nproc-per-node"
	}
	return wire.Problem{Status: wire.StatusCannotRun, Text: fmt.Sprintf("cannot run %q: %v; %s", name, err, remedy)}
}

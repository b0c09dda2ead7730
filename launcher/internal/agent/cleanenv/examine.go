package cleanenv

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
)

// A sighting is a program that uses some libraries, and has no variable for them.
type sighting struct {
	pid       int // 0 if it is known only from the command line of another process
	program   string
	lost      environ.Libraries
	canJoin   bool   // it still has the variables of a library through which the ranks meet
	container string // the command line that starts it, if it is in a container and may use any library
}

func (s sighting) complaint() string {
	return fmt.Sprintf("started %q without the rank's variables, and such a program %s; %s", s.program, s.lost.Harm(), environ.CleanEnvRemedy)
}

// judgements holds what files have shown of each command line or program, so that they are not read at every look.
type judgements map[string]code.CleanStart

// An examination is one look at a rank's processes.
type examination struct {
	needs          environ.Libraries
	command        code.Command
	tree           proctree.Tree
	earlier, known judgements // those of the last look, and of this one
	found          []sighting
}

// visit examines a process and those below it. inherited are the libraries for which it lacks a variable, as far as the
// processes above it show.
func (e *examination) visit(p proctree.Process, inherited environ.Libraries) {
	// nvidia-smi loads CUDA's driver, and another gorun answers for its own ranks.
	if code.IsHostTool([]string{p.Name}) || p.Name == "gorun" {
		return
	}
	lacking := lackingIn(p, inherited)
	executable, err := p.Executable()
	switch {
	case p.Name == "docker" || p.Name == "podman":
		e.examineCommand(p, lacking)
		return
	case errors.Is(err, fs.ErrPermission):
		e.examineCommand(p, lacking)
		lacking |= code.Dropped(p.CommandWords())
	case lacking&e.needs != 0:
		lost := e.librariesOf(p, executable) & lacking & e.needs
		if !p.HasRunOneProgram() {
			return
		}
		if lost != 0 {
			kept := e.needs &^ lacking
			e.found = append(e.found, sighting{pid: p.PID, program: p.Name, lost: lost, canJoin: kept&^environ.CUDA != 0})
		}
	}
	for _, child := range e.tree[p.PID] {
		e.visit(child, lacking)
	}
}

func lackingIn(p proctree.Process, inherited environ.Libraries) environ.Libraries {
	names, isKnown := p.VariableNames()
	if !isKnown {
		return inherited
	}
	return environ.AllLibraries &^ environ.LibrariesServed(func(name string) bool { return slices.Contains(names, name) })
}

// librariesOf returns those that a process uses, whether it has loaded them or has MPI linked in.
func (e *examination) librariesOf(p proctree.Process, executable string) environ.Libraries {
	linked := e.judge(executable, func() code.CleanStart { return code.CleanStart{Libraries: code.LinkedLibraries(executable)} })
	return environ.LibrariesInUse(p.MappedFiles()) | linked.Libraries&environ.MPI
}

// examineCommand judges by its command line a process that belongs to another user, or has a daemon start its program.
func (e *examination) examineCommand(p proctree.Process, lacking environ.Libraries) {
	command := e.command
	command.Args, command.Staged = p.CommandWords(), nil
	line := strings.Join(command.Args, "=")
	start := e.judge(line, func() code.CleanStart { return command.CleanStartWithout(lacking, e.needs) })
	getsEveryGPU := strings.Contains(line, "--gpus=all") || strings.Contains(line, "nvidia.com/gpu=all")
	switch {
	case start.Libraries == 0:
	case start.Program != "":
		e.found = append(e.found, sighting{program: start.Program, lost: start.Libraries})
	case getsEveryGPU && start.Libraries&environ.CUDA != 0:
		e.found = append(e.found, sighting{program: start.Wrapper, lost: environ.CUDA})
	case start.Libraries&^environ.CUDA != 0:
		e.found = append(e.found, sighting{program: start.Wrapper, container: line})
	}
}

func (e *examination) judge(key string, read func() code.CleanStart) code.CleanStart {
	start, isKnown := e.earlier[key]
	if !isKnown {
		start = read()
	}
	e.known[key] = start
	return start
}

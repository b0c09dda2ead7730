package code

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An Environment is an active venv or conda environment.
type Environment struct {
	Variable string // the one that names it
	Dir      string
}

const venvVariable, condaVariable = "VIRTUAL_ENV", "CONDA_PREFIX"

// Environments returns the Python environments that are active for the command.
func (c Command) Environments() (active []Environment) {
	for _, variable := range []string{venvVariable, condaVariable} {
		if dir := c.Getenv(variable); filepath.IsAbs(dir) {
			active = append(active, Environment{variable, dir})
		}
	}
	return active
}

func (e Environment) bin() string { return filepath.Join(e.Dir, "bin") }

// exists reports whether this host has the environment. For a venv it follows the link to the interpreter, which a host
// may lack even though it shares the venv. A conda environment need not have a Python.
func (e Environment) exists() bool {
	has := func(name string) bool {
		_, err := os.Stat(filepath.Join(e.bin(), name))
		return err == nil
	}
	if e.Variable == condaVariable {
		return has(".")
	}
	return has("python3") || has("python")
}

// MayUse reports whether the command may run a program of an environment that this host has: because a word of it
// names one, or because it runs a script that looks programs up in PATH.
func (c Command) MayUse(env Environment) bool {
	isBin := func(dir string) bool { return filepath.Clean(dir) == env.bin() }
	if !env.exists() || !slices.ContainsFunc(filepath.SplitList(c.Getenv("PATH")), isBin) {
		return false
	}
	names := pieces(c.Args)
	if IsHostTool(c.Args) {
		names = c.Args[:1]
	}
	for _, name := range names {
		if found, err := Find(name, c.WorkDir, c.Getenv("PATH")); err == nil && isBin(filepath.Dir(found)) {
			return true
		}
	}
	return slices.ContainsFunc(Words(c.Args), c.searchesPath)
}

// searchesPath reports whether a word names a script of the user's that a shell or env interprets.
func (c Command) searchesPath(word Word) bool {
	if word.Optional {
		return false
	}
	if word.role == shellScript {
		return true
	}
	path, err := Find(word.Name, c.WorkDir, c.Getenv("PATH"))
	if err != nil || isSystem(path) || word.Required { // then the command names the interpreter
		return false
	}
	start := firstLine(path)
	interpreter := strings.Fields(strings.TrimPrefix(start, "#!"))
	if !strings.HasPrefix(start, "#!") || len(interpreter) == 0 {
		return word.role == program && !strings.HasPrefix(start, elfMagic) // sh runs it
	}
	name := filepath.Base(interpreter[0])
	return name == "env" || slices.Contains(shells, name)
}

// RunsPythonWithoutShell reports whether a command names Python or a Python script, with no shell before it.
func (c Command) RunsPythonWithoutShell() bool {
	i := slices.IndexFunc(c.Args, func(arg string) bool { return isInterpreter(arg) || isPythonFile(arg) || filepath.Ext(arg) == ".sh" })
	return i >= 0 && (isPython(filepath.Base(c.Args[i])) || isPythonFile(c.Args[i]))
}

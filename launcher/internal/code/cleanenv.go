package code

import (
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/environ"
)

// A CleanStart is a place where a command or its scripts start a program without the rank's variables.
type CleanStart struct {
	Wrapper string // what drops the variables, such as "env -i"
	Program string // empty for one in a container, which cannot be examined
	// Libraries are those that the program uses and gets no variable for. One in a container may use any.
	Libraries environ.Libraries
	// IsOnlyWork says that nothing runs with the variables but the likes of cd, echo and cp.
	IsOnlyWork bool
}

// Describe says what is wrong, and what to do about it.
func (s CleanStart) Describe() string {
	program, harm := "its container", "cannot tell which rank it is"
	if s.Program != "" {
		program, harm = strconv.Quote(s.Program), s.Libraries.Harm()
	}
	return s.Wrapper + " starts " + program + " without the rank's variables, and such a program " + harm + "; " + environ.CleanEnvRemedy
}

// maxNesting is how many wrappers and scripts are followed within each other.
const maxNesting = 16

var (
	// chores, like setupCommands and copiers, are never a rank's work.
	chores = strings.Fields("true false exit wait trap shift cat rm touch chmod ls")
	// launchers give out numbers of their own, so a container that runs one needs none of gorun's.
	launchers = strings.Fields("torchrun torch.distributed.run accelerate deepspeed mpirun mpiexec ray")
)

// MayStartClean is a quick test of a command's Text. If it fails, CleanStart would find nothing.
func MayStartClean(text string) bool {
	signs := []string{"env -", "env=", "env =", "sudo", "doas", "su ", "runuser", "docker", "podman"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(text, sign) })
}

// CleanStart returns the first CleanStart that concerns any of the libraries, or one with no Libraries.
// It finds none if what a script runs, or with which variables, is decided only when it runs.
func (c Command) CleanStart(concerns environ.Libraries) CleanStart {
	return c.CleanStartWithout(0, concerns)
}

// CleanStartWithout is like CleanStart, for a command that already lacks the variables of some libraries.
func (c Command) CleanStartWithout(lost, concerns environ.Libraries) CleanStart {
	search := cleanSearch{command: c, isRead: map[string]bool{}}
	search.visit(c.Args, cleanScope{shell: newShell("", search.getenv), lost: lost})
	if search.isUncertain {
		return CleanStart{}
	}
	for _, start := range search.found {
		start.Libraries &= concerns
		start.IsOnlyWork = !search.hasOtherWork
		if start.Libraries != 0 && (start.IsOnlyWork || start.Program != "") { // a container beside other work may be anything
			return start
		}
	}
	return CleanStart{}
}

// A cleanSearch follows a command through its wrappers and scripts.
type cleanSearch struct {
	command      Command
	isRead       map[string]bool // the shell scripts so far
	found        []CleanStart
	hasOtherWork bool
	isUncertain  bool
}

// A cleanScope is what a command inherits from those that start it.
type cleanScope struct {
	shell   *shell
	depth   int
	wrapper string            // the one that has dropped the variables, if any has
	lost    environ.Libraries // those that it leaves without a variable
}

// getenv lets each of the rank's own variables stand for its name, so that a word which uses one can be recognised.
func (s *cleanSearch) getenv(name string) string {
	if tellsOfRank(name) {
		return name
	}
	return s.command.Getenv(name)
}

func (s *cleanSearch) visit(args []string, scope cleanScope) {
	if len(args) == 0 || IsHostTool(args) {
		return
	}
	scope.depth++
	wrapped, isWrapper := unwrap(args)
	switch name := filepath.Base(args[0]); {
	case scope.depth > maxNesting:
		s.hasOtherWork = true
	case isWrapper:
		if wrapped.dropper != "" {
			scope.wrapper, scope.lost = wrapped.dropper, wrapped.lost
		}
		s.visit(wrapped.command, scope)
	case name == "docker" || name == "podman":
		if i := slices.IndexFunc(args, func(arg string) bool { return arg == "run" || arg == "exec" }); i > 0 && args[1] != "compose" {
			s.visitContainer(name+" "+args[i], args[i+1:])
		}
	case scope.wrapper != "" && (name == "apptainer" || name == "singularity"):
		if scope.lost == environ.AllLibraries && (slices.Contains(args, "run") || slices.Contains(args, "exec")) {
			s.visitContainer(scope.wrapper, args[1:])
		}
	case slices.Contains(shells, name):
		s.visitShell(args[1:], scope)
	case isPython(name):
		s.visitPython(args[1:], scope)
	case slices.Contains(wrappers, name):
		isProgram := func(arg string) bool { return s.find(arg, scope) != "" }
		if i := slices.IndexFunc(args[1:], isProgram); i >= 0 {
			s.visit(args[1+i:], scope)
		} else {
			s.add(name, 0, scope)
		}
	case !isChore(name):
		s.visitFile(args, scope)
	}
}

func isChore(name string) bool {
	return slices.Contains(chores, name) || slices.Contains(copiers, name)
}

// visitContainer adds a container, unless its arguments may tell it of its rank, or show that it is not a rank's work.
func (s *cleanSearch) visitContainer(wrapper string, args []string) {
	for i, arg := range args {
		option, _, _ := strings.Cut(arg, "=")
		isUser := i > 0 && (args[i-1] == "-u" || args[i-1] == "--user")
		mayPass := tellsOfRank(arg) || strings.Contains(arg, "local_rank") ||
			option == "--env-file" || option == "--env-host" || mayNameAnyVariable(arg) && !isUser
		isNoWork := slices.Contains([]string{"-d", "--detach", "-dit", "-itd", "echo"}, arg) || slices.Contains(chores, arg) || IsHostTool(args[i:])
		if mayPass || slices.Contains(launchers, arg) {
			s.hasOtherWork = true
			return
		}
		if isNoWork {
			return
		}
	}
	s.found = append(s.found, CleanStart{Wrapper: wrapper, Libraries: environ.AllLibraries})
}

// find returns the path of the executable file that a command's first word names, or "".
func (s *cleanSearch) find(name string, scope cleanScope) string {
	if strings.Contains(name, "/") {
		name = s.command.path(scope.shell.join(name))
	}
	path, err := Find(name, s.command.WorkDir, s.command.Getenv("PATH"))
	if err != nil || !s.command.isFile(path) {
		return ""
	}
	return path
}

func (s *cleanSearch) visitFile(args []string, scope cleanScope) {
	switch file := (Word{Name: s.find(args[0], scope)}); {
	case file.Name == "":
		s.add(args[0], 0, scope)
	case s.command.isShellScript(file):
		s.visitShell(append([]string{file.Name}, args[1:]...), scope)
	case s.command.isPython(file):
		s.visitPython(append([]string{file.Name}, args[1:]...), scope)
	default:
		s.add(args[0], LinkedLibraries(file.Name), scope)
	}
}

// add notes that a program which uses some libraries runs in a scope.
func (s *cleanSearch) add(program string, uses environ.Libraries, scope cleanScope) {
	if uses&scope.lost != 0 {
		s.found = append(s.found, CleanStart{Wrapper: scope.wrapper, Program: program, Libraries: uses & scope.lost})
	} else if scope.lost != environ.AllLibraries {
		s.hasOtherWork = true
	}
}

// visitShell follows the text or the script among a shell's arguments.
func (s *cleanSearch) visitShell(args []string, scope cleanScope) {
	i, isText := shellOperand(args)
	if i < 0 {
		s.add("sh", 0, scope)
		return
	}
	inner := newShell(scope.shell.dir, s.getenv)
	text, parameters := args[i], args[i+1:]
	if isText {
		parameters = parameters[min(1, len(parameters)):] // the first is $0
	} else {
		name := scope.shell.join(args[i])
		if s.isRead[name] || !s.command.isFile(name) {
			s.add(args[i], 0, scope)
			return
		}
		s.isRead[name] = true
		text, inner.variables[scriptDir] = s.command.readSource(name), fromStart(filepath.Dir(name))
	}
	inner.variables["@"], inner.variables["*"] = strings.Join(parameters, " "), strings.Join(parameters, " ")
	for n, parameter := range parameters {
		inner.variables[strconv.Itoa(n+1)] = parameter
	}
	scope.shell = inner
	s.visitText(text, scope)
}

// visitText follows the commands of a shell's text.
func (s *cleanSearch) visitText(text string, scope cleanScope) {
	scope.lost &^= servedBy(text) // it may set them again
	for command, args := range scope.shell.commands(text) {
		switch {
		case len(args) == 0:
		case scope.lost != 0 && (args[0] == "source" || args[0] == "."): // so may that file
			s.isUncertain = true
		case scope.shell.runBuiltin(args), isChore(args[0]):
		case command.isConditional:
			s.isUncertain = true
		default:
			s.visit(args, scope)
		}
		if command.isConditional {
			scope.shell.forget(slices.Concat(command.assignments, args))
		}
	}
}

// visitPython looks at the script among Python's arguments.
func (s *cleanSearch) visitPython(args []string, scope cleanScope) {
	c, program, source := s.command, "python", ""
	var script Word
	if words := pythonWords(args, false); len(words) > 0 {
		script = c.locate(scope.shell.place(words[0]))
		if c.isFile(script.Name) {
			program, source = words[0].Name, c.readSource(script.Name)
		}
	} else if i := slices.Index(args, "-c"); i >= 0 && i+1 < len(args) {
		source = args[i+1]
	}
	var imports []string
	if scope.lost != 0 && source != "" {
		imports = importedNames(source)
		for _, module := range c.Modules(script, nil) {
			imports = append(imports, importedNames(c.readSource(module.Name))...)
		}
	}
	s.add(program, environ.LibrariesInImports(imports), scope)
	for _, name := range cleanSubprocesses(source, args) {
		if path := s.find(name, scope); path != "" {
			s.add(name, LinkedLibraries(path), cleanScope{wrapper: "env= in " + program, lost: environ.AllLibraries &^ servedBy(source)})
		}
	}
}

var (
	literalEnv  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\benv ?= ?(\{|dict\()`) })
	wholeEnv    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\benviron\b([^[.]|\.copy|\.items)`) })
	commandPath = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:\[|(?:run|call|Popen|check_output|execve)\()\s*["']([^"'\s]*/[^"'\s]+)`)
	})
)

// cleanSubprocesses returns the programs that Python source seems to start with an environment that it spells out.
// args are its interpreter's.
func cleanSubprocesses(source string, args []string) (names []string) {
	if !MayStartClean(source) || !literalEnv().MatchString(source) || wholeEnv().MatchString(source) {
		return nil
	}
	for _, match := range commandPath().FindAllStringSubmatch(source, -1) {
		names = append(names, match[1])
	}
	if strings.Contains(source, "sys.argv") {
		names = append(names, args...)
	}
	return names
}

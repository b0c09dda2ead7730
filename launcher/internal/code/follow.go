package code

import (
	"cmp"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// startDir stands for the directory that the ranks start in, whose path may differ between hosts.
	startDir = "/proc/self/cwd"
	// unknown stands for text that only the shell can tell. No file has it in its name.
	unknown = "\x00"
	// scriptDir is the name under which a shell keeps the directory of its script.
	scriptDir = "0%/*"
	// gitTop is the name under which a shell keeps what gitTopCommand prints.
	gitTop, gitTopCommand = "git/top", "git rev-parse --show-toplevel"
	// maxCommands is the length up to which a text's loops are unrolled.
	maxCommands = 5000
	// maxExpansion is the longest value that is kept, so that a text which keeps doubling one cannot use up the memory.
	maxExpansion = 1 << 16
)

var (
	// setupCommands often come before the real commands. They neither run nor change a file of code.
	setupCommands = strings.Fields("set unset ulimit umask module ml mkdir sleep echo printf test [ [[ for case fi done esac }")
	// copiers write to their last argument.
	copiers = strings.Fields("cp mv ln install rsync scp tee")
	// builders write to the value of an option in outputOptions, or else to their directory.
	builders = strings.Fields("make cmake ninja go cargo cc c++ gcc g++ clang gfortran nvcc mpicc mpicxx " +
		"tar unzip curl wget patch svn hg")
	outputOptions = strings.Fields("-C -o -O -P -d")
	// gitUpdates are those of git's commands that change the working tree.
	gitUpdates = strings.Fields("pull checkout switch restore reset merge rebase apply clone stash submodule")
)

// A shell follows a shell's text without running it, as far as that shows which files the text runs.
// It takes every branch, and leaves out the files that an earlier command may have built or fetched.
type shell struct {
	dir       string
	outerDirs []string // those that a closing parenthesis or popd returns to
	venv      string   // the environment that the text has activated, if any
	condaEnv  string   // likewise
	variables map[string]string
	getenv    func(string) string // if nil, other variables are left for each host to expand
	hasRun    bool                // a real command has come, which may decide whether the later ones run
	past      *history
}

func newShell(dir string, getenv func(string) string) *shell {
	return &shell{dir: dir, getenv: getenv, variables: map[string]string{"HOME": "~"}, past: newHistory()}
}

// words returns the words of all the commands in a text.
func (s *shell) words(text string) (words []Word) {
	s.follow(text, func(word Word) {
		words = append(words, word)
		if word.role == shellScript || filepath.Ext(word.Name) == ".sh" && !word.IsSettings() { // it is not read, and may fetch anything
			s.past.written[startDir], s.past.written[s.key(".")] = true, true
		}
	})
	return words
}

// commands yields each command of a text with its expanded arguments, after it has made the command's assignments.
func (s *shell) commands(text string) iter.Seq2[shellCommand, []string] {
	if strings.Contains(text, "$(") || strings.Contains(text, "`") {
		text = substitution().ReplaceAllStringFunc(text, simplifySubstitution)
	}
	return func(yield func(shellCommand, []string) bool) {
		commands := shellCommands(text)
		for i := 0; i < len(commands); i++ {
			s.assign(commands[i].assignments)
			args := s.expandArguments(commands[i].args)
			if !yield(commands[i], args) {
				return
			}
			if len(args) > 3 && args[0] == "for" {
				// Other values may be parts of the names of files that the loop writes.
				files := slices.DeleteFunc(slices.Clone(args[3:]), func(name string) bool { return !hasKnownExtension(name) })
				delete(s.variables, args[1])
				commands = slices.Insert(commands, i+1, unrolled(args[1], files, commands[i+1:], maxCommands-len(commands))...)
			}
		}
	}
}

// follow passes the words of each command in a text to visit. Settings come last, as a later command may show that one is an output.
func (s *shell) follow(text string, visit func(Word)) {
	var settings []Word
	for command, args := range s.commands(text) {
		if word, ok := s.sourcedWord(args); ok && !s.past.mayHaveWritten(word) {
			settings = append(settings, word)
		}
		if len(args) > 0 && !s.runBuiltin(args) {
			words := s.wordsOf(args, command.args)
			for _, word := range words {
				switch {
				case s.past.mayHaveWritten(word):
					settings = slices.DeleteFunc(settings, word.showsToBeOutput)
				case word.IsSettings():
					settings = append(settings, word)
				default:
					visit(word)
				}
			}
			s.hasRun = true
			command.outputs = append(command.outputs, outputsOf(args)...)
			s.noteCommand(args, words)
		}
		for _, output := range command.outputs {
			s.past.written[s.key(s.expand(output))] = true
		}
	}
	for _, word := range settings {
		if !s.past.written[keyOf(word.Name)] {
			visit(word)
		}
	}
}

// wordsOf returns the words of one command, given its arguments after and before expansion.
func (s *shell) wordsOf(args, typed []string) (words []Word) {
	for _, word := range commandWords(args, false) {
		isFromVariable := strings.Contains(word.Name, "$") || slices.Contains(args, word.Name) && !slices.Contains(typed, word.Name)
		word.Optional = word.Optional || s.hasRun || isFromVariable
		word = s.place(word)
		isInstalled := word.role == program && isAnchored(word.Name) && !word.afterCd && filepath.Base(filepath.Dir(word.Name)) == "bin"
		if isHostsOwn := word.Optional && (isInstalled || isRunner(word.Name)); !isHostsOwn {
			words = append(words, word)
		}
	}
	return words
}

// runBuiltin follows a command that only prepares for others, and reports whether args are one.
func (s *shell) runBuiltin(args []string) bool {
	name, rest := args[0], args[1:]
	if name == "(" || name == "pushd" {
		s.outerDirs = append(s.outerDirs, s.dir)
	}
	switch name {
	case "(":
	case "source", ".":
		if len(rest) > 0 && strings.HasSuffix(rest[0], "/bin/activate") {
			s.venv = s.join(strings.TrimSuffix(rest[0], "/bin/activate"))
		}
	case ")", "popd":
		if last := len(s.outerDirs) - 1; last >= 0 {
			s.dir, s.outerDirs = s.outerDirs[last], s.outerDirs[:last]
		}
	case "cd", "pushd":
		target := unknown
		if len(rest) > 0 && rest[len(rest)-1] != "-" {
			target = rest[len(rest)-1]
		}
		s.dir = s.join(target)
	case "export", "local", "declare", "readonly":
		s.assign(rest)
	default:
		if len(rest) == 2 && rest[0] == "activate" {
			s.venv, s.condaEnv = "", rest[1]
		}
		activates := len(rest) > 0 && (rest[0] == "activate" || name == "eval" && strings.HasPrefix(rest[0], unknown))
		return activates || slices.Contains(setupCommands, name) || IsHostTool(args)
	}
	return true
}

// outputsOf returns the files and directories in which a command may replace code.
func outputsOf(args []string) []string {
	name := filepath.Base(args[0])
	editsInPlace := name == "sed" && slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-i") })
	switch {
	case editsInPlace, slices.Contains(copiers, name):
		return args[len(args)-1:]
	case name == "git" && slices.ContainsFunc(args, func(arg string) bool { return slices.Contains(gitUpdates, arg) }):
		return []string{".", startDir}
	case !slices.Contains(builders, name):
		return nil
	}
	for i, arg := range args[:len(args)-1] {
		if slices.Contains(outputOptions, arg) {
			return args[i+1 : i+2]
		}
	}
	return []string{"."}
}

// place makes a word of the current command relative to the directory that the ranks start in.
func (s *shell) place(word Word) Word {
	word.hasVariables = true
	word.pythonPath = cmp.Or(word.pythonPath, s.variables["PYTHONPATH"])
	word.Optional = word.Optional || strings.Contains(s.dir, "$")
	word.condaEnv = cmp.Or(word.condaEnv, s.condaEnv)
	if word.venv == "" {
		word.venv = s.venv
	} else {
		word.venv = s.join(word.venv)
	}
	if strings.Contains(word.python, "/") {
		word.python = s.join(word.python)
	}
	if word.reader != "" {
		word.reader = s.join(word.reader)
	}
	if word.IsSettings() {
		word.earlier = slices.Concat(s.past.scripts, word.earlier)
	}
	if word.dir == "" {
		word.dir = s.dir
	} else {
		word.dir = s.join(word.dir)
	}
	if foundInPath := word.role == program && !strings.Contains(word.Name, "/"); !foundInPath {
		word.afterCd = word.afterCd || s.dir != "" && !isAnchored(word.Name)
		word.Name = s.join(word.Name)
	}
	return word
}

func (s *shell) join(name string) string { return joinDir(s.dir, name) }

// rooted returns a name that means the same after a later cd.
func (s *shell) rooted(name string) string { return fromStart(s.join(name)) }

// fromStart puts startDir before a name that is relative to it.
func fromStart(name string) string {
	if isAnchored(name) {
		return name
	}
	return startDir + "/" + cmp.Or(name, ".")
}

func (s *shell) assign(assignments []string) {
	for _, assignment := range assignments {
		if name, value, ok := strings.Cut(assignment, "="); ok {
			if appendsTo, appends := strings.CutSuffix(name, "+"); appends {
				name, value = appendsTo, "${"+appendsTo+"}"+value
			}
			s.variables[name] = s.expand(value)
		}
	}
}

// forget makes unknown the variables that some assignments set.
func (s *shell) forget(assignments []string) {
	for _, assignment := range assignments {
		if name, _, ok := strings.Cut(assignment, "="); ok {
			s.variables[strings.TrimSuffix(name, "+")] = unknown
		}
	}
}

// expandArguments also splits an argument that is only a variable, as in `$PYTHON train.py`.
func (s *shell) expandArguments(args []string) (expanded []string) {
	for _, arg := range args {
		if strings.HasPrefix(arg, "$") && !strings.Contains(arg, "/") {
			expanded = append(expanded, strings.Fields(s.expand(arg))...)
		} else {
			expanded = append(expanded, s.expand(arg))
		}
	}
	return expanded
}

func (s *shell) expand(text string) string {
	text = os.Expand(text, func(reference string) string {
		name, _, _ := strings.Cut(reference, ":-")
		name = strings.TrimSuffix(strings.TrimSuffix(name, "[@]"), "[*]")
		switch value, isSet := s.variables[name]; {
		case name == "PWD":
			return s.rooted(".")
		case isSet:
			return value
		case s.getenv != nil:
			return lookUp(reference, s.getenv)
		}
		return "${" + reference + "}"
	})
	if len(text) > maxExpansion {
		return unknown
	}
	return text
}

// lookUp returns the value of NAME or NAME:-DEFAULT. A variable that is not set may still be set by a command, and so is unknown.
func lookUp(reference string, getenv func(string) string) string {
	name, fallback, _ := strings.Cut(reference, ":-")
	return cmp.Or(getenv(name), fallback, unknown)
}

// balancedPattern matches text on one line whose parentheses are closed, and at most four deep.
func balancedPattern() string {
	return strings.Repeat(`(?:[^()\n]|\(`, 4) + `[^()\n]*` + strings.Repeat(`\))*`, 4)
}

// substitution matches a command substitution on one line.
var substitution = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\$\(` + balancedPattern() + "\\)|`[^`\n]*`") })

// simplifySubstitution knows the usual ways to ask for the working directory, the script's own, the repository's and a temporary one.
func simplifySubstitution(text string) string {
	namesScript := strings.Contains(text, "$0") || strings.Contains(text, "${0}") || strings.Contains(text, "BASH_SOURCE")
	switch command := strings.Trim(text, "$()` "); {
	case command == "pwd":
		return "${PWD}"
	case strings.HasPrefix(command, gitTopCommand):
		return "${" + gitTop + "}"
	case strings.HasPrefix(command, "mktemp"):
		return "/tmp/" + unknown
	case namesScript && strings.Contains(text, "dirname"):
		return "${" + scriptDir + "}" + strings.Repeat("/..", strings.Count(text, "dirname")-1+strings.Count(text, "/.."))
	}
	return unknown
}

// repositoryTop returns the nearest directory from dir upwards that has .git. If none has, it returns dir, as `|| pwd` would.
func (c Command) repositoryTop(dir string) string {
	for top := cmp.Or(dir, "."); filepath.Clean(c.path(top)) != filepath.Clean(c.path(top+"/..")); top += "/.." {
		if hasAny(c.path(top), ".git") {
			return top
		}
	}
	return dir
}

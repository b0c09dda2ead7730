package code

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A Word is a word of a command line that may name a file of code or of settings.
type Word struct {
	Name string
	// Required says that the command certainly fails without the file.
	Required bool
	// Optional says that the command may never come to run the file, so that a host may lack it.
	Optional bool
	role     role
	// hasVariables says that the names and paths come from a shell's text, and are yet to be expanded.
	hasVariables bool
	// wrapper is an unknown program that has the word as an argument. If it is one of the system's, the word is data.
	wrapper string
	// pythonPath is the PYTHONPATH that the command itself sets, if any.
	pythonPath string
	// afterCd says that the command has a relative name, to which Name adds the directory of an earlier cd.
	afterCd bool
	// dir is the directory that an earlier cd has entered, if any.
	dir string
	// readByPython says that the file is Python's script, whatever its extension.
	readByPython bool
	// module is the dotted name that follows `python -m`, if Name stands for that.
	module string
	// python is the interpreter that reads the file, if the command names one.
	python string
	// venv is the environment in which the command itself has Python looked for, if any.
	venv string
	// condaEnv is like venv, for the name or the path of a conda environment.
	condaEnv string

	// These are set only for settings.
	option   string // the one that the file is the value of, if any
	reader   string // the Python script that has the file as an argument, if any
	position int    // among the reader's arguments, from 1
	earlier  []Word // the scripts and programs that a shell has run before
}

// IsSettings reports whether the word names a file of settings, and not one of code.
func (w Word) IsSettings() bool { return w.role == settings }

// isAbsolute reports whether the command gives the file by an absolute path.
func (w Word) isAbsolute() bool {
	return (filepath.IsAbs(w.Name) || w.Optional && isRooted(w.Name)) && !w.afterCd
}

type role int

const (
	program     role = iota // the first word of a command
	argument                // an argument that a wrapper may run, if it turns out to be executable
	script                  // a file that an interpreter reads
	shellScript             // a file that a shell reads
	settings                // a small file that tells a program what to do
)

var (
	shells = []string{"sh", "bash", "dash", "zsh", "ksh"}
	// wrappers run a program or a script that is among their arguments. Other system programs, such as cp or
	// sha256sum, are assumed to treat their arguments as data.
	wrappers = strings.Fields(`env exec flock prlimit xvfb-run nice ionice nohup setsid stdbuf time timeout numactl taskset chrt hwloc-bind
		gdb cuda-gdb valgrind strace ltrace perf nsys ncu nvprof compute-sanitizer rocprof py-spy
		uv poetry pixi pipenv conda mamba micromamba apptainer singularity
		torchrun accelerate deepspeed ipython pytest julia Rscript perl ruby node lua java`)
	// condaOptions choose the environment of `conda run`.
	condaOptions = []string{"-n", "--name", "-p", "--prefix"}
	// scriptExtensions are those of scripts other than Python's.
	scriptExtensions = []string{".sh", ".bash", ".jl", ".R", ".pl", ".rb", ".js", ".lua", ".jar"}
)

// hostTools are the system's programs for looking after a host. They compute nothing on a GPU, and neither run nor
// change the files that their arguments name.
var hostTools = strings.Fields(`hostname uname uptime date id whoami who w nproc lscpu lspci free df
	ps pgrep pidof pkill killall which nvidia-smi rocm-smi amd-smi ibstat ibv_devinfo`)

// IsHostTool reports whether a command runs one of the system's programs for looking after a host, such as hostname or pgrep.
func IsHostTool(args []string) bool {
	return len(args) > 0 && slices.Contains(hostTools, filepath.Base(args[0])) && (!strings.Contains(args[0], "/") || isSystem(args[0]))
}

// Words returns the words of a command line that may name its code. It looks at no file.
func Words(args []string) []Word { return commandWords(args, true) }

// commandWords returns the words of one command. certain says that args are sure to run as a command.
func commandWords(args []string, certain bool) []Word {
	words := []Word{{Name: args[0], role: program}}
	switch name := filepath.Base(args[0]); {
	case isPython(name):
		return append(words, readBy(args[0], pythonWords(args[1:], certain))...)
	case slices.Contains(shells, name):
		return append(words, shellWords(args[1:], certain)...)
	case isPythonFile(name):
		return append(words, nestedWords(args[0], args[1:])...)
	case slices.Contains(wrappers, name):
		words = append(words, wrappedWords(args)...)
	case strings.Contains(args[0], "/") && !isSystem(args[0]):
		words = append(words, argumentWords(args[1:], true)...)
	case !IsHostTool(args):
		words = append(words, unknownWrapperWords(args)...)
	}
	for _, arg := range args {
		if value, sets := strings.CutPrefix(arg, "PYTHONPATH="); sets { // as env does
			for i := range words {
				words[i].pythonPath = cmp.Or(words[i].pythonPath, value)
			}
		}
	}
	return words
}

// readBy notes the interpreter of the words that have none yet.
func readBy(python string, words []Word) []Word {
	for i := range words {
		words[i].python = cmp.Or(words[i].python, python)
	}
	return words
}

// wrappedWords returns what a known wrapper may run.
func wrappedWords(args []string) []Word {
	words := argumentWords(args[1:], false)
	switch dir, name := filepath.Split(args[0]); {
	case name == "uv" || name == "poetry":
		if len(args) > 2 && args[1] == "run" && !strings.ContainsAny(args[2], "./") && !isRunner(args[2]) { // it may be an entry point
			words = append(words, Word{Name: args[2], Optional: true, role: program})
		}
		for i := range words {
			words[i].venv = cmp.Or(words[i].venv, ".venv")
		}
	case strings.HasSuffix(name, "conda") || strings.HasSuffix(name, "mamba"):
		option := slices.IndexFunc(args[:len(args)-1], func(arg string) bool { return slices.Contains(condaOptions, arg) })
		for i := 0; option >= 0 && i < len(words); i++ {
			words[i].condaEnv = args[option+1]
		}
	case dir != "" && !isSystem(dir): // as in venv/bin/torchrun
		for i := range words {
			words[i].venv = cmp.Or(words[i].venv, dir+"..")
		}
	}
	return words
}

// unknownWrapperWords returns what a program of unknown purpose may run.
func unknownWrapperWords(args []string) []Word {
	wrapper := args[0]
	if i := slices.IndexFunc(args, isInterpreter); i > 0 { // then even a program of the system's is taken for a wrapper
		wrapper, args = "", args[i-1:]
	}
	words := argumentWords(args[1:], true)
	for i := range words {
		words[i].Optional, words[i].wrapper = true, cmp.Or(wrapper, words[i].wrapper)
	}
	return words
}

// argumentWords returns those arguments of a wrapper, or of the user's own program, that it may run or take settings from.
// A wrapper's own settings are left out, because they may describe the host, as those of accelerate do.
func argumentWords(args []string, isProgram bool) (words []Word) {
	for i, arg := range args {
		file, isSettings := settingsWord(args, i)
		switch {
		case isSettings:
			if isProgram {
				words = append(words, file)
			}
		case strings.HasPrefix(arg, "-"):
		case isInterpreter(arg):
			return append(words, commandWords(args[i:], false)...)
		case isPythonFile(arg):
			words = slices.DeleteFunc(words, Word.IsSettings) // what came before was a wrapper after all
			return slices.Concat(words, []Word{{Name: arg, role: script}}, nestedWords(arg, args[i+1:]))
		case slices.Contains(scriptExtensions, filepath.Ext(arg)):
			words, isProgram = append(words, Word{Name: arg, role: script}), true
		case strings.Contains(arg, "/"):
			words = append(words, Word{Name: arg, role: argument})
			isProgram = isProgram || !strings.Contains(arg, "=") && !isSystem(arg) && (i == 0 || !strings.HasPrefix(args[i-1], "--"))
		}
	}
	return words
}

// namesOutput reports whether an argument is one of the usual options whose value is a file to be written.
func namesOutput(arg string) bool {
	return arg == "-o" || strings.HasPrefix(arg, "--out") || strings.HasPrefix(arg, "--dest") || strings.HasPrefix(arg, "--save")
}

// nestedWords returns the code among a Python script's arguments: Python files, in which many trainers keep their settings,
// other files of settings, and the words of a Python or shell command. Its other arguments are data.
func nestedWords(reader string, args []string) (words []Word) {
	for i, arg := range args {
		file, isSettings := settingsWord(args, i)
		switch {
		case isSettings:
			file.reader = reader
			words = append(words, file)
		case isInterpreter(arg):
			return append(words, commandWords(args[i:], false)...)
		case i > 0 && namesOutput(args[i-1]):
		case isPythonFile(arg) && !strings.HasPrefix(arg, "-"):
			words = append(words, Word{Name: arg, role: script})
		}
	}
	return words
}

func isInterpreter(arg string) bool {
	name := filepath.Base(arg)
	return !strings.HasPrefix(arg, "-") && (isPython(name) || slices.Contains(shells, name))
}

func isPythonFile(name string) bool { return filepath.Ext(name) == ".py" }

// isRunner reports whether a name is that of an interpreter or a known wrapper, of which each host may have its own.
func isRunner(name string) bool {
	return isInterpreter(name) || slices.Contains(wrappers, filepath.Base(name))
}

// pythonOption matches short options that end in one with a value. It captures that option, and the value if it is attached.
var pythonOption = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?s)^-[a-zA-Z]*?([cmWX])(.*)$`) })

func pythonWords(args []string, certain bool) []Word {
	for len(args) > 0 && args[0] != "-" {
		arg := args[0]
		args = args[1:]
		if !strings.HasPrefix(arg, "-") {
			return append([]Word{{Name: arg, Required: certain, role: script, readByPython: true}}, nestedWords(arg, args)...)
		}
		option := pythonOption().FindStringSubmatch(arg)
		if option == nil {
			certain = certain && !strings.HasPrefix(arg, "--") // the next word may be a long option's value
			continue
		}
		value := option[2]
		if value == "" && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		switch option[1] {
		case "c":
			return nil
		case "m": // the module may as well be installed
			path := strings.ReplaceAll(value, ".", "/")
			words := []Word{{Name: path + ".py", role: script, module: value}, {Name: path + "/__main__.py", role: script, module: value}}
			return append(words, argumentWords(args, true)...)
		}
	}
	return nil
}

func shellWords(args []string, certain bool) []Word {
	i, isText := shellOperand(args)
	switch {
	case i < 0:
		return nil
	case isText:
		return newShell("", nil).words(args[i])
	}
	mayBeValue := slices.ContainsFunc(args[:i], func(arg string) bool { return strings.HasPrefix(arg, "--") })
	return append([]Word{{Name: args[i], Required: certain && !mayBeValue, role: shellScript}}, argumentWords(args[i+1:], true)...)
}

// shellOperand returns the index of the script or the text among a shell's arguments, or -1 if it reads standard input.
func shellOperand(args []string) (index int, isText bool) {
	options := ""
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case strings.HasPrefix(arg, "--"):
		case strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+"):
			options += arg
			if strings.ContainsAny(arg, "oO") {
				i++
			}
		case strings.Contains(options, "c"):
			return i, true
		case strings.Contains(options, "s"):
			return -1, false
		default:
			return i, false
		}
	}
	return -1, false
}

// pieces returns a command line's arguments, and the parts into which a shell or a parser of options might split them.
func pieces(args []string) (all []string) {
	for _, arg := range args {
		all = append(all, arg)
		for piece := range strings.FieldsFuncSeq(arg, func(r rune) bool { return strings.ContainsRune(" \t\n=,;&|<>()`'\"", r) }) {
			if piece != arg && piece != "." { // a shell's "." is a command
				all = append(all, piece)
			}
		}
	}
	return all
}

// isPython reports whether a program's name is that of an interpreter, such as python3.13t.
func isPython(name string) bool {
	base := strings.TrimRight(strings.TrimSuffix(name, "t"), "0123456789.")
	return base == "python" || base == "pypy"
}

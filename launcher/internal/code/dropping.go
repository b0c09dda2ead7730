package code

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/gorun-hpc/gorun/launcher/internal/environ"
)

// optionsWithValue are those of the wrappers that are followed by a word of their own.
var optionsWithValue = strings.Fields("-u --unset --user -g --group -C -D --chdir -p --prompt")

// A wrapping is how a wrapper that can drop variables, such as env or sudo, runs its command.
type wrapping struct {
	command []string
	dropper string            // how to name the wrapper in a message, or "" if it keeps the variables
	lost    environ.Libraries // those that it leaves without a variable
}

// Dropped returns the libraries whose variables a command does not pass on, if it is such a wrapper.
func Dropped(args []string) environ.Libraries {
	w, _ := unwrap(args)
	return w.lost
}

// unwrap reports false if a command is none of those wrappers.
func unwrap(args []string) (w wrapping, isWrapper bool) {
	if len(args) == 0 {
		return wrapping{}, false
	}
	options, command := splitOptions(args[1:])
	name := filepath.Base(args[0])
	var drops bool
	switch name {
	case "env":
		name, drops = "env -i", hasOption(options, "i", "--ignore-environment") || slices.Contains(options, "-")
	case "sudo", "doas":
		drops = !hasOption(options, "E", "--preserve-env")
	case "su", "runuser":
		if i := slices.IndexFunc(args, func(arg string) bool { return arg == "-c" || arg == "--command" }); i > 0 {
			options, command = args[1:i], append([]string{"sh", "-c"}, args[i+1:]...)
		}
		drops = hasOption(options, "l", "--login") || slices.Contains(options, "-")
	default:
		return wrapping{}, false
	}
	w.command = command
	if drops && !slices.ContainsFunc(options, mayNameAnyVariable) {
		w.dropper, w.lost = name, environ.AllLibraries&^servedBy(strings.Join(args, " "))
	}
	return w, true
}

// splitOptions divides a wrapper's arguments into its own and the command that it runs.
func splitOptions(args []string) (options, command []string) {
	i := 0
	for i < len(args) && (strings.HasPrefix(args[i], "-") || strings.Contains(args[i], "=")) {
		if slices.Contains(optionsWithValue, args[i]) {
			i++
		}
		i++
	}
	i = min(i, len(args))
	return args[:i], args[i:]
}

func hasOption(options []string, letter, long string) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		isShort := strings.HasPrefix(option, "-") && !strings.HasPrefix(option, "--") && len(option) <= len("-abc")
		return option == long || isShort && strings.Contains(option, letter)
	})
}

// mayNameAnyVariable reports whether an argument may pass on variables whose names only the shell can tell.
func mayNameAnyVariable(arg string) bool {
	name, value, _ := strings.Cut(arg, "=")
	return name == unknown || (name == "--preserve-env" || name == "--env") && strings.Contains(value, unknown)
}

// servedBy returns the libraries for which a text may pass on a variable.
func servedBy(text string) environ.Libraries {
	words := strings.FieldsFunc(text, func(r rune) bool { return r != '_' && !unicode.IsUpper(r) })
	if slices.Contains(words, "GORUN_CONTAINER_VARIABLES") {
		return environ.AllLibraries
	}
	return environ.LibrariesServed(func(name string) bool { return slices.Contains(words, name) })
}

// tellsOfRank reports whether a text names one of the variables that differ between ranks.
func tellsOfRank(text string) bool {
	return servedBy(text) != 0 || strings.Contains(text, "GORUN_") || strings.Contains(text, "RANK")
}

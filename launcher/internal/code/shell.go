package code

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// setupCommands often come before the real command of `sh -c`, and change no file of code.
var setupCommands = strings.Fields("source . export set unset ulimit umask module ml mkdir sleep")

// A shellCommand is one simple command of a shell's text, without its quotes, assignments and redirections.
type shellCommand struct {
	args       []string
	writesFile bool // its output is redirected to one
}

// shellTextWords returns the words of the first real command of `sh -c`. It ignores later ones, since the first may
// build or fetch what they run.
func shellTextWords(text string) []Word {
	dir := ""
	for _, command := range shellCommands(text) {
		switch {
		case command.args[0] == "cd":
			target := cdTarget(command.args)
			if target == "" {
				return nil
			}
			dir = joinDir(dir, target)
		case !command.isSetup():
			words := commandWords(command.args, false)
			for i, word := range words {
				words[i].dir = dir
				foundInPath := word.role == program && !strings.Contains(word.Name, "/")
				if dir != "" && !foundInPath && !isRooted(word.Name) {
					words[i].Name, words[i].afterCd = joinDir(dir, word.Name), true
				}
			}
			return words
		}
	}
	return nil
}

func (c shellCommand) isSetup() bool {
	name, rest := c.args[0], c.args[1:]
	activates := len(rest) > 0 && (rest[0] == "activate" || name == "eval" && strings.HasPrefix(rest[0], "$("))
	onlyPrints := !c.writesFile && (name == "echo" || name == "printf" || IsHostTool(c.args))
	return activates || onlyPrints || slices.Contains(setupCommands, name)
}

// cdTarget returns the directory that a cd command enters, or "" if only the shell can tell.
func cdTarget(args []string) string {
	if len(args) != 2 {
		return ""
	}
	target := args[1]
	if rest, ok := strings.CutPrefix(target+"/", "$HOME/"); ok {
		target = strings.TrimSuffix("~/"+rest, "/")
	}
	if strings.ContainsAny(target, "$`*?") || strings.HasPrefix(target, "-") {
		return ""
	}
	return target
}

// isRooted reports whether a name means the same in every directory.
func isRooted(name string) bool { return filepath.IsAbs(name) || strings.HasPrefix(name+"/", "~/") }

// joinDir returns where a name leads from dir. It does not clean the result, as ".." may follow a symbolic link.
func joinDir(dir, name string) string {
	if dir == "" || isRooted(name) {
		return name
	}
	return dir + "/" + name
}

// leavesWorkDir reports whether a command is `sh -c` with a text that starts by entering a directory of its own choice.
func leavesWorkDir(args []string) bool {
	if len(args) < 3 || !slices.Contains(shells, filepath.Base(args[0])) || !strings.HasSuffix(args[1], "c") {
		return false
	}
	commands := shellCommands(args[2])
	return len(commands) > 0 && commands[0].args[0] == "cd" && isRooted(cdTarget(commands[0].args))
}

const (
	quotedPattern = `'[^']*'|"(?:\\.|[^"\\])*"`
	wordPattern   = `(?:` + quotedPattern + `|\\.|\$\([^)]*\)|[^\s;&|<>()'"\\])+`
)

// shellToken matches a comment or a continued line, or else captures a redirection and its target, a separator, or a word.
var shellToken = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`#.*|\\\n|([0-9&]?[<>]+&?)[ \t]*(` + wordPattern + `)?|([;&|()\n])|(` + wordPattern + `)`)
})

var quoted = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(quotedPattern) })

// shellCommands splits a shell's text into its simple commands. It expands nothing.
func shellCommands(text string) (commands []shellCommand) {
	var current shellCommand
	for _, token := range shellToken().FindAllStringSubmatch(text+"\n;", -1) {
		redirection, target, separator, word := token[1], token[2], token[3], token[4]
		switch {
		case strings.HasSuffix(redirection, ">") && target != "/dev/null":
			current.writesFile = true
		case separator != "":
			if len(current.args) > 0 {
				commands = append(commands, current)
			}
			current = shellCommand{}
		case word != "" && (len(current.args) > 0 || !strings.Contains(word, "=")):
			unquoted := quoted().ReplaceAllStringFunc(word, func(part string) string { return part[1 : len(part)-1] })
			current.args = append(current.args, unquoted)
		}
	}
	return commands
}

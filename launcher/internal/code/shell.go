package code

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// A shellCommand is one simple command of a shell's text, without its quotes. A parenthesis is a command of its own.
type shellCommand struct {
	assignments []string
	args        []string
	outputs     []string // the files that it is redirected to
	globs       []string // the arguments that the shell matches with the names of files
	// isConditional says that the command is in an if, a case or a function, or depends on another's status.
	isConditional bool
	readsPipe     bool
}

// isRooted reports whether a name means the same in every directory.
func isRooted(name string) bool { return filepath.IsAbs(name) || strings.HasPrefix(name+"/", "~/") }

// joinDir returns where a name leads from dir. It does not clean the result, as ".." may follow a symbolic link.
func joinDir(dir, name string) string {
	if rest, ok := strings.CutPrefix(name, startDir+"/"); ok {
		return rest
	}
	if dir == "" || isAnchored(name) {
		return name
	}
	return dir + "/" + name
}

// isAnchored is like isRooted, but assumes that a variable at the start of a name holds an absolute path.
func isAnchored(name string) bool { return isRooted(name) || strings.HasPrefix(name, "$") }

// leavesWorkDir reports whether a command is `sh -c` with a text that starts by entering a directory of its own choice.
func leavesWorkDir(args []string) bool {
	if len(args) < 3 || !slices.Contains(shells, filepath.Base(args[0])) || !strings.HasSuffix(args[1], "c") {
		return false
	}
	for _, command := range shellCommands(args[2]) {
		if args := command.args; len(args) > 0 && args[0] != "(" {
			return len(args) == 2 && args[0] == "cd" && isRooted(newShell("", nil).expand(args[1]))
		}
	}
	return false
}

const (
	quotedPattern = `'[^']*'|"(?:\\.|[^"\\])*"`
	wordPattern   = `(?:` + quotedPattern + `|\\.|\$\([^)]*\)|[^\s;&|<>()'"\\])+`
)

// shellToken matches a comment or a continued line, or else captures a redirection and its target, a separator, or a word.
var shellToken = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`#.*|\\\n|([0-9&]?[<>]+&?)[ \t]*(` + wordPattern + `)?|(&&|\|\||[;&|()\n])|(` + wordPattern + `)`)
})

var quoted = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(quotedPattern) })

// keywords may stand before a command.
var keywords = strings.Fields("if then elif else while until do ! {")

// A branchTracker tells from a text's words and separators whether the current command may be passed over.
type branchTracker struct {
	depth     int  // of if, case and braces
	isChained bool // the command follows && or ||
}

func (b *branchTracker) noteWord(word string, isFirst bool) {
	switch {
	case word == "{", isFirst && (word == "if" || word == "case"):
		b.depth++
	case isFirst && (word == "}" || word == "fi" || word == "esac"):
		b.depth = max(b.depth-1, 0)
	}
}

// noteEnd takes the separator after a command, and reports whether that command is conditional. A cd is assumed to succeed.
func (b *branchTracker) noteEnd(command shellCommand, separator string) (isConditional bool) {
	isConditional = b.depth > 0 || b.isChained
	isCd := len(command.args) > 0 && command.args[0] == "cd"
	switch {
	case separator == "||", separator == "&&":
		b.isChained = b.isChained || separator == "||" || !isCd
	case len(command.args)+len(command.assignments) > 0:
		b.isChained = false
	}
	return isConditional
}

// shellCommands splits a shell's text into its simple commands. It expands nothing.
// An array becomes an ordinary value, with spaces between its elements.
func shellCommands(text string) (commands []shellCommand) {
	var current shellCommand
	var branches branchTracker
	var array *string // the assignment whose parenthesis is open
	for _, token := range shellToken().FindAllStringSubmatch(text+"\n;", -1) {
		redirection, target, separator, word := token[1], unquote(token[2]), token[3], token[4]
		if isGlob(word) && (len(current.args) > 0 || array != nil) {
			current.globs = append(current.globs, unquote(word))
		}
		if array != nil {
			if separator == ")" {
				array = nil
			} else if len(*array) <= maxExpansion { // a longer one expands to unknown anyway
				*array += " " + unquote(word)
			}
			continue
		}
		branches.noteWord(word, len(current.args) == 0)
		switch {
		case separator == "(" && current.openAssignment() != nil:
			array = current.openAssignment()
		case strings.HasSuffix(redirection, ">") && target != "": // in > >(tee log) there is none
			current.outputs = append(current.outputs, target)
		case separator != "":
			current.isConditional = branches.noteEnd(current, separator)
			commands = append(commands, current)
			if separator == "(" || separator == ")" {
				commands = append(commands, shellCommand{args: []string{separator}})
			}
			current = shellCommand{readsPipe: separator == "|"}
		case word == "", len(current.args) == 0 && slices.Contains(keywords, word):
		case len(current.args) == 0 && strings.Contains(word, "="):
			current.assignments = append(current.assignments, unquote(word))
		default:
			current.args = append(current.args, unquote(word))
		}
	}
	return commands
}

// openAssignment returns the command's last word if that is NAME=, also after the likes of `local`, and otherwise nil.
func (c shellCommand) openAssignment() *string {
	for _, words := range [][]string{c.args, c.assignments} {
		if last := len(words) - 1; last >= 0 && strings.HasSuffix(words[last], "=") {
			return &words[last]
		}
	}
	return nil
}

// unrolled returns the commands to insert after a `for`, so that its body comes once for each file, or nil if they are
// more than room. rest holds the commands that follow the `for`. The body is taken to end at the first `done`.
func unrolled(variable string, files []string, rest []shellCommand, room int) (commands []shellCommand) {
	end := slices.IndexFunc(rest, func(c shellCommand) bool { return slices.Equal(c.args, []string{"done"}) })
	if len(files)*(end+2) > room {
		return nil
	}
	for i, file := range files {
		if i > 0 {
			commands = append(commands, rest[:end+1]...)
		}
		commands = append(commands, shellCommand{assignments: []string{variable + "=" + file}})
	}
	return commands
}

func unquote(word string) string {
	return quoted().ReplaceAllStringFunc(word, func(part string) string { return part[1 : len(part)-1] })
}

// notWildcards matches the parts of a word in which *, ? and [ are not wildcards.
var notWildcards = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(quotedPattern + `|\\.|\$\{[^}]*\}|\$[*?]`)
})

func isGlob(word string) bool {
	const wildcards = "*?["
	return strings.ContainsAny(word, wildcards) && strings.ContainsAny(notWildcards().ReplaceAllString(word, ""), wildcards)
}

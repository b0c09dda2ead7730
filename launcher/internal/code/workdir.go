package code

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// textTools take their arguments as text or as names of their own, so that a dot or a word among them is not meant as a file.
var textTools = strings.Fields("echo printf basename dirname cut tr grep jq awk sort paste test [ [[ case module ml conda mamba")

// filters take a pattern or a program, and then the files to read.
var filters = strings.Fields("grep egrep fgrep sed awk gawk jq")

// textArguments returns the arguments that are sure not to be files, such as grep's pattern, of a command and of those that it runs.
func textArguments(command shellCommand) []string {
	args := command.args
	isFileOption := func(arg string) bool { return strings.HasPrefix(arg, "-f") || strings.HasPrefix(arg, "--file") }
	switch {
	case IsHostTool(args):
		return args[1:]
	case len(args) == 0 || !slices.Contains(filters, filepath.Base(args[0])):
		return textArgumentsIn(shellText(args))
	case slices.ContainsFunc(args, isFileOption):
		return nil
	case command.readsPipe:
		return args[1:]
	}
	first := slices.IndexFunc(args[1:], func(arg string) bool { return !strings.HasPrefix(arg, "-") })
	return args[1 : first+2]
}

// textArgumentsIn is like textArguments, for a shell's text.
func textArgumentsIn(text string) (texts []string) {
	if text == "" {
		return nil
	}
	text = substitution().ReplaceAllStringFunc(text, func(inner string) string {
		texts = append(texts, textArgumentsIn(substitutedText(inner))...)
		return unknown
	})
	for _, command := range shellCommands(text) {
		texts = append(texts, textArguments(command)...)
	}
	return texts
}

// substitutedText returns the commands in a match of substitution.
func substitutedText(match string) string { return strings.TrimPrefix(match[1:len(match)-1], "(") }

// shellText returns the text of the first `sh -c` among a command's arguments, or "".
func shellText(args []string) string {
	for i, arg := range args {
		if slices.Contains(shells, filepath.Base(arg)) {
			if operand, isText := shellOperand(args[i+1:]); isText {
				return args[i+1+operand]
			}
		}
	}
	return ""
}

// FileInWorkDir returns the first word by which a command would read, write or delete something in its directory, or "".
func (c Command) FileInWorkDir() string {
	if IsHostTool(c.Args) && c.isInPath(c.Args[0]) {
		return ""
	}
	if leavesWorkDir(c.Args) {
		return c.impliedFile(c.Args) // it may come back
	}
	names := pieces(c.Args)
	if c.isInPath(c.Args[0]) {
		names = names[1:]
	}
	for _, text := range pieces(textArguments(shellCommand{args: c.Args})) {
		if i := slices.Index(names, text); i >= 0 { // only once, as the command may also have it as a file
			names = slices.Delete(names, i, i+1)
		}
	}
	for _, word := range Words(c.Args) {
		if word.role == script && !word.Optional { // this adds the file of a Python module
			names = append(names, word.Name)
		}
	}
	for _, name := range names {
		if c.hasEntry(name) {
			return name
		}
	}
	return cmp.Or(c.impliedFile(c.Args), c.fileInScripts())
}

// fileInScripts is like fileInText, for the shell scripts that the command gives by a path from elsewhere.
func (c Command) fileInScripts() string {
	for _, word := range Words(c.Args) {
		word = c.locate(word)
		if !isRooted(word.Name) || word.dir != "" {
			continue
		}
		if file, _ := c.examine(word); file.Path != "" && c.isShellScript(word) {
			if name := c.fileInText(c.readSource(word.Name)); name != "" {
				return name
			}
		}
	}
	return ""
}

// hasEntry reports whether a relative name leads into something in the command's directory.
// A file that is yet to be written counts if its directory is there.
func (c Command) hasEntry(name string) bool {
	if name == "" || isRooted(name) {
		return false
	}
	_, err := os.Lstat(c.path(firstPart(name)))
	return err == nil
}

func firstPart(name string) string {
	first, _, _ := strings.Cut(filepath.Clean(name), "/")
	return first
}

// hasMatch is like hasEntry, for a shell's pattern.
func (c Command) hasMatch(pattern string) bool {
	if isRooted(pattern) {
		return false
	}
	pattern = strings.NewReplacer(unknown, "*", "[!", "[^").Replace(firstPart(pattern))
	return slices.ContainsFunc(namesIn(c.WorkDir), func(name string) bool {
		matches, _ := filepath.Match(pattern, name)
		return matches && (name[0] != '.' || pattern[0] == '.')
	})
}

// pythonGlob captures the pattern in a call of glob.
var pythonGlob = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\bglob\.i?glob\(\s*["']([^"']+)["']`) })

// impliedFile returns what a command uses in its directory without an argument of that name, or "".
func (c Command) impliedFile(args []string) string {
	if text := shellText(args); text != "" {
		return c.fileInText(text)
	}
	for _, arg := range args {
		if match := pythonGlob().FindStringSubmatch(arg); match != nil && c.hasMatch(match[1]) {
			return match[1]
		}
	}
	has := func(words ...string) bool {
		return slices.ContainsFunc(args[1:], func(arg string) bool { return slices.Contains(words, arg) })
	}
	implied := ""
	switch name := filepath.Base(args[0]); {
	case name == "find" && !has("-H", "-L", "-P", "--version") && (len(args) == 1 || strings.HasPrefix(args[1], "-")):
		implied = "."
	case name == "git" && !has("-C", "clone") && (has("clean") || has(gitUpdates...)):
		implied = ".git"
	case name == "make" && !has("-C", "--version"):
		implied = "Makefile"
	}
	if !c.hasEntry(implied) {
		return ""
	}
	return implied
}

// notCommands matches arithmetic, and all that follows the line that starts a here-document. Its group is to be kept.
var notCommands = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\$?\(\(` + balancedPattern() + `\)\)|([^<]<<-?[ \t]*['"\\]?\w.*)\n(?s:.*)`)
})

// braces matches what a shell expands to several words, such as {a,b} or {1..3}.
var braces = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{[^{}]*(?:,|\.\.)[^{}]*\}`) })

// fileInText returns the first name by which a shell's text reaches into the directory that it starts in, or "".
func (c Command) fileInText(text string) string {
	text = notCommands().ReplaceAllString(text, "${1}"+unknown)
	beforeCd, _, _ := strings.Cut(text, "cd ")
	for _, inner := range substitution().FindAllString(beforeCd, -1) {
		if name := c.fileInText(substitutedText(inner)); name != "" {
			return name
		}
	}
	sh := newShell("", c.Getenv)
	for command, args := range sh.commands(text) {
		if !isAnchored(sh.dir) && !strings.Contains(sh.dir, unknown) {
			if name := c.fileInCommand(sh, command, args); name != "" {
				return strings.NewReplacer(unknown, "*", startDir+"/.", "$PWD").Replace(name)
			}
		}
		if len(args) > 0 {
			sh.runBuiltin(args)
		}
	}
	return ""
}

// fileInCommand is like fileInText, for one command with its expanded arguments.
func (c Command) fileInCommand(sh *shell, command shellCommand, args []string) string {
	if len(args) > 0 && (args[0] == "[[" || args[0] == "case") { // there > compares, and a pattern matches text
		return ""
	}
	for _, output := range command.outputs {
		if name := sh.expand(output); isSpelledOut(name) && (!isRooted(name) || strings.HasPrefix(name, startDir)) {
			return name
		}
	}
	for _, glob := range command.globs {
		if pattern := sh.expand(glob); !strings.HasPrefix(pattern, unknown+"/") && c.hasMatch(joinDir("", pattern)) {
			return pattern
		}
	}
	if len(args) == 0 || slices.Contains(textTools, filepath.Base(args[0])) || IsHostTool(args) {
		return ""
	}
	texts := textArguments(shellCommand{args: args, readsPipe: command.readsPipe})
	for _, arg := range args[1:] {
		if slices.Contains(texts, arg) {
			continue
		}
		if strings.Contains(arg, startDir) || c.hasEntry(arg) || c.mayExpandToEntry(arg) {
			return arg
		}
	}
	return c.impliedFile(args)
}

// mayExpandToEntry is like hasEntry, for an argument with braces or with a variable whose value is unknown.
func (c Command) mayExpandToEntry(arg string) bool {
	name := braces().ReplaceAllString(arg, unknown)
	if !strings.Contains(name, unknown) || !isSpelledOut(name) || !strings.ContainsFunc(firstPart(name), unicode.IsLetter) {
		return false
	}
	// With no extension, a word such as ${N}s or node$N would match many files by chance. So the variable is taken for a rank.
	if !strings.Contains(firstPart(name), ".") {
		name = braces().ReplaceAllString(strings.ReplaceAll(arg, unknown, "[0-9]"), unknown)
	}
	return c.hasMatch(name)
}

// isSpelledOut reports whether enough of a name is known to tell if it is relative.
func isSpelledOut(name string) bool {
	return !strings.HasPrefix(name, unknown) || name != unknown && !strings.Contains(name, "/")
}

package proctree

import (
	"os"
	"slices"
	"strings"
)

// arguments returns the command line, including the program's name. It has at least one element.
func (p Process) arguments() []string {
	command, _ := os.ReadFile(p.file("cmdline"))
	return strings.Split(string(command), "\x00")
}

// CommandWords returns the command line without its empty arguments. A process that has ended has none.
func (p Process) CommandWords() []string {
	return slices.DeleteFunc(p.arguments(), func(word string) bool { return word == "" })
}

// VariableNames returns the names of the variables that the process's program was started with. They are not known for
// another user's process, nor for one that has written over them, as setproctitle does.
func (p Process) VariableNames() (names []string, isKnown bool) {
	entries, err := os.ReadFile(p.file("environ"))
	for rest := string(entries); rest != ""; {
		var entry string
		entry, rest, _ = strings.Cut(rest, "\x00")
		name, _, isWhole := strings.Cut(entry, "=")
		if !isWhole {
			return nil, false
		}
		names = append(names, name)
	}
	return names, err == nil
}

// Executable returns the path of the process's program. The error is fs.ErrPermission if only its command line can be
// read, as when it is another user's.
func (p Process) Executable() (string, error) { return os.Readlink(p.file("exe")) }

// HasRunOneProgram reports whether the process has run the same program ever since it was read. Otherwise its contents
// may have been misread: it seems to have no variables while it starts another program, and while it exits.
func (p Process) HasRunOneProgram() bool {
	now, exists := Read(p.PID)
	return exists && !now.exiting && p.code != 0 && now.code == p.code && now.stack == p.stack
}

// MappedFiles returns the paths of the files in the process's memory, which include the libraries that it has loaded.
func (p Process) MappedFiles() (paths []string) {
	maps, _ := os.ReadFile(p.file("maps")) // it may have ended, or be another user's
	for line := range strings.Lines(string(maps)) {
		if start := strings.IndexByte(line, '/'); start >= 0 {
			paths = append(paths, strings.TrimSuffix(line[start:], "\n"))
		}
	}
	return slices.Compact(paths)
}

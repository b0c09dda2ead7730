package code

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// MaxModules is the largest number of one script's modules that are compared between hosts.
	MaxModules = 5000
	// maxSource is how much of a Python file is searched for import statements.
	maxSource = 4 << 20
	// maxLinks is the longest chain of symbolic links that Linux follows.
	maxLinks = 40
)

// A moduleSearch follows import statements through this host's files. Its directories are empty or end in a slash.
// They are not cleaned, as ".." may follow a symbolic link.
type moduleSearch struct {
	command Command
	roots   []string        // the directories in which absolute imports are looked for
	isFile  map[string]bool // the answer for each name that has been tried
	found   []string
}

// Modules returns the files that a word's Python script imports, directly or indirectly, from its own directory or the
// working directory. It leaves out those in staged, which holds the names of the staged files. It stops when it has more than MaxModules.
func (c Command) Modules(word Word, staged map[string]bool) (modules []wire.CodeName) {
	script := word.Name
	if c.Staged != nil && script == c.Args[0] {
		script = c.Staged.Name
		if c.Dir != "" || c.Staged.Source != filepath.Join(c.WorkDir, script) {
			return nil // hosts run it from a directory that no name here leads to
		}
	}
	if !c.isPython(word) {
		return nil
	}
	workDir := ""
	if word.dir != "" {
		workDir = word.dir + "/"
	}
	search := moduleSearch{command: c, roots: []string{workDir}, isFile: map[string]bool{}}
	if word.module != "" {
		search.addModule(workDir, word.module) // Python imports the packages above it first
	} else {
		script = strings.TrimPrefix(c.followLinks(script), "./")
		dir, _ := filepath.Split(script)
		search.roots = []string{dir, workDir}
	}
	search.addFile(script)
	for i := 0; i < len(search.found) && len(modules) <= MaxModules; i++ {
		name := search.found[i]
		search.addImportsOf(name)
		isStaged := c.Dir == "" && staged[filepath.Clean(name)]
		if name != script && !isStaged {
			modules = append(modules, wire.CodeName{Dir: c.Dir, Name: name})
		}
	}
	return modules
}

// isPython reports whether a word names Python source.
func (c Command) isPython(word Word) bool {
	if word.readByPython || isPythonFile(word.Name) {
		return true
	}
	start := firstLine(c.path(word.Name))
	return strings.HasPrefix(start, "#!") && strings.Contains(start, "python")
}

// followLinks returns the name of the file that a script is a link to, since Python looks for modules beside that file.
func (c Command) followLinks(name string) string {
	for range maxLinks {
		target, err := os.Readlink(c.path(name))
		if err != nil {
			break
		}
		if dir, _ := filepath.Split(name); !filepath.IsAbs(target) {
			target = dir + target
		}
		name = target
	}
	return name
}

func (s *moduleSearch) addImportsOf(name string) {
	file, err := os.Open(s.command.path(name))
	if err != nil {
		return
	}
	defer file.Close()
	source, _ := io.ReadAll(io.LimitReader(file, maxSource))
	for _, imported := range importedNames(string(source)) {
		module := strings.TrimLeft(imported, ".")
		if module == imported {
			for _, root := range s.roots {
				if s.addModule(root, module) {
					break
				}
			}
			continue
		}
		dir := name
		for range len(imported) - len(module) { // each dot goes up one level
			dir, _ = filepath.Split(strings.TrimSuffix(dir, "/"))
		}
		s.addFile(dir + "__init__.py")
		s.addModule(dir, module)
	}
}

// addModule adds the files that Python runs to import a dotted name from dir, and reports whether there are any.
// As in Python, a package hides a file of the same name, and a file hides a directory with no __init__.py.
func (s *moduleSearch) addModule(dir, module string) (found bool) {
	for part := range strings.SplitSeq(module, ".") {
		if s.addFile(dir + part + "/__init__.py") {
			found = true
		} else if s.addFile(dir + part + ".py") {
			return true
		}
		dir += part + "/"
	}
	return found
}

// addFile reports whether a name is that of a regular file, and adds it if it is new.
func (s *moduleSearch) addFile(name string) bool {
	if _, tried := s.isFile[name]; !tried {
		info, err := os.Stat(s.command.path(name))
		s.isFile[name] = err == nil && info.Mode().IsRegular()
		if s.isFile[name] {
			s.found = append(s.found, name)
		}
	}
	return s.isFile[name]
}

// ExamineModules describes this host's copies of modules, and leaves out those that it lacks.
// defaultDir is where the ranks of a program with no Dir start.
func ExamineModules(names []wire.CodeName, defaultDir string) (found wire.Code) {
	for _, name := range names {
		command := Command{WorkDir: cmp.Or(name.Dir, defaultDir)}
		if file, ok := command.examine(Word{Name: name.Name, role: script}); ok {
			file.CodeName = name
			found.Files = append(found.Files, file)
		}
	}
	return found
}

package code

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// MaxModules is the largest number of one script's modules that are compared between hosts.
	MaxModules = 5000
	// maxSource is how much of a script is searched for imports or commands.
	maxSource = 4 << 20
	// maxLinks is the longest chain of symbolic links that Linux follows.
	maxLinks = 40
)

// A Module is a file of code that a script imports or runs.
type Module struct {
	wire.CodeName
	Optional bool // as in Word
}

// A moduleSearch follows scripts through this host's files. Its directories are empty or end in a slash.
// They are not cleaned, as ".." may follow a symbolic link.
type moduleSearch struct {
	command Command
	staged  map[string]bool
	roots   []string        // the directories in which the current script's absolute imports are looked for
	isFile  map[string]bool // the answer for each name that has been tried
	written map[string]bool // what the shell scripts so far may have written
	found   []string
	counted int // how many of found are not staged

	// importLimit, unless it is nil, returns how many files may be found before no more imports are followed.
	importLimit func() int
}

// Modules returns the files that a word's script leads to, directly or indirectly: the project's modules that Python
// imports, and the code that a shell script runs. It leaves out those in staged, which holds the names of the staged
// files from the command's directory. It stops when it has more than MaxModules.
func (c Command) Modules(word Word, staged map[string]bool) (modules []Module) {
	word = c.locate(word)
	if c.Staged != nil && word.Name == c.Args[0] {
		word.Name = c.Staged.Name
		if c.Dir != "" || c.Staged.Source != filepath.Join(c.WorkDir, word.Name) {
			return nil // hosts run it from a directory that no name here leads to
		}
	}
	search := moduleSearch{command: c, staged: staged, isFile: map[string]bool{}, written: map[string]bool{}}
	script, optional := search.addScript(word), !c.isPython(word)
	for _, name := range search.found {
		if name != script && !search.staged[filepath.Clean(name)] && len(modules) <= MaxModules {
			modules = append(modules, Module{wire.CodeName{Dir: c.Dir, Name: name}, optional})
		}
	}
	return modules
}

// addScript adds a word's file and all that it leads to. It returns the name under which the file is added.
func (s *moduleSearch) addScript(word Word) (script string) {
	c, next := s.command, len(s.found)
	if !c.isPython(word) {
		if s.addFile(word.Name) && len(s.found) > next && c.isShellScript(word) {
			s.addCommandsOf(word)
		}
		return word.Name
	}
	workDir := ""
	if word.dir != "" {
		workDir = word.dir + "/"
	}
	if word.module != "" {
		script, s.roots = word.Name, append([]string{workDir}, c.importDirs(word)...)
		s.addImport(word.module) // Python imports the packages above it first
	} else {
		script = strings.TrimPrefix(c.followLinks(word.Name), "./")
		dir, _ := filepath.Split(script)
		s.roots = slices.Concat([]string{dir}, c.importDirs(word), []string{workDir})
	}
	s.addFile(script)
	limit := MaxModules + 1 // the script itself is counted too
	if s.importLimit != nil {
		limit = s.importLimit()
	}
	for ; next < len(s.found) && s.counted <= limit; next++ {
		s.addImportsOf(s.found[next])
	}
	return script
}

// addCommandsOf adds the code that a shell script runs.
func (s *moduleSearch) addCommandsOf(script Word) {
	c := s.command
	sh := newShell(script.dir, c.Getenv)
	sh.hasRun = true
	sh.variables[scriptDir] = fromStart(filepath.Dir(script.Name))
	sh.variables["PYTHONPATH"] = cmp.Or(script.pythonPath, c.Getenv("PYTHONPATH"))
	sh.written = s.written
	sh.follow(c.readSource(script.Name), func(word Word) {
		word = c.locate(word)
		if file, _ := c.examine(word); file.Path != "" && s.counted <= MaxModules+1 {
			s.addScript(word)
		}
	})
}

// importDirs returns the directories of a word's PYTHONPATH, other than those of installed packages.
func (c Command) importDirs(word Word) (dirs []string) {
	for _, entry := range filepath.SplitList(cmp.Or(word.pythonPath, c.Getenv("PYTHONPATH"))) {
		isInstalled := isSystem(entry+"/") || strings.Contains(entry, "/site-packages") || strings.Contains(entry, "/dist-packages")
		if !isInstalled && !strings.Contains(entry, unknown) {
			dir := joinDir(word.dir, cmp.Or(entry, "."))
			dirs = append(dirs, strings.TrimPrefix(strings.TrimSuffix(dir, "/")+"/", "./"))
		}
	}
	return dirs
}

// stampImportDirs lets the launcher tell whether a host that shares a script also shares what it imports through PYTHONPATH.
func (c Command) stampImportDirs(word Word) (stamps []wire.Stamp) {
	for _, dir := range c.importDirs(c.locate(word)) {
		stamp, _ := StampOf(c.path(dir))
		stamps = append(stamps, stamp)
	}
	return stamps
}

// isShellScript reports whether a word names a file that a shell reads.
func (c Command) isShellScript(word Word) bool {
	if word.role == shellScript || filepath.Ext(word.Name) == ".sh" {
		return true
	}
	interpreter, hasOne := strings.CutPrefix(firstLine(c.path(word.Name)), "#!")
	isShell := func(name string) bool { return slices.Contains(shells, filepath.Base(name)) }
	return hasOne && slices.ContainsFunc(strings.Fields(interpreter), isShell)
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

// readSource returns the start of a file, or "" if it cannot be read.
func (c Command) readSource(name string) string { return readStart(c.path(name), maxSource) }

// addImport adds the files of an absolute import, from the first root that has any.
func (s *moduleSearch) addImport(module string) {
	for _, root := range s.roots {
		if s.addModule(root, module) {
			return
		}
	}
}

func (s *moduleSearch) addImportsOf(name string) {
	for _, imported := range importedNames(s.command.readSource(name)) {
		module := strings.TrimLeft(imported, ".")
		if module == imported {
			s.addImport(module)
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
		s.isFile[name] = s.command.isFile(name)
		if s.isFile[name] {
			s.found = append(s.found, name)
			if !s.staged[filepath.Clean(name)] {
				s.counted++
			}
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

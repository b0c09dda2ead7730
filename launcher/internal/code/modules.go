package code

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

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
	// Place is the key of the editable install or the directory of sys.path that has it, if any. See wire.ImportPlace.
	Place string
}

// A moduleSearch follows scripts through this host's files. Its directories are empty or end in a slash.
// They are not cleaned, as ".." may follow a symbolic link.
type moduleSearch struct {
	command Command
	staged  map[string]bool
	roots   []string        // the directories in which the current script's absolute imports are looked for
	isFile  map[string]bool // the answer for each name that has been tried
	isDir   map[string]bool // likewise
	past    *history        // of the shell scripts so far
	found   []string
	counted int // how many of found are neither staged nor in a place

	followsPlaces bool
	script        string            // the current one
	workDir       string            // the directory that it runs in
	places        []*place          // the current script's
	imports       []string          // its absolute imports so far, direct or not
	isResolved    map[string]bool   // for each of those, whether it has been found
	allPlaces     []*place          // those of all scripts so far
	placeOf       map[string]*place // for the files that were found in one

	// importLimit, unless it is nil, returns how many files may be found before no more imports are followed.
	importLimit func() int
	// read returns what the Python file with a name holds.
	read func(name string) source
}

func (c Command) newSearch() *moduleSearch {
	return &moduleSearch{
		command: c, isFile: map[string]bool{}, isDir: map[string]bool{}, past: newHistory(), placeOf: map[string]*place{},
		read: func(name string) source { return parseSource(c.readSource(name)) },
	}
}

// Modules returns the files that a word's script leads to, directly or indirectly: the project's modules that Python
// imports, and the code that a shell script runs. It leaves out those in staged, which holds the names of the staged
// files from the command's directory. It stops when it has more than MaxModules that have no Place.
func (c Command) Modules(word Word, staged map[string]bool) []Module {
	search := c.newSearch()
	search.staged, search.followsPlaces = staged, true
	return search.modulesOf(word)
}

func (s *moduleSearch) modulesOf(word Word) (modules []Module) {
	c := s.command
	word = c.locate(word)
	if c.Staged != nil && word.Name == c.Args[0] {
		word.Name = c.Staged.Name
		if c.Dir != "" || c.Staged.Source != filepath.Join(c.WorkDir, word.Name) {
			return nil // hosts run it from a directory that no name here leads to
		}
	}
	script, optional := s.addScript(word), !c.isPython(word)
	counted := 0
	for _, name := range s.found {
		module := Module{CodeName: wire.CodeName{Dir: c.Dir, Name: name}, Optional: optional}
		switch p := s.placeOf[name]; {
		case name == script || s.staged[filepath.Clean(name)]:
		case p != nil: // a host may as well have it installed
			module.Optional, module.Place = true, p.key
			modules = append(modules, module)
		case counted <= MaxModules:
			modules = append(modules, module)
			counted++
		}
	}
	return modules
}

// addScript adds a word's file and all that it leads to. It returns the name under which the file is added.
func (s *moduleSearch) addScript(word Word) (script string) {
	c, next := s.command, len(s.found)
	entry, isEntry := word, false
	if s.followsPlaces {
		entry, isEntry = c.installedEntry(word)
	}
	if isEntry {
		word = entry
	} else if !c.isPython(word) {
		if s.addFile(word.Name, nil) && len(s.found) > next && c.isShellScript(word) && !word.IsSettings() {
			s.addCommandsOf(word)
		}
		return word.Name
	}
	s.enterScript(word)
	limit := MaxModules + 1 // the script itself is counted too
	if s.importLimit != nil {
		limit = s.importLimit()
	}
	switch {
	case word.module != "" && isEntry:
		s.addImport(word.module + ".__main__")
	case word.module != "":
		s.addImport(word.module) // Python imports the packages above it first
	case isEntry && limit > 0: // the script is each host's own, and only its imports count
		s.addImportsOf(s.script)
	}
	if !isEntry {
		s.addFile(s.script, nil)
	}
	if s.followsPlaces && limit == 0 && !isEntry {
		s.addSysPathOf(s.script, pathStatements(c.readSource(s.script)))
	}
	for ; next < len(s.found) && s.counted <= limit && limit > 0; next++ {
		s.addImportsOf(s.found[next])
	}
	return s.script
}

// enterScript works out where a Python script's imports are looked for at its start.
func (s *moduleSearch) enterScript(word Word) {
	c := s.command
	s.workDir, s.places, s.imports, s.isResolved = "", nil, nil, map[string]bool{}
	if word.dir != "" {
		s.workDir = word.dir + "/"
	}
	if word.module != "" {
		s.script, s.roots = word.Name, append([]string{s.workDir}, c.importDirs(word)...)
	} else {
		s.script = strings.TrimPrefix(c.followLinks(word.Name), "./")
		dir, _ := filepath.Split(s.script)
		s.roots = append([]string{dir}, c.importDirs(word)...)
	}
	if s.followsPlaces {
		for _, p := range c.editableInstalls(word) {
			s.addPlace(p)
		}
	}
}

// addCommandsOf adds the code that a shell script runs.
func (s *moduleSearch) addCommandsOf(script Word) {
	c := s.command
	sh := newShell(script.dir, c.Getenv)
	sh.hasRun = true
	sh.variables[scriptDir] = fromStart(filepath.Dir(script.Name))
	sh.variables["PYTHONPATH"] = cmp.Or(script.pythonPath, c.Getenv("PYTHONPATH"))
	sh.past = s.past
	source := c.readSource(script.Name)
	if strings.Contains(source, gitTopCommand) {
		sh.variables[gitTop] = fromStart(c.repositoryTop(script.dir))
	}
	sh.follow(source, func(word Word) {
		word = c.locate(word)
		file, _ := c.examine(word)
		if (file.Path != "" || s.followsPlaces && c.mayImport(word, file)) && s.counted <= MaxModules+1 {
			s.addScript(word)
		}
	})
}

// importDirs returns the directories of a word's PYTHONPATH, other than those of installed packages.
func (c Command) importDirs(word Word) (dirs []string) {
	for _, entry := range filepath.SplitList(cmp.Or(word.pythonPath, c.Getenv("PYTHONPATH"))) {
		if !holdsInstalledPackages(entry) && !strings.Contains(entry, unknown) {
			dir := joinDir(word.dir, cmp.Or(entry, "."))
			dirs = append(dirs, strings.TrimPrefix(strings.TrimSuffix(dir, "/")+"/", "./"))
		}
	}
	return dirs
}

func holdsInstalledPackages(dir string) bool {
	return isSystem(dir+"/") || strings.Contains(dir, "/site-packages") || strings.Contains(dir, "/dist-packages")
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

// addImport adds the files of an absolute import, from the first root or place that has any. It also adds them from
// the places that come before the roots, since the import may come before or after the change to sys.path.
func (s *moduleSearch) addImport(module string) {
	if _, seen := s.isResolved[module]; seen {
		return
	}
	found := slices.ContainsFunc(s.roots, func(root string) bool { return s.addModule(root, module, nil) })
	for _, p := range s.places {
		if p.isFirst || !found {
			found = s.addFromPlace(p, module) || found
		}
	}
	s.imports, s.isResolved[module] = append(s.imports, module), found
	if !found { // scripts often reach the directory that they run in by some other means
		s.addModule(s.workDir, module, nil)
	}
}

func (s *moduleSearch) addSysPathOf(name string, statements []pathStatement) {
	for _, p := range sysPathPlaces(statements, name, s.workDir, s.command.Getenv) {
		s.addPlace(p)
	}
}

func (s *moduleSearch) addImportsOf(name string) {
	parsed, from := s.read(name), s.placeOf[name]
	if s.followsPlaces {
		s.addSysPathOf(name, parsed.statements)
		s.addHydraConfigs(name, parsed.hydra, from)
	}
	for _, imported := range parsed.imports {
		module := strings.TrimLeft(imported, ".")
		if module == imported {
			s.addImport(module)
			continue
		}
		dir := name
		for range len(imported) - len(module) { // each dot goes up one level
			dir, _ = filepath.Split(strings.TrimSuffix(dir, "/"))
		}
		s.addFile(dir+"__init__.py", from)
		s.addModule(dir, module, from)
	}
}

// addModule adds the files that Python runs to import a dotted name from dir, and reports whether there are any.
// As in Python, a package hides a file of the same name, and a file hides a directory with no __init__.py.
func (s *moduleSearch) addModule(dir, module string, from *place) (found bool) {
	for part := range strings.SplitSeq(module, ".") {
		inner := dir + part + "/"
		hasDir := s.hasDir(inner)
		switch {
		case hasDir && s.addFile(inner+"__init__.py", from):
			found = true
		case s.addFile(dir+part+".py", from):
			return true
		case !hasDir:
			return found
		}
		dir = inner
	}
	return found
}

func (s *moduleSearch) hasDir(dir string) bool {
	if _, tried := s.isDir[dir]; !tried {
		s.isDir[dir] = unix.Access(s.command.path(dir), unix.F_OK) == nil
	}
	return s.isDir[dir]
}

// addFile reports whether a name is that of a regular file, and adds it if it is new. from is its place, or nil.
func (s *moduleSearch) addFile(name string, from *place) bool {
	if isFile, tried := s.isFile[name]; tried {
		return isFile
	}
	s.isFile[name] = s.command.isFile(name)
	if s.isFile[name] && (from == nil || s.admit(from, name)) {
		s.found, s.placeOf[name] = append(s.found, name), from
		if from == nil && !s.staged[filepath.Clean(name)] {
			s.counted++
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

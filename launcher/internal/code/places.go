package code

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// maxLibraryModules is how many modules are followed in a place that belongs to another project, such as a checkout of
// a framework. The nearest imports come first. Following all of a framework would add seconds to a launch.
const maxLibraryModules = 300

var (
	// projectFiles mark the top of a project.
	projectFiles = []string{"pyproject.toml", "setup.py", "setup.cfg", ".git"}
	// generatedModules are written by a package's installation, often with its date or its host's paths.
	generatedModules = []string{"_version.py", "version.py", "__config__.py"}
)

// A place is where an editable install or a change to sys.path lets Python find modules.
type place struct {
	key       string // equal on all hosts, even if path is not
	path      string
	module    string // if it is set, path is this one package or module, and not a directory of them
	isInstall bool
	isFirst   bool // it comes before the script's directory
	room      int  // how many more of its modules may be followed
}

// stampPlaces lets the launcher tell whether a host shares the places of the scripts that a word leads to.
// It follows no import.
func (c Command) stampPlaces(word Word) (stamped []wire.ImportPlace) {
	search := c.newSearch()
	search.followsPlaces, search.importLimit = true, func() int { return 0 }
	search.addScript(c.locate(word))
	for _, p := range search.allPlaces {
		path := c.path(p.path)
		if p.module != "" && c.isFile(p.path+".py") {
			path += ".py"
		}
		stamp, _ := StampOf(path)
		stamped = append(stamped, wire.ImportPlace{Key: p.key, Path: p.path, Stamp: stamp})
	}
	return stamped
}

// installedEntry reports whether a word runs an installed package, which may be an editable one: by `python -m`, or
// by a script in PATH such as pip writes for an entry point. It then returns the word with that script's path.
func (c Command) installedEntry(word Word) (_ Word, ok bool) {
	if word.module != "" {
		main := word
		main.Name = strings.TrimSuffix(word.Name, ".py") + "/__main__.py"
		return word, filepath.Base(word.Name) != "__main__.py" && !c.isFile(word.Name) && !c.isFile(c.locate(main).Name)
	}
	if word.role != program || strings.Contains(word.Name, "/") || isRunner(word.Name) || IsHostTool([]string{word.Name}) {
		return word, false
	}
	dirs := c.Getenv("PATH")
	if word.venv != "" {
		dirs = c.path(word.venv) + "/bin:" + dirs
	}
	path, err := Find(word.Name, c.WorkDir, dirs)
	if err != nil || isSystem(path) && !strings.HasPrefix(path, "/usr/local/") || path == c.path(word.Name) {
		return word, false
	}
	word.Name = path
	return word, c.isPython(word)
}

// addPlace makes a place one of the current script's, and looks in it for the imports that have come so far.
func (s *moduleSearch) addPlace(p *place) {
	isSame := func(other *place) bool { return other.path == p.path && other.module == p.module }
	if slices.ContainsFunc(s.places, isSame) {
		return
	}
	if i := slices.IndexFunc(s.allPlaces, isSame); i >= 0 {
		p = s.allPlaces[i]
	} else {
		p.room = -1 // until a module is found in it
		s.allPlaces = append(s.allPlaces, p)
	}
	s.places = append(s.places, p)
	for _, module := range s.imports {
		if p.isFirst || !s.isResolved[module] {
			s.isResolved[module] = s.addFromPlace(p, module) || s.isResolved[module]
		}
	}
}

// addFromPlace is like addModule.
func (s *moduleSearch) addFromPlace(p *place, module string) (found bool) {
	if p.module == "" {
		return s.addModule(strings.TrimPrefix(p.path+"/", "./"), module, p)
	}
	rest, isInside := strings.CutPrefix(module+".", p.module+".")
	if !isInside {
		return false
	}
	if !s.addFile(p.path+"/__init__.py", p) && s.addFile(p.path+".py", p) {
		return true
	}
	if rest != "" {
		s.addModule(p.path+"/", strings.TrimSuffix(rest, "."), p)
	}
	return true
}

// admit reports whether one more of a place's modules is to be followed, and counts it.
func (s *moduleSearch) admit(p *place, name string) bool {
	if p.room < 0 {
		p.room = maxLibraryModules
		if s.isOwnProject(p) {
			p.room = MaxModules
		}
	}
	if p.room == 0 || p.isInstall && slices.Contains(generatedModules, filepath.Base(name)) {
		return false
	}
	if !s.staged[filepath.Clean(name)] {
		p.room--
	}
	return true
}

// isOwnProject reports whether a place is in the same project as the ranks' directory or the script.
func (s *moduleSearch) isOwnProject(p *place) bool {
	c := s.command
	home, _ := os.UserHomeDir()
	dir := filepath.Clean(c.path(p.path))
	for !isBelow(c.WorkDir, dir) && !isBelow(c.path(s.script), dir) {
		parent := filepath.Dir(dir)
		if parent == home || parent == filepath.Dir(parent) || hasAny(dir, projectFiles...) {
			return false
		}
		dir = parent
	}
	return true
}

// isBelow reports whether a path is a directory's, or leads into it.
func isBelow(path, dir string) bool { return strings.HasPrefix(filepath.Clean(path)+"/", dir+"/") }

// hasAny reports whether a directory has an entry with one of the names.
func hasAny(dir string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, err := os.Lstat(dir + "/" + name)
		return err == nil
	})
}

package code

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// maxPathFile is how much is read of a .pth file, and of the other small files that describe an environment.
const maxPathFile = 64 << 10

// editableInstalls returns the places that `pip install -e` has added to the interpreter that reads a word's script.
func (c Command) editableInstalls(word Word) (places []*place) {
	python, err := Find(c.interpreterOf(word), c.WorkDir, c.Getenv("PATH"))
	if err != nil {
		return nil
	}
	for _, site := range c.siteDirs(python) {
		for _, name := range namesIn(site) {
			switch {
			case strings.HasSuffix(name, ".pth"):
				places = append(places, pathFilePlaces(site, name)...)
			case strings.HasPrefix(name, "__editable__") && strings.HasSuffix(name, "_finder.py"):
				places = append(places, finderPlaces(site+"/"+name)...)
			}
		}
	}
	slices.SortStableFunc(places, func(a, b *place) int { return cmp.Compare(a.key, b.key) })
	return places
}

// interpreterOf returns the name or the path of the Python that most likely reads a word's script.
func (c Command) interpreterOf(word Word) string {
	if word.python == "" {
		first, hasOne := strings.CutPrefix(firstLine(c.path(word.Name)), "#!")
		fields := strings.Fields(first)
		if i := slices.IndexFunc(fields, func(field string) bool { return isPython(filepath.Base(field)) }); hasOne && i >= 0 {
			word.python = fields[i]
		}
	}
	python := cmp.Or(word.python, "python3")
	for _, env := range []string{word.venv, condaPrefix(word.condaEnv)} {
		if env != "" && !strings.Contains(python, "/") && c.isFile(env+"/bin/"+python) {
			python = env + "/bin/" + python
		}
	}
	if strings.Contains(python, "/") {
		return c.path(python)
	}
	return python
}

// condaPrefix returns the directory of a conda environment with this name or path, or "" if conda has recorded none.
func condaPrefix(env string) string {
	if env == "" || strings.Contains(env, "/") {
		return env
	}
	home, _ := os.UserHomeDir()
	for line := range strings.Lines(readStart(home+"/.conda/environments.txt", maxPathFile)) {
		if prefix := strings.TrimSpace(line); strings.HasSuffix(prefix, "/envs/"+env) {
			return prefix
		}
	}
	return ""
}

// siteDirs returns the directories in which an interpreter looks for .pth files. It does not run the interpreter.
func (c Command) siteDirs(python string) (dirs []string) {
	target, err := filepath.EvalSymlinks(python)
	if err != nil {
		return nil
	}
	version := filepath.Base(target)
	if !strings.HasPrefix(version, "python3.") {
		version = "python3.*"
	}
	add := func(prefix, kind string) {
		names, _ := fs.Glob(os.DirFS(prefix), "lib/"+version+"/"+kind)
		for _, name := range names {
			dirs = append(dirs, prefix+"/"+name)
		}
	}
	venv := filepath.Dir(filepath.Dir(python))
	if config := readStart(venv+"/pyvenv.cfg", maxPathFile); config != "" {
		add(venv, "site-packages")
		if !strings.Contains(config, "include-system-site-packages = true") {
			return dirs
		}
	}
	if home, err := os.UserHomeDir(); err == nil && c.Getenv("PYTHONNOUSERSITE") == "" {
		add(cmp.Or(c.Getenv("PYTHONUSERBASE"), home+"/.local"), "site-packages")
	}
	prefix := filepath.Dir(filepath.Dir(target))
	add(prefix, "site-packages")
	if prefix == "/usr" { // pip installs below /usr/local for a distribution's Python
		add("/usr/local", "*-packages")
	}
	return dirs
}

// namesIn returns the names in a directory, in no order.
func namesIn(dir string) []string {
	file, err := os.Open(dir + "/.") // this does not wait if it is a pipe
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(0)
	return names
}

// pathFilePlaces returns the directories that a .pth file lists, other than those of installed packages.
func pathFilePlaces(site, name string) (places []*place) {
	project, _, _ := strings.Cut(strings.TrimSuffix(name, ".pth"), "-") // a version may follow
	for line := range strings.Lines(strings.TrimPrefix(readStart(site+"/"+name, maxPathFile), "\ufeff")) {
		dir := strings.TrimSpace(line)
		if !filepath.IsAbs(dir) || holdsInstalledPackages(dir) { // comments and import statements are not absolute either
			continue
		}
		key := project + " " + strconv.Itoa(len(places))
		if name == "easy-install.pth" { // it lists many projects
			key = filepath.Base(strings.TrimSuffix(dir, "/src")) + " develop"
		}
		places = append(places, &place{key: key, path: filepath.Clean(dir), isInstall: true})
	}
	return places
}

// mappingEntry captures a package and its path, without the .py of a single module, in the MAPPING of setuptools' finder.
var mappingEntry = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`'([^']+)': (?:'([^']+)'|"([^"]+)")`) })

// finderPlaces returns the packages of the finder that setuptools writes for a project with no src directory.
func finderPlaces(path string) (places []*place) {
	_, rest, _ := strings.Cut(readStart(path, maxPathFile), "\nMAPPING")
	mapping, _, _ := strings.Cut(rest, "\n")
	for _, entry := range mappingEntry().FindAllStringSubmatch(mapping, -1) {
		places = append(places, &place{key: entry[1], path: entry[2] + entry[3], isInstall: true, module: entry[1]})
	}
	return places
}

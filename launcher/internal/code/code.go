// Package code finds what a command would run on this host: its program, its scripts and its Python environment.
// The launcher and the agents use the same rules, so that the launcher can compare what they find.
// Start at Examine, at Command.Modules for a script's imports, and at Versions for the comparison.
package code

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// smallFile is the size up to which hashing a file costs less than asking for its hash later.
	smallFile = 256 << 10
	// notCompared stands for the hash of a file that is there, and that may differ between hosts.
	notCompared = "not compared"
)

// A Command is a program as it would run on this host.
type Command struct {
	wire.Program
	WorkDir string
	Getenv  func(name string) string
	// LaunchDir is the directory that gorun was run in. If it is set, a build below it counts as the user's code.
	LaunchDir string
}

// Examine describes this host's copies of the commands' code. It reads no large file.
func Examine(commands []Command) wire.Code {
	var found wire.Code
	seen, isStamped := map[wire.CodeName]bool{}, map[wire.CodeName]bool{}
	for _, c := range commands {
		for _, word := range Words(c.Args) {
			name := wire.CodeName{Dir: c.Dir, Name: word.Name}
			if seen[name] {
				continue
			}
			file, ok := c.examine(word)
			if ok {
				file.CodeName, seen[name] = name, true
				if file.Path != "" && !word.IsSettings() {
					file.ImportDirs = c.stampImportDirs(word)
				}
				found.Files = append(found.Files, file)
			}
			if !isStamped[name] && c.mayImport(word, file) {
				isStamped[name] = true
				if places := c.stampPlaces(word); len(places) > 0 {
					found.Places = append(found.Places, wire.ScriptPlaces{CodeName: name, Places: places})
				}
			}
		}
		for _, env := range c.Environments() {
			if !env.exists() && !slices.Contains(found.MissingEnvironments, env.Dir) {
				found.MissingEnvironments = append(found.MissingEnvironments, env.Dir)
			}
		}
	}
	return found
}

// mayImport reports whether a word, whose file examine has described, may lead to more code.
func (c Command) mayImport(word Word, file wire.CodeFile) bool {
	if file.Path != "" {
		return !word.IsSettings()
	}
	_, isEntry := c.installedEntry(c.locate(word))
	return isEntry
}

// examine describes the file that a word names. It reports false if there is none, or if it is not code.
func (c Command) examine(word Word) (_ wire.CodeFile, ok bool) {
	if c.Staged != nil && word.Name == c.Args[0] {
		// Staging has checked its content. The stamp shows whether this host shares the launcher's file.
		stamp, _ := StampOf(c.Staged.Source)
		return wire.CodeFile{Path: c.Staged.Source, Stamp: stamp, Hash: notCompared}, true
	}
	if word.wrapper != "" {
		if path, err := Find(word.wrapper, c.WorkDir, c.Getenv("PATH")); err != nil || isSystem(path) {
			return wire.CodeFile{}, false
		}
	}
	word = c.locate(word)
	path := c.path(word.Name)
	info, err := os.Stat(path)
	if err != nil {
		return wire.CodeFile{Hash: notCompared}, word.role == shellScript && c.isInPath(word.Name) // where bash looks next
	}
	isScript := word.role == script || word.role == shellScript
	switch {
	case !info.Mode().IsRegular():
		return wire.CodeFile{Hash: notCompared}, isScript
	case word.IsSettings():
		if info.Size() > smallFile || c.scriptsMayWrite(word) { // a large file is data
			return wire.CodeFile{}, false
		}
	case !isScript && !c.runs(word, path):
		return wire.CodeFile{}, false
	}
	if leadsToSystem(path) {
		return wire.CodeFile{Hash: notCompared}, true
	}
	file := wire.CodeFile{Path: path}
	file.Stamp, err = StampOf(path)
	if err == nil && file.Stamp.Size <= smallFile {
		file.Hash, _ = HashFile(context.Background(), path)
	}
	return file, err == nil
}

// locate expands a word's variables, and looks for the file of `python -m` in PYTHONPATH too.
func (c Command) locate(word Word) Word {
	if word.hasVariables {
		for _, text := range []*string{&word.Name, &word.dir, &word.pythonPath, &word.python, &word.venv, &word.condaEnv, &word.reader} {
			*text = os.Expand(*text, func(reference string) string { return lookUp(reference, c.Getenv) })
		}
		word.hasVariables = false
	}
	if word.module == "" || c.isFile(word.Name) {
		return word
	}
	for _, dir := range c.importDirs(word) {
		if name := dir + strings.TrimPrefix(word.Name, word.dir+"/"); c.isFile(name) {
			word.Name = name
			break
		}
	}
	return word
}

func (c Command) isFile(name string) bool {
	info, err := os.Stat(c.path(name))
	return err == nil && info.Mode().IsRegular()
}

// runs reports whether a word names an executable file that must be the same on all hosts.
// Compiled programs that are found in PATH count as each host's own installation, and so do most that are given by an absolute path.
func (c Command) runs(word Word, path string) bool {
	switch {
	case unix.Access(path, unix.X_OK) != nil || c.isInPath(word.Name):
		return false
	case word.role != argument && !word.isAbsolute():
		return true
	}
	start := firstLine(path)
	if strings.HasPrefix(start, elfMagic) {
		return !word.isAbsolute() || c.isUsersBuild(filepath.Clean(path))
	}
	return strings.HasPrefix(start, "#!") || start != "" && word.role != argument
}

// isUsersBuild reports whether a compiled program is below gorun's directory, and is not part of an installation there.
func (c Command) isUsersBuild(path string) bool {
	top := c.LaunchDir
	if top != "" && !isBelow(path, top) {
		top, _ = filepath.EvalSymlinks(top)
	}
	if top == "" || !isBelow(path, top) || isRunner(path) {
		return false
	}
	home, _ := os.UserHomeDir()
	dir := filepath.Dir(path)
	if filepath.Dir(dir) == home && filepath.Base(dir) == "bin" || dir == home+"/go/bin" {
		return false
	}
	for ; len(dir) > len(top); dir = filepath.Dir(dir) {
		name, prefix := filepath.Base(dir), filepath.Dir(dir)
		// A project may have bin and lib too, and so may the directory in which it is built.
		isInstalled := slices.Contains([]string{"bin", "sbin", "libexec"}, name) && prefix != top &&
			!strings.Contains(prefix[len(top):], "build") && hasAny(prefix, "lib", "lib64", "share") && !hasAny(prefix, projectFiles...)
		if isInstalled || strings.HasPrefix(name, ".") || hasAny(prefix, "pyvenv.cfg", "conda-meta") {
			return false
		}
	}
	return true
}

// path returns where a name leads from the command's directory. It is not cleaned, as ".." may follow a symbolic link.
func (c Command) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	if rest, ok := strings.CutPrefix(name, "~/"); ok { // a shell's text may have it
		home, _ := os.UserHomeDir()
		return home + "/" + rest
	}
	return c.WorkDir + "/" + name
}

// isInPath reports whether a name leads to a program in PATH, and not to the file of that name in the ranks' directory.
func (c Command) isInPath(name string) bool {
	found, err := Find(name, c.WorkDir, c.Getenv("PATH"))
	return err == nil && filepath.Clean(found) != filepath.Clean(c.path(name))
}

const elfMagic = "\x7fELF"

// firstLine returns the start of a regular file, or "" if it cannot be read.
func firstLine(path string) string {
	line, _, _ := strings.Cut(readStart(path, 256), "\n")
	return line
}

// readStart returns up to size bytes of a file, or "" if it cannot be read.
func readStart(path string, size int64) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, size))
	return string(start)
}

var systemDirs = []string{"/bin/", "/sbin/", "/lib/", "/lib64/", "/libexec/"}

// isSystem reports whether a path is where the operating system's packages put their programs.
func isSystem(path string) bool {
	below, isLocal := strings.CutPrefix(path, "/usr/local")
	if !isLocal {
		below = strings.TrimPrefix(path, "/usr")
	}
	isIn := func(dir string) bool { return strings.HasPrefix(below, dir) }
	return slices.ContainsFunc(systemDirs, isIn) || strings.HasPrefix(path, "/usr/share/")
}

// leadsToSystem is like isSystem, but follows symbolic links.
func leadsToSystem(path string) bool {
	target, err := filepath.EvalSymlinks(path)
	return err == nil && isSystem(target)
}

// Find looks for a program as the rank's shell would, and then in the rank's directory, as mpirun does. exec.LookPath
// cannot do this, since it knows only this process's PATH and directory.
func Find(name, dir, path string) (string, error) {
	places := append(filepath.SplitList(cmp.Or(path, "/usr/local/bin:/usr/bin:/bin")), "")
	if strings.Contains(name, "/") {
		places = []string{""}
	}
	problem := error(syscall.ENOENT)
	for _, place := range places {
		file := name
		if place != "" {
			file = place + "/" + name
		}
		if !filepath.IsAbs(file) {
			file = dir + "/" + file // not cleaned, as ".." may follow a symbolic link
		}
		info, err := os.Stat(file)
		switch {
		case (err != nil || info.IsDir()) && len(places) > 1:
		case err != nil:
			problem = errors.Unwrap(err)
		case info.IsDir():
			problem = syscall.EISDIR
		default:
			problem = unix.Access(file, unix.X_OK)
			if problem == nil {
				return file, nil
			}
		}
	}
	return "", problem
}

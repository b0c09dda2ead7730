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
}

// Examine describes this host's copies of the commands' code. It reads no large file.
func Examine(commands []Command) wire.Code {
	var found wire.Code
	seen := map[wire.CodeName]bool{}
	for _, c := range commands {
		for _, word := range Words(c.Args) {
			name := wire.CodeName{Dir: c.Dir, Name: word.Name}
			if seen[name] {
				continue
			}
			if file, ok := c.examine(word); ok {
				file.CodeName, seen[name] = name, true
				if file.Path != "" {
					file.ImportDirs = c.stampImportDirs(word)
				}
				found.Files = append(found.Files, file)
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
	case !isScript && !c.runs(word, path):
		return wire.CodeFile{}, false
	}
	if target, err := filepath.EvalSymlinks(path); err == nil && isSystem(target) {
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
		for _, text := range []*string{&word.Name, &word.dir, &word.pythonPath} {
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
// Compiled programs that are found in PATH, or given by an absolute path, count as each host's own installation.
func (c Command) runs(word Word, path string) bool {
	switch {
	case unix.Access(path, unix.X_OK) != nil || c.isInPath(word.Name):
		return false
	case word.role == argument:
		start := firstLine(path)
		return strings.HasPrefix(start, "#!") || strings.HasPrefix(start, elfMagic) && !word.isAbsolute()
	case word.isAbsolute():
		start := firstLine(path)
		return start != "" && !strings.HasPrefix(start, elfMagic)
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

// FileInWorkDir returns the first word that is the relative name of something in the command's directory, or "".
func (c Command) FileInWorkDir() string {
	if IsHostTool(c.Args) && c.isInPath(c.Args[0]) || leavesWorkDir(c.Args) {
		return ""
	}
	names := pieces(c.Args)
	if c.isInPath(c.Args[0]) {
		names = names[1:]
	}
	for _, word := range Words(c.Args) {
		if word.role == script && !word.Optional { // this adds the file of a Python module
			names = append(names, word.Name)
		}
	}
	for _, name := range names {
		if name == "" || isRooted(name) {
			continue
		}
		// A file that is yet to be written counts if its directory is there.
		first, _, _ := strings.Cut(filepath.Clean(name), "/")
		if _, err := os.Lstat(c.path(first)); err == nil {
			return name
		}
	}
	return ""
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

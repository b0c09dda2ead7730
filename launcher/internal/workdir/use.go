package workdir

import (
	"bytes"
	"encoding/gob"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
)

const pythonCache = "__pycache__"

// fewFiles is the size of a tree in which HasResults can afford to look at every staged file.
const fewFiles = 2000

// A Use is a running job's hold on a working directory.
type Use struct {
	Dir
	// Release ends the hold, as the end of the process does.
	Release func()

	count int // of the staged files when the job began, if it is known
}

func (d Dir) use() *Use { return &Use{Dir: d, Release: cache.Hold(d.join(runningName))} }

// Join begins a job's use of the directory if the files of the staging with this ID are in place, and otherwise returns
// nil. It looks at none of them, so a sweep's task costs the same whatever the size of the tree.
func (d Dir) Join(id string) *Use {
	lock, err := d.lock(updatingName, syscall.LOCK_SH)
	if err != nil {
		return nil
	}
	defer lock.Close()
	if !slices.Contains(d.readComplete(), id) {
		return nil
	}
	return d.use()
}

// IsStaged returns a function that reports whether the file at an absolute path is one that gorun has put there, unchanged.
func (u *Use) IsStaged() func(path string, info fs.FileInfo) bool {
	staged := u.readList()
	return func(path string, info fs.FileInfo) bool {
		name, _ := filepath.Rel(u.Path(), path)
		return u.isAsStaged(name, info, staged[name])
	}
}

// HasResults reports whether ranks, of this job or an earlier one, have added or changed a file, other than at the names in except.
func (u *Use) HasResults(except []string) (found bool) {
	if u.count > fewFiles && u.looksUntouched() {
		return false
	}
	isStaged := u.IsStaged()
	_ = filepath.WalkDir(u.Path(), func(path string, child fs.DirEntry, err error) error {
		name, _ := filepath.Rel(u.Path(), path)
		isExcepted := slices.Contains(except, name)
		switch {
		case err == nil && child.IsDir() && (isExcepted || child.Name() == pythonCache):
			return fs.SkipDir
		case err != nil || child.IsDir() || isExcepted:
			return nil
		}
		if info, err := child.Info(); err == nil && !isStaged(path, info) {
			found = true
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// A tally counts what is in one directory.
type tally struct {
	State state // the directory's own
	Files int
	Dirs  []string
}

// looksUntouched reports whether there are as many files as were staged, and no directory has changed since. It misses
// only a staged file that a rank has written in place, which the next launch moves aside and reports.
// It keeps its tallies for the next job, which then reads only the directories that an edit has changed.
func (u *Use) looksUntouched() bool {
	listed, err := os.Stat(u.join(listName))
	if err != nil {
		return false
	}
	var earlier map[string]tally
	if gob.NewDecoder(strings.NewReader(readString(u.join(talliesName)))).Decode(&earlier) != nil {
		earlier = nil
	}
	files, tallies := 0, map[string]tally{}
	for pending := []string{"."}; len(pending) > 0; pending = pending[1:] {
		dir := pending[0]
		info, err := os.Lstat(filepath.Join(u.Path(), dir))
		if err != nil || info.ModTime().After(listed.ModTime()) {
			return false
		}
		t := earlier[dir]
		if t.State != stateOf(info) {
			t = u.tally(dir, stateOf(info))
		}
		files, tallies[dir], pending = files+t.Files, t, append(pending, t.Dirs...)
	}
	var data bytes.Buffer
	if gob.NewEncoder(&data).Encode(tallies) == nil {
		_ = os.WriteFile(u.join(talliesName), data.Bytes(), 0o600)
	}
	return files == u.count
}

func (u *Use) tally(dir string, now state) tally {
	t := tally{State: now}
	children, _ := os.ReadDir(filepath.Join(u.Path(), dir))
	for _, child := range children {
		if !child.IsDir() {
			t.Files++
		} else if child.Name() != pythonCache {
			t.Dirs = append(t.Dirs, filepath.Join(dir, child.Name()))
		}
	}
	return t
}

package workdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// An Update brings a working directory's staged files up to date. Only one is open at a time for a directory.
type Update struct {
	dir     Dir
	lock    *os.File
	root    *os.Root // of dir.base, so that no link that a rank made leads out of it
	inUse   bool
	staged  list
	changed bool // staged is yet to be written
	// Replaced is where files that ranks wrote have been moved to make way for staged ones. It is empty if none was.
	Replaced string
}

// An InUseError says that an update would change a file under a running job.
type InUseError struct{ Name string }

func (e InUseError) Error() string {
	return fmt.Sprintf("a running job from the same directory has another version of %q", e.Name)
}

// Begin creates the directory if need be, and waits until no other update is open.
func (d Dir) Begin() (*Update, error) {
	if err := os.MkdirAll(d.base, 0o700); err != nil {
		return nil, err
	}
	return d.begin(syscall.LOCK_EX)
}

func (d Dir) begin(how int) (*Update, error) {
	lock, err := d.lock(updatingName, how)
	if err != nil {
		return nil, err
	}
	u := &Update{dir: d, lock: lock, staged: d.readList()}
	u.inUse, err = d.inUse()
	if err == nil {
		u.root, err = os.OpenRoot(d.base)
	}
	if err != nil {
		_ = lock.Close()
		return nil, err
	}
	return u, nil
}

// Close ends the update, and records what it has done so far.
func (u *Update) Close() {
	_ = u.save()
	_ = u.root.Close()
	_ = u.lock.Close()
}

func (u *Update) save() error {
	if !u.changed {
		return nil
	}
	u.changed = false
	return u.dir.writeList(u.staged)
}

func inFiles(name string) string { return filepath.Join(filesName, name) }

// Mode returns the mode of a staged file. It is read-only, as jobs that run at the same time share it.
func Mode(f wire.File) os.FileMode { return 0o400 | f.Mode&0o100 }

// Plan returns the indexes of the files that have to be sent, and deletes the staged files that are not among files.
// trees names the directories that are staged as a whole.
//
// If a job is running in the directory, Plan leaves what that job staged. Where that would give the new job other
// files than it asks for, Plan fails with an [InUseError], unless force is set.
func (u *Update) Plan(files []wire.File, trees []string, force bool) (missing []int, err error) {
	protect := u.inUse && !force
	wanted := make(map[string]bool, len(files))
	for i, f := range files {
		wanted[f.Name] = true
		info, err := u.root.Lstat(inFiles(f.Name))
		switch {
		case err == nil && u.matches(f, info):
		case err == nil && protect:
			return nil, InUseError{f.Name}
		default:
			missing = append(missing, i)
		}
	}
	for name := range u.staged {
		contains := func(tree string) bool { return tree == "." || strings.HasPrefix(name, tree+"/") }
		switch {
		case wanted[name] || u.inUse && !slices.ContainsFunc(trees, contains):
		case protect:
			return nil, InUseError{name}
		default:
			if err := u.remove(name); err != nil {
				return nil, err
			}
		}
	}
	return missing, nil
}

// matches reports whether a file is there already, and if so makes sure that it is on the list.
func (u *Update) matches(f wire.File, info fs.FileInfo) bool {
	known := u.staged[f.Name]
	if info.Size() != f.Size || info.Mode()&0o100 != f.Mode&0o100 || u.dir.hashOf(f.Name, info, known) != f.Hash {
		return false
	}
	if stateOf(info) != known.State {
		u.staged[f.Name] = entry{Hash: f.Hash, State: stateOf(info), Foreign: known.Foreign || known.Hash != f.Hash}
		u.changed = true
	}
	return true
}

// isDisposable reports whether gorun wrote a file, and no rank has changed it.
func (u *Update) isDisposable(name string, info fs.FileInfo) bool {
	return !u.staged[name].Foreign && u.dir.isAsStaged(name, info, u.staged[name])
}

// remove takes a file off the list. If it is disposable, remove deletes it and the directories that this empties.
func (u *Update) remove(name string) error {
	if info, err := u.root.Lstat(inFiles(name)); err == nil && u.isDisposable(name, info) {
		if err := u.root.Remove(inFiles(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		u.removeEmptyParents(name)
	}
	delete(u.staged, name)
	u.changed = true
	return nil
}

// removeEmptyParents removes the directories above a file for as long as they are empty. It calls rmdir, because
// os.Remove would also delete a link that a rank has put in place of a directory.
func (u *Update) removeEmptyParents(name string) {
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		if err := syscall.Rmdir(filepath.Join(u.dir.Path(), dir)); err != nil {
			return
		}
	}
}

// Install moves a complete file, which is on the same file system, to its place.
func (u *Update) Install(f wire.File, temporary string) error {
	if err := u.root.MkdirAll(filepath.Dir(inFiles(f.Name)), 0o700); err != nil {
		return err
	}
	// With a time in the past, a rank's write changes the state however coarse the file system's clock is.
	modified := time.Now().Add(-time.Minute)
	if old, err := u.root.Lstat(inFiles(f.Name)); err == nil {
		// Python keeps using its compiled copy of a source file that has the same size and the same second.
		if next := old.ModTime().Add(time.Second); next.After(modified) {
			modified = next
		}
		if !u.isDisposable(f.Name, old) {
			if err := u.moveAside(f.Name); err != nil {
				return err
			}
		}
	}
	if err := os.Chtimes(temporary, time.Time{}, modified); err != nil {
		return err
	}
	if err := os.Rename(temporary, filepath.Join(u.dir.Path(), f.Name)); err != nil {
		return err
	}
	info, err := u.root.Lstat(inFiles(f.Name))
	if err != nil {
		return err
	}
	u.staged[f.Name], u.changed = entry{Hash: f.Hash, State: stateOf(info)}, true
	return nil
}

func (u *Update) moveAside(name string) (err error) {
	if u.Replaced == "" {
		if err := u.root.MkdirAll(replacedName, 0o700); err != nil {
			return err
		}
		u.Replaced, err = os.MkdirTemp(u.dir.join(replacedName), time.Now().Format("2006-01-02-150405-"))
		if err != nil {
			return err
		}
	}
	aside := filepath.Join(replacedName, filepath.Base(u.Replaced), name)
	if err := u.root.MkdirAll(filepath.Dir(aside), 0o700); err != nil {
		return err
	}
	return u.root.Rename(inFiles(name), aside)
}

// Finish records the staged files, and marks the directory as in use until release is called or the process ends.
func (u *Update) Finish() (release func(), err error) {
	if err := u.root.MkdirAll(filesName, 0o700); err != nil {
		return nil, err
	}
	if err := u.save(); err != nil {
		return nil, err
	}
	return cache.Hold(u.dir.join(runningName)), nil
}

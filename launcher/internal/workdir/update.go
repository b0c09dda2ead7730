package workdir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/listing"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// An Update brings a working directory's staged files up to date. Only one is open at a time for a directory.
type Update struct {
	dir   Dir
	lock  *os.File
	root  *os.Root // of dir.base, so that no link that a rank made leads out of it
	inUse bool
	records
	changed bool // the records are yet to be written
	planned []listing.Part
	// complete holds the IDs of the latest stagings whose files are all in place. Changing a file empties it.
	complete []string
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
	u := &Update{dir: d, lock: lock, records: readRecords(d.join(listName)), complete: d.readComplete()}
	u.adoptArrived()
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

// adoptArrived puts the files on the list that an update installed before it was killed.
func (u *Update) adoptArrived() {
	for name, expected := range readRecords(u.dir.join(arrivingName)).staged {
		u.unsealAll()
		info, err := os.Lstat(filepath.Join(u.Path(), name))
		if err == nil && u.dir.hashOf(name, info, entry{}) == expected.Hash {
			expected.State = stateOf(info)
			u.staged[name], u.changed = expected, true
		}
	}
}

// Path returns the working directory.
func (u *Update) Path() string { return u.dir.Path() }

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
	if err := u.write(u.dir.join(listName)); err != nil {
		return err
	}
	_ = u.root.Remove(arrivingName)
	return nil
}

// beforeChange must be called before a staged file is replaced or deleted.
func (u *Update) beforeChange() error {
	if u.complete == nil {
		return nil
	}
	u.complete = nil
	return u.root.Remove(completeName)
}

func inFiles(name string) string { return filepath.Join(filesName, name) }

// Mode returns the mode of a staged file. One from --stage is read-only, as jobs that run at the same time share it.
// --sync also sends what a local run has left, such as a log or a model, and ranks must be able to write that again.
func Mode(f wire.File) os.FileMode {
	mode := os.FileMode(0o400)
	if f.Executable {
		mode |= 0o100
	}
	if f.Synced {
		mode |= 0o200
	}
	return mode
}

// entryOf returns a file's entry, without its state.
func entryOf(f wire.File) entry {
	if f.Link != "" {
		return entry{Hash: linkPrefix + f.Link, Synced: f.Synced}
	}
	return entry{Hash: f.Hash, Synced: f.Synced}
}

// Intact returns the parts of a listing whose files are all as an earlier update left them. It must be called before Plan.
func (u *Update) Intact(wanted []wire.Blob) (intact []listing.Part) {
	isWanted := map[string]bool{}
	for _, blob := range wanted {
		isWanted[blob.Hash] = true
	}
	u.sealed = slices.DeleteFunc(u.sealed, func(part sealedPart) bool {
		if isWanted[part.Hash] && part.isIntact(u.Path()) {
			intact = append(intact, part.Part)
			return false
		}
		u.unseal(part)
		return true
	})
	return intact
}

// Plan takes the parts of the listing that are not intact. It returns their files that have to be sent, and deletes the
// staged files that the listing lacks.
//
// If a job is running in the directory, Plan leaves what that job staged. Where that would give the new job other
// files than it asks for, Plan fails with an [InUseError], unless force is set.
func (u *Update) Plan(parts []listing.Part, staging *wire.Staging, force bool) (missing []wire.File, err error) {
	var files []wire.File
	for _, part := range parts {
		for _, f := range part.Files() {
			files = append(files, f)
		}
	}
	u.planned = parts
	protect := u.inUse && !force
	if err := u.removeUnwanted(files, staging, protect); err != nil {
		return nil, err
	}
	arriving := list{}
	for _, f := range files {
		info, err := u.root.Lstat(inFiles(f.Name))
		switch {
		case err == nil && u.matches(f, info):
		case err == nil && protect:
			return nil, InUseError{f.Name}
		case protect && !errors.Is(err, fs.ErrNotExist):
			return nil, InUseError{cmp.Or(u.fileAbove(f.Name), f.Name)}
		default:
			missing = append(missing, f)
			if err != nil || u.dir.hashOf(f.Name, info, u.staged[f.Name]) != entryOf(f).Hash { // or a rank's file could be adopted
				arriving[f.Name] = entryOf(f)
			}
		}
	}
	if missing == nil {
		return nil, nil
	}
	if _, err := u.root.Lstat(arrivingName); err == nil { // what has been adopted from it must not be forgotten
		if err := u.save(); err != nil {
			return nil, err
		}
	}
	return missing, records{staged: arriving}.write(u.dir.join(arrivingName))
}

func (u *Update) removeUnwanted(files []wire.File, staging *wire.Staging, protect bool) error {
	wanted := make(map[string]bool, len(files))
	for _, f := range files {
		wanted[f.Name] = true
	}
	for name, known := range u.staged {
		if wanted[name] {
			continue
		}
		contains := func(tree string) bool { return tree == "." || strings.HasPrefix(name, tree+"/") }
		mustGo := staging.Sync && known.Synced || slices.ContainsFunc(staging.Trees, contains)
		switch {
		case u.inUse && (!mustGo || slices.Contains(staging.Logs, name)): // an older log of that name does no harm
		case protect:
			return InUseError{name}
		default:
			if err := u.remove(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// matches reports whether a file is there already, and if so makes sure that it is on the list.
func (u *Update) matches(f wire.File, info fs.FileInfo) bool {
	known, found := u.staged[f.Name], entryOf(f)
	if f.Link == "" && (info.Size() != f.Size || (info.Mode()&0o100 != 0) != f.Executable) {
		return false
	}
	if u.dir.hashOf(f.Name, info, known) != found.Hash {
		return false
	}
	found.State, found.Foreign = stateOf(info), known.Foreign || known.Hash != found.Hash
	if found != known {
		u.staged[f.Name], u.changed = found, true
	}
	return true
}

// isDisposable reports whether gorun wrote a file, and no rank has changed it.
func (u *Update) isDisposable(name string, info fs.FileInfo) bool {
	return !u.staged[name].Foreign && u.dir.isAsStaged(name, info, u.staged[name])
}

// remove takes a file off the list. If it is disposable, remove deletes it and the directories that this empties.
func (u *Update) remove(name string) error {
	if err := u.beforeChange(); err != nil {
		return err
	}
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

// fileAbove returns the name of a file or link that stands where a name needs a directory, or "" if there is none.
func (u *Update) fileAbove(name string) string {
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		if info, err := u.root.Lstat(inFiles(dir)); err == nil && !info.IsDir() {
			return dir
		}
	}
	return ""
}

// makeParents creates the directories above a file, and moves aside what is in their way.
func (u *Update) makeParents(name string) error {
	parent := filepath.Dir(inFiles(name))
	err := u.root.MkdirAll(parent, 0o700)
	if err == nil {
		return nil
	}
	obstacle := u.fileAbove(name)
	if obstacle == "" {
		return err
	}
	if err := u.beforeChange(); err != nil {
		return err
	}
	if err := u.moveAside(obstacle); err != nil {
		return err
	}
	return u.root.MkdirAll(parent, 0o700)
}

// Install moves a complete file or link, which has just been written on the same file system, to its place.
func (u *Update) Install(f wire.File, temporary string) error {
	if _, isListed := u.staged[f.Name]; isListed { // a file with a new name leaves earlier stagings complete
		if err := u.beforeChange(); err != nil {
			return err
		}
	}
	if err := u.makeParents(f.Name); err != nil {
		return err
	}
	written, err := os.Lstat(temporary)
	if err != nil {
		return err
	}
	// The file must be newer than what ranks have built from an earlier version, or make would not build that again.
	// With a time just before the file system's present one, a rank's write changes the state however coarse that clock is.
	modified := written.ModTime().Add(-time.Nanosecond)
	if old, err := u.root.Lstat(inFiles(f.Name)); err == nil {
		// Python keeps using its compiled copy of a source file that has the same size and the same second.
		// Other files get no time in the future, which make would warn of.
		if next := old.ModTime().Truncate(time.Second).Add(time.Second); next.After(modified) && filepath.Ext(f.Name) == ".py" {
			modified = next
		}
		isCompiled := filepath.Base(filepath.Dir(f.Name)) == pythonCache && old.Mode().IsRegular() // Python can write it again
		if !isCompiled && !u.isDisposable(f.Name, old) {
			if err := u.moveAside(f.Name); err != nil {
				return err
			}
		}
	}
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(modified.UnixNano())}
	if err := unix.UtimesNanoAt(unix.AT_FDCWD, temporary, times, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err
	}
	if err := os.Rename(temporary, filepath.Join(u.dir.Path(), f.Name)); err != nil {
		return err
	}
	info, err := u.root.Lstat(inFiles(f.Name))
	if err != nil {
		return err
	}
	installed := entryOf(f)
	installed.State = stateOf(info)
	u.staged[f.Name], u.changed = installed, true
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

// Finish records that the files of the staging with this ID are all in place, and begins a job's use of them.
func (u *Update) Finish(id string) (*Use, error) {
	if err := u.root.MkdirAll(filesName, 0o700); err != nil {
		return nil, err
	}
	for _, part := range u.planned {
		u.seal(part)
		u.changed = true
	}
	if err := u.save(); err != nil {
		return nil, err
	}
	u.complete = append(u.complete[max(len(u.complete)-maxComplete+1, 0):], id)
	_ = u.root.WriteFile(completeName, []byte(strings.Join(u.complete, " ")), 0o600) // without it, the next task checks again
	use := u.dir.use()
	use.count = u.count()
	return use, nil
}

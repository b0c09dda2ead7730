// Package workdir keeps the directories in which ranks run on a host that lacks the launcher's files.
//
// There is one for each launching host and directory, and it lasts from job to job, so it mixes staged files with
// what ranks wrote. A list of the staged files tells the two apart. Only a file that is on that list, and has not
// changed since, is ever overwritten or deleted.
//
//	ROOT/work/NAME/files/           the working directory
//	ROOT/work/NAME/staged           the list
//	ROOT/work/NAME/arriving         the files that an update is adding to the list, in case it is killed
//	ROOT/work/NAME/tallies          how many files each directory of a large tree had at the end of a job
//	ROOT/work/NAME/complete         the IDs of stagings whose files are all in place
//	ROOT/work/NAME/replaced/TIME/   what ranks had written under the name of a file to stage
//	ROOT/work/NAME/updating         locked by the one process that may change the staged files
//	ROOT/work/NAME/running          locked, shared, by the agents of running jobs
//
// Hosts may share ROOT, so a file gets its name only when it is complete.
package workdir

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
)

const (
	workName     = "work"
	filesName    = "files"
	listName     = "staged"
	arrivingName = "arriving"
	talliesName  = "tallies"
	completeName = "complete"
	replacedName = "replaced"
	updatingName = "updating"
	runningName  = "running"
)

const (
	// linkPrefix and the target stand for the hash of a symbolic link.
	linkPrefix = "-> "
	// maxComplete is how many IDs of stagings are remembered. A sweep needs its own for as long as it runs beside other jobs.
	maxComplete = 256
)

// A Dir is the place of one working directory and its records, which may not exist yet.
type Dir struct{ base string }

var unsafeCharacters = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[^\w.-]+`) })

// For returns the Dir below root for jobs that are launched from a directory of a host.
func For(root, host, dir string) Dir {
	label := unsafeCharacters().ReplaceAllString(host+"-"+filepath.Base(dir), "_")
	hash := sha256.Sum256([]byte(host + ":" + dir))
	return Dir{filepath.Join(root, workName, fmt.Sprintf("%.60s-%x", label, hash[:6]))}
}

// Path returns the working directory.
func (d Dir) Path() string { return d.join(filesName) }

// Exists reports whether a job has used the directory.
func (d Dir) Exists() bool {
	_, err := os.Stat(d.Path())
	return err == nil
}

func (d Dir) join(name string) string { return filepath.Join(d.base, name) }

// A list holds the staged files by name.
type list map[string]entry

// An entry describes a staged file as gorun left it.
type entry struct {
	Hash  string
	State state
	// Foreign says that the right content was already there. A rank may have written it, so it is never deleted.
	Foreign bool
	Synced  bool // as in wire.File
}

// A state changes whenever its file does. It is the same on all hosts that share the file.
type state struct {
	Size, ModTime, ChangeTime int64
	Inode                     uint64
}

func stateOf(info fs.FileInfo) state {
	stat := info.Sys().(*syscall.Stat_t)
	return state{Size: stat.Size, ModTime: stat.Mtim.Nano(), ChangeTime: stat.Ctim.Nano(), Inode: stat.Ino}
}

// readList returns all the staged files.
func (d Dir) readList() list {
	r := readRecords(d.join(listName))
	r.unsealAll()
	return r.staged
}

func (d Dir) readComplete() []string {
	data, err := os.ReadFile(d.join(completeName))
	if err != nil {
		return nil
	}
	return strings.Split(string(data), " ")
}

// hashOf returns the hash of a file in the working directory, or "" if it is neither a regular file nor a link. It does
// not read a staged file that is unchanged.
func (d Dir) hashOf(name string, info fs.FileInfo, known entry) string {
	if info.Mode()&fs.ModeSymlink != 0 {
		target, _ := os.Readlink(filepath.Join(d.Path(), name))
		return linkPrefix + target
	}
	if !info.Mode().IsRegular() {
		return ""
	}
	if stateOf(info) == known.State {
		return known.Hash
	}
	hash, _ := code.HashFile(context.Background(), filepath.Join(d.Path(), name))
	return hash
}

// isAsStaged reports whether a file has the content that it was staged with.
func (d Dir) isAsStaged(name string, info fs.FileInfo, known entry) bool {
	return known.Hash != "" && info.Size() == known.State.Size && d.hashOf(name, info, known) == known.Hash
}

// lock locks one of the lock files until the returned file is closed. With LOCK_NB it fails with EWOULDBLOCK if another
// process holds the lock. On a file system that has no locks it succeeds without one.
func (d Dir) lock(name string, how int) (*os.File, error) {
	file, err := os.OpenFile(d.join(name), os.O_RDWR|os.O_CREATE, 0o600) // NFS locks only what is open for writing
	if err != nil {
		return nil, err
	}
	err = syscall.EINTR
	for errors.Is(err, syscall.EINTR) {
		err = syscall.Flock(int(file.Fd()), how)
	}
	if errors.Is(err, syscall.EWOULDBLOCK) {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// inUse reports whether a job is running in the directory. The caller holds the lock for updating.
func (d Dir) inUse() (bool, error) {
	file, err := d.lock(runningName, syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return false, file.Close()
}

// Prune deletes the staged files of the working directories below root that no job has used for a long time.
func Prune(root string) {
	children, _ := os.ReadDir(filepath.Join(root, workName))
	for _, child := range children {
		d := Dir{filepath.Join(root, workName, child.Name())}
		if _, err := os.Stat(d.join(listName)); err == nil && cache.Expired(d.join(runningName)) {
			d.prune()
		}
	}
}

func (d Dir) prune() {
	u, err := d.begin(syscall.LOCK_EX | syscall.LOCK_NB)
	if err != nil {
		return
	}
	defer u.Close()
	if u.inUse || !cache.Expired(d.join(runningName)) {
		return
	}
	u.unsealAll()
	for name := range u.staged {
		if u.remove(name) != nil {
			return
		}
	}
	u.changed = false
	_ = os.Remove(d.join(listName))
}

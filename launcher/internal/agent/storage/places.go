package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
)

// workRoots returns where working directories for staged files may go, best first. They hold what ranks wrote, so they
// are not in the user's cache, nor in TMPDIR, which a scheduler may delete with the job.
func workRoots() []string { return append(stateRoots(), localRoots()...) }

// stateRoots returns gorun's state directory, if the user has one on this host.
func stateRoots() []string {
	var roots []string
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		roots = append(roots, filepath.Join(state, "gorun"))
	} else if home := os.Getenv("HOME"); Enterable(home) == nil { // an absent home may only be unmounted, so it is not for us to create
		roots = append(roots, filepath.Join(home, ".local/state/gorun"))
	}
	return roots
}

func localRoots() []string {
	return []string{filepath.Join("/var/tmp", sharedCacheName()), filepath.Join("/tmp", sharedCacheName())}
}

// HoldOwnFile keeps the agent's executable from being pruned, if it is in a cache, and prunes the rest of that cache.
func HoldOwnFile() {
	self, _ := os.Executable()
	if dir, cached := cache.OfAgent(self); cached {
		cache.Hold(self)
		cache.Prune(dir)
	}
}

func sharedCacheName() string { return "gorun-agent-" + strconv.Itoa(os.Getuid()) }

// firstUsable returns the first of dirs that passes a check, or says what is wrong with each.
func firstUsable(dirs []string, check func(dir string) error) (string, error) {
	var reasons []string
	for _, dir := range dirs {
		err := check(dir)
		if err == nil {
			return dir, nil
		}
		if inPath, ok := errors.AsType[*fs.PathError](err); ok {
			err = inPath.Err
		}
		reasons = append(reasons, fmt.Sprintf("%s: %v", dir, err))
	}
	return "", errors.New(strings.Join(reasons, ", "))
}

// makePrivateDir creates a private directory. In a place that all users can write to, it also checks that the directory
// is not somebody else's.
func makePrivateDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil || filepath.Base(dir) != sharedCacheName() {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() {
		return errors.New("not the user's own")
	}
	return os.Chmod(dir, 0o700)
}

// tryRoom checks that a file of some size could be written at path. It really writes one, since nothing else reveals a
// quota.
func tryRoom(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(path)
	defer file.Close()
	var system unix.Statfs_t
	if unix.Statfs(path, &system) == nil && system.Blocks > 0 && system.Bfree < uint64(size)/uint64(max(system.Bsize, 1)) {
		return syscall.ENOSPC
	}
	if err := unix.Fallocate(int(file.Fd()), 0, 0, max(size, 1)); err == unix.ENOSPC || err == unix.EDQUOT {
		return err
	}
	_, err = file.Write([]byte{0})
	return errors.Join(err, file.Close())
}

func isNoexec(dir string) bool {
	var system unix.Statfs_t
	return unix.Statfs(dir, &system) == nil && system.Flags&unix.ST_NOEXEC != 0
}

// Enterable returns the reason why a process could not start in dir, or nil.
func Enterable(dir string) error {
	if dir == "" {
		return syscall.ENOENT
	}
	return unix.Access(dir+"/.", unix.X_OK)
}

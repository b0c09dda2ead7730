// Package cache removes the copies of the agent that a host has kept and no job uses any more. It also tells other
// packages when their entries have gone unused.
//
// An entry in use is locked, and its time is renewed every day. The lock protects it on its own host even while the job
// is suspended. The time protects it from hosts that share the directory, where locks may not reach.
package cache

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// The entries of a cache directory.
const (
	agentPrefix = "agent-"
	// PartialPrefix starts the name of a file that is still arriving.
	PartialPrefix = "partial-"
	// HashesPrefix starts the name of a file with the hashes of a directory's staged files.
	HashesPrefix = "hashes-"

	lastPruned = "pruned"
)

const (
	day      = 24 * time.Hour
	lifetime = 30 * day
)

// Hold keeps an entry from being pruned until release is called or the process ends. It ignores errors: where it fails,
// as on a read-only file system, nothing can be pruned either.
func Hold(path string) (release func()) {
	file, err := os.Open(path)
	if err != nil {
		return func() {}
	}
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_SH)
	renew(path)
	released := make(chan struct{})
	go func() {
		defer runtime.KeepAlive(file) // the file's finalizer would drop the lock if the caller drops release
		for daily := time.Tick(day); ; {
			select {
			case <-daily:
				renew(path)
			case <-released:
				return
			}
		}
	}()
	return func() {
		close(released)
		_ = file.Close()
	}
}

// renew sets an entry's time to now. It skips a recent one, which saves a file server the write.
func renew(path string) {
	if olderThan(path, day/2) {
		_ = os.Chtimes(path, time.Time{}, time.Now())
	}
}

// OfAgent returns the cache directory that an agent's file lies in, if it is in one.
func OfAgent(path string) (dir string, ok bool) {
	const hashDigits = 64
	hash, ok := strings.CutPrefix(filepath.Base(path), agentPrefix)
	return filepath.Dir(path), ok && len(hash) == hashDigits
}

// Prune removes from a cache directory what gorun put there and no job has used for 30 days. It does so at most once a
// day.
func Prune(dir string) {
	stamp := filepath.Join(dir, lastPruned)
	if _, err := os.Stat(stamp); err == nil && !olderThan(stamp, day) {
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		_, agent := OfAgent(entry.Name())
		if agent || strings.HasPrefix(entry.Name(), PartialPrefix) || strings.HasPrefix(entry.Name(), HashesPrefix) {
			removeIfExpired(filepath.Join(dir, entry.Name()))
		}
	}
	_ = os.WriteFile(stamp, []byte("\n"), 0o600)
}

// Expired reports whether nobody has held an entry for 30 days.
func Expired(path string) bool { return olderThan(path, lifetime) }

// removeIfExpired removes an expired entry, unless it is locked. NFS refuses this lock with another error, so there
// only the time counts.
func removeIfExpired(path string) {
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != syscall.EWOULDBLOCK && Expired(path) {
		_ = os.Remove(path)
	}
}

func olderThan(path string, age time.Duration) bool {
	info, err := os.Lstat(path)
	return err == nil && time.Since(info.ModTime()) > age
}

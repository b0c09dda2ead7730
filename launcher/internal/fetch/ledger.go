package fetch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// lockInterval is how often a fetch looks whether another one from the same directory has ended.
const lockInterval = 20 * time.Millisecond

// ledgerVersion comes first in a ledger's file, and the origins follow. Both are in gob, since names need not be UTF-8.
const ledgerVersion = 1

// A ledger records which host each fetched file came from, for all jobs that are launched from one directory.
// One fetch at a time has it open. It is safe for concurrent use.
type ledger struct {
	path string
	lock *os.File

	mu      sync.Mutex
	origins map[string]origin // by the local path
	changed bool
}

// An origin describes a fetched file.
type origin struct {
	Host          string
	Top           wire.Stamp // of the fetched path on that host
	Stamp         wire.Stamp // of the file on that host
	Size, ModTime int64      // of the local copy
	Downloaded    bool       // rather than found here with the same content
}

// isFrom reports whether the file came from a source's host, or from one that shares the path with it.
func (o origin) isFrom(s *source) bool {
	return o.Host == s.host.String() || o.Top.Device == s.Top.Device && o.Top.Inode == s.Top.Inode
}

// isUnedited reports whether the local copy is as it was fetched.
func (o origin) isUnedited(local fs.FileInfo) bool {
	return o.Size == local.Size() && o.ModTime == local.ModTime().UnixNano()
}

// Earlier returns a function that reports whether the file at an absolute path is an unedited result of an earlier
// fetch with this LocalDir.
func Earlier(localDir string) (func(path string, info fs.FileInfo) bool, error) {
	l, err := locateLedger(localDir)
	if err != nil { // nothing can have been fetched
		return func(string, fs.FileInfo) bool { return false }, nil
	}
	if err := l.read(); err != nil {
		return nil, err
	}
	return func(path string, info fs.FileInfo) bool {
		o, found := l.origins[path]
		return found && o.Downloaded && o.isUnedited(info)
	}, nil
}

func locateLedger(dir string) (*ledger, error) {
	jobs, err := record.Locate()
	if err != nil {
		return nil, err
	}
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		dir = real
	}
	hash := sha256.Sum256([]byte(dir))
	return &ledger{path: filepath.Join(filepath.Dir(jobs.Dir), "fetched", fmt.Sprintf("%x", hash[:12]))}, nil
}

// read takes a file that is absent or damaged for an empty one.
func (l *ledger) read() error {
	data, _ := os.ReadFile(l.path)
	decoder, version := gob.NewDecoder(bytes.NewReader(data)), 0
	_ = decoder.Decode(&version)
	if version > ledgerVersion {
		return fmt.Errorf("a newer gorun wrote %s; use that gorun, or delete the file", l.path)
	}
	if version != ledgerVersion || decoder.Decode(&l.origins) != nil {
		l.origins = map[string]origin{}
	}
	return nil
}

func openLedger(ctx context.Context, dir string) (*ledger, error) {
	l, err := locateLedger(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(l.path), 0o700); err != nil {
		return nil, err
	}
	if l.lock, err = os.OpenFile(l.path+".lock", os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, err
	}
	for errors.Is(syscall.Flock(int(l.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		select {
		case <-time.After(lockInterval):
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), l.lock.Close())
		}
	}
	if err := l.read(); err != nil {
		return nil, errors.Join(err, l.lock.Close())
	}
	return l, nil
}

func (l *ledger) get(path string) (_ origin, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o, found := l.origins[path]
	return o, found
}

func (l *ledger) put(path string, local fs.FileInfo, file remoteFile, downloaded bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed = true
	l.origins[path] = origin{
		Host: file.host.String(), Top: file.Top, Stamp: file.Stamp, Size: local.Size(), ModTime: local.ModTime().UnixNano(),
		Downloaded: downloaded,
	}
}

func (l *ledger) close() error {
	defer l.lock.Close()
	if !l.changed {
		return nil
	}
	var data bytes.Buffer
	encoder := gob.NewEncoder(&data)
	if err := errors.Join(encoder.Encode(ledgerVersion), encoder.Encode(l.origins)); err != nil {
		return err
	}
	return renameio.WriteFile(l.path, data.Bytes(), 0o600, renameio.WithTempDir(filepath.Dir(l.path)))
}

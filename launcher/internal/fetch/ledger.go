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
}

// isFrom reports whether the file came from a source's host, or from one that shares the path with it.
func (o origin) isFrom(s *source) bool {
	return o.Host == s.host.String() || o.Top.Device == s.Top.Device && o.Top.Inode == s.Top.Inode
}

func openLedger(ctx context.Context, dir string) (*ledger, error) {
	jobs, err := record.Locate()
	if err != nil {
		return nil, err
	}
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		dir = real
	}
	hash := sha256.Sum256([]byte(dir))
	l := &ledger{path: filepath.Join(filepath.Dir(jobs.Dir), "fetched", fmt.Sprintf("%x", hash[:12]))}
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
	if data, err := os.ReadFile(l.path); err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(&l.origins) != nil {
		l.origins = map[string]origin{}
	}
	return l, nil
}

func (l *ledger) get(path string) (_ origin, found bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o, found := l.origins[path]
	return o, found
}

func (l *ledger) put(path string, local fs.FileInfo, file remoteFile) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed = true
	l.origins[path] = origin{
		Host: file.host.String(), Top: file.Top, Stamp: file.Stamp, Size: local.Size(), ModTime: local.ModTime().UnixNano(),
	}
}

func (l *ledger) close() error {
	defer l.lock.Close()
	if !l.changed {
		return nil
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(l.origins); err != nil {
		return err
	}
	return renameio.WriteFile(l.path, data.Bytes(), 0o600, renameio.WithTempDir(filepath.Dir(l.path)))
}

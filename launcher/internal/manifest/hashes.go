package manifest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/gob"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/gorun-hpc/gorun/launcher/internal/cache"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// The cache is written only if that saves the next launch from reading worthSaving bytes. Opening a file costs as
	// much as reading costOfOpening.
	worthSaving, costOfOpening = 8 << 20, 16 << 10
)

// A state changes whenever its file does.
type state struct {
	Size, ModTime, ChangeTime int64
	Device, Inode             uint64
}

func stateOf(info fs.FileInfo) state {
	stat := info.Sys().(*syscall.Stat_t)
	return state{Size: stat.Size, ModTime: stat.Mtim.Nano(), ChangeTime: stat.Ctim.Nano(), Device: stat.Dev, Inode: stat.Ino}
}

// A hashCache keeps the hashes of one directory's staged files from launch to launch. If it is lost, they are read again.
type hashCache struct {
	path    string // empty if the user has no cache directory
	earlier map[state]string
	used    []hashedFile
	unsaved int64 // the cost of reading those in used that the cache's file lacks
}

type hashedFile struct {
	State state
	Hash  string
}

func readHashCache(dir string) *hashCache {
	c := &hashCache{}
	if root, err := os.UserCacheDir(); err == nil {
		host, _ := os.Hostname()
		c.path = filepath.Join(root, "gorun", fmt.Sprintf("%s%x", cache.HashesPrefix, sha256.Sum256([]byte(host+":"+dir))))
	}
	var saved []hashedFile
	if data, err := os.ReadFile(c.path); err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(&saved) != nil {
		return c
	}
	c.earlier = make(map[state]string, len(saved))
	for _, f := range saved {
		c.earlier[f.State] = f.Hash
	}
	return c
}

// fill gives the regular files their hashes. states is parallel to files.
func (c *hashCache) fill(ctx context.Context, files []wire.File, states []state) error {
	settled := time.Now().Add(-code.SettleTime).UnixNano()
	reading, ctx := errgroup.WithContext(ctx)
	reading.SetLimit(runtime.GOMAXPROCS(0))
	for i := range files {
		f := &files[i]
		f.Hash = c.earlier[states[i]]
		if f.Hash == "" && f.Link == "" && ctx.Err() == nil {
			reading.Go(func() (err error) {
				f.Hash, err = code.HashStart(ctx, f.Source, f.Size)
				return err
			})
		}
	}
	interrupted := ctx.Err()
	if err := cmp.Or(reading.Wait(), interrupted); err != nil {
		return err
	}
	for i, f := range files {
		if f.Link == "" && states[i].ChangeTime < settled {
			c.used = append(c.used, hashedFile{states[i], f.Hash})
			if c.earlier[states[i]] == "" {
				c.unsaved += f.Size + costOfOpening
			}
		}
	}
	if c.unsaved >= worthSaving && c.path != "" {
		c.save()
	}
	return nil
}

func (c *hashCache) save() {
	var data bytes.Buffer
	dir := filepath.Dir(c.path)
	if gob.NewEncoder(&data).Encode(c.used) == nil && os.MkdirAll(dir, 0o700) == nil {
		_ = renameio.WriteFile(c.path, data.Bytes(), 0o600, renameio.WithTempDir(dir))
		cache.Prune(dir)
	}
	c.unsaved = 0
}

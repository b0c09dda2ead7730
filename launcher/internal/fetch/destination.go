package fetch

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// partSize is how much of a file is asked for at a time.
const partSize = 2 << 20

// A destination is the local directory for one path's files.
type destination struct {
	*fetcher
	dir  string
	root *os.Root
	only string // if the path is a file, its name in dir

	// These are guarded by the fetcher's mu.
	fetched event.FilesFetched
	aside   []string
}

// nameFor returns the name in the destination for one that a host has listed.
func (d *destination) nameFor(listed string) (string, error) {
	switch {
	case !filepath.IsLocal(listed) || listed != filepath.Clean(listed):
		return "", fmt.Errorf("it has listed %q, which is not within that path", listed)
	case (listed == ".") != (d.only != ""):
		return "", errors.New("it is a file in one place and a directory in another")
	}
	return filepath.Join(d.only, listed), nil
}

// A verdict says what a local name means for a host's file.
type verdict int

const (
	free    verdict = iota // nothing is there, or an older version that may be replaced
	present                // the file is there already
	taken                  // what is there must stay
)

// place brings a file to its name or, if that is taken, to NAME.from-HOST.
func (d *destination) place(name string, file remoteFile) error {
	if err := d.ctx.Err(); err != nil {
		return err
	}
	for try, target := 1, name; ; try++ {
		info, err := d.root.Lstat(target)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		switch d.judge(target, info, file) {
		case present:
			d.total.Add(-file.Stamp.Size)
			return nil
		case free:
			return d.install(target, info, file, target != name)
		case taken:
		}
		target = name + ".from-" + strings.ReplaceAll(file.host.String(), "/", "_")
		if try > 1 {
			target += fmt.Sprint("-", try)
		}
	}
}

// judge compares a host's file with what has a name here. info is nil if nothing has.
func (d *destination) judge(name string, info fs.FileInfo, file remoteFile) verdict {
	if info == nil {
		return free
	}
	path := filepath.Join(d.dir, name)
	earlier, wasFetched := d.ledger.get(path)
	sameOrigin := wasFetched && earlier.isFrom(file.source)
	isUnedited := wasFetched && earlier.isUnedited(info)
	switch {
	case sameOrigin && code.SameFile(earlier.Stamp, file.Stamp), isSharedWith(path, info, file):
		return present
	case d.hasSameContent(name, info, file):
		if !isUnedited || sameOrigin {
			d.ledger.put(path, info, file, isUnedited && earlier.Downloaded)
		}
		return present
	case info.IsDir(), wasFetched && !sameOrigin:
		return taken
	case isUnedited && !file.modTime().Before(info.ModTime()), isUnedited && info.Mode()&fs.ModeSymlink != 0:
		return free
	case isUnedited, info.Sys().(*syscall.Stat_t).Ctim.Nano() >= d.Began.UnixNano(): // a rank on this host may have written it
		return taken
	case info.ModTime().UnixNano() < file.Stamp.ModTime-file.clockAhead:
		return free
	}
	return taken
}

// isSharedWith reports whether a host sees the local file itself. Such a file may have grown since it was listed.
func isSharedWith(path string, info fs.FileInfo, file remoteFile) bool {
	if !info.Mode().IsRegular() {
		return false
	}
	own, err := code.StampOf(path)
	theirs := file.Stamp
	return err == nil && (code.SameFile(own, theirs) || own.Device != "" && own.Device == theirs.Device && own.Inode == theirs.Inode)
}

func (d *destination) hasSameContent(name string, info fs.FileInfo, file remoteFile) bool {
	if file.Link != "" {
		target, _ := d.root.Readlink(name)
		return target == file.Link
	}
	if !info.Mode().IsRegular() || info.Size() != file.Stamp.Size {
		return false
	}
	theirs, _ := pool.Ask[wire.FileHash](d.ctx, file.host, wire.ReadHash{File: wire.CodeFile{Path: file.path(), Stamp: file.Stamp}})
	own, err := code.HashFile(d.ctx, filepath.Join(d.dir, name))
	return err == nil && own == theirs.Hash
}

// install downloads a file, and gives it its name once it is whole. before is what had the name when it was judged.
func (d *destination) install(name string, before fs.FileInfo, file remoteFile, aside bool) error {
	if err := d.root.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	// The same file has the same temporary name, so the next fetch clears what a killed one has left.
	hash := sha256.Sum256([]byte(file.host.String() + ":" + name))
	temporary := filepath.Join(filepath.Dir(name), fmt.Sprintf(".gorun-fetch-%x", hash[:8]))
	_ = d.root.Remove(temporary)
	if err := d.download(temporary, file); err != nil {
		_ = d.root.Remove(temporary)
		return err
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	now, _ := d.root.Lstat(name)
	err := errors.New("the local file changed meanwhile")
	if now == nil || before != nil && os.SameFile(before, now) && before.ModTime().Equal(now.ModTime()) {
		err = d.root.Rename(temporary, name)
	}
	if err == nil {
		now, err = d.root.Lstat(name)
	}
	if err != nil {
		_ = d.root.Remove(temporary)
		return err
	}
	d.ledger.put(filepath.Join(d.dir, name), now, file, true)
	d.fetched.Files++
	d.fetched.Bytes += now.Size()
	if !slices.Contains(d.fetched.Hosts, file.host.String()) {
		d.fetched.Hosts = append(d.fetched.Hosts, file.host.String())
	}
	if aside {
		d.aside = append(d.aside, name)
	}
	return nil
}

func (d *destination) download(name string, file remoteFile) error {
	if file.Link != "" {
		return d.root.Symlink(file.Link, name)
	}
	out, err := d.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, file.Mode.Perm()|0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(d.copyTo(out, file), out.Close()); err != nil {
		return err
	}
	return d.root.Chtimes(name, file.modTime(), file.modTime())
}

func (d *destination) copyTo(out *os.File, file remoteFile) error {
	stamp := file.Stamp
	for offset := int64(0); offset < stamp.Size; offset += partSize {
		read := wire.ReadResult{Path: file.path(), Stamp: stamp, Offset: offset, Length: min(partSize, stamp.Size-offset)}
		part, err := pool.Ask[wire.ResultPart](d.ctx, file.host, read)
		if err != nil {
			return err
		}
		if int64(len(part.Data)) != read.Length {
			return errors.New(part.Problem)
		}
		if _, err := out.Write(part.Data); err != nil {
			return err
		}
		d.done.Add(read.Length)
	}
	return nil
}

// report tells the user what has come to a path.
func (d *destination) report(path string) {
	if d.fetched.Files > 0 {
		d.fetched.Path = path
		slices.Sort(d.fetched.Hosts)
		d.Events(d.fetched)
	}
	if d.only != "" {
		path = filepath.Dir(path)
	}
	var aside event.FetchedAside
	for _, name := range slices.Sorted(slices.Values(d.aside)) {
		aside.Paths = append(aside.Paths, filepath.Join(path, name))
	}
	if aside.Paths != nil {
		d.Events(aside)
	}
}

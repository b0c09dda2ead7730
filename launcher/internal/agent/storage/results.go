package storage

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// ListResults lists the regular files and links at an absolute path, other than staged ones. staged may be nil.
func ListResults(path string, staged *Staged) (found wire.Results) {
	top, err := code.StampOf(path)
	if errors.Is(err, fs.ErrNotExist) {
		return found
	}
	if err != nil {
		return wire.Results{Problem: err.Error()}
	}
	found.Path, found.Top = path, top
	isStaged := func(string, fs.FileInfo) bool { return false }
	if staged != nil {
		isStaged = staged.IsStaged()
	}
	add := func(name string, stat func(string) (fs.FileInfo, error)) error {
		file := filepath.Join(path, name)
		info, err := stat(file)
		if err != nil || isStaged(file, info) {
			return err
		}
		result := wire.Result{Name: name, Mode: info.Mode()}
		switch info.Mode().Type() {
		case fs.ModeSymlink:
			result.Link, err = os.Readlink(file)
			result.Stamp = wire.Stamp{ModTime: info.ModTime().UnixNano(), Inode: info.Sys().(*syscall.Stat_t).Ino}
		case 0:
			result.Stamp, err = code.StampOf(file)
		default:
			return nil
		}
		if err == nil {
			found.Files = append(found.Files, result)
		}
		return err
	}
	note := func(err error) {
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			found.Problem = cmp.Or(found.Problem, err.Error())
		}
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		note(add(".", os.Stat))
	} else {
		_ = filepath.WalkDir(path+"/", func(file string, entry fs.DirEntry, err error) error { // the slash follows a link
			switch name, _ := filepath.Rel(path, file); {
			case err != nil:
				note(err)
			case entry.IsDir() && entry.Name() == "__pycache__":
				return fs.SkipDir
			case !entry.IsDir():
				note(add(name, os.Lstat))
			}
			return nil
		})
	}
	found.Now = time.Now().UnixNano()
	return found
}

// ReadResult reads a part of a file, unless that has changed since it was listed. It may have grown, as another job's log does.
func ReadResult(request wire.ReadResult) wire.ResultPart {
	file, err := os.Open(request.Path)
	if err != nil {
		return wire.ResultPart{Problem: err.Error()}
	}
	defer file.Close()
	data := make([]byte, request.Length)
	_, errRead := file.ReadAt(data, request.Offset)
	info, err := file.Stat()
	if err != nil {
		return wire.ResultPart{Problem: err.Error()}
	}
	listed := request.Stamp
	unchanged := info.Size() == listed.Size && info.ModTime().UnixNano() == listed.ModTime
	if info.Sys().(*syscall.Stat_t).Ino != listed.Inode || !unchanged && info.Size() <= listed.Size {
		return wire.ResultPart{Problem: "it changed while it was being fetched"}
	}
	if errRead != nil {
		return wire.ResultPart{Problem: errRead.Error()}
	}
	return wire.ResultPart{Data: data}
}

package userfile

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// A Kind is a kind of file that gorun writes when a job has ended.
type Kind struct {
	Name string
	// Start matches the first bytes of every file of this kind.
	Start *regexp.Regexp
}

// A Result is the place for such a file. A regular file appears there whole, by a rename.
type Result struct {
	kind Kind
	name string       // as the user gave it
	mode *fs.FileMode // of the file that was there before, if any
}

// Reserve makes sure that a result can be written to path, before the job takes its time. It refuses a file
// that is neither empty nor an earlier result. An earlier one is removed, as it would pass for this job's if gorun were killed.
func Reserve(ctx context.Context, path string, kind Kind) (Result, error) {
	return Await(ctx, path, func() (Result, error) {
		r := Result{kind: kind, name: path}
		info, err := os.Stat(path)
		switch {
		case err == nil && info.IsDir():
			return r, errors.New("it is a directory")
		case err == nil && isStream(info):
			return r, nil
		case err == nil:
			r.mode = new(info.Mode().Perm())
		}
		target, err := r.replaceableTarget()
		if err != nil {
			return r, err
		}
		trial, err := r.createBeside(target)
		if err != nil {
			return r, err
		}
		err = os.Remove(target)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return r, errors.Join(err, trial.Close(), os.Remove(trial.Name()))
	})
}

// Write has write produce the result.
func (r Result) Write(ctx context.Context, write func(io.Writer) error) error {
	d, err := Await(ctx, r.name, r.open)
	if err != nil {
		return err
	}
	unwritten := write(awaitedWriter{ctx: ctx, path: r.name, to: d.file})
	if _, stuck := errors.AsType[*StuckError](unwritten); stuck {
		return unwritten
	}
	return errors.Join(unwritten, Do(ctx, r.name, func() error { return d.close(unwritten == nil) }))
}

// A draft is a result that is being written.
type draft struct {
	file   *os.File
	target string // the name that it gets once it is whole, unless it is written in place
}

func (r Result) open() (draft, error) {
	info, err := os.Stat(r.name)
	if err == nil && isStream(info) {
		if own := ownOutput(info); own != nil {
			return draft{file: own}, nil
		}
		file, err := os.OpenFile(r.name, os.O_WRONLY|os.O_APPEND, 0)
		return draft{file: file}, err
	}
	target, err := r.replaceableTarget() // a rank may have put a file of its own there
	if err != nil {
		return draft{}, err
	}
	file, err := r.createBeside(target)
	return draft{file: file, target: target}, err
}

func (d draft) close(whole bool) error {
	switch {
	case d.file == os.Stdout || d.file == os.Stderr:
		return nil
	case d.target == "":
		return d.file.Close()
	}
	err := errors.Join(d.file.Sync(), d.file.Close())
	if err == nil && whole {
		return os.Rename(d.file.Name(), d.target)
	}
	return errors.Join(err, os.Remove(d.file.Name()))
}

// isStream reports whether a file is written in place: a pipe, a device, or gorun's own output.
func isStream(info fs.FileInfo) bool { return !info.Mode().IsRegular() || IsOwnOutput(info) }

// IsOwnOutput reports whether gorun's standard output or standard error goes to a file.
func IsOwnOutput(info fs.FileInfo) bool { return ownOutput(info) != nil }

func ownOutput(info fs.FileInfo) *os.File {
	for _, own := range []*os.File{os.Stdout, os.Stderr} {
		if its, err := own.Stat(); err == nil && os.SameFile(info, its) {
			return own
		}
	}
	return nil
}

// replaceableTarget returns the path to which the name leads, unless a file there holds anything but an earlier result.
func (r Result) replaceableTarget() (string, error) {
	file, err := os.Open(r.name)
	if errors.Is(err, fs.ErrNotExist) {
		return followLinks(r.name), nil
	} else if err != nil {
		return "", errors.Unwrap(err) // callers name the file
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, 256))
	if err == nil && len(start) > 0 && !r.kind.Start.Match(start) {
		err = fmt.Errorf("the file is not an earlier %[1]s, so gorun will not replace it; "+
			"name another file for the %[1]s, or remove this one", r.kind.Name)
	}
	return followLinks(r.name), err
}

// followLinks also follows a link whose target does not exist, which filepath.EvalSymlinks cannot.
func followLinks(path string) string {
	const kernelLimit = 40
	for range kernelLimit {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(path) // filepath.Join would resolve ".." without regard to links
			target = dir + target
		}
		path = target
	}
	return path
}

// createBeside makes a new file in the target's directory, with the mode that the result is to have.
func (r Result) createBeside(target string) (*os.File, error) {
	dir, _ := filepath.Split(target)
	mode := fs.FileMode(0o666)
	if r.mode != nil {
		mode = *r.mode
	}
	file, err := os.OpenFile(dir+".gorun-"+r.kind.Name+"-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, errors.Unwrap(err) // the name means nothing to the user
	}
	if r.mode != nil {
		_ = file.Chmod(mode) // this only undoes the umask, and some file systems have no modes
	}
	return file, nil
}

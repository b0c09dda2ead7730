package manifest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/proctree"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A gitFile is a name that git does not ignore. It may be a directory that is a repository of its own, or be absent.
type gitFile struct {
	name    string
	tracked bool
}

// sweepRecords are what package sweep keeps in its directory. The first one marks such a directory.
var sweepRecords = []string{".gorun-sweep-lock", "results.jsonl", "started.jsonl", "logs"}

// listSynced lists the launcher's directory, less what git ignores.
func (l *Lister) listSynced(ctx context.Context, request Request) (*part, error) {
	listed, err := askGitAnywhere(ctx, l.dir)
	if err != nil {
		return nil, err
	}
	p := &part{name: ".", files: make([]wire.File, 0, len(listed)), states: make([]state, 0, len(listed))}
	isOutput := l.outputTest(request, listed)
	resolved, _ := filepath.EvalSymlinks(l.dir)
	beingWritten := sync.OnceValue(proctree.OutputFiles) // another job's log would differ at every launch
	return p, p.addSynced(ctx, strings.TrimSuffix(l.dir, "/")+"/", listed, func(name string, info fs.FileInfo) bool {
		isLog := userfile.IsOwnOutput(info) || beingWritten()[filepath.Join(resolved, name)]
		if isLog {
			p.logs = append(p.logs, name)
		}
		return isLog || isOutput(name, info)
	})
}

// addSynced adds files that git has listed, and those of the repositories among them. top ends in a slash.
func (p *part) addSynced(ctx context.Context, top string, listed []gitFile, isOutput func(string, fs.FileInfo) bool) error {
	infos, errs := lstatAll(ctx, top, listed)
	for i, each := range listed {
		f, info, err := wire.File{Name: each.name, Source: top + each.name, Synced: true}, infos[i], errs[i]
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR): // deleted, but still tracked
			err = nil
		case err != nil, !each.tracked && isOutput(f.Name, info):
		case len(p.files) == maxFiles:
			err = fmt.Errorf("%w; add those that the job does not need to .gitignore", errTooMany)
		case info.Mode().IsRegular():
			p.add(f, info)
		case info.Mode()&fs.ModeSymlink != 0:
			err = p.addLink(f, info)
		case info.IsDir() && hasRepository(f.Source):
			var inner []gitFile
			inner, err = askGit(ctx, f.Source)
			for j := range inner {
				inner[j].name = f.Name + "/" + inner[j].name
			}
			err = cmp.Or(err, p.addSynced(ctx, top, inner, isOutput))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// lstatAll looks at several files at a time, which matters most on a file server.
func lstatAll(ctx context.Context, top string, listed []gitFile) ([]fs.FileInfo, []error) {
	const atOnce = 8
	infos, errs := make([]fs.FileInfo, len(listed)), make([]error, len(listed))
	var looking sync.WaitGroup
	for share := range atOnce {
		looking.Go(func() {
			for i := share * len(listed) / atOnce; i < (share+1)*len(listed)/atOnce; i++ {
				errs[i] = ctx.Err()
				if errs[i] == nil {
					infos[i], errs[i] = os.Lstat(top + listed[i].name)
				}
			}
		})
	}
	looking.Wait()
	return infos, errs
}

// outputTest returns a function that recognises the outputs and results of a request.
func (l *Lister) outputTest(request Request, listed []gitFile) func(name string, info fs.FileInfo) bool {
	isOutput := map[string]bool{}
	for _, f := range listed { // another sweep may be running, and its records would differ at every launch
		if dir, base := filepath.Split(f.name); base == sweepRecords[0] {
			for _, record := range sweepRecords {
				isOutput[dir+record] = true
			}
		}
	}
	for _, path := range request.Outputs {
		if name, below := l.nameOf(path); below {
			isOutput[name] = true
		}
	}
	return func(name string, info fs.FileInfo) bool {
		for above := name; above != "."; above = filepath.Dir(above) {
			if isOutput[above] {
				return true
			}
		}
		return request.IsResult != nil && request.IsResult(filepath.Join(l.dir, name), info)
	}
}

// addLink adds a symbolic link as it is. A relative one that leaves the directory would lead nowhere on a host, so if it
// leads to a file, that is sent in its place.
func (p *part) addLink(f wire.File, info fs.FileInfo) error {
	target, err := os.Readlink(f.Source)
	if err != nil {
		return err
	}
	leaves := !filepath.IsAbs(target) && !filepath.IsLocal(filepath.Join(filepath.Dir(f.Name), target))
	if behind, err := os.Stat(f.Source); leaves && err == nil && behind.Mode().IsRegular() {
		info = behind
	} else {
		f.Link = target
	}
	p.add(f, info)
	return nil
}

func hasRepository(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

func isInRepository(dir string) bool {
	return hasRepository(dir) || dir != filepath.Dir(dir) && isInRepository(filepath.Dir(dir))
}

// askGitAnywhere lends an empty repository to a directory that is in none, or that its repository ignores altogether.
// The .gitignore files in the directory, and the user's own rules, thus apply all the same.
func askGitAnywhere(ctx context.Context, dir string) ([]gitFile, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	if isInRepository(dir) {
		files, err := askGit(ctx, dir)
		if err != nil || len(files) > 0 || hasRepository(dir) {
			return files, err
		}
	}
	empty, err := os.MkdirTemp("", "gorun-git-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(empty)
	if _, err := git(ctx, empty, "init", "--bare", "--template="); err != nil {
		return nil, err
	}
	return askGit(ctx, dir, "--git-dir", empty, "--work-tree", ".")
}

// askGit lists a directory of one repository, in the order of the names.
func askGit(ctx context.Context, dir string, options ...string) (files []gitFile, err error) {
	listed, err := git(ctx, dir, append(options, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")...)
	for line := range strings.SplitSeq(listed, "\x00") {
		if tag, name, ok := strings.Cut(line, " "); ok && name != "./" {
			files = append(files, gitFile{strings.TrimSuffix(name, "/"), tag != "?"})
		}
	}
	slices.SortFunc(files, func(a, b gitFile) int { return strings.Compare(a.name, b.name) })
	return slices.Compact(files), err // a file with a merge conflict is listed once for each version
}

func git(ctx context.Context, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir = dir
	// Git sets these for a hook or an alias, and they would be wrong for a submodule.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return name == "GIT_DIR" || name == "GIT_WORK_TREE" || name == "GIT_INDEX_FILE"
	})
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("git cannot tell what it ignores: %s", bytes.TrimSpace(exit.Stderr))
	}
	if err != nil {
		return "", fmt.Errorf("%w; install git, or name the files with --stage", err)
	}
	return string(output), nil
}

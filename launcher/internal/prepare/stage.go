package prepare

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const maxStagedFiles = 100_000

// ListStagedFiles adds the job's files to the hosts' Setup, from which agents learn what to ask for.
// It does nothing once an agent has been started, so a plan that is tried again does not hash the files again.
func (p *Placer) ListStagedFiles() (err error) {
	if len(p.job.Stage) > 0 && len(p.Hosts.Pool.Hosts()) == 0 {
		err = addStagedFiles(p.ctx, &p.Hosts.Setup, p.job.Stage)
	}
	if _, stuck := errors.AsType[*userfile.StuckError](err); stuck {
		return FileFailure(p.ctx, wire.StatusUsage, "cannot stage the job's files", err)
	}
	if p.ctx.Err() != nil {
		return event.Interruption(p.ctx)
	}
	return err
}

// addStagedFiles lists and hashes the files to stage, programs given by path included.
func addStagedFiles(ctx context.Context, setup *wire.Setup, paths []string) error {
	manifest := manifest{ctx: ctx, dir: setup.Dir, byName: map[string]wire.File{}}
	for i, program := range setup.Programs {
		// A bare name, and a path that only the hosts have, are left for the hosts to find.
		path := program.Args[0]
		if !strings.Contains(path, "/") {
			continue
		}
		if !filepath.IsAbs(path) && program.Dir != "" {
			path = filepath.Join(program.Dir, path)
		}
		name, err := userfile.Await(ctx, path, func() (string, error) {
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				return manifest.add(path)
			}
			return "", nil
		})
		if err != nil {
			return err
		}
		if name != "" {
			setup.Programs[i].Staged = new(manifest.byName[name])
		}
	}
	for _, path := range paths {
		if _, err := userfile.Await(ctx, path, func() (string, error) { return manifest.add(path) }); err != nil {
			return err
		}
	}
	setup.Files, setup.Staging.Trees, setup.Staging.Origin = manifest.files, manifest.trees, setup.Dir
	if real, err := filepath.EvalSymlinks(setup.Dir); err == nil {
		setup.Staging.Origin = real
	}
	return nil
}

// A manifest is the list of the files to stage.
type manifest struct {
	ctx    context.Context
	dir    string // the launcher's working directory
	files  []wire.File
	trees  []string // the names of the directories that are staged as a whole
	byName map[string]wire.File
}

// add lists a file or a tree, and returns its name on the hosts: its path if it lies below the
// launcher's directory, and otherwise its last element.
func (m *manifest) add(path string) (string, error) {
	source := filepath.Clean(path)
	if !filepath.IsAbs(source) {
		source = filepath.Join(m.dir, source)
	}
	name, err := filepath.Rel(m.dir, source)
	if err != nil || !filepath.IsLocal(name) {
		name = filepath.Base(source)
	}
	info, err := os.Stat(source)
	switch {
	case err != nil:
	case info.IsDir():
		m.trees = append(m.trees, name)
		err = fs.WalkDir(os.DirFS(source), ".", func(below string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			return m.addFile(filepath.Join(source, below), filepath.Join(name, below))
		})
	default:
		err = m.addFile(source, name)
	}
	if err != nil {
		return "", fmt.Errorf("cannot stage %s: %w", path, err)
	}
	return name, nil
}

func (m *manifest) addFile(source, name string) error {
	if other, ok := m.byName[name]; ok {
		if other.Source != source {
			return fmt.Errorf("%s and %s would both be %s on the hosts; rename one", other.Source, source, name)
		}
		return nil
	}
	info, err := os.Stat(source)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file, nor a link to one", source)
	case len(m.files) == maxStagedFiles:
		return fmt.Errorf("the limit is %d files; stage an archive instead", maxStagedFiles)
	case m.ctx.Err() != nil:
		return m.ctx.Err()
	}
	stamp, err := code.StampOf(source)
	if err != nil {
		return err
	}
	hash, err := code.HashFile(m.ctx, source)
	file := wire.File{Name: name, Source: source, Size: info.Size(), Mode: info.Mode(), Hash: hash, Stamp: stamp}
	m.files, m.byName[name] = append(m.files, file), file
	return err
}

// writtenFilesTimeout is how long the end of a job waits for hosts to look for what ranks wrote.
const writtenFilesTimeout = 2 * time.Second

// ReportFilesLeft says on which hosts ranks have left files in a working directory that the user cannot see from here.
// It also says where files that earlier ranks wrote have been moved to make way for staged ones.
func (p *Placer) ReportFilesLeft() {
	hosts := slices.DeleteFunc(slices.Clone(p.Hosts.Pool.Hosts()), func(h *pool.Host) bool {
		return h.Description() == nil || h.Description().WorkDir == "" || !p.Programs.Admitted(h)
	})
	ctx, cancel := jobclock.WithTimeout(context.WithoutCancel(p.ctx), writtenFilesTimeout)
	defer cancel()
	answers, errs := pool.AskAll[wire.WrittenFiles](ctx, hosts, func(int) wire.ToAgent { return wire.FindWrittenFiles{} })
	var moved hostset.Groups[string]
	for _, h := range p.Hosts.Pool.Hosts() { // a host may have moved files and then been given no rank
		if found := h.Description(); found != nil && found.Replaced != "" {
			moved.Add(found.Replaced, h)
		}
	}
	for dir, names := range moved.All {
		p.emit(event.FilesMovedAside{Hosts: names, Dir: dir})
	}
	type finding struct {
		dir         string
		unconfirmed bool // the host did not answer, so there may be files
	}
	var left hostset.Groups[finding]
	for i, h := range hosts {
		if errs[i] != nil || answers[i].Found {
			left.Add(finding{h.Description().WorkDir, errs[i] != nil}, h)
		}
	}
	for found, names := range left.All {
		p.emit(event.FilesLeft{Hosts: names, Dir: found.dir, Unconfirmed: found.unconfirmed})
	}
}

package prepare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/fetch"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/manifest"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/hostset"
	"github.com/gorun-hpc/gorun/launcher/internal/transfer"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// maxSources bounds the manifests that a sweep keeps, as each of its tasks may stage a file of its own.
const maxSources = 16

// Files lists the staged files of one job, or of all the jobs of a group. It is safe for concurrent use.
type Files struct {
	// Outputs are paths that --sync leaves out besides a job's own. Set it before the first call of Source.
	Outputs []string

	dir    string
	lister *manifest.Lister

	mu       sync.Mutex
	sources  map[string]*transfer.Source              // by request
	isResult func(path string, info fs.FileInfo) bool // nil until a job syncs
}

// NewFiles returns the Files for the launcher's directory.
func NewFiles(dir string) *Files {
	return &Files{dir: dir, lister: manifest.NewLister(dir), sources: map[string]*transfer.Source{}}
}

// Source returns the source of a job's staged files, or nil if it stages none. Jobs that stage the same files get the same one.
func (f *Files) Source(ctx context.Context, job Job) (*transfer.Source, error) {
	if len(job.Stage) == 0 && !job.Sync {
		return nil, nil
	}
	request := manifest.Request{Paths: job.Stage, Sync: job.Sync, Outputs: slices.Concat(f.Outputs, []string{job.OutputDir})}
	for _, path := range job.Fetch {
		if !filepath.IsAbs(path) {
			path = filepath.Join(job.FetchDir(f.dir), path)
		}
		request.Outputs = append(request.Outputs, path)
	}
	for _, program := range job.Programs {
		path := program.Args[0]
		if !strings.Contains(path, "/") {
			path = ""
		} else if !filepath.IsAbs(path) && program.Dir != "" {
			path = filepath.Join(program.Dir, path)
		}
		request.Programs = append(request.Programs, path)
	}
	key := fmt.Sprintf("%q %v %q", request.Paths, request.Sync, request.Programs)
	f.mu.Lock()
	defer f.mu.Unlock()
	if known := f.sources[key]; known != nil {
		return known, nil
	}
	listed, err := f.list(ctx, request, job)
	if _, stuck := errors.AsType[*userfile.StuckError](err); stuck {
		return nil, FileFailure(ctx, wire.StatusUsage, "cannot stage the job's files", err)
	}
	if ctx.Err() != nil {
		return nil, event.Interruption(ctx)
	}
	if err != nil {
		return nil, err
	}
	source := transfer.NewSource(listed, f.dir, job.Sync)
	if len(f.sources) < maxSources {
		f.sources[key] = source
	}
	return source, nil
}

// list keeps --sync from sending back what has been fetched, which would displace a later checkpoint, or another host's.
func (f *Files) list(ctx context.Context, request manifest.Request, job Job) (_ *manifest.Manifest, err error) {
	if job.Sync && f.isResult == nil {
		f.isResult, err = fetch.Earlier(job.FetchDir(f.dir))
		if err != nil {
			return nil, fmt.Errorf("cannot sync %s: %w", f.dir, err)
		}
	}
	request.IsResult = f.isResult
	return f.lister.List(ctx, request)
}

// listDuringLogins is like ListStagedFiles, but does nothing once an agent has been started. The hosts log in while the
// tree of --sync is listed. A job with only --stage lists first, so that a mistyped path is refused with no login.
func (p *Placer) listDuringLogins() error {
	if len(p.Hosts.Pool.Hosts()) > 0 {
		return nil
	}
	if p.job.Sync {
		end := p.Hosts.Pool.DelaySetup()
		defer end()
		p.beginLogins()
	}
	return p.ListStagedFiles()
}

// ListStagedFiles gives the pool the source of the job's staged files. No agent may have been sent its Setup yet.
func (p *Placer) ListStagedFiles() error {
	source, err := cmp.Or(p.Files, NewFiles(p.Hosts.Setup.Dir)).Source(p.ctx, p.job)
	if source != nil {
		p.Hosts.Pool.Stage(source)
		for i, file := range source.Programs {
			p.Hosts.Setup.Programs[i].Staged = file
		}
	}
	return err
}

// RanksDir returns the absolute directory of the job's first program, or "" if it has the default one.
func (j Job) RanksDir() string {
	if len(j.Programs) == 0 || j.Programs[0].Dir == "" {
		return ""
	}
	dir, _ := filepath.Abs(j.Programs[0].Dir)
	return dir
}

// FetchDir returns the local directory from which the relative paths of --fetch start.
func (j Job) FetchDir(launcherDir string) string {
	if info, err := os.Stat(j.RanksDir()); err == nil && info.IsDir() {
		return j.RanksDir()
	}
	return launcherDir
}

// FetchedUnless returns the names in a working directory that a job's fetch has dealt with, unless that ended with an error.
func FetchedUnless(err error, job Job) (names []string) {
	if err != nil || job.RanksDir() != "" {
		return nil
	}
	for _, path := range job.Fetch {
		names = append(names, filepath.Clean(path))
	}
	return names
}

// writtenFilesTimeout is how long the end of a job waits for hosts to look for what ranks wrote.
const writtenFilesTimeout = 2 * time.Second

// ReportFilesLeft is the function of that name, for the job's hosts.
func (p *Placer) ReportFilesLeft(fetched []string) {
	all := p.Hosts.Pool.Hosts()
	used := slices.DeleteFunc(slices.Clone(all), func(h *pool.Host) bool { return !p.Programs.Admitted(h) })
	ReportFilesLeft(p.ctx, all, used, fetched, p.emit)
}

// ReportFilesLeft says on which of the used hosts ranks have left files, other than fetched ones, in a working directory
// that the user cannot see from here. For all hosts, it says where files that earlier ranks wrote have been moved to make
// way for staged ones.
func ReportFilesLeft(ctx context.Context, all, used []*pool.Host, fetched []string, emit event.Sink) {
	hosts := slices.DeleteFunc(slices.Clone(used), func(h *pool.Host) bool { return h.Description() == nil || h.Description().WorkDir == "" })
	ctx, cancel := jobclock.WithTimeout(context.WithoutCancel(ctx), writtenFilesTimeout)
	defer cancel()
	answers, errs := pool.AskAll[wire.WrittenFiles](ctx, hosts, func(int) wire.ToAgent { return wire.FindWrittenFiles{Except: fetched} })
	var moved hostset.Groups[string]
	for _, h := range all { // a host may have moved files and then been given no rank
		if found := h.Description(); found != nil && found.Replaced != "" {
			moved.Add(found.Replaced, h)
		}
	}
	for dir, names := range moved.All {
		emit(event.FilesMovedAside{Hosts: names, Dir: dir})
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
		emit(event.FilesLeft{Hosts: names, Dir: found.dir, Unconfirmed: found.unconfirmed})
	}
}

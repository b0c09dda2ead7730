// Package fetch brings what ranks wrote back from the hosts, for --fetch. Start reading at [Run].
//
// It does not trust what a host says: every name is opened through an [os.Root] at the path that the user gave.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// atOnce is how many files are fetched at a time, which hides the round trips for small ones.
	atOnce           = 16
	progressInterval = 500 * time.Millisecond
	// noteInterval spaces the notes on a long fetch, which are meant for logs.
	noteInterval = 20 * time.Second
)

// A Request says what to fetch.
type Request struct {
	Paths []string
	Hosts []*pool.Host
	// LocalDir is where relative paths start here, and RanksDir where they do on the hosts, as in [wire.ListResults].
	LocalDir, RanksDir string
	// Began is when the job began. A local file that has changed since is never replaced.
	Began time.Time
	// MustExist makes it an error that no host has anything at a path.
	MustExist bool
	Events    event.Sink
}

// CheckPath refuses a path that would lead out of the ranks' directory on a host, and so to gorun's records there.
func CheckPath(path string) error {
	if !filepath.IsAbs(path) && !filepath.IsLocal(path) {
		return fmt.Errorf("--fetch %q: give a path within the ranks' directory, or an absolute one", path)
	}
	return nil
}

// A fetcher is the state of one call of Run.
type fetcher struct {
	Request
	ctx         context.Context
	ledger      *ledger
	done, total atomic.Int64 // bytes

	mu       sync.Mutex
	problems []string
}

// A source is what one host has at a path.
type source struct {
	host *pool.Host
	wire.Results
	clockAhead int64 // of the launcher's, in nanoseconds
}

// A remoteFile is one host's file of some name.
type remoteFile struct {
	*source
	wire.Result
}

// Run fetches all that it can, and returns an error if that is not everything.
func Run(ctx context.Context, request Request) error {
	f := &fetcher{Request: request, ctx: ctx}
	defer f.showProgress()()
	var err error
	if f.ledger, err = openLedger(ctx, request.LocalDir); err != nil {
		return fmt.Errorf("cannot fetch without the record of fetched files: %w", err)
	}
	for _, path := range request.Paths {
		f.fetchPath(filepath.Clean(path))
	}
	if err := f.ledger.close(); err != nil {
		f.fail("cannot write the record of fetched files: %v", err)
	}
	switch {
	case f.problems == nil:
		return nil
	case ctx.Err() != nil:
		return errors.New("the fetch was interrupted; the files are still on the hosts")
	case len(f.problems) > 1:
		return fmt.Errorf("%s (and %d more problems with --fetch)", f.problems[0], len(f.problems)-1)
	}
	return errors.New(f.problems[0])
}

func (f *fetcher) fail(format string, args ...any) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.problems = append(f.problems, text.Printable(fmt.Sprintf(format, args...)))
}

func (f *fetcher) showProgress() (stop func()) {
	stopped := make(chan struct{})
	var showing sync.WaitGroup
	showing.Go(func() {
		for ticks, notes := time.Tick(progressInterval), time.Tick(noteInterval); ; {
			select {
			case <-ticks:
				f.Events(event.FetchProgress{Done: f.done.Load(), Total: f.total.Load()})
			case <-notes:
				f.Events(event.SlowFetch{Done: f.done.Load(), Total: f.total.Load()})
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		showing.Wait()
		f.Events(event.StartProgressEnded{})
	}
}

func (f *fetcher) fetchPath(path string) {
	sources := f.list(path)
	if len(sources) == 0 {
		return
	}
	local := path
	if !filepath.IsAbs(path) {
		local = filepath.Join(f.LocalDir, path)
	}
	d, err := f.openDestination(local, sources)
	if err != nil {
		f.fail("cannot fetch %s: %v", path, err)
		return
	}
	defer d.root.Close()
	byName, skipped := map[string][]remoteFile{}, event.LinksNotFetched{}
	for _, s := range sources {
		for _, file := range s.Files {
			switch name, err := d.nameFor(file.Name); {
			case err != nil:
				f.fail("cannot fetch %s from %v: %v", path, s.host, err)
			case file.Link != "" && !leadsDown(file.Link):
				skipped.Links = append(skipped.Links, s.host.String()+":"+filepath.Join(path, file.Name))
			case !slices.Contains(strings.Split(file.Name, "/"), ".git"): // two repositories cannot be merged file by file
				byName[name] = append(byName[name], remoteFile{s, file})
				f.total.Add(file.Stamp.Size)
			}
		}
	}
	var fetching errgroup.Group
	fetching.SetLimit(atOnce)
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		fetching.Go(func() error {
			for _, file := range byName[name] {
				if err := d.place(name, file); err != nil {
					f.fail("cannot fetch %s from %v: %v", file.path(), file.host, err)
				}
			}
			return nil
		})
	}
	_ = fetching.Wait()
	d.report(path)
	if skipped.Links != nil {
		f.Events(skipped)
	}
}

// list asks the hosts what they have at a path, and leaves out those that have no file there.
func (f *fetcher) list(path string) (sources []*source) {
	answers, errs := pool.AskAll[wire.Results](f.ctx, f.Hosts, func(int) wire.ToAgent { return wire.ListResults{Dir: f.RanksDir, Path: path} })
	mayExist := false
	for i, h := range f.Hosts {
		found := answers[i]
		if errs[i] != nil {
			found.Problem = errs[i].Error()
		}
		if found.Problem != "" {
			f.fail("cannot fetch %s from %v: %s", path, h, found.Problem)
		}
		mayExist = mayExist || found.Path != "" || found.Problem != ""
		if len(found.Files) > 0 {
			sources = append(sources, &source{host: h, Results: found, clockAhead: found.Now - time.Now().UnixNano()})
		}
	}
	if f.MustExist && !mayExist {
		f.fail("--fetch %s: no host has that path", path)
	}
	return sources
}

// leadsDown reports whether a link's target lies at or below the link's directory. No chain of such links leads out of a tree.
func leadsDown(target string) bool {
	return !filepath.IsAbs(target) && !slices.Contains(strings.Split(target, "/"), "..")
}

// path returns the file's path on its host.
func (r remoteFile) path() string { return filepath.Join(r.Path, r.Name) }

func (r remoteFile) modTime() time.Time { return time.Unix(0, r.Stamp.ModTime) }

// openDestination opens the directory that a path's files go to. That is its parent if the path is a file itself.
func (f *fetcher) openDestination(local string, sources []*source) (_ *destination, err error) {
	d := &destination{fetcher: f, dir: local}
	info, err := os.Stat(local)
	if err == nil && !info.IsDir() || errors.Is(err, fs.ErrNotExist) && sources[0].Files[0].Name == "." {
		d.dir, d.only = filepath.Dir(local), filepath.Base(local)
	}
	if err := os.MkdirAll(d.dir, 0o777); err != nil {
		return nil, err
	}
	d.root, err = os.OpenRoot(d.dir)
	return d, err
}

// Package manifest lists and hashes the files that --stage and --sync send. Start reading at [Lister.List].
package manifest

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	maxFiles = 100_000
	// maxSamples is about how many files of one path a host looks at, to tell whether it shares them.
	maxSamples = 8
)

var errTooMany = fmt.Errorf("the limit is %d files", maxFiles)

// A Request says what a job stages.
type Request struct {
	Paths    []string // of --stage
	Sync     bool
	Programs []string // the paths of the programs, or "" for those that the hosts look up by name
	// Outputs are paths that the job writes. Sync leaves out the files there that git does not track.
	Outputs []string
	// IsResult, if set, recognises what ranks of earlier jobs wrote, by its absolute path. Sync treats that like Outputs.
	IsResult func(path string, info fs.FileInfo) bool
}

// A Manifest is the list of a job's staged files. It never changes.
type Manifest struct {
	Files    []wire.File  // sorted by name
	Programs []*wire.File // parallel to the request's; nil for a program that is not staged
	Trees    []string     // the names of the directories that are staged as a whole
	Logs     []string     // the names that Sync left out because a gorun's output goes to them
	Samples  [][]wire.Sample
}

// A Lister makes the manifests of jobs that are launched from one directory. It reads each path only once, so all the
// tasks of a sweep get the same version of it. It is safe for concurrent use.
type Lister struct {
	dir string

	mu     sync.Mutex
	parts  map[string]*part // by path, or by "" for Sync
	hashes *hashCache
}

// A part is what one path contributes to a manifest.
type part struct {
	name    string // on the hosts
	isTree  bool
	files   []wire.File
	states  []state // parallel to files, until those have their hashes
	samples [][]wire.Sample
	logs    []string
}

// NewLister returns a Lister for an absolute directory.
func NewLister(dir string) *Lister { return &Lister{dir: dir, parts: map[string]*part{}} }

// List returns a request's manifest.
func (l *Lister) List(ctx context.Context, request Request) (*Manifest, error) {
	var parts []*part
	if request.Sync {
		synced, err := l.part(ctx, "", func() (*part, error) { return l.listSynced(ctx, request) })
		if err != nil {
			return nil, fmt.Errorf("cannot sync %s: %w", l.dir, err)
		}
		parts = append(parts, synced)
	}
	programs := make([]*wire.File, len(request.Programs))
	for i, path := range slices.Concat(request.Programs, request.Paths) {
		isProgram := i < len(programs)
		if isProgram {
			sent, err := userfile.Await(ctx, path, func() (bool, error) { return l.sendsProgram(path, request), nil })
			if err != nil {
				return nil, err
			}
			if !sent {
				continue
			}
		}
		p, err := l.part(ctx, l.absolute(path), func() (*part, error) { return l.listPath(ctx, path) })
		if err != nil {
			return nil, fmt.Errorf("cannot stage %s: %w", path, err)
		}
		if isProgram {
			programs[i] = &p.files[0]
		}
		parts = append(parts, p)
	}
	m, err := merge(parts)
	if err != nil {
		return nil, fmt.Errorf("cannot stage the job's files: %w", err)
	}
	m.Programs = programs
	return m, nil
}

// sendsProgram reports whether a program is staged. One that only the hosts have is left for them to find. --sync alone
// sends nothing from outside the directory, such as an interpreter, which would not work away from its libraries.
func (l *Lister) sendsProgram(path string, request Request) bool {
	stat := os.Stat
	if len(request.Paths) == 0 {
		if _, below := l.nameOf(path); !below {
			return false
		}
		stat = os.Lstat
	}
	info, err := stat(path)
	return err == nil && info.Mode().IsRegular()
}

// part returns what list returned for a key, complete with hashes and samples. It calls list only the first time.
func (l *Lister) part(ctx context.Context, key string, list func() (*part, error)) (*part, error) {
	return userfile.Await(ctx, l.absolute(key), func() (*part, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if known := l.parts[key]; known != nil {
			return known, nil
		}
		p, err := list()
		if err != nil {
			return nil, err
		}
		if l.hashes == nil {
			l.hashes = readHashCache(l.dir)
		}
		if err := l.hashes.fill(ctx, p.files, p.states); err != nil {
			return nil, err
		}
		p.samples, p.states = l.sample(p), nil
		l.parts[key] = p
		return p, nil
	})
}

func (l *Lister) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(l.dir, path)
}

// nameOf returns a path's name on the hosts: the way to it if it lies below the launcher's directory, and otherwise its last element.
func (l *Lister) nameOf(path string) (name string, below bool) {
	name, err := filepath.Rel(l.dir, l.absolute(path))
	if err != nil || !filepath.IsLocal(name) {
		return filepath.Base(l.absolute(path)), false
	}
	return name, true
}

// listPath lists a file or a tree. It follows links to files.
func (l *Lister) listPath(ctx context.Context, path string) (*part, error) {
	p, source := &part{}, l.absolute(path)
	p.name, _ = l.nameOf(path)
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return p, p.addTarget(wire.File{Name: p.name, Source: source})
	}
	p.isTree = true
	return p, fs.WalkDir(os.DirFS(source), ".", func(below string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case len(p.files) == maxFiles:
			return fmt.Errorf("%w; stage an archive instead", errTooMany)
		}
		return p.addTarget(wire.File{Name: filepath.Join(p.name, below), Source: filepath.Join(source, below)})
	})
}

// addTarget adds the regular file to which f.Source leads.
func (p *part) addTarget(f wire.File) error {
	info, err := os.Stat(f.Source)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, nor a link to one", f.Source)
	}
	p.add(f, info)
	return nil
}

func (p *part) add(f wire.File, info fs.FileInfo) {
	if f.Link == "" {
		f.Size, f.Executable = info.Size(), info.Mode()&0o100 != 0
	}
	p.files, p.states = append(p.files, f), append(p.states, stateOf(info))
}

// sample picks a few of a part's regular files on each file system, evenly spread.
func (l *Lister) sample(p *part) (groups [][]wire.Sample) {
	byDevice := map[uint64][]string{}
	for i, f := range p.files {
		if f.Link == "" {
			byDevice[p.states[i].Device] = append(byDevice[p.states[i].Device], f.Source)
		}
	}
	for _, sources := range byDevice {
		var group []wire.Sample
		for i := 0; i < len(sources); i += max(len(sources)/maxSamples, 1) {
			stamp, _ := code.StampOf(sources[i])
			_, below := l.nameOf(sources[i])
			group = append(group, wire.Sample{Source: sources[i], Stamp: stamp, Below: below})
		}
		groups = append(groups, group)
	}
	return groups
}

// merge joins parts. If two have the same file, the first one counts.
func merge(parts []*part) (*Manifest, error) {
	m := &Manifest{}
	var all []wire.File
	for _, p := range parts {
		all, m.Samples = append(all, p.files...), append(m.Samples, p.samples...)
		m.Logs = append(m.Logs, p.logs...)
		if p.isTree {
			m.Trees = append(m.Trees, p.name)
		}
	}
	slices.SortStableFunc(all, func(a, b wire.File) int { return strings.Compare(a.Name, b.Name) })
	m.Files = all[:0]
	for _, f := range all {
		switch last := len(m.Files) - 1; {
		case last < 0 || m.Files[last].Name != f.Name:
			m.Files = append(m.Files, f)
		case m.Files[last].Source != f.Source:
			return nil, fmt.Errorf("%s and %s would both be %s on the hosts; rename one", m.Files[last].Source, f.Source, f.Name)
		case m.Files[last].Link != "": // --stage asks for what the link leads to
			m.Files[last] = f
		}
	}
	if slices.ContainsFunc(m.Files, m.isReplacedLink) {
		m.Files = slices.DeleteFunc(slices.Clone(m.Files), m.isReplacedLink)
	}
	if len(m.Files) > maxFiles {
		return nil, errTooMany
	}
	return m, nil
}

// isReplacedLink reports whether a file is a link to a directory whose files are staged under the link's name.
func (m *Manifest) isReplacedLink(f wire.File) bool {
	if f.Link == "" {
		return false
	}
	next, _ := slices.BinarySearchFunc(m.Files, f.Name+"/", func(f wire.File, name string) int { return strings.Compare(f.Name, name) })
	return next < len(m.Files) && strings.HasPrefix(m.Files[next].Name, f.Name+"/")
}

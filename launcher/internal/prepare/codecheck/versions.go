package codecheck

import (
	"cmp"
	"path/filepath"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// slowestRead, in bytes a second, sets how long a host may take to hash a file.
const slowestRead = 1 << 20

// A codeCopy is one host's copy of a script or a program.
type codeCopy struct {
	wire.CodeFile
	host    *pool.Host // nil for the launcher's own
	version string     // equal for copies with equal content
}

// startedCode is a file that ranks of this job have been started with.
type startedCode struct {
	codeCopy
	hosts map[*pool.Host]bool
}

// fileCopies is all that is known of one file of code.
type fileCopies struct {
	name      wire.CodeName
	onHosts   []*codeCopy
	lacking   []*pool.Host
	required  bool         // a host that lacks the file cannot run the job
	own       *codeCopy    // nil if the launcher has none
	started   *startedCode // nil at the first launch
	isStaged  bool
	hasPlace  bool      // see code.Module.Place
	stagedIn  string    // the PYTHONPATH that would lead to a staged copy of such a module, if there is one
	reference *codeCopy // the one that the others must equal

	// command and word are where the job first names the file. A module has neither.
	command code.Command
	word    code.Word
	places  map[*pool.Host][]wire.ImportPlace // the launcher's are under nil
}

// add records a host's copy or, unless found is set, that the host has none.
func (f *fileCopies) add(h *pool.Host, file wire.CodeFile, found bool) {
	if found {
		f.onHosts = append(f.onHosts, &codeCopy{CodeFile: file, host: h})
	} else {
		f.lacking = append(f.lacking, h)
	}
}

// compare gives a problem to each host that has none yet, and whose copy of a file is not the reference copy.
func (c *Checker) compare(files []*fileCopies, problems Problems) {
	for _, file := range files {
		c.setVersions(file)
		file.reference = file.choose()
		if file.reference == nil {
			continue
		}
		remedy := "copy it there, send it with --stage, or add --allow-different-programs"
		if file.hasPlace && filepath.IsAbs(file.name.Name) { // Python would not look among the staged files
			remedy = "Python finds it through an editable install or sys.path, so update that copy, or add --allow-different-programs"
			if file.stagedIn != "" {
				remedy = "Python finds it through an editable install or sys.path, so add -x PYTHONPATH=" + text.Word(file.stagedIn) +
					" to run the copy that gorun sends, or --allow-different-programs to run the host's own"
			}
		}
		holder := c.describeCopy(file)
		missing := usageProblem("%q not found, although %s has it; %s", file.name.Name, c.options.ThisHost, remedy)
		for _, h := range file.lacking {
			if file.own != nil && file.required { // otherwise the word may name something that a program wrote on some hosts
				problems[h] = cmp.Or(problems[h], missing)
			}
		}
		for _, other := range file.onHosts {
			if other.version != file.reference.version {
				problems[other.host] = cmp.Or(problems[other.host], usageProblem("%q differs from %s; %s", file.name.Name, holder, remedy))
			}
		}
	}
}

// collectCopies sorts the hosts' reports by file, and adds the launcher's copies. It passes over hosts with problems.
func (c *Checker) collectCopies(uses []programUse, reports []wire.Code, problems Problems) (files []*fileCopies) {
	byName := map[wire.CodeName]*fileCopies{}
	var commands []code.Command
	for i, use := range uses {
		if problems[use.host].Status != 0 {
			continue
		}
		reported := map[wire.CodeName]wire.CodeFile{}
		for _, file := range reports[i].Files {
			reported[file.CodeName] = file
		}
		for _, p := range use.programs {
			known := len(files)
			for _, word := range code.Words(p.Args) {
				name := wire.CodeName{Dir: p.Dir, Name: word.Name}
				if word.IsSettings() && len(c.used) > 0 && c.started[name] == nil {
					continue // the job has written it, perhaps on each host
				}
				if byName[name] == nil {
					byName[name] = &fileCopies{name: name, started: c.started[name], command: c.command(p), word: word}
					files = append(files, byName[name])
				}
				byName[name].required = byName[name].required || !word.Optional
				file, found := reported[name]
				byName[name].add(use.host, file, found)
			}
			if len(files) > known {
				commands = append(commands, c.command(p))
			}
		}
		notePlaces(byName, use.host, reports[i])
	}
	own := readOwnCopy(c, "a file that the command names", func() wire.Code { return code.Examine(commands) })
	notePlaces(byName, nil, own)
	for _, file := range own.Files {
		if copies := byName[file.CodeName]; copies != nil {
			copies.own = &codeCopy{CodeFile: file}
			copies.isStaged = c.hosts.Pool.StagedNames(file.Dir)[filepath.Clean(file.Name)]
		}
	}
	return files
}

func (c *Checker) setVersions(file *fileCopies) {
	// When several hosts share a file, the first in this list is asked to hash it. The copy that the job started
	// with comes last, because its host may have been lost since.
	var copies []*codeCopy
	if file.own != nil {
		copies = append(copies, file.own)
	}
	copies = append(copies, file.onHosts...)
	if file.started != nil {
		copies = append(copies, &file.started.codeCopy)
	}
	files := make([]*wire.CodeFile, len(copies))
	for i, each := range copies {
		files[i] = &each.CodeFile
	}
	for i, version := range code.Versions(files, func(i int) string { return c.readHash(copies[i]) }) {
		copies[i].version = version
	}
}

// readOwnCopy returns the zero value if the job is ended while read waits for a file server.
func readOwnCopy[T any](c *Checker, what string, read func() T) T {
	result, err := userfile.Await(c.ctx, what, func() (T, error) { return read(), nil })
	if err != nil {
		c.options.Events(event.FileStuck{Cause: err.Error()})
	}
	return result
}

// readHash returns "" if it cannot learn the hash. The copy then counts as different.
func (c *Checker) readHash(file *codeCopy) string {
	if file.host == nil {
		return readOwnCopy(c, file.Path, func() string { return code.Hash(c.ctx, file.CodeFile) })
	}
	ctx, cancel := jobclock.WithTimeout(c.ctx, c.options.Timeout+time.Duration(file.Stamp.Size/slowestRead)*time.Second)
	defer cancel()
	answer, _ := pool.Ask[wire.FileHash](ctx, file.host, wire.ReadHash{File: file.CodeFile})
	return answer.Hash
}

// choose returns the copy that the hosts must match, or nil if there is none at all.
//
// At the first launch that is the launcher's, where the user edits. Later the user may be editing for another job,
// so it is the one that the job started with or, if that has been replaced, what the job's own hosts have instead.
func (f *fileCopies) choose() *codeCopy {
	if f.started != nil {
		if slices.ContainsFunc(f.onHosts, func(c *codeCopy) bool { return c.version == f.started.version }) {
			return &f.started.codeCopy
		}
		onUsedHosts := slices.DeleteFunc(slices.Clone(f.onHosts), func(c *codeCopy) bool { return !f.started.hosts[c.host] })
		if len(onUsedHosts) > 0 {
			return mostCommon(onUsedHosts)
		}
		if f.own == nil && f.started.Hash != "" {
			return &f.started.codeCopy
		}
	}
	if f.isStaged { // the hosts have it as it was at the launch, and the user may have edited it since, as while a sweep runs
		return cmp.Or(mostCommon(f.onHosts), f.own)
	}
	return cmp.Or(f.own, mostCommon(f.onHosts))
}

func mostCommon(copies []*codeCopy) (best *codeCopy) {
	counts := map[string]int{}
	for _, c := range copies {
		counts[c.version]++
	}
	for _, c := range copies {
		if best == nil || counts[c.version] > counts[best.version] {
			best = c
		}
	}
	return best
}

// describeCopy names the reference copy of a file to the user.
func (c *Checker) describeCopy(file *fileCopies) string {
	switch {
	case file.started != nil && file.reference == &file.started.codeCopy:
		return "the copy that the job started with"
	case file.reference.host == nil:
		return "the copy on " + c.options.ThisHost
	}
	return "the copy on " + file.reference.host.String()
}

// remember notes that ranks are started with a file.
func (c *Checker) remember(file *fileCopies) {
	if file.reference == nil {
		return
	}
	started := cmp.Or(file.started, &startedCode{hosts: map[*pool.Host]bool{}})
	started.codeCopy = *file.reference
	for _, each := range file.onHosts {
		started.hosts[each.host] = true
	}
	c.started[file.name] = started
}

package codecheck

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A moduleUse is a module that a host's ranks import.
type moduleUse struct {
	name wire.CodeName
	host *pool.Host // nil for the launcher
}

// moduleQuestions gathers which hosts are to be asked for which modules.
type moduleQuestions struct {
	modules []*fileCopies
	byName  map[wire.CodeName]*fileCopies
	users   map[wire.CodeName][]*pool.Host
	hosts   []*pool.Host // those to ask
	names   map[*pool.Host][]wire.CodeName
	askedAs map[moduleUse]wire.CodeName // a host may have an editable install at another path
}

// add notes that a host imports a module. Unless nameThere is empty, the host has its own copy under that name.
func (q *moduleQuestions) add(module code.Module, h *pool.Host, nameThere string) {
	name := module.CodeName
	if q.byName[name] == nil {
		q.byName[name] = &fileCopies{name: name, hasPlace: module.Place != ""}
		q.modules = append(q.modules, q.byName[name])
	}
	q.byName[name].required = q.byName[name].required || !module.Optional
	q.users[name] = append(q.users[name], h)
	if _, asked := q.askedAs[moduleUse{name, h}]; asked || nameThere == "" {
		return
	}
	if q.names[h] == nil {
		q.hosts = append(q.hosts, h)
	}
	there := wire.CodeName{Dir: name.Dir, Name: nameThere}
	q.names[h], q.askedAs[moduleUse{name, h}] = append(q.names[h], there), there
}

// collectModules returns the hosts' copies of the files that the scripts import or run. It asks only the hosts that have
// their own copy of a script or of one of its places. If all share the launcher's, it reads no file and sends no message.
func (c *Checker) collectModules(scripts []*fileCopies, problems Problems) ([]*fileCopies, error) {
	q := moduleQuestions{
		byName: map[wire.CodeName]*fileCopies{}, users: map[wire.CodeName][]*pool.Host{},
		names: map[*pool.Host][]wire.CodeName{}, askedAs: map[moduleUse]wire.CodeName{},
	}
	for _, script := range scripts {
		c.addModulesOf(script, &q, problems)
	}
	if len(q.hosts) == 0 {
		return nil, nil
	}

	reports, err := c.askForCode(q.hosts, func(i int) wire.ToAgent { return wire.QueryModules{Names: q.names[q.hosts[i]]} })
	if err != nil {
		return nil, err
	}
	names := make([]wire.CodeName, len(q.modules))
	for i, module := range q.modules {
		names[i] = module.name
	}
	ownReport := readOwnCopy(c, "a module that the script imports", func() wire.Code { return code.ExamineModules(names, c.hosts.Setup.Dir) })
	reported := map[moduleUse]wire.CodeFile{}
	for _, file := range ownReport.Files {
		reported[moduleUse{name: file.CodeName}] = file
	}
	for i, report := range reports {
		for _, file := range report.Files {
			reported[moduleUse{file.CodeName, q.hosts[i]}] = file
		}
	}
	for _, module := range q.modules {
		module.started = c.started[module.name]
		own, hasOwn := reported[moduleUse{name: module.name}]
		if hasOwn {
			module.own = &codeCopy{CodeFile: own}
		}
		for _, h := range q.users[module.name] {
			file, found := own, hasOwn // a host that was not asked shares the launcher's
			if there, asked := q.askedAs[moduleUse{module.name, h}]; asked {
				file, found = reported[moduleUse{there, h}]
			}
			module.add(h, file, found)
		}
	}
	return q.modules, nil
}

// addModulesOf adds the questions for one script's modules.
func (c *Checker) addModulesOf(script *fileCopies, q *moduleQuestions, problems Problems) {
	separate := script.hostsWithOwnCopy(problems)
	if len(separate) == 0 && !script.hasSeparatePlace() {
		return
	}
	imported, counted := c.modulesOf(script), 0
	for _, module := range imported {
		if module.Place == "" {
			counted++
		}
	}
	if counted > code.MaxModules && len(separate) > 0 {
		for _, h := range separate {
			problems[h] = usageProblem("%q imports more than %d of the project's modules, which is too many to compare; "+
				"send them with --stage, or add --allow-different-programs", script.name.Name, code.MaxModules)
		}
		return
	}
	hosts := slices.Clone(script.lacking) // no host has a file for an installed module or an entry point
	for _, each := range script.onHosts {
		hosts = append(hosts, each.host)
	}
	for _, h := range hosts {
		hasOwnScript, hasScript := slices.Contains(separate, h), !slices.Contains(script.lacking, h)
		for _, module := range imported {
			own, isListed := placeWithKey(script.places[nil], module.Place)
			theirs, hasPlace := matchingPlace(script.places[h], own)
			switch {
			case problems[h].Status != 0:
			case isListed && hasPlace && code.SameFile(own.Stamp, theirs.Stamp):
				q.add(module, h, "")
			case isListed && hasPlace:
				q.add(module, h, strings.Replace(module.Name, own.Path, theirs.Path, 1))
				q.byName[module.CodeName].stagedIn = c.stagedImportDir(module, own)
			case isListed: // the host has the package installed in another way, if at all
			case hasOwnScript:
				q.add(module, h, module.Name)
			case hasScript && len(separate) > 0:
				q.add(module, h, "")
			}
		}
	}
}

// stagedImportDir returns the directory, relative to the ranks', from which Python could import a staged copy of a
// module that it finds in a place. It returns "" if the module is not staged.
func (c *Checker) stagedImportDir(module code.Module, place wire.ImportPlace) string {
	top, staged := cmp.Or(module.Dir, c.hosts.Setup.Dir), c.hosts.Pool.StagedNames(module.Dir)
	if name, _ := filepath.Rel(top, module.Name); !staged[name] {
		return ""
	}
	dir, _ := filepath.Rel(top, place.Path)
	if staged[dir+"/__init__.py"] || staged[dir+".py"] { // the place is one package or module
		return filepath.Dir(dir)
	}
	return dir
}

// notePlaces adds the places in the report of a host, or of the launcher if h is nil, to their scripts.
func notePlaces(scripts map[wire.CodeName]*fileCopies, h *pool.Host, report wire.Code) {
	for _, found := range report.Places {
		if script := scripts[found.CodeName]; script != nil {
			if script.places == nil {
				script.places = map[*pool.Host][]wire.ImportPlace{}
			}
			script.places[h] = found.Places
		}
	}
}

// hasSeparatePlace reports whether any host has its own copy of one of the launcher's places.
func (f *fileCopies) hasSeparatePlace() bool {
	for _, places := range f.places {
		for _, own := range f.places[nil] {
			if theirs, found := matchingPlace(places, own); found && !code.SameFile(own.Stamp, theirs.Stamp) {
				return true
			}
		}
	}
	return false
}

// matchingPlace returns a host's place with the same path as the launcher's, or else with the same key.
func matchingPlace(places []wire.ImportPlace, own wire.ImportPlace) (_ wire.ImportPlace, found bool) {
	if i := slices.IndexFunc(places, func(p wire.ImportPlace) bool { return p.Path == own.Path }); i >= 0 {
		return places[i], true
	}
	return placeWithKey(places, own.Key)
}

func placeWithKey(places []wire.ImportPlace, key string) (_ wire.ImportPlace, found bool) {
	if i := slices.IndexFunc(places, func(p wire.ImportPlace) bool { return p.Key == key }); i >= 0 {
		return places[i], true
	}
	return wire.ImportPlace{}, false
}

// hostsWithOwnCopy returns the hosts, among those with no problem, whose copy is not shown to be the launcher's very file,
// with the launcher's very directories in PYTHONPATH.
func (f *fileCopies) hostsWithOwnCopy(problems Problems) (hosts []*pool.Host) {
	if f.own == nil || f.own.Path == "" { // there is no file here to read imports from
		return nil
	}
	for _, each := range f.onHosts {
		isShared := code.SameFile(each.Stamp, f.own.Stamp) && slices.EqualFunc(each.ImportDirs, f.own.ImportDirs, code.SameFile)
		if problems[each.host].Status == 0 && !isShared {
			hosts = append(hosts, each.host)
		}
	}
	return hosts
}

// modulesOf returns the modules, other than staged ones, that the launcher's copy of a script imports.
// Once ranks have run the script, the list stays as it is, because the user may be editing for another job.
func (c *Checker) modulesOf(script *fileCopies) []code.Module {
	if known, found := c.modules[script.name]; found && script.started != nil {
		return known
	}
	staged := c.hosts.Pool.StagedNames(script.name.Dir)
	c.modules[script.name] = readOwnCopy(c, "a module that the script imports", func() []code.Module {
		return script.command.Modules(script.word, staged)
	})
	return c.modules[script.name]
}

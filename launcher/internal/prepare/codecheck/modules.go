package codecheck

import (
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A moduleUse is a module that a host's ranks import.
type moduleUse struct {
	name wire.CodeName
	host *pool.Host // nil for the launcher
}

// collectModules returns the hosts' copies of the files that the scripts import or run. It asks only the hosts that have
// their own copy of a script. If all share the launcher's, it reads no file and sends no message.
func (c *Checker) collectModules(scripts []*fileCopies, problems Problems) ([]*fileCopies, error) {
	var modules []*fileCopies
	var names []wire.CodeName
	var hosts []*pool.Host // those to ask
	users, questions, asked := map[wire.CodeName][]*pool.Host{}, map[*pool.Host][]wire.CodeName{}, map[moduleUse]bool{}
	required := map[wire.CodeName]bool{}
	for _, script := range scripts {
		separate := script.hostsWithOwnCopy(problems)
		if len(separate) == 0 {
			continue
		}
		imported := c.modulesOf(script)
		if len(imported) > code.MaxModules {
			for _, h := range separate {
				problems[h] = usageProblem("%q imports more than %d of the project's modules, which is too many to compare; "+
					"send them with --stage, or add --allow-different-programs", script.name.Name, code.MaxModules)
			}
			continue
		}
		for _, module := range imported {
			name := module.CodeName
			required[name] = required[name] || !module.Optional
			if users[name] == nil {
				names = append(names, name)
			}
			for _, each := range script.onHosts {
				users[name] = append(users[name], each.host)
			}
			for _, h := range separate {
				if questions[h] == nil {
					hosts = append(hosts, h)
				}
				if !asked[moduleUse{name, h}] {
					questions[h], asked[moduleUse{name, h}] = append(questions[h], name), true
				}
			}
		}
	}
	if len(names) == 0 {
		return nil, nil
	}

	reports, err := c.askForCode(hosts, func(i int) wire.ToAgent { return wire.QueryModules{Names: questions[hosts[i]]} })
	if err != nil {
		return nil, err
	}
	ownReport := readOwnCopy(c, "a module that the script imports", func() wire.Code { return code.ExamineModules(names, c.hosts.Setup.Dir) })
	reported := map[moduleUse]wire.CodeFile{}
	for _, file := range ownReport.Files {
		reported[moduleUse{name: file.CodeName}] = file
	}
	for i, report := range reports {
		for _, file := range report.Files {
			reported[moduleUse{file.CodeName, hosts[i]}] = file
		}
	}
	for _, name := range names {
		module := &fileCopies{name: name, started: c.started[name], required: required[name]}
		own, hasOwn := reported[moduleUse{name: name}]
		if hasOwn {
			module.own = &codeCopy{CodeFile: own}
		}
		for _, h := range users[name] {
			file, found := own, hasOwn // a host that shares the launcher's script shares its modules too
			if asked[moduleUse{name, h}] {
				file, found = reported[moduleUse{name, h}]
			}
			module.add(h, file, found)
		}
		modules = append(modules, module)
	}
	return modules, nil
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

package sweep

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/driver"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare/codecheck"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// versionLength is how many digits of a hash the journal keeps.
const versionLength = 16

// A runCode is the code that a run was started with, as the journal records it.
type runCode struct {
	Scripts map[string]string `json:"code,omitempty"`    // the version of each script or program that the command names
	Modules string            `json:"modules,omitempty"` // one version for all the files that those import or run
	// ModuleVersions has the version of each of those files. There may be thousands, so after each start of a sweep
	// only the first line with some Modules has it.
	ModuleVersions map[string]string `json:"module_versions,omitempty"`
}

// files yields the name and version of each script and module.
func (c runCode) files(yield func(name, version string) bool) {
	for _, versions := range []map[string]string{c.Scripts, c.ModuleVersions} {
		for name, version := range versions {
			if !yield(name, version) {
				return
			}
		}
	}
}

// codeOf returns the code that some agents are about to run. It leaves out the files whose hash it cannot learn.
// It takes what the agents said when they became ready, unless outdated is set. It is called on a run's goroutine.
func (s *sweep) codeOf(session *driver.Session, agents []*pool.Host, outdated bool) (found runCode, err error) {
	var reports []wire.Code
	if outdated || len(session.Job.Programs) > wire.MaxSetupPrograms {
		if reports, err = session.Placer.Programs.HostsCode(agents); err != nil {
			return found, err
		}
	} else {
		for _, agent := range agents {
			reports = append(reports, agent.Description().Code)
		}
	}
	found.Scripts, found.ModuleVersions = map[string]string{}, map[string]string{}
	for _, report := range s.hashes.Fill(session.Ctx, agents, reports) {
		addVersions(found.Scripts, report.Files)
		addVersions(found.ModuleVersions, report.Modules)
	}
	if len(found.ModuleVersions) > 0 {
		found.Modules = combinedVersion(found.ModuleVersions)
	}
	return found, nil
}

// combinedVersion returns one version for many files.
func combinedVersion(versions map[string]string) string {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		hash.Write([]byte(name + "\x00" + versions[name]))
	}
	return hex.EncodeToString(hash.Sum(nil))[:versionLength]
}

func addVersions(versions map[string]string, files []wire.CodeFile) {
	for _, file := range files {
		if file.Hash != "" {
			versions[file.Name] = file.Hash[:versionLength]
		}
	}
}

// An earlierCode is the code under which a sweep's tasks have succeeded before it started.
type earlierCode struct {
	tasks    []Task              // one for each combination of code and flags
	scripts  map[string]bool     // the names that are not those of modules
	modules  map[string]bool     // each runCode.Modules whose files are in versions
	versions map[string][]string // by a file's name
}

func (e *earlierCode) add(t Task, used runCode) {
	e.tasks = append(e.tasks, t)
	for name := range used.Scripts {
		e.scripts[name] = true
	}
	if e.modules[used.Modules] { // thousands of tasks may share thousands of modules, and differ in a file of settings
		used.ModuleVersions = nil
	}
	e.modules[used.Modules] = true
	for name, version := range used.files {
		if !slices.Contains(e.versions[name], version) {
			e.versions[name] = append(e.versions[name], version)
		}
	}
}

// changedIn names the files that the tasks have run, but never in a version that the reports describe.
func (e *earlierCode) changedIn(reports []wire.Code) (names []string) {
	wasRun := map[wire.CodeName]bool{}
	for _, report := range reports {
		for _, file := range slices.Concat(report.Files, report.Modules) {
			if then := e.versions[file.Name]; then != nil && file.Hash != "" {
				wasRun[file.CodeName] = wasRun[file.CodeName] || slices.Contains(then, file.Hash[:versionLength])
			}
		}
	}
	for name, ran := range wasRun {
		if !ran {
			names = append(names, name.Name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// hasAllScripts reports whether a report describes every script that the tasks have run.
func (e *earlierCode) hasAllScripts(report wire.Code) bool {
	missing := maps.Clone(e.scripts)
	for _, file := range report.Files {
		delete(missing, file.Name)
	}
	return len(missing) == 0
}

// checkFinished refuses a sweep with no task left if it has other code than its tasks ran, or if that code reads one of
// the changed variables. It reads the launcher's copy, which hosts must match, so a finished sweep needs no login.
// If that copy does not tell, it returns the programs that checkFinishedOnHosts must ask about.
func (s *sweep) checkFinished(changed []string) (unchecked []wire.Program, err error) {
	earlier, all := s.earlier, s.base
	all.Programs = nil
	for _, t := range earlier.tasks {
		job, err := s.jobOf(t)
		if err != nil {
			return nil, err
		}
		all.Programs = append(all.Programs, job.Programs...)
		all.AllowDifferentPrograms = all.AllowDifferentPrograms || job.AllowDifferentPrograms
	}
	ctx, setup := s.session.Ctx, all.Setup()
	var own wire.Code
	var variables []string
	err = userfile.Do(ctx, "a script or a module", func() error {
		own = codecheck.OwnCode(ctx, setup)
		variables = code.VariablesRead(slices.DeleteFunc(slices.Clone(changed), isSearchPath), setup.Programs, own)
		for i, name := range variables {
			variables[i] = "$" + name
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, prepare.FileFailure(ctx, wire.StatusUsage, "cannot read the tasks' code", err)
	case len(earlier.versions) > 0 && all.AllowDifferentPrograms && !all.Sync:
		return setup.Programs, s.refuseChanged(variables)
	case !earlier.hasAllScripts(own):
		unchecked = setup.Programs
	}
	return unchecked, s.refuseChanged(append(earlier.changedIn([]wire.Code{own}), variables...))
}

// checkFinishedOnHosts is like checkFinished, for the copies on the hosts that are up.
func (s *sweep) checkFinishedOnHosts() error {
	if s.unchecked == nil {
		return nil
	}
	var agents []*pool.Host
	for _, h := range s.cluster.hosts {
		if h.up {
			agents = append(agents, h.agent.Load())
		}
	}
	reports, err := s.session.Placer.Programs.HostsCodeOf(agents, s.unchecked)
	if err != nil {
		return err
	}
	return s.refuseChanged(s.earlier.changedIn(s.hashes.Fill(s.session.Ctx, agents, reports)))
}

func (s *sweep) refuseChanged(names []string) error {
	if s.session.Ctx.Err() != nil { // some hashes may be missing
		return event.Interruption(s.session.Ctx)
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("--dir %s: no task is left to run, but %s since the tasks succeeded there; use another --dir to run them again, "+
		"or --allow-other-settings to count them as done", text.Word(s.options.Dir), event.HaveChanged(names))
}

package codecheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A Snapshot is the code that hosts had when a job began to wait for GPUs.
type Snapshot struct {
	// Script names the job's first script, program or module. It is empty if the job has none that is compared.
	Script string

	checker  *Checker
	hashes   Hashes
	versions map[*pool.Host]map[wire.CodeName]string
}

// TakeSnapshot notes the code that hosts have at present.
func (c *Checker) TakeSnapshot(hosts []*pool.Host) (*Snapshot, error) {
	s := &Snapshot{checker: c, versions: map[*pool.Host]map[wire.CodeName]string{}}
	reports, err := s.read(hosts)
	if err != nil {
		return nil, err
	}
	for i, report := range reports {
		s.versions[hosts[i]] = versionsIn(report)
		for _, file := range slices.Concat(report.Files, report.Modules) {
			if file.Path != "" {
				s.Script = cmp.Or(s.Script, file.Name)
			}
		}
	}
	return s, nil
}

// Verify fails if a file of the snapshot has changed on one of the hosts. Files that have come or gone do not count,
// since those may be what another job writes, and a script or module that is missing makes the job fail.
func (s *Snapshot) Verify(hosts []*pool.Host) error {
	if s.Script == "" {
		return nil
	}
	reports, err := s.read(hosts)
	if err != nil {
		return err
	}
	changed := map[string]bool{}
	for i, report := range reports {
		for name, version := range versionsIn(report) {
			if then := s.versionsFor(hosts[i], name); len(then) > 0 && !slices.Contains(then, version) {
				changed[name.Name] = true
			}
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return event.Failf(wire.StatusUsage, "%s while the job waited for GPUs; start the job again, from a copy of the directory "+
		"if you will go on editing, or add --allow-different-programs to run whatever is there by then",
		event.HaveChanged(slices.Sorted(maps.Keys(changed))))
}

// versionsFor returns the version of a file that a host had. For a host that has joined since, it returns the others' versions.
func (s *Snapshot) versionsFor(h *pool.Host, name wire.CodeName) (versions []string) {
	noted := []map[wire.CodeName]string{s.versions[h]}
	if noted[0] == nil {
		noted = slices.Collect(maps.Values(s.versions))
	}
	for _, files := range noted {
		if version, found := files[name]; found {
			versions = append(versions, version)
		}
	}
	return versions
}

func (s *Snapshot) read(hosts []*pool.Host) ([]wire.Code, error) {
	ctx := s.checker.ctx
	reports, err := s.checker.HostsCode(hosts)
	if err != nil {
		return nil, err
	}
	reports = s.hashes.Fill(ctx, hosts, reports)
	if ctx.Err() != nil {
		return nil, event.Interruption(ctx)
	}
	return reports, nil
}

// versionsIn returns the version of each file that is compared. The stamp serves for a file that could not be hashed.
func versionsIn(report wire.Code) map[wire.CodeName]string {
	versions := map[wire.CodeName]string{}
	for _, file := range slices.Concat(report.Files, report.Modules) {
		if file.Path != "" {
			versions[file.CodeName] = cmp.Or(file.Hash, fmt.Sprint(file.Stamp))
		}
	}
	return versions
}

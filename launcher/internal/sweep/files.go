package sweep

import (
	"errors"
	"slices"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// The agents that watch the hosts stage the files that all tasks have in common, and hold them until the sweep ends. A task
// with those files thus finds them in place. Its results stay on its hosts until the end, when one fetch brings back those
// of all tasks. If that fails or is never reached, the same command fetches them later.

// listCommonFiles lists what the watching agents stage.
func (s *sweep) listCommonFiles() (err error) {
	s.common = s.base
	if len(s.options.Distinct) > 0 {
		if first := s.options.Task(s.options.Distinct[0]); len(first.Flags) == 0 { // the others most likely have its program too
			if s.common, err = s.jobOf(first); err != nil {
				return nil // resolve reports it
			}
		}
	}
	s.group.Files.Outputs = []string{s.options.Dir}
	s.files, err = s.group.Files.Source(s.session.Ctx, s.common)
	return err
}

// hasCommonFiles reports whether a task's ranks write where the watching agents look.
func (s *sweep) hasCommonFiles(job prepare.Job) bool {
	c := s.common
	return job.Sync == c.Sync && slices.Equal(job.Stage, c.Stage) && slices.Equal(job.Fetch, c.Fetch) && job.RanksDir() == c.RanksDir()
}

// showStaging shows how far the common files have come, while no host has them all.
func (s *sweep) showStaging() {
	if s.files == nil {
		return
	}
	r := event.Readiness{Hosts: len(s.cluster.hosts)}
	r.Staged, r.ToStage = s.files.Progress()
	s.emit(event.StartProgress{Readiness: r})
}

// collectFiles fetches from every host that has run a task, in this sweep or an earlier one, and says what is left there.
func (s *sweep) collectFiles() error {
	fetches := len(s.common.Fetch) > 0
	isLate := func(h *host) bool { return s.usedHosts[h.String()] && !h.up && h.problem == nil }
	for fetches && slices.ContainsFunc(s.cluster.hosts, isLate) && s.session.Ctx.Err() == nil {
		select {
		case call := <-s.calls:
			call()
		case <-s.session.Ctx.Done():
		}
	}
	var all, used []*pool.Host
	var down []string
	for _, h := range s.cluster.hosts {
		if h.up {
			all = append(all, h.agent.Load())
		}
		switch {
		case !s.usedHosts[h.String()]:
		case h.up:
			used = append(used, h.agent.Load())
		default:
			down = append(down, h.String())
		}
	}
	err := s.session.Fetch(s.common, used, down == nil && s.report.counts.Done == s.report.counts.Total)
	if fetches && down != nil {
		err = errors.Join(err, errors.New("cannot fetch from hosts that are down: "+text.List(down)))
	}
	prepare.ReportFilesLeft(s.watching, all, used, prepare.FetchedUnless(err, s.common), s.emit)
	if err != nil {
		return event.Failf(wire.StatusFailed, "%w; the same command fetches what is missing", err)
	}
	return nil
}

// isStaging reports whether a host may still be getting the common files.
func (s *sweep) isStaging(h *host) bool { return s.files != nil && !h.up && h.problem == nil }

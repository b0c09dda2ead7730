package driver

import (
	"context"
	"slices"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/fetch"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// collectFiles deals with what the ranks of a job that has ended have written.
func (s *Session) collectFiles(result event.Result) error {
	if s.member != nil && s.member.OwnerCollectsFiles {
		prepare.ReportFilesLeft(s.Ctx, s.Hosts.Pool.Hosts(), nil, nil, s.member.Events) // only this job knows what it has moved aside
		return nil
	}
	var used []*pool.Host
	for _, h := range s.Hosts.Pool.Hosts() {
		// A job that has gone on without a lost host does without its files too. ReportFilesLeft names it.
		n := len(result.Attempts)
		if n > 0 && s.Placer.Programs.Admitted(h) && (h.Usable() || slices.Contains(result.Attempts[n-1].Hosts, h.Name)) {
			used = append(used, h)
		}
	}
	if len(s.Job.Fetch) > 0 && s.member == nil {
		s.Hosts.Pool.Broadcast(wire.ReleaseClaim{}) // the next job need not wait for the fetch
	}
	err := s.Fetch(s.Job, used, result.Failure == nil)
	s.Placer.ReportFilesLeft(prepare.FetchedUnless(err, s.Job))
	return err
}

// Fetch brings a job's Fetch paths back from hosts, even if the session has been told to end. A further signal interrupts it.
func (s *Session) Fetch(job prepare.Job, hosts []*pool.Host, succeeded bool) error {
	if len(job.Fetch) == 0 || len(hosts) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(s.Ctx)
	if s.Ctx.Err() != nil {
		cancel()
		ctx, cancel = context.WithCancel(context.WithoutCancel(s.Ctx))
	}
	defer cancel()
	go func() {
		select {
		case <-s.skipGrace:
			cancel()
		case <-ctx.Done():
		}
	}()
	request := fetch.Request{
		Paths: job.Fetch, Hosts: hosts, LocalDir: job.FetchDir(s.Hosts.Setup.Dir), RanksDir: job.RanksDir(),
		Began: s.Hosts.Created, MustExist: succeeded, Events: s.emit,
	}
	if s.member != nil {
		request.Began = s.member.groupBegan
	}
	if err := userfile.Do(ctx, job.Fetch[0], func() error { return fetch.Run(ctx, request) }); err != nil {
		return event.Failf(wire.StatusFailed, "%w", err)
	}
	return nil
}

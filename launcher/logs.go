package launcher

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/internal/blocking"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// verdict is what --output-dir records of a job or an attempt.
func verdict(f *event.Failure) string {
	outcome := outcomeOf(f)
	text := fmt.Sprintf("status %d, %s\n", outcome.Status, outcome.Cause)
	if f != nil {
		text += outcome.Message + "\n"
	}
	return text
}

// fileFailure describes an error from package userfile. If gorun stopped waiting for the file, the status says why it did.
func (s *session) fileFailure(status int, what string, err error) error {
	if err == nil {
		return nil
	}
	if _, stuck := errors.AsType[*userfile.StuckError](err); stuck {
		status = s.interruption().Status
	}
	return failf(status, "%s: %w", what, err)
}

// openLogs takes over the directory of --output-dir, so that no earlier job's verdict stands there, even if this one never starts.
func (s *session) openLogs() error {
	dir := s.job.OutputDir
	if dir == "" {
		return nil
	}
	err := userfile.Do(s.ctx, dir, func() error { return s.out.OpenLogs(dir) })
	return s.fileFailure(wire.StatusUsage, "cannot create the ranks' output files", err)
}

func (s *session) createRankLogs(ranks int) error {
	if s.job.OutputDir == "" {
		return nil
	}
	return s.fileFailure(wire.StatusUsage, "cannot create the ranks' output files", s.out.CreateRankLogs(s.ctx, ranks))
}

// closeLogs returns the job's failure, given that all of its output has been written or abandoned: output that was lost
// fails a job that otherwise succeeded. That is also the verdict in --output-dir.
func (s *session) closeLogs(failure *event.Failure) *event.Failure {
	dir := s.job.OutputDir
	loss, err := userfile.Await(s.ctx, dir, func() (output.Loss, error) { return s.out.Loss(), nil })
	if err != nil {
		return alsoFailed(failure, s.fileFailure(wire.StatusFailed, "cannot write the logs", err))
	}
	failure = alsoFailed(failure, lostOutput(loss))
	text, note := verdict(failure), ""
	if !loss.Serious && loss.Description != "" {
		note = loss.Description + "\n"
	}
	err = userfile.Do(s.ctx, dir, func() error { return s.out.CloseLogs(text + note) })
	if err != nil {
		return alsoFailed(failure, s.fileFailure(wire.StatusFailed, "cannot write the verdict", err))
	}
	if note != "" {
		_ = userfile.Do(s.ctx, "standard error", func() error {
			_, err := blocking.Write(s.job.Stderr, []byte("gorun: "+note))
			return err
		})
	}
	return failure
}

func lostOutput(loss output.Loss) error {
	if !loss.Serious {
		return nil
	}
	return failf(wire.StatusFailed, "cannot write the job's output: %s", loss.Description)
}

// alsoFailed adds an error in writing a job's results, if there is one, to its failure. An earlier failure keeps its status and cause.
func alsoFailed(first *event.Failure, err error) *event.Failure {
	switch {
	case err == nil:
		return first
	case first == nil:
		return new(failureOf(err, event.OutputLost))
	}
	both := fmt.Errorf("%w\n  %s", first, err.Error())
	return &event.Failure{Cause: first.Cause, Status: first.Status, Rank: first.Rank, Host: first.Host, Err: both}
}

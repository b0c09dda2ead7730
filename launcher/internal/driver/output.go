package driver

import (
	"fmt"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/prepare"
	"github.com/gorun-hpc/gorun/launcher/internal/supervisor"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// verdict is what --output-dir records of a job or an attempt.
func verdict(f *event.Failure) string {
	if f == nil {
		return fmt.Sprintf("status 0, %s\n", event.Success)
	}
	return fmt.Sprintf("status %d, %s\n%s\n", f.Status, f.Cause, f.InFull())
}

// openLogs takes over the directory of --output-dir, so that no earlier job's verdict stands there, even if this one never starts.
func (s *Session) openLogs() error {
	dir := s.Job.OutputDir
	if dir == "" {
		return nil
	}
	err := userfile.Do(s.Ctx, dir, func() error { return s.Out.OpenLogs(dir) })
	return prepare.FileFailure(s.Ctx, wire.StatusUsage, "cannot create the ranks' output files", err)
}

// finishOutput waits for the output to be written. It fails if the reader has left, or if the job is ended meanwhile
// and the reader is too slow.
func (s *Session) finishOutput(failed bool) error {
	written := s.Out.Close(failed)
	select {
	case <-written:
	case <-s.Ctx.Done():
		select {
		case <-written:
		case <-time.After(supervisor.OutputTimeout):
			return event.Interruption(s.Ctx)
		}
	}
	select {
	case err := <-s.Out.ReaderLeft():
		return readerLeft(err)
	default:
		return nil
	}
}

func readerLeft(err error) error {
	return event.Failf(wire.StatusSignaled+int(syscall.SIGPIPE), "cannot write the job's output: %w", err)
}

// closeLogs is called once all output has been written or abandoned. It returns the job's final failure, and writes that
// to --output-dir as the verdict. Output that was lost fails a job that otherwise succeeded.
func (s *Session) closeLogs(failure *event.Failure) *event.Failure {
	dir := s.Job.OutputDir
	loss, err := userfile.Await(s.Ctx, dir, func() (output.Loss, error) { return s.Out.Loss(), nil })
	if err != nil {
		return alsoFailed(failure, prepare.FileFailure(s.Ctx, wire.StatusFailed, "cannot write the logs", err))
	}
	minorLoss := ""
	if loss.Serious {
		failure = alsoFailed(failure, event.Failf(wire.StatusFailed, "cannot write the job's output: %s", loss.Description))
	} else if loss.Description != "" {
		minorLoss = loss.Description + "\n"
	}
	text := verdict(failure) + minorLoss
	if err := userfile.Do(s.Ctx, dir, func() error { return s.Out.CloseLogs(text) }); err != nil {
		return alsoFailed(failure, prepare.FileFailure(s.Ctx, wire.StatusFailed, "cannot write the verdict", err))
	}
	if minorLoss != "" { // the Mux is closed by now
		_ = userfile.Do(s.Ctx, "standard error", func() error {
			event.Write(s.Job.Stderr, event.OutputIncomplete{Loss: loss.Description})
			return nil
		})
	}
	return failure
}

// alsoFailed adds an error in writing a job's results, if there is one, to its failure. An earlier failure keeps its status and cause.
func alsoFailed(first *event.Failure, err error) *event.Failure {
	switch {
	case err == nil:
		return first
	case first == nil:
		return new(event.Classify(err, event.OutputLost))
	}
	both := fmt.Errorf("%w\n  %s", first, err.Error())
	return &event.Failure{Cause: first.Cause, Status: first.Status, Rank: first.Rank, Host: first.Host, Err: both, Verdict: event.Verdict{Fault: first.Fault}}
}

package jobs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/keyboard"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

const (
	// A record is read again after a pause that doubles between these. Polling also sees what another host writes.
	firstPause, longestPause = 2 * time.Millisecond, 100 * time.Millisecond
	// echoPause replaces those while the user types to a rank.
	echoPause = 10 * time.Millisecond
)

// A Job is one recorded job, which a command acts on.
type Job struct {
	store    record.Store
	record   *record.Job // as it was read last
	terminal Terminal
	turn     atomic.Pointer[keyboard.Turn] // the latest, while this process is attached
}

// Find returns the job with an id, the latest with a name, or for "last" the latest of all.
func Find(t Terminal, job string) (*Job, error) {
	store, err := record.Locate()
	if err != nil {
		return nil, fmt.Errorf("cannot find the records of jobs: %w", err)
	}
	found, err := store.Find(job, t.notify)
	if err == nil && found == nil {
		err = fmt.Errorf("you have no job %s; `gorun jobs --all` lists yours", text.Word(job))
	}
	return &Job{store: store, record: found, terminal: t}, err
}

// Launcher returns the process id of the job's gorun. It fails unless that is alive, and on this machine.
func (j *Job) Launcher() (pid int, err error) {
	switch r := j.record; {
	case r.State == record.Ended:
		return 0, event.Failf(wire.StatusFailed, "job %s has ended with status %d", r.ID, r.Status)
	case r.State == record.Lost:
		return 0, event.Failf(wire.StatusFailed, "%w", j.result())
	case !r.IsHere():
		return 0, event.Failf(wire.StatusFailed, "the gorun of job %s runs on %s, outside this machine or container; give this command there",
			r.ID, text.Word(r.Host))
	}
	return j.record.PID, nil
}

// result returns the error with which a job that is over has ended, or nil.
func (j *Job) result() error {
	switch r := j.record; {
	case r.State == record.Lost:
		return event.Failf(wire.StatusHost, "job %s is lost: its gorun on %s died, which ends the ranks", r.ID, text.Word(r.Host))
	case r.Status != 0:
		return event.Failf(r.Status, "job %s ended with status %d: %s", r.ID, r.Status, text.Printable(r.Message))
	}
	return nil
}

// watch calls step from time to time, and a last time once the job is over.
func (j *Job) watch(ctx context.Context, step func() error) error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		if err := step(); err != nil || !j.record.IsLive() {
			return err
		}
		if turn := j.turn.Load(); turn != nil && turn.Taken {
			pause = echoPause
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		latest, err := j.store.Read(j.record.ID)
		if err != nil {
			return event.Failf(wire.StatusHost, "cannot read the record %s: %w", j.record.Dir, err)
		}
		j.record = latest
	}
}

// Wait returns once the job is over, with an error that has the job's status if it failed.
func (j *Job) Wait(ctx context.Context) error {
	if err := j.watch(ctx, func() error { return nil }); err != nil {
		return err
	}
	return j.result()
}

// Stop ends the job as SIGTERM does, and returns once it is over. It does nothing to a job that is over already.
func (j *Job) Stop(ctx context.Context) error {
	if !j.record.IsLive() { // a name or "last" may have meant a later job than the user had in mind
		j.terminal.notify(event.AlreadyOver{Job: j.record.ID})
		return nil
	}
	pid, err := j.Launcher()
	if err != nil {
		return err
	}
	resume := sync.OnceFunc(func() { _ = syscall.Kill(pid, syscall.SIGCONT) }) // it may be suspended
	// The signal is repeated, because a launcher that is only starting does not notice it.
	return j.watch(ctx, func() error {
		if !j.record.IsLive() {
			return nil
		}
		if err := syscall.Kill(pid, record.StopSignal); err != nil && !errors.Is(err, syscall.ESRCH) {
			return event.Failf(wire.StatusFailed, "cannot stop job %s: %w", j.record.ID, err)
		}
		resume()
		return nil
	})
}

// Logs shows a detached job's output. With follow, it goes on until the job is over.
// If ranks is not nil, it shows only their output, without gorun's own lines.
func (j *Job) Logs(ctx context.Context, follow bool, ranks []int) error {
	transcript, err := j.openTranscript()
	if err != nil {
		return err
	}
	defer transcript.Close()
	return j.replay(transcript, ranks, func(_ *output.Mux, catchUp func() error) error {
		if follow {
			return j.watch(ctx, catchUp)
		}
		return catchUp()
	})
}

func (j *Job) openTranscript() (*os.File, error) {
	if !j.record.Detached {
		return nil, event.Failf(wire.StatusFailed, "job %s was started without --detach, so its output went to its own terminal, "+
			"and gorun has no copy", j.record.ID)
	}
	file, err := os.Open(filepath.Join(j.record.Dir, record.OutputFile))
	if err != nil {
		return nil, event.Failf(wire.StatusFailed, "cannot read the output of job %s: %w", j.record.ID, err)
	}
	return file, nil
}

// replay calls drive with the Mux, and a function that shows what is new in a transcript, as the job's own flags would have shown it.
func (j *Job) replay(transcript io.Reader, ranks []int, drive func(_ *output.Mux, catchUp func() error) error) error {
	display := j.record.Display
	shown := option.Output{TagOutput: display.Tag, TimestampOutput: display.Timestamp, FoldOutput: display.Fold, OutputRanks: display.Ranks}
	if ranks != nil {
		shown.OutputRanks = ranks
	}
	mux := output.New(output.Options{Output: shown, Stdout: j.terminal.Out, Stderr: j.terminal.Err})
	replay := output.NewReplay(transcript, mux)
	replay.Own = ranks == nil
	err := drive(mux, replay.CatchUp)
	<-mux.Close(output.IsTerminal(j.terminal.Err)) // a message or the shell's prompt may follow
	if loss := mux.Loss(); err == nil && loss.Serious {
		return event.Failf(wire.StatusFailed, "cannot write the job's output: %s", loss.Description)
	}
	return err
}

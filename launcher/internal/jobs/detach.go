package jobs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/record"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// idVariable tells a gorun that Detach has started which record is its own.
const idVariable = "GORUN_DETACHED_JOB"

// startPause is the time between two readings of the record of a job that is starting.
const startPause = 10 * time.Millisecond

// TakeDetachedID returns the id of this process's job if Detach has started it, and otherwise "".
// It takes the id out of the environment, so that no rank inherits it.
func TakeDetachedID() string {
	id := os.Getenv(idVariable)
	if id != "" {
		_ = os.Unsetenv(idVariable)
	}
	return id
}

// Detach runs this process's command line again, in a session of its own, and shows that gorun's notes until its job is
// running or waiting. It then writes the job's id. If that gorun ends first, Detach returns its exit status.
func Detach(t Terminal) (status int, err error) {
	store, err := record.Locate()
	var id string
	if err == nil {
		id, err = store.Reserve()
	}
	if err != nil {
		return 0, noRecord(err)
	}
	dir := store.Path(id)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	launcher, transcript, err := startLauncher(id, dir)
	if err != nil {
		_ = os.RemoveAll(dir)
		return 0, noRecord(err)
	}
	defer transcript.Close()

	mux := output.New(output.Options{Output: option.Output{OutputRanks: []int{}}, Stdout: t.Err, Stderr: t.Err})
	job, status := awaitStart(store, id, launcher, signals, output.NewReplay(transcript, mux))
	<-mux.Close(false)
	switch {
	case job == nil && status != 0: // the command line was refused
		_ = os.RemoveAll(dir)
		fallthrough
	case status != 0:
		return status, nil
	case job == nil: // it was a dry run
		return 0, os.RemoveAll(dir)
	}
	for _, hazard := range logoutHazards(dir) {
		t.notify(hazard)
	}
	_, err = fmt.Fprintln(t.Out, id)
	return 0, err
}

func noRecord(cause error) error {
	return event.Failf(wire.StatusUsage, "--detach needs a record for the job's output: %w; set XDG_STATE_HOME to a directory with room", cause)
}

// startLauncher starts the gorun that runs the job, and returns it with a reader of its output.
func startLauncher(id, dir string) (*exec.Cmd, *os.File, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	path := filepath.Join(dir, record.OutputFile)
	// On a full disk, files can often be made but not written. The launcher would then have no way to say so.
	if err := os.WriteFile(path, []byte("\n"), 0o600); err != nil {
		return nil, nil, err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_TRUNC, 0)
	if err != nil {
		return nil, nil, err
	}
	defer out.Close()
	launcher := &exec.Cmd{
		Path: self, Args: os.Args, Env: append(os.Environ(), idVariable+"="+id),
		Stdin: launcherInput(), Stdout: out, Stderr: out, SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	transcript, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	return launcher, transcript, launcher.Start()
}

// launcherInput returns the input of the gorun that runs the job. To that gorun, the null device stands for what is typed to
// gorun attach. It therefore replaces a terminal, and an empty pipe replaces the user's own null device.
func launcherInput() io.Reader {
	if output.IsTerminal(os.Stdin) {
		return nil
	}
	if output.IsNullDevice(os.Stdin) {
		return strings.NewReader("")
	}
	return os.Stdin
}

// awaitStart waits until the job is under way, or its launcher has exited. It returns the job's record if there is one,
// and the launcher's status if the job did not get under way. A signal ends the job, as it would an attached one.
func awaitStart(store record.Store, id string, launcher *exec.Cmd, signals <-chan os.Signal, notes *output.Replay) (*record.Job, int) {
	exited := make(chan struct{})
	go func() {
		_ = launcher.Wait()
		close(exited)
	}()
	for hasExited, interrupted := false, false; ; {
		select {
		case <-exited:
			hasExited = true
		case received := <-signals:
			interrupted = true
			_ = launcher.Process.Signal(received)
		case <-time.After(startPause):
		}
		job, err := store.Read(id)
		if errors.Is(err, record.ErrNotBegun) {
			job = nil
		}
		_ = notes.CatchUp()
		if err == nil && !interrupted && (job.HasRun || job.State == record.Waiting) {
			return job, 0
		}
		if hasExited {
			return job, wire.ShellStatus(launcher.ProcessState.Sys().(syscall.WaitStatus))
		}
	}
}

package options

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/textfile"
	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher"
)

// The exit statuses that Files can cause. docs/reference/command.md lists all.
const (
	statusTimeout  = 124
	statusSignaled = 128 // plus the signal's number
)

// signalCatchDelay is how long a file must take before signals are caught, so that most launches avoid that work.
// Until then, a signal ends gorun in the default way.
const signalCatchDelay = 10 * time.Millisecond

// Files keeps a dead file server from blocking gorun before and after a job, when the launcher is not
// watching for --timeout and signals.
type Files struct {
	ctx     context.Context
	Cancel  context.CancelCauseFunc // ends the Context
	started time.Time
	timeout *time.Duration // the value of --timeout, which a later layer may still set
	// loaded holds what has been read, by type and path. The tasks of a sweep share it, so that each file is read once.
	loaded map[string]any
}

func newFiles(timeout *time.Duration) *Files {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Files{ctx: ctx, Cancel: cancel, started: time.Now(), timeout: timeout, loaded: map[string]any{}}
}

// Context returns a context that ends if a signal comes while gorun waits for a file.
func (f *Files) Context() context.Context { return f.ctx }

// Do calls work with a context that ends at --timeout, or on a signal.
func (f *Files) Do(work func(context.Context) error) error {
	ctx := f.ctx
	if timeout := *f.timeout; timeout > 0 {
		cause := launcher.NewError(statusTimeout, fmt.Errorf("the job reached its --timeout of %v", timeout))
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, f.started.Add(timeout), cause)
		defer cancel()
	}
	finished := make(chan struct{})
	defer close(finished)
	defer time.AfterFunc(signalCatchDelay, func() { f.cancelOnSignal(finished) }).Stop()
	return work(ctx)
}

func (f *Files) cancelOnSignal(until <-chan struct{}) {
	signals := make(chan os.Signal, 1)
	for _, number := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM} {
		if !signal.Ignored(number) {
			signal.Notify(signals, number)
		}
	}
	go func() {
		<-until
		signal.Stop(signals)
		close(signals)
	}()
	number, received := (<-signals).(syscall.Signal)
	if received {
		f.Cancel(launcher.NewError(statusSignaled+int(number), errors.New("ended by "+unix.SignalName(number))))
	}
}

// load reads a file that the user named. It does not wait for a dead file server beyond --timeout or a signal.
func load[T any](files *Files, path string, read func(path string) (T, error)) (content T, err error) {
	key := reflect.TypeFor[T]().String() + " " + path
	if known, ok := files.loaded[key]; ok {
		return known.(T), nil
	}
	err = files.Do(func(ctx context.Context) error {
		content, err = userfile.Await(ctx, path, func() (T, error) { return read(path) })
		return err
	})
	if err == nil {
		files.loaded[key] = content
	}
	return content, err
}

func readText(path string) (string, error) { return textfile.Load(path, textfile.Read) }

// readOptionalText treats a missing file as empty. It does the same for a file in a directory that it cannot enter,
// because after su, HOME may be somebody else's.
func readOptionalText(path string) (string, error) {
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, fs.ErrPermission) {
		return "", nil
	}
	return readText(path)
}

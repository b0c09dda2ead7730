package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher"
)

// signalCatchDelay is how long the use of a file lasts before signals are caught, which spares most launches that work.
// Until then a signal ends gorun by itself.
const signalCatchDelay = 10 * time.Millisecond

// interruptibly does work on files outside of a job, where the launcher is not watching for --timeout and signals.
// Either one ends the context that work gets.
func (inv *invocation) interruptibly(work func(context.Context) error) error {
	ctx := inv.ctx
	if timeout := inv.job.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, inv.began.Add(timeout), launcher.NewError(statusTimeout, fmt.Errorf("the job reached its --timeout of %v", timeout)))
		defer cancel()
	}
	finished := make(chan struct{})
	defer close(finished)
	defer time.AfterFunc(signalCatchDelay, func() { inv.cancelOnSignal(finished) }).Stop()
	return work(ctx)
}

func (inv *invocation) cancelOnSignal(until <-chan struct{}) {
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
	if number, received := (<-signals).(syscall.Signal); received {
		inv.cancel(launcher.NewError(statusSignaled+int(number), errors.New("ended by "+unix.SignalName(number))))
	}
}

// load reads a file that the user named. It does not wait for a dead file server beyond --timeout or a signal.
func load[T any](inv *invocation, path string, read func(path string) (T, error)) (content T, err error) {
	err = inv.interruptibly(func(ctx context.Context) error {
		content, err = userfile.Await(ctx, path, func() (T, error) { return read(path) })
		return err
	})
	return content, err
}

package collective

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/gorun-hpc/gorun/collective/internal/liveness"
)

// Main is the body of a rank's main function: it calls [Init], run and [Comm.Close], and exits.
//
// SIGTERM, by which gorun and schedulers end a job, ends ctx. c stays usable, so that the ranks can agree to stop
// and save their work. They get the signal at different moments: to stop together, reduce whether ctx has ended.
//
// The exit status is 0 if run returns nil, and 143 if it returns the error of the ended ctx. Any other error gives
// status 1 and ends the job. It is printed, unless it only says that the job has ended elsewhere.
// A panic is left to Go, with c open, so that no other rank fails before it has been printed.
func Main(run func(ctx context.Context, c *Comm) error) {
	// A goroutine of our own that waited for the signal would keep every deadlock from being reported.
	// Package liveness knows NotifyContext's goroutine, and counts only those who wait for its context.
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM) // never stopped: a second SIGTERM must not cut a save short
	liveness.WatchContext(ctx)
	c, err := Init(context.Background())
	if err != nil {
		exit(err)
	}
	err = run(ctx, c)
	switch {
	case err == nil:
		exit(c.Close())
	case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))):
		if err := c.Close(); err != nil { // without Close, the ranks that are still saving would fail
			exit(err)
		}
		os.Exit(128 + int(syscall.SIGTERM))
	default:
		exit(err) // without Close, or ranks that wait for this one could fail first and get the blame
	}
}

func exit(err error) {
	if err == nil {
		os.Exit(0)
	}
	if !errors.Is(err, ErrJobEnded) {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(1)
}

// Abort ends the whole job with status 1, and gorun reports this rank and the reason. Any goroutine may call it, on any
// of the rank's communicators. It returns the permanent error, which wraps reason unless the rank had failed already.
func (c *Comm) Abort(reason error) error {
	if reason == nil {
		reason = errors.New("it called Abort")
	}
	return c.core().ExplainAs("Abort", c.core().Abort(reason))
}

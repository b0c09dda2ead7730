// Package userfile guards gorun's use of the files that a user names or passes on as its output. Such a file may be on
// a server that has stopped answering, may have been made non-blocking, or may hold
// something that the user did not mean to have replaced.
package userfile

import (
	"context"
	"fmt"
	"io"
	"time"
)

// slowLimit is how long an operation may last once its context has ended. A job that was stopped must still
// be able to write its logs and its report to a busy disk.
const slowLimit = 3 * time.Second

// noticeTime is what an operation that has lasted longer still gets, in which to notice the context's end itself.
const noticeTime = 500 * time.Millisecond

// A StuckError says that an operation on a file was abandoned.
type StuckError struct {
	Path string
	// Cause is why gorun could wait no longer: the cause of the context's end.
	Cause error
}

func (e *StuckError) Error() string {
	return fmt.Sprintf("%s does not respond, and its file server may be down (%v)", e.Path, e.Cause)
}

func (e *StuckError) Unwrap() error { return e.Cause }

// Await returns the result of an operation on the file or directory at path. If ctx has ended and the operation has
// lasted for some seconds, Await returns a [*StuckError] instead. A system call cannot be cancelled, so the operation is
// then left running, and must not write to anything that the caller goes on to use.
func Await[T any](ctx context.Context, path string, operation func() (T, error)) (T, error) {
	var result, none T
	var err error
	done, started := make(chan struct{}), time.Now()
	go func() {
		defer close(done)
		result, err = operation()
	}()
	select {
	case <-done:
		return result, err
	case <-ctx.Done():
	}
	select {
	case <-done:
		return result, err
	case <-time.After(max(slowLimit-time.Since(started), noticeTime)):
		return none, &StuckError{Path: path, Cause: context.Cause(ctx)}
	}
}

// Do is [Await] for an operation that returns only an error.
func Do(ctx context.Context, path string, operation func() error) error {
	_, err := Await(ctx, path, func() (struct{}, error) { return struct{}{}, operation() })
	return err
}

// An awaitedWriter passes each write through Await, so that a long file is abandoned only if it makes no progress.
type awaitedWriter struct {
	ctx  context.Context
	path string
	to   io.Writer
}

func (w awaitedWriter) Write(p []byte) (int, error) {
	own := append([]byte(nil), p...) // an abandoned write must not keep the caller's buffer
	return Await(w.ctx, w.path, func() (int, error) { return WriteBlocking(w.to, own) })
}

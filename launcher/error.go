package launcher

import (
	"errors"
	"fmt"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// An Error says why a job failed or could not start.
type Error struct {
	// Status is what the gorun command exits with.
	Status int
	// Rank is the rank to blame, or -1.
	Rank int
	// Host is the host to blame, if there is one.
	Host string

	err error
}

// NewError returns an Error that blames no rank and no host.
func NewError(status int, cause error) *Error { return &Error{Status: status, Rank: -1, err: cause} }

// Error returns the report, which may take several lines.
func (e *Error) Error() string { return e.err.Error() }

// Unwrap returns the cause.
func (e *Error) Unwrap() error { return e.err }

// ExitStatus returns what the gorun command exits with for an error of this package: 0 for nil,
// an [Error]'s Status, and otherwise 2.
func ExitStatus(err error) int {
	if err == nil {
		return 0
	}
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Status
	}
	return wire.StatusUsage
}

func failf(status int, format string, args ...any) *Error {
	return NewError(status, fmt.Errorf(format, args...))
}

// failureOf describes an error that no rank caused. The status of a time-out or a signal says so itself;
// otherwise is the cause of the rest.
func failureOf(err error, otherwise event.Cause) event.Failure {
	failure := event.Failure{Cause: otherwise, Status: ExitStatus(err), Rank: -1, Err: err}
	if known, ok := errors.AsType[*Error](err); ok {
		failure.Host = known.Host
	}
	switch {
	case failure.Status == wire.StatusTimeout:
		failure.Cause = event.Timeout
	case failure.Status > wire.StatusSignaled && failure.Status != wire.StatusHost:
		failure.Cause = event.Stopped
	}
	return failure
}

// errorOf returns what Run does for a result.
func errorOf(result event.Result) error {
	switch f := result.Failure; {
	case f == nil:
		return nil
	case len(result.Attempts) == 0: // it may be a fault in the Job itself
		return f.Err
	default:
		return &Error{Status: f.Status, Rank: f.Rank, Host: f.Host, err: f}
	}
}

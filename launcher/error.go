package launcher

import (
	"errors"
	"fmt"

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
	return &Error{Status: status, Rank: -1, err: fmt.Errorf(format, args...)}
}

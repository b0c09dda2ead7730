package collective

import (
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
)

// These leave the communicator as it was. Test for them with [errors.Is].
var (
	// ErrArgument is wrapped by the error for a length, rank, tag, overlap, operator, element type or grid
	// that a call cannot take. The call has no effect.
	ErrArgument = call.ErrArgument
	// ErrClosed is wrapped by the error from a call on a closed communicator.
	ErrClosed = core.ErrClosed
	// ErrDropped is wrapped by the error from a receive whose message was too long, or had another element type,
	// and from a [Comm.Close] that has dropped messages which were never received.
	ErrDropped = core.ErrDropped
	// ErrCanceled is wrapped by the error from a request that [Request.Cancel] has withdrawn.
	ErrCanceled = core.ErrCanceled
)

// These are permanent. The rank that finds a fault gets its cause, as does the caller of collectivetest.Do.
// The ranks that hear of it from the launcher get ErrJobEnded.
var (
	// ErrMismatch is wrapped by the error from ranks that made different collective calls.
	ErrMismatch = status.ErrMismatch
	// ErrDeadlock is wrapped by the error from calls that wait for each other, or for a rank that has left.
	ErrDeadlock = status.ErrDeadlock
	// ErrJobEnded is wrapped by the error from any call once the launcher has begun to end the job, or has gone.
	ErrJobEnded = bootstrap.ErrJobEnded
)

// A LostError is wrapped by the permanent error from a call that needs a rank which is out of reach. Find a *LostError
// with [errors.As]. Rank is that rank's number in the whole job, and Host is its host. Cause says why, and wraps
// the system's error where there is one, such as syscall.ECONNRESET, or syscall.ETIMEDOUT for a silent link.
type LostError = message.LostError

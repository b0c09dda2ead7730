package message

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A LostError says that a rank is out of reach.
type LostError struct {
	Rank  int // in the job
	Host  string
	Cause error
}

func (e *LostError) Error() string {
	return fmt.Sprintf("rank %d on %s is lost: %v", e.Rank, e.Host, e.Cause)
}

func (e *LostError) Unwrap() error { return e.Cause }

// Lost returns the error for a rank of member's job that is out of reach.
func Lost(member *bootstrap.Member, rank int, cause error) *LostError {
	return &LostError{Rank: rank, Host: member.HostName(rank), Cause: cause}
}

// Cause says why ctx ended. If the program gave a cause of its own, the result still matches ctx.Err() as well.
func Cause(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if err == cause { //nolint:errorlint // only to avoid wrapping an error in itself
		return err
	}
	return status.WithKind(errors.Join(cause, err), cause.Error())
}

// Err returns the permanent error, if there is one.
func (e *Engine) Err() error {
	if err := e.router.failure.Load(); err != nil {
		return *err
	}
	if e.ctx.Err() != nil {
		return e.Fail(Cause(e.ctx))
	}
	return nil
}

// Fail makes err the permanent error unless there is one already, and returns the permanent error.
// From then on neither the engine nor a peer touches the buffers of unfinished requests.
func (e *Engine) Fail(err error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.router.fail(err)
}

// Abort is Fail, but if err is the first error it also asks the launcher to end the job.
func (e *Engine) Abort(err error) error {
	permanent := e.Fail(err)
	if errors.Is(permanent, err) {
		e.router.member.Link.Abort(err)
	}
	return permanent
}

// FailCall is Abort for an error that a call met while it waited for a rank, or for Any. Its message names the call.
func (e *Engine) FailCall(call status.Call, awaited int, err error) error {
	if permanent := e.Err(); permanent != nil {
		return permanent
	}
	member := e.router.member
	self := member.RankName(member.Rank)
	lost, ok := errors.AsType[*LostError](err)
	if !ok {
		return e.Abort(fmt.Errorf("%s cannot finish %v: %w", self, call, err))
	}
	relation := "for"
	if awaited != lost.Rank {
		relation = "and needs"
	}
	return e.Abort(status.WithKind(lost, fmt.Sprintf("%s waits in %v %s %s, but %v", self, call, relation, member.RankName(lost.Rank), lost.Cause)))
}

// FailCallAfterDelay is FailCall for a loss that was found outside a wait. It first gives the launcher BlameDelay to
// end the job by itself, as a wait would have.
func (e *Engine) FailCallAfterDelay(call status.Call, awaited int, err error) error {
	alive := e.router.member.Link.Alive()
	select {
	case <-alive.Done():
		_ = e.Fail(context.Cause(alive))
	case <-e.ctx.Done():
	case <-time.After(e.router.config.BlameDelay):
	}
	return e.FailCall(call, awaited, err)
}

// abortForLocalFault ends the job when this rank cannot keep a connection, for example for want of descriptors.
// It does so at once, because the peer would otherwise blame the network.
func (e *Engine) abortForLocalFault(rank int, cause error) {
	member := e.router.member
	text := fmt.Sprintf("%s has reached %s, but %v", member.RankName(member.Rank), member.RankName(rank), cause)
	_ = e.Abort(status.WithKind(Lost(member, rank, cause), text))
}

package message

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A LostError says that a rank cannot do what another needs of it.
type LostError struct {
	Rank  int // in the job
	Host  string
	Cause error
}

func (e *LostError) Error() string {
	return fmt.Sprintf("rank %d on %s is lost: %v", e.Rank, e.Host, e.Cause)
}

func (e *LostError) Unwrap() error { return e.Cause }

// Lost returns the error for a rank and the reason that it is out of reach.
func (e *Engine) Lost(rank int, cause error) *LostError {
	return &LostError{Rank: rank, Host: e.member.Hosts[e.member.HostOf[rank]], Cause: cause}
}

// lost returns why a rank will do nothing more, or nil.
func (e *Engine) lost(rank int) error {
	if local, ok := slices.BinarySearch(e.locals, rank); ok && e.segment.Gone(local) {
		return shm.ErrGone
	}
	if p := e.peers[rank]; p != nil {
		return p.err
	}
	return nil
}

// broken reports whether the way to p has failed, though p may still be in the job.
func (p *peer) broken() bool {
	return p.err != nil && !errors.Is(p.err, transport.ErrHungUp) && !errors.Is(p.err, shm.ErrGone)
}

// undelivered reports whether a broken connection has kept data from either end.
func (p *peer) undelivered() bool { return p.sending() || errors.Is(p.err, transport.ErrUndelivered) }

// findBroken brings e.broken up to date.
func (e *Engine) findBroken(now time.Duration) {
	e.inspected = now
	if e.network != nil {
		e.network.Check()
	}
	e.progress()
	for _, p := range e.active {
		if p.brokenAt == 0 && p.broken() {
			p.brokenAt, e.broken = now, append(e.broken, p)
		}
	}
}

// checkConnections returns an error if one is broken that a wait for a rank, or Any, may need. Data that it
// has lost is missed whatever is awaited.
func (e *Engine) checkConnections(awaited int, now time.Duration) error {
	if now-e.inspected >= e.config.CheckInterval {
		e.findBroken(now)
	}
	for _, p := range e.broken {
		if now-p.brokenAt >= e.config.BlameDelay && (awaited == Any || awaited == p.rank || p.undelivered()) {
			return e.Lost(p.rank, p.err)
		}
	}
	return nil
}

// FailCall ends the job because of what a call has met while it waited for a rank, or Any. It returns the permanent error.
func (e *Engine) FailCall(call status.Call, awaited int, err error) error {
	if permanent := e.Err(); permanent != nil {
		return permanent
	}
	lost, ok := errors.AsType[*LostError](err)
	if !ok {
		return e.Abort(fmt.Errorf("%s cannot finish %v: %w", e.name(), call, err))
	}
	relation := " for"
	if awaited != lost.Rank {
		relation = " and needs"
	}
	return e.Abort(status.WithKind(lost, fmt.Sprintf("%s waits in %v%s rank %d on %s, but %v", e.name(), call, relation, lost.Rank, lost.Host, lost.Cause)))
}

// unable ends the job at once, as the peer would blame the network for a fault of this rank's.
func (e *Engine) unable(rank int, cause error) {
	lost := e.Lost(rank, cause)
	_ = e.Abort(status.WithKind(lost, fmt.Sprintf("%s has reached rank %d on %s, but %v", e.name(), rank, lost.Host, cause)))
}

func (e *Engine) name() string {
	return fmt.Sprintf("rank %d on %s", e.member.Rank, e.member.Hosts[e.member.HostOf[e.member.Rank]])
}

// Abort fails the engine and ends the job, unless it has failed already. It returns the permanent error.
func (e *Engine) Abort(err error) error {
	permanent := e.Fail(err)
	if errors.Is(permanent, err) {
		e.member.Link.Abort(err)
	}
	return permanent
}

// AwaitVerdict gives the launcher the time to end the job for a peer's death that a wait would give it.
func (e *Engine) AwaitVerdict() {
	select {
	case <-e.member.Link.Alive().Done():
		_ = e.Fail(context.Cause(e.member.Link.Alive()))
	case <-e.ctx.Done():
	case <-time.After(e.config.BlameDelay):
	}
}

package message

import (
	"errors"
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
)

var errUnreceived = errors.New("a send that was started has not been received; Wait for it before Close")

// Flush waits until the peers have all that was sent to them. Nothing can be sent afterwards. If a broken connection
// has lost some of it, Flush ends the job. On a failed engine it only gives the data in the sockets a little time to arrive.
func (e *Engine) Flush() error {
	deadline := time.Now().Add(e.router.config.BlameDelay)
	for delay := 20 * time.Microsecond; ; delay = min(2*delay, 20*time.Millisecond) {
		if e.Err() != nil && (e.router.member.Link.Alive().Err() != nil || time.Now().After(deadline)) {
			return nil // the program has been told of the failure already
		}
		e.mu.Lock()
		done, err := e.router.tryFlush()
		e.mu.Unlock()
		if _, lost := errors.AsType[*LostError](err); lost {
			return e.FailCallAfterDelay(status.Call{Kind: status.Close}, Any, err)
		}
		if done {
			return err
		}
		time.Sleep(delay)
	}
}

// tryFlush does one round of Flush's work, and reports whether that was the last.
func (rt *router) tryFlush() (done bool, err error) {
	rt.findBroken()
	if !rt.failed() {
		for _, p := range rt.active {
			if p.sending() && rt.whyGone(p.rank) == nil {
				return false, nil
			}
			if p.offered.count > 0 {
				err = errUnreceived
			}
		}
	}
	if rt.network != nil {
		rt.network.Shutdown()
		if rt.failed() {
			rt.network.Discard()
		}
		if !rt.network.Settled() {
			return false, nil
		}
		rt.Progress()
	}
	for _, p := range rt.active {
		if !rt.failed() && p.broken() && p.undelivered() {
			return true, Lost(rt.member, p.rank, p.err)
		}
	}
	return true, err
}

// Settled reports whether all that this rank has sent has reached its peers, or was for ranks that have left.
func (e *Engine) Settled() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return !e.router.failed() && e.router.Settled()
}

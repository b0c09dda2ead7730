package message

import (
	"errors"
	"time"

	"github.com/gorun-hpc/gorun/internal/status"
)

// errUnreceived is the result of a Flush that could not deliver everything.
var errUnreceived = errors.New("a send that was started has not been received; Wait for it before Close")

// Flush waits until the peers have all that was sent to them. Nothing can be sent afterwards. If a broken connection
// has lost some, it ends the job. A failed engine moves no messages, but gives what its sockets hold a little while to arrive.
func (e *Engine) Flush() error {
	deadline := time.Now().Add(e.config.BlameDelay)
	for delay := 20 * time.Microsecond; ; delay = min(2*delay, 20*time.Millisecond) {
		if e.Err() != nil && (e.member.Link.Alive().Err() != nil || time.Now().After(deadline)) {
			return nil // the program has been told of the failure
		}
		done, err := e.flushed()
		if _, lost := errors.AsType[*LostError](err); lost {
			e.AwaitVerdict()
			return e.FailCall(status.Call{Kind: status.Close}, Any, err)
		}
		if done {
			return err
		}
		time.Sleep(delay)
	}
}

func (e *Engine) flushed() (done bool, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.findBroken(time.Since(epoch))
	if !e.failed() {
		for _, p := range e.active {
			if p.sending() && e.lost(p.rank) == nil {
				return false, nil
			}
			if p.offered.count > 0 {
				err = errUnreceived
			}
		}
	}
	if e.network != nil {
		e.network.Shutdown()
		if e.failed() {
			e.network.Discard()
		}
		if !e.network.Settled() {
			return false, nil
		}
		e.progress()
	}
	for _, p := range e.active {
		if !e.failed() && p.broken() && p.undelivered() {
			return true, e.Lost(p.rank, p.err)
		}
	}
	return true, err
}

// Settled reports whether all that this rank has sent is with its peers, or with ranks that have left.
func (e *Engine) Settled() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return !e.failed() && e.settled()
}

func (e *Engine) settled() bool {
	for _, p := range e.active {
		if p.broken() || p.first != nil && e.lost(p.rank) == nil {
			return false
		}
	}
	return e.network == nil || e.network.Settled()
}

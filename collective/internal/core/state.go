package core

import (
	"errors"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
)

var (
	// ErrClosed is the cause of the error from a call on a closed communicator.
	ErrClosed = errors.New("the communicator is closed")

	errNil  = call.Invalidf("the communicator is nil, or did not come from Init, Split or Dup")
	errBusy = errors.New("another goroutine is in a collective on this communicator; give each its own, from Dup")
	errUsed = errors.New("another goroutine is in a call on this communicator; end that first")
)

// A Comm's state is one word that counts the calls that are running on it, except those that rely on lockOpen.
// That keeps Close from unmapping memory that a call is using, and catches a second goroutine that starts a collective.
// These are its units.
const (
	closed        = 1
	oneCollective = 1 << 1
	oneCall       = 1 << 32 // of any other kind
)

// enterCollective starts a collective, which must end with exitCollective. Other kinds of call may run beside it.
func (c *Comm) enterCollective() error {
	if c == nil || c.job == nil {
		return errNil
	}
	var err error
	switch state := c.state.Add(oneCollective); {
	case state%oneCall == oneCollective:
		err = c.job.engine.Err()
	case state&closed != 0:
		err = ErrClosed
	default:
		err = errBusy
	}
	if err != nil {
		c.state.Add(-oneCollective)
	}
	return err
}

func (c *Comm) exitCollective() {
	c.slot.Exit()
	c.state.Add(-oneCollective)
}

// enterCall starts a call that any number of goroutines may make at once. c stays open until exitCall.
func (c *Comm) enterCall() error {
	if c == nil || c.job == nil {
		return errNil
	}
	err := ErrClosed
	state := c.state.Add(oneCall)
	if state&closed == 0 {
		err = c.job.engine.Err()
	}
	if err != nil {
		c.exitCall()
	}
	return err
}

func (c *Comm) exitCall() { c.state.Add(-oneCall) }

// checkOpen returns the error that enterCall would, but does not keep c open.
func (c *Comm) checkOpen() error {
	switch {
	case c == nil || c.job == nil:
		return errNil
	case c.isClosed():
		return ErrClosed
	}
	return c.job.engine.Err()
}

func (c *Comm) isClosed() bool { return c.state.Load()&closed != 0 }

// lockOpen takes the engine's lock, unless c is closed or has failed. That keeps c open as enterCall does, because Close
// needs the lock too. So a message that needs no waiting costs no more than the lock. Call checkOpen first.
func (c *Comm) lockOpen() (*message.Locked, error) {
	l := c.job.engine.Lock()
	err := l.Err()
	if c.isClosed() {
		err = ErrClosed
	}
	if err != nil {
		l.Unlock()
		return nil, err
	}
	return l, nil
}

// enterAndUnlock turns the lock from lockOpen into a call that must end with exitCall.
func (c *Comm) enterAndUnlock(l *message.Locked) {
	c.state.Add(oneCall)
	l.Unlock()
}

// markClosed makes every later call fail. It reports false, and does nothing, if a call is running or c is closed already.
// For the sake of lockOpen, the caller holds the engine's lock, or the engine has failed.
func (c *Comm) markClosed() bool { return c.state.CompareAndSwap(0, closed) }

package core

import (
	"errors"

	"github.com/gorun-hpc/gorun/collective/internal/call"
)

var (
	// ErrClosed is the cause of the error from a call on a closed communicator.
	ErrClosed = errors.New("the communicator is closed")

	errNil  = call.Invalidf("the communicator is nil, or did not come from Init, Split or Dup")
	errBusy = errors.New("another goroutine is in a collective on this communicator; give each its own, from Dup")
	errUsed = errors.New("another goroutine is in a call on this communicator; end that first")
)

// A Comm's state is one word that counts the calls that are running on it. That keeps Close from unmapping memory
// that a call is using, and catches a second goroutine that starts a collective. These are its units.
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

// markClosed makes every later call fail. It reports false, and does nothing, if a call is running or c is closed already.
func (c *Comm) markClosed() bool { return c.state.CompareAndSwap(0, closed) }

// Package core is the communicator behind packages collective and gpu. It works on bytes.
//
// Every call takes the same path: it enters the communicator (state.go), has its arguments checked (planner.go for
// collectives, messenger.go for messages), runs, and exits. Under --profile, tracer.go records it.
package core

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/internal/text"
)

// A Comm is a communicator. It has no exported field, because collective.Comm is defined as this type.
type Comm struct {
	job       *job
	id        uint64 // the same on all its ranks
	layout    *group.Layout
	state     atomic.Int64 // see state.go
	tracer    tracer
	messenger messenger

	requests int          // unfinished non-blocking collectives, and messages that the program has not seen finish; the engine's lock guards it
	queued   atomic.Int32 // unfinished calls in its queues

	// These belong to the goroutine that is in a collective.
	slot       *status.Slot
	runner     *algorithm.Runner
	group      *group.Group // the runner's
	seq        uint64       // the number of the latest collective
	planner    planner
	plans      [len(algorithmsOf)][2]*plan // a list for each kind of call: [1] where this rank was the root, else [0]
	spare      plan                        // for a call whose plan is not kept
	outcome    profile.Outcome             // of that call
	queues     []*Queue                    // all that are open
	background *background                 // runs the non-blocking collectives; nil until the first
}

// Rank returns this rank's number in the communicator, or -1 if there is no communicator.
func (c *Comm) Rank() int {
	if c == nil || c.job == nil {
		return -1
	}
	return c.layout.Rank
}

// Size returns the number of ranks, or 0 if there is no communicator.
func (c *Comm) Size() int {
	if c == nil || c.job == nil {
		return 0
	}
	return c.layout.Size
}

// Host returns a number from 0 that is the same for the ranks of one host.
func (c *Comm) Host(rank int) int { return c.layout.HostOf[rank] }

// Explain adds the name of the call, the rank and its host to err. It returns nil for nil.
func (c *Comm) Explain(kind status.Kind, err error) error {
	if err == nil {
		return nil
	}
	return c.ExplainAs(kind.String(), err)
}

// ExplainAs is Explain for a call that has no Kind.
func (c *Comm) ExplainAs(name string, err error) error {
	if err == nil {
		return nil
	}
	if c == nil || c.job == nil {
		return fmt.Errorf("collective: %v: %w", name, err)
	}
	member := c.job.member
	return fmt.Errorf("collective: %v on rank %d (%s): %w", name, member.Rank, member.HostName(member.Rank), err)
}

// Abort ends the job for a reason of the program's, and returns the permanent error.
func (c *Comm) Abort(reason error) error {
	if err := c.enterCall(); err != nil {
		return err
	}
	defer c.exitCall()
	return c.job.engine.Abort(fmt.Errorf("%w", reason)) // wrapped, because the engine compares errors and reason may not be comparable
}

// Close frees the communicator. Closing the one of all ranks closes all the others too, and leaves the job.
func (c *Comm) Close() (err error) {
	switch {
	case c == nil || c.job == nil:
		return nil
	case c == c.job.world:
		c.job.closeOnce.Do(func() { err = c.job.close() })
	default:
		err = c.closePart()
	}
	return c.Explain(status.Close, err)
}

// closePart closes a communicator that came from Split.
func (c *Comm) closePart() error {
	failed := c.job.engine.Err() != nil
	l := c.job.engine.Lock() // see lockOpen
	unfinished := !failed && (c.requests > 0 || c.queued.Load() > 0)
	marked := !unfinished && c.markClosed()
	l.Unlock()
	switch {
	case unfinished:
		return errors.New("a non-blocking call has not finished; Wait for it first")
	case !marked && c.isClosed():
		return nil
	case !marked:
		return errUsed
	}
	err := checkUnreceived(c.job.engine, c.group)
	c.job.release(c, c.job.engine.Settled())
	return err
}

// checkUnreceived deals with the messages that nothing has received on a group that is being closed. One from a
// collective ends the job. The program's own are dropped, or they would use up their senders' credit for good.
func checkUnreceived(engine *message.Engine, g *group.Group) error {
	if err := g.CheckUnreceived(); err != nil {
		return g.Abort(err)
	}
	dropped, oldest := engine.CloseContext(g.Context(g.Rank, group.PointToPoint))
	if dropped == 0 {
		return nil
	}
	return status.WithKind(ErrDropped, fmt.Sprintf("dropped %s that nothing had received; the first was from rank %d with tag %d",
		text.Plural(dropped, "message"), g.RankOf(oldest.From), oldest.Header.Tag))
}

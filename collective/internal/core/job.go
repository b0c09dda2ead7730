package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/status"
)

// Config holds what can be adjusted about a rank. All ranks of a job must have the same Sizes and Forced.
type Config struct {
	message.Config
	Sizes  algorithm.Sizes
	Forced algorithm.Forced
	// Sent, if not nil, is told of every message of a collective.
	Sent func(from, to, bytes int)
}

// DefaultConfig returns the settings that programs get.
func DefaultConfig() Config {
	return Config{Config: message.DefaultConfig(), Sizes: algorithm.DefaultSizes}
}

// A job is what a rank's communicators share.
type job struct {
	member    *bootstrap.Member
	config    Config
	engine    *message.Engine
	recorder  *profile.Recorder // nil without --profile
	world     *Comm             // the communicator of all ranks
	closeOnce sync.Once

	// The engine's lock guards these.
	requests batch[Request]
	details  batch[details]
	canceled *details // holds the error of every cancelled receive; nil until the first

	mu          sync.Mutex         // guards what follows
	comms       map[*Comm]struct{} // those that are open
	nextContext uint32
}

// New joins member's job and takes over its files and link. Ending ctx fails every call.
func New(ctx context.Context, member *bootstrap.Member, config Config) (*Comm, error) {
	j := &job{member: member, config: config, comms: map[*Comm]struct{}{}, nextContext: group.Contexts}
	err := j.start(ctx)
	if member.Status != nil {
		_ = member.Status.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("collective: %s cannot start: %w", member.RankName(member.Rank), err)
	}
	return j.world, nil
}

func (j *job) start(ctx context.Context) (err error) {
	m, size := j.member, len(j.member.HostOf)
	if j.engine, err = message.New(ctx, m, j.config.Config); err != nil {
		return err
	}
	if m.Profile != nil {
		defer m.Profile.Close()
		j.recorder, err = profile.Open(m.Profile, slices.Index(j.engine.Locals(), m.Rank), size)
	}
	if err == nil {
		layout := group.NewLayout(m, j.engine.Locals(), group.InOrder(size), make([]uint32, size), j.engine.Segment().JobWindow())
		j.world, err = j.newComm(status.World, layout)
	}
	if err != nil {
		j.engine.Close()
	}
	return err
}

func (j *job) newComm(id uint64, layout *group.Layout) (*Comm, error) {
	slot := j.engine.Page().Slot(id, layout.Size)
	runner, err := j.newRunner(layout, slot, false)
	if err != nil {
		return nil, err
	}
	c := &Comm{
		job: j, id: id, layout: layout, slot: slot, runner: runner, group: runner.Group,
		tracer:    tracer{recorder: j.recorder, layout: layout},
		messenger: messenger{engine: j.engine, layout: layout, slot: slot},
		planner:   planner{layout: layout, scratch: &runner.Group.Scratch, digest: j.config.Forced.Digest()},
	}
	c.messenger.lastElement.Store(new(element))
	j.mu.Lock()
	defer j.mu.Unlock()
	j.comms[c] = struct{}{}
	return c, nil
}

func (j *job) newRunner(layout *group.Layout, slot *status.Slot, inBackground bool) (*algorithm.Runner, error) {
	g, err := group.New(j.engine, layout, slot, inBackground)
	if err != nil {
		return nil, err
	}
	g.Messages.OnSend = j.config.Sent
	return algorithm.NewRunner(g, j.config.Sizes, j.config.Forced), nil
}

// reserveContexts returns the first of a communicator's worth of contexts that this rank has never used.
func (j *job) reserveContexts() uint32 {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.nextContext += group.Contexts
	return j.nextContext - group.Contexts
}

// release frees a communicator that has been marked closed. delivered says that all that it sent has arrived.
func (j *job) release(c *Comm, delivered bool) {
	if c.background != nil {
		c.background.close()
	}
	for _, q := range c.queues {
		q.close()
	}
	c.group.Close()
	c.slot.Close(delivered)
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.comms, c)
}

// closeTimeout is how long close waits for other goroutines' calls to return, before it gives up on freeing their memory.
const closeTimeout = 10 * time.Second

// close delivers what was sent, closes every communicator and leaves the job.
func (j *job) close() error {
	if err := j.world.enterCollective(); err == nil {
		j.world.slot.Enter(&status.Call{Kind: status.Close})
		j.world.state.Add(-oneCollective) // unlike exitCollective, this leaves Close on the status page
	}
	err := j.engine.Flush()
	healthy := j.engine.Err() == nil
	_ = j.engine.Fail(ErrClosed) // which ends the calls of other goroutines
	deadline := time.Now().Add(closeTimeout)
	for c := j.anyComm(); c != nil; c = j.anyComm() {
		if !c.markClosed() {
			if time.Now().After(deadline) {
				return errors.New("a call is still running, or has panicked")
			}
			time.Sleep(100 * time.Microsecond)
			continue
		}
		if healthy && err == nil {
			if err = c.group.CheckUnreceived(); err != nil {
				j.member.Link.Abort(err)
			}
		}
		j.release(c, healthy)
	}
	j.engine.Close()
	if j.recorder != nil {
		j.recorder.Leave()
	}
	leaveErr := j.member.Link.Leave()
	if healthy && err == nil {
		return leaveErr
	}
	return err
}

// anyComm returns one of the open communicators, or nil.
func (j *job) anyComm() *Comm {
	j.mu.Lock()
	defer j.mu.Unlock()
	for c := range j.comms {
		return c
	}
	return nil
}

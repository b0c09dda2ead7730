// Package collective lets the ranks of a job exchange data, in the manner of MPI.
//
// A program gets a [Comm] from [Main], or calls [Init] and closes what that returns. Started by gorun it is one
// of many ranks; started alone it is a job of one. Ranks on one host use shared memory, and others TCP
// or, with package ucx, RDMA.
//
// The destination comes first, as in copy, and a slice carries its type and count. Element types must hold no
// pointers. dst may be src; where one of them has a block for each rank, the other may be this rank's block
// or the first. Buffers that only the root uses may be nil elsewhere. Other types travel by [SendValue] and the other calls of values.
//
// Every rank of a communicator must make the same collective calls in the same order, with the same type,
// count, operator and root. If they do not, the job ends with a message that names both calls.
//
// A call with bad arguments returns an error and has no effect. Any other error, such as a lost rank
// or an ended context, is permanent: every later call on any of the rank's communicators returns it.
package collective

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/liveness"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A Comm is a communicator: a numbered set of ranks whose messages never mix with another's.
// Any number of goroutines may send, receive and wait on it at once, beside one that is in a collective.
// Collectives on different communicators may run at once.
type Comm core.Comm

func (c *Comm) core() *core.Comm { return (*core.Comm)(c) }

// An Option changes what [Init] does.
type Option struct {
	apply func(*core.Config) error
}

// WithAlgorithm forces algorithms, for benchmarks and tests, and overrides GORUN_ALGORITHM. list is like
// "allreduce=ring,bcast=binomial"; a bare name applies to every collective that has it. All ranks must give the same.
// Where an algorithm cannot run, as "window" cannot across hosts, the usual one does.
func WithAlgorithm(list string) Option {
	return Option{func(config *core.Config) (err error) {
		config.Forced, err = algorithm.ParseForced(list)
		return err
	}}
}

// Init joins the job that this process was started in, and returns the communicator of all its ranks.
// With no launcher that is a job of one rank. Ending ctx fails every call, both now and later.
//
// Init does not wait for the other ranks. Call it once, and [Comm.Close] before exiting.
func Init(ctx context.Context, opts ...Option) (*Comm, error) {
	config, err := configure(opts)
	if err == nil {
		err = context.Cause(ctx)
	}
	var member *bootstrap.Member
	if err == nil {
		member, err = bootstrap.Join(ctx)
		if errors.Is(err, bootstrap.ErrNoLauncher) {
			member, err = alone()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("collective: Init: %w", err)
	}
	liveness.WatchContext(ctx)
	config.Network = core.NetworkFor(member)
	c, err := core.New(ctx, member, config)
	return (*Comm)(c), err
}

func configure(opts []Option) (core.Config, error) {
	config := core.DefaultConfig()
	if err := WithAlgorithm(os.Getenv("GORUN_ALGORITHM")).apply(&config); err != nil {
		return config, fmt.Errorf("GORUN_ALGORITHM: %w", err)
	}
	if text := os.Getenv("GORUN_SINGLE_COPY"); text != "" {
		var err error
		if config.SingleCopy, err = strconv.ParseBool(text); err != nil {
			return config, fmt.Errorf("GORUN_SINGLE_COPY is %q, but must be 0 or 1", text)
		}
	}
	for _, option := range opts {
		if option.apply != nil {
			if err := option.apply(&config); err != nil {
				return config, err
			}
		}
	}
	return config, nil
}

// alone returns the member of a job of one rank, for a program that no launcher has started.
func alone() (*bootstrap.Member, error) {
	memory, err := shm.NewFile()
	job := bootstrap.Job{Hosts: []string{"localhost"}, HostOf: []int{0}}
	return &bootstrap.Member{Job: job, Memory: memory, Link: noLauncher{}}, err
}

// noLauncher is the link of a job of one rank, which has nobody to tell or ask.
type noLauncher struct{}

func (noLauncher) Publish(string) error                        { return nil }
func (noLauncher) Lookup(context.Context, int) (string, error) { return "", bootstrap.ErrNoLauncher }
func (noLauncher) Abort(error)                                 {}
func (noLauncher) Alive() context.Context                      { return context.Background() }
func (noLauncher) Leave() error                                { return nil }

// Rank returns this rank's number, from 0 to Size()-1.
func (c *Comm) Rank() int { return c.core().Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.core().Size() }

// Split divides the communicator. The ranks that give the same color get a new one, in which they are ordered by key
// and then by their rank here. A rank that gives a negative color gets nil, whose Size is 0. Every rank must call it.
func (c *Comm) Split(color, key int) (*Comm, error) {
	part, err := c.core().Split(status.Split, color, key)
	return (*Comm)(part), err
}

// SplitHost returns the communicator of the ranks on this host, in the order that they have here. Every rank must call it.
func (c *Comm) SplitHost() (*Comm, error) {
	part, err := c.core().SplitHost()
	return (*Comm)(part), err
}

// Dup returns another communicator of the same ranks, for a second goroutine's collectives or a library. Every rank must call it.
func (c *Comm) Dup() (*Comm, error) {
	dup, err := c.core().Split(status.Dup, 0, 0)
	return (*Comm)(dup), err
}

// Close frees the communicator. It does not wait for other ranks to close, and a second call does nothing.
// A communicator from Split or Dup cannot be closed while it has an unfinished call. Closing it drops the
// messages that were sent to this rank on it and never received. If some have arrived, the error wraps [ErrDropped].
//
// Closing the communicator from [Init] waits until what this rank has sent is with its peers, closes all the others,
// and leaves the job. Calls that are still running fail. Memory from [Alloc] stays valid.
func (c *Comm) Close() error { return c.core().Close() }

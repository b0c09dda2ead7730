// Package message matches sends with receives, and moves their bytes over the transports.
//
// The goroutine that waits does the work. A short message is eager: it is sent at once, against credit that the
// receiver gives back as it consumes messages, so that those which arrive early take bounded memory. A long message
// goes by rendezvous: the sender offers it, and it moves once a receive has matched the offer. Within a host it then
// passes through shared memory in pieces, or straight from one buffer to the other where the kernel allows.
//
// There is one lock. Methods of [Engine] take it, and methods of [Locked], router, peer and matcher need it to be held.
package message

import (
	"context"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/collective/internal/liveness"
	"github.com/gorun-hpc/gorun/collective/internal/wait"
	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
	"github.com/gorun-hpc/gorun/transport/tcp"
)

func init() {
	liveness.IgnorePackageOf(bootstrap.Join)
	liveness.IgnorePackageOf(tcp.Open)
}

// Any stands for any rank or any tag.
const Any = status.Any

// Config adjusts an Engine. All ranks of a job should have the same.
type Config struct {
	// SingleCopy lets ranks of a host copy to and from each other's private memory.
	SingleCopy bool
	// OfferFrom is the size from which a message within a host goes by rendezvous, so that it is copied only once.
	OfferFrom int
	// PipelinePatience is how long the receiver of such a message waits for the sender to pass it on through their ring,
	// before it copies some by itself. With 0 it never asks the sender for that.
	PipelinePatience time.Duration
	// Credit is the memory that a rank sets aside for early messages from all its peers together.
	Credit int
	// InProcess says that the ranks are goroutines, so waits must yield to Go's scheduler instead of the kernel's.
	InProcess bool
	// Network opens the network that leads to the other hosts.
	Network transport.Opener
	// CheckInterval is the longest that a wait sleeps before it checks its condition again.
	CheckInterval time.Duration
	// BlameDelay is how long a rank waits before it fails for a lost peer. That gives the launcher time to hear of
	// the peer's death, and to blame the peer and not this rank.
	BlameDelay time.Duration
}

// DefaultConfig returns the settings that programs get.
func DefaultConfig() Config {
	return Config{
		SingleCopy: true, OfferFrom: 24 << 10, PipelinePatience: 10 * time.Microsecond, Credit: 16 << 20,
		Network: tcp.Open, CheckInterval: status.CheckInterval, BlameDelay: 2 * time.Second,
	}
}

// An Engine sends and receives one rank's messages. It is safe for concurrent use. Ranks are those of the whole job.
type Engine struct {
	// Waits paces the goroutines that wait for other ranks, whether for a message or for something else.
	Waits wait.Scheduler

	ctx   context.Context
	page  *status.Page
	stops []func() bool // these stop watching ctx and the link to the launcher

	mu     sync.Mutex
	router router
}

// New connects member to its job, and takes over its Memory. Ending ctx fails the engine.
func New(ctx context.Context, member *bootstrap.Member, config Config) (*Engine, error) {
	e := &Engine{ctx: ctx}
	if err := e.router.open(member, config); err != nil {
		return nil, err
	}
	if err := e.start(member, config); err != nil {
		e.Close()
		return nil, err
	}
	alive := member.Link.Alive()
	e.stops = []func() bool{
		context.AfterFunc(ctx, func() { _ = e.Fail(Cause(ctx)) }),
		context.AfterFunc(alive, func() { _ = e.Fail(context.Cause(alive)) }),
	}
	return e, nil
}

func (e *Engine) start(m *bootstrap.Member, config Config) (err error) {
	rt, size := &e.router, len(m.HostOf)
	if e.page, err = status.Open(m.Status, rt.localRank(m.Rank)); err != nil {
		return err
	}
	if len(rt.locals) < size {
		rt.network, err = config.Network(transport.Config{
			Rank: m.Rank, Size: size, Secret: m.Secret, Interfaces: m.Interfaces, Silence: m.SilenceTimeout,
			Lookup: m.Link.Lookup, Changed: e.WakeAll, Unable: e.abortForLocalFault,
		})
		if err != nil {
			return err
		}
		if err := m.Link.Publish(rt.network.Contact()); err != nil {
			return err
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.Waits.Start(wait.Config{
		Engine: e, Router: rt, Lock: &e.mu, Sleepers: &rt.sleepers, Segment: rt.segment, Network: rt.network, Page: e.page,
		Options: liveness.Options{Ranks: size, Watched: m.Status != nil, InProcess: config.InProcess},
		Rank:    m.Rank, Oversubscribed: m.Oversubscribed, CheckInterval: config.CheckInterval, BlameDelay: config.BlameDelay,
	})
}

// Close frees everything but memory from Alloc. Nothing may be using the engine or its windows.
func (e *Engine) Close() {
	for _, stop := range e.stops {
		stop()
	}
	_ = e.Fail(context.Canceled)
	e.Waits.Close()
	if e.router.network != nil {
		e.router.network.Close()
	}
	e.router.remote.Close()
	e.router.segment.Close()
}

// Segment returns the host's shared memory, in which ranks are numbered by their index in Locals.
func (e *Engine) Segment() *shm.Segment { return e.router.segment }

// Locals returns the ranks of this host in ascending order.
func (e *Engine) Locals() []int { return e.router.locals }

// Page returns the rank's status page.
func (e *Engine) Page() *status.Page { return e.page }

// Progress moves whatever can move.
func (e *Engine) Progress() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.router.Progress()
}

// WakeAll makes every sleeping wait check its condition again.
func (e *Engine) WakeAll() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.router.sleepers.WakeAll()
}

// Alloc returns size zeroed bytes that the host's other ranks can map, and that the network may keep registered.
func (e *Engine) Alloc(size int) ([]byte, error) {
	memory, err := e.router.segment.Alloc(size)
	if registrar, ok := e.router.network.(transport.Registrar); ok && err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		registrar.Keep(memory)
	}
	return memory, err
}

// Free releases memory from Alloc. It works after Close too.
func (e *Engine) Free(memory []byte) error {
	if registrar, ok := e.router.network.(transport.Registrar); ok {
		e.mu.Lock()
		registrar.Release(memory)
		e.mu.Unlock()
	}
	return e.router.segment.Free(memory)
}

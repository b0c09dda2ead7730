// Package message matches sends with receives over the transports, and is where every wait of the library happens.
//
// The goroutine that waits does the work. A small message is sent at once, against credit that the receiver
// returns as it consumes them, so those that arrive early take bounded memory. A larger one is offered
// first, and moves once a receive has matched it: straight between the two buffers where the host allows.
package message

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/internal/census"
	"github.com/gorun-hpc/gorun/internal/status"
	"github.com/gorun-hpc/gorun/transport"
	"github.com/gorun-hpc/gorun/transport/shm"
	"github.com/gorun-hpc/gorun/transport/tcp"
)

// Any stands for any rank or any tag.
const Any = -1

// Config adjusts an Engine. All ranks of a job should have the same.
type Config struct {
	// SingleCopy lets ranks of a host copy to and from each other's private memory.
	SingleCopy bool
	// OfferFrom is the size from which a message within a host waits for its receive, so as to be copied once.
	OfferFrom int
	// Credit is the memory that a rank sets aside for early messages from all its peers together.
	Credit int
	// InProcess says that the ranks are goroutines, so waits must yield to Go's scheduler instead of the kernel's.
	// Whoever watches them must then judge by itself whether other goroutines could act.
	InProcess bool
	// Network leads to the other hosts.
	Network transport.Opener
	// CheckInterval is the longest that a wait sleeps.
	CheckInterval time.Duration
	// BlameDelay lets the launcher hear of a rank's death, and blame it, before the ranks that wait for it fail.
	BlameDelay time.Duration
}

// DefaultConfig returns what programs get.
func DefaultConfig() Config {
	return Config{SingleCopy: true, OfferFrom: 24 << 10, Credit: 16 << 20, Network: tcp.Open, CheckInterval: status.CheckInterval, BlameDelay: 2 * time.Second}
}

// An Engine holds one rank's connections and messages. It is safe for concurrent use. Ranks are those of the job.
type Engine struct {
	ctx     context.Context
	member  *bootstrap.Member
	config  Config
	locals  []int // the ranks of this host, ascending
	segment *shm.Segment
	network transport.Network // nil in a job of one host
	policy  policy
	watched bool // a launcher reads the status page
	failure atomic.Pointer[error]
	stops   []func() bool

	// unfinished counts requests. A wait that is not the only one must keep the others moving.
	unfinished atomic.Int32

	mu           sync.Mutex // guards the transports and what follows
	peers        []*peer    // by rank; nil until first used
	active       []*peer
	match        matcher
	transfers    uint32 // numbers the offers
	unattended   int    // requests that the program has started and not yet seen finish
	moves        uint64 // counts progress of any kind
	remote       *shm.Remote
	ranks        []int // scratch
	pools        pools
	sleep        sleeper
	vigil        vigil
	broken       []*peer
	inspected    time.Duration // when broken was last brought up to date
	spareWindows []int64
}

// New connects member to its job, and takes over its Memory. Ending ctx fails the engine.
func New(ctx context.Context, member *bootstrap.Member, config Config) (*Engine, error) {
	size := len(member.HostOf)
	e := &Engine{ctx: ctx, member: member, config: config, peers: make([]*peer, size), policy: policyFor(member.Oversubscribed, config.InProcess)}
	e.sleep.cond.L = &e.mu
	e.watched, e.vigil.quiet = member.Status != nil, new(census.Timers).Quiet
	e.vigil.nextCensus = min(time.Duration(size)*startPerRank, mostCensusGap)
	if config.InProcess {
		e.vigil.quiet = func() bool { return true }
	}
	self := 0
	for rank, host := range member.HostOf {
		if rank == member.Rank {
			self = len(e.locals)
		}
		if host == member.HostOf[member.Rank] {
			e.locals = append(e.locals, rank)
		}
	}
	var err error
	if e.segment, err = shm.Open(member.Memory, self, len(e.locals), config.SingleCopy); err != nil {
		return nil, err
	}
	e.remote = e.segment.NewRemote()
	e.vigil.page, err = status.Open(member.Status, self)
	if err == nil && len(e.locals) < size {
		err = e.listen()
	}
	if err == nil {
		err = e.startSleeper()
	}
	if err != nil {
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

func (e *Engine) listen() (err error) {
	m := e.member
	e.network, err = e.config.Network(transport.Config{
		Rank: m.Rank, Size: len(m.HostOf), Secret: m.Secret, Interfaces: m.Interfaces, Silence: m.SilenceTimeout,
		Lookup: m.Link.Lookup, Changed: e.Rouse, Unable: e.unable,
	})
	if err != nil {
		return err
	}
	return m.Link.Publish(e.network.Contact())
}

// Segment returns the host's shared memory, in which ranks are numbered by their place in Locals.
func (e *Engine) Segment() *shm.Segment { return e.segment }

// Page returns the rank's status page.
func (e *Engine) Page() *status.Page { return e.vigil.page }

// ReserveWindow returns an offset for a communicator's windows. Once they have been opened and closed there, the
// segment takes it back by itself. One at which this rank opens none goes to SpareWindow.
func (e *Engine) ReserveWindow() int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	last := len(e.spareWindows) - 1
	if last < 0 {
		return e.segment.ReserveWindow()
	}
	offset := e.spareWindows[last]
	e.spareWindows = e.spareWindows[:last]
	return offset
}

// SpareWindow takes back an offset that was not used.
func (e *Engine) SpareWindow(offset int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.spareWindows = append(e.spareWindows, offset)
}

// Locals returns the ranks of this host in ascending order.
func (e *Engine) Locals() []int { return e.locals }

// Err returns the permanent error, if there is one.
func (e *Engine) Err() error {
	if err := e.failure.Load(); err != nil {
		return *err
	}
	if e.ctx.Err() != nil {
		return e.Fail(Cause(e.ctx))
	}
	return nil
}

// Cause says why ctx ended. A cause of the program's own still matches the context's usual error.
func Cause(ctx context.Context) error {
	err, why := ctx.Err(), context.Cause(ctx)
	if err == why { //nolint:errorlint // only to avoid saying the same thing twice
		return err
	}
	return &endedError{why, err}
}

type endedError struct{ why, usual error }

func (e *endedError) Error() string   { return e.why.Error() }
func (e *endedError) Unwrap() []error { return []error{e.why, e.usual} }

// Fail makes err permanent unless another error is, and returns the one that is.
// From then on neither the engine nor a peer touches the buffers of unfinished requests.
func (e *Engine) Fail(err error) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.fail(err)
}

func (e *Engine) fail(err error) error {
	if e.failure.Load() == nil {
		e.segment.MarkGone()
		if e.network != nil {
			e.network.Abandon()
		}
		e.failure.Store(&err)
		e.sleep.wake()
	}
	return *e.failure.Load()
}

func (e *Engine) failed() bool { return e.failure.Load() != nil }

// Close frees everything but memory from Alloc. Nothing may be using the engine or its windows.
func (e *Engine) Close() {
	for _, stop := range e.stops {
		stop()
	}
	_ = e.Fail(context.Canceled)
	if e.sleep.poller != nil {
		e.sleep.poller.close()
	}
	if e.network != nil {
		e.network.Close()
	}
	e.remote.Close()
	e.segment.Close()
}

// Progress moves whatever can move.
func (e *Engine) Progress() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.progress()
}

// progress needs the lock, as do all unexported methods below this level.
func (e *Engine) progress() {
	if e.failed() {
		return
	}
	e.ranks = e.segment.NewSenders(e.ranks[:0])
	for i, local := range e.ranks {
		e.ranks[i] = e.locals[local]
	}
	if e.network != nil {
		e.ranks = e.network.Poll(e.ranks)
	}
	for _, rank := range e.ranks {
		e.peer(rank)
	}
	for _, p := range e.active {
		if p.first != nil {
			e.flush(p)
		}
		if p.err == nil && p.conn.Ready() {
			e.drain(p, nil)
		}
	}
}

func (e *Engine) moved() {
	e.moves++
	if e.sleep.count > 0 {
		e.sleep.wake()
	}
}

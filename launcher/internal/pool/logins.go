package pool

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/channel"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Logins lets the pools of many jobs share one login to each host. Each job has a Pool of its own, whose Options.Dial
// is Logins.Dial, and so gets an agent of its own on each of its hosts. It is safe for concurrent use.
// Suspend the pools before the Logins, which carry their messages.
type Logins struct {
	suspender
	options LoginOptions
	ctx     context.Context // ends with Close
	cancel  func()
	running sync.WaitGroup

	mu        sync.Mutex
	byAddress map[address]*login // those that have not ended
}

// LoginOptions configure Logins.
type LoginOptions struct {
	// Dial and Suspended are as in Options.
	Dial      func(ctx context.Context, host hostfile.Host) (stream Stream, inherits bool, err error)
	Suspended func(within time.Duration) bool
	// HeartbeatTimeout is how long either end of a login may be silent before the other ends it, with all its jobs.
	HeartbeatTimeout time.Duration
}

// A login is the connection to one host's relay.
type login struct {
	dialed   chan struct{} // closed once the fields below are set
	err      error
	inherits bool
	channels *channel.Set
	opened   atomic.Int64 // the number of channels so far
}

// NewLogins returns Logins that have no host yet.
func NewLogins(options LoginOptions) *Logins {
	l := &Logins{options: options, byAddress: map[address]*login{}}
	l.open = map[*connection]bool{}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Dial returns a stream to an agent that has no job. It logs in only if the host has no login, or has lost it.
func (l *Logins) Dial(ctx context.Context, host hostfile.Host) (stream Stream, inherits bool, err error) {
	shared := l.loginTo(host)
	select {
	case <-shared.dialed:
	case <-ctx.Done():
		return nil, false, context.Cause(ctx)
	}
	if shared.err != nil {
		return nil, false, shared.err
	}
	id := int(shared.opened.Add(1))
	return shared.channels.Open(id), shared.inherits, nil
}

func (l *Logins) loginTo(host hostfile.Host) *login {
	l.mu.Lock()
	defer l.mu.Unlock()
	shared := l.byAddress[addressOf(host)]
	if shared == nil {
		shared = &login{dialed: make(chan struct{})}
		l.byAddress[addressOf(host)] = shared
		l.running.Go(func() { l.run(shared, host) })
	}
	return shared
}

// forget makes the next Dial log in again. It comes before any job learns that the login has failed.
func (l *Logins) forget(host hostfile.Host) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byAddress, addressOf(host))
}

// run logs in, and delivers the relay's messages until the connection ends.
func (l *Logins) run(shared *login, host hostfile.Host) {
	stream, inherits, err := l.options.Dial(l.ctx, host)
	if err != nil {
		l.forget(host)
		shared.err = err
		close(shared.dialed)
		return
	}
	c := newConnection(stream)
	defer c.close()
	l.add(c, wire.Relay{HeartbeatTimeout: l.options.HeartbeatTimeout})
	defer l.remove(c)
	shared.inherits = inherits
	shared.channels = channel.NewSet(func(update wire.ChannelUpdate) { c.Send(update) })
	close(shared.dialed)
	c.watch(l.ctx, l.options.HeartbeatTimeout, l.options.Suspended)

	var failure string
	loss := c.receive(func(envelope wire.Envelope[wire.ToLauncher]) {
		switch m := envelope.Message.(type) {
		case wire.ChannelUpdate:
			shared.channels.Deliver(m)
		case wire.AgentFailure:
			failure = m.Reason
		}
	})
	l.forget(host)
	shared.channels.Break(cmp.Or(failure, strings.TrimPrefix(loss.Reason, connectionEnded)))
}

// Close ends the logins, and waits for their relays to exit. Close the pools first.
func (l *Logins) Close() {
	l.cancel()
	l.running.Wait()
}

package transport

import (
	"context"
	"errors"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

var (
	// ErrHungUp says that the peer has closed the connection, and that all it sent has been read. Any other error from a
	// connection is a network fault.
	ErrHungUp = errors.New("it closed the connection")
	// ErrUndelivered is wrapped by a network fault if data may have been lost: this end has sent some that the peer has not
	// acknowledged, or has refused some.
	ErrUndelivered = errors.New("messages were lost")
)

// Config tells a network about the rank that uses it, and about its job.
type Config struct {
	Rank, Size int
	Secret     []byte
	// Interfaces holds the names and CIDR prefixes that may be used. Empty means all, best first.
	Interfaces []string
	// Addresses holds this host's addresses on those interfaces, best first, if the caller knows them.
	Addresses []hostnet.Address
	// Silence is how long a peer's host may leave a connection unanswered before it counts as broken. Zero means no limit.
	Silence time.Duration
	// Lookup returns another rank's Contact, waiting until it has one.
	Lookup func(ctx context.Context, rank int) (string, error)
	// Changed is called, from another goroutine, when a connection has been made or has failed.
	Changed func()
	// Unable, if not nil, is called from another goroutine when this rank lacks the resources to keep a connection, such as
	// a file descriptor. The peer sees only that the connection has closed.
	Unable func(rank int, err error)
}

// An Opener joins a rank to a network.
type Opener func(Config) (Network, error)

// A Network holds a rank's connections to other hosts. The caller must run only one method of the network or of its
// connections at a time. Only Close blocks.
//
// A network need not copy payloads. The sender leaves a payload unchanged until Send reports done, and sends a long one
// only once its receive is posted. The receiver then passes the unfilled rest of that receive's buffer to Read, repeatedly,
// until it is full. The card may write to that buffer between calls only if the connection is a Placer.
type Network interface {
	// Contact returns what other ranks need to reach this one.
	Contact() string
	// Connect returns the connection to a rank. It is established when either end first calls Send.
	Connect(rank int) Conn
	// Poll finds out which connections are Ready, and appends to ranks those that have connected since the last call.
	Poll(ranks []int) []int
	// Watch returns a descriptor to sleep on, which is always the same. It is readable while a connection has data, or has
	// room for a Send that found none. Any read cancels that promise, so call Watch before each sleep.
	Watch() int
	// Settled reports whether the other hosts have received all that was sent, and no connection is being established.
	Settled() bool
	// Check breaks the connections that have been unanswered for Config.Silence. It is called often while the rank waits.
	Check()
	// Abandon makes the network stop using the caller's buffers. No Send or Read may follow.
	Abandon()
	// Shutdown tells every peer that nothing more will be sent. The caller then reads or discards until Settled, and calls
	// Close.
	Shutdown()
	// Discard drops some of what has arrived, so that no peer waits for this rank to read.
	Discard()
	// Close frees everything, and waits for the network's goroutines.
	Close()
}

// A Registrar is a network that must register memory with its card, and is faster if it registers a buffer only once.
type Registrar interface {
	// Keep promises that memory stays backed by the same pages until Release.
	Keep(memory []byte)
	// Release must be called before the memory is freed. It ignores memory that was not kept, and also works after Close.
	Release(memory []byte)
}

package transport

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrHungUp ends a connection that the peer has closed, after all that it sent. Any other error is a fault of the way there.
	ErrHungUp = errors.New("it closed the connection")
	// ErrUndelivered is wrapped by such a fault, if this end has sent or refused data that the other may miss.
	ErrUndelivered = errors.New("messages were lost")
)

// Config is a rank's place in its job.
type Config struct {
	Rank, Size int
	Secret     []byte
	// Interfaces holds the names and CIDR prefixes that may be used. Empty means all, best first.
	Interfaces []string
	// Silence is how long a peer's host may leave a connection unanswered before it counts as broken. Zero is for ever.
	Silence time.Duration
	// Lookup returns another rank's Contact, waiting until it has one.
	Lookup func(ctx context.Context, rank int) (string, error)
	// Changed is called, from another goroutine, when a connection has been made or has failed.
	Changed func()
	// Unable, if not nil, is called likewise when this rank lacks the means to keep a connection. The peer cannot tell why.
	Unable func(rank int, err error)
}

// An Opener joins a rank to a network.
type Opener func(Config) (Network, error)

// A Network holds a rank's connections to other hosts. Only one of its methods and theirs runs at a time, and none
// blocks but Close.
//
// A network need not copy. A payload stays where it is until its Send reports done, and a long one is sent only once
// its receive is posted; Read is then given all that remains of that receive's own buffer, again and again until it is
// full. A device may write there between calls only if the connection is a Placer.
type Network interface {
	// Contact returns what other ranks need to reach this one.
	Contact() string
	// Connect returns the connection to a rank. It is made by the first Send of either end.
	Connect(rank int) Conn
	// Poll finds out which connections are Ready, and appends to ranks those that have connected since the last call.
	Poll(ranks []int) []int
	// Watch returns a descriptor, always the same, that is readable while a connection has data, or has room for a
	// Send that lacked it. That holds until the next read, so it is called before each sleep.
	Watch() int
	// Settled reports whether no connection is being made, and the other hosts have all that was sent.
	Settled() bool
	// Check breaks the connections that have been unanswered for Config.Silence. It is called often while the rank waits.
	Check()
	// Abandon takes back every buffer. No Send or Read follows it.
	Abandon()
	// Shutdown tells every peer that nothing more will come. The caller reads or discards until Settled, and then closes.
	Shutdown()
	// Discard drops some of what has arrived, so that no peer waits for this rank to read.
	Discard()
	// Close frees everything, and waits for the network's goroutines.
	Close()
}

package dialback

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// acceptPause follows a failed accept, as when descriptors have run out.
const acceptPause = 50 * time.Millisecond

// A Listener takes agents' calls on one port. It is safe for concurrent use.
type Listener struct {
	socket     *net.TCPListener
	config     *tls.Config
	invitation string
	ctx        context.Context // ends with Close
	cancel     context.CancelFunc

	mu        sync.Mutex
	handovers map[string]*handover // by the caller's ID
}

// A handover is where a call and its Await find each other, whichever comes first.
type handover struct {
	stream chan *tls.Conn
	users  int
}

// Listen opens a port within a range, on every interface.
func Listen(within hostnet.PortRange) (*Listener, error) {
	addresses, err := hostnet.Addresses(nil)
	if err != nil {
		return nil, err
	}
	return ListenAt(within, addresses)
}

// ListenAt is like Listen, but invites callers to these addresses only.
func ListenAt(within hostnet.PortRange, addresses []hostnet.Address) (*Listener, error) {
	return listen(within, "", addresses)
}

func listen(within hostnet.PortRange, bind string, addresses []hostnet.Address) (*Listener, error) {
	key := NewKey()
	config, err := key.config()
	if err != nil {
		return nil, err
	}
	socket, err := within.Listen(bind)
	if err != nil {
		return nil, fmt.Errorf("listening for the agents' calls: %w", err)
	}
	words := []string{key.ID(), fmt.Sprint(hostnet.PortOf(socket))}
	for _, address := range addresses {
		words = append(words, address.Prefix.String())
	}
	l := &Listener{socket: socket, config: config, invitation: strings.Join(words, ","), handovers: map[string]*handover{}}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	go l.serve()
	return l, nil
}

// Invitation returns what Call needs, as one shell word with no secret in it.
func (l *Listener) Invitation() string { return l.invitation }

// Port returns the port that agents call.
func (l *Listener) Port() uint16 { return hostnet.PortOf(l.socket) }

// Await returns the stream from the holder of the key with this ID.
func (l *Listener) Await(ctx context.Context, id string) (*tls.Conn, error) {
	streams, release := l.handoverFor(id)
	defer release()
	select {
	case stream := <-streams:
		return stream, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close frees the port. Streams that Await has returned stay open.
func (l *Listener) Close() error {
	l.cancel()
	return l.socket.Close()
}

func (l *Listener) serve() {
	for {
		socket, err := l.socket.Accept()
		switch {
		case err == nil:
			go l.answer(tls.Server(socket, l.config))
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(acceptPause)
		}
	}
}

// answer hands a caller to whoever awaits its key, and otherwise hangs up.
func (l *Listener) answer(stream *tls.Conn) {
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = stream.NetConn().Close() })
	// A caller tries several addresses at once, and sends a byte on the one that it keeps.
	if _, err := stream.Read(make([]byte, 1)); err != nil || !keep() {
		return
	}
	streams, release := l.handoverFor(peerID(stream.ConnectionState()))
	defer release()
	select {
	case streams <- stream:
	case <-ctx.Done():
		_ = stream.NetConn().Close()
	}
}

func (l *Listener) handoverFor(id string) (streams chan *tls.Conn, release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.handovers[id]
	if h == nil {
		h = &handover{stream: make(chan *tls.Conn)}
		l.handovers[id] = h
	}
	h.users++
	return h.stream, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		h.users--
		if h.users == 0 {
			delete(l.handovers, id)
		}
	}
}

package transfer

import (
	"context"
	"crypto/tls"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/dialback"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const (
	// callTimeout is what a firewall that drops packets between hosts adds to a launch.
	callTimeout = 3 * time.Second
	// peerTimeout is how long a neighbour in the chain may be silent.
	peerTimeout = 10 * time.Second
)

// A server passes blobs on to the next host of the chain: those that this host has, and those that it is about to get.
type server struct {
	listener *dialback.Listener // nil if there was no port for one
	stop     func()             // ends the connections, so that the next host turns to the launcher

	mu       sync.Mutex
	changed  sync.Cond
	listing  map[string]string // by hash
	paths    map[string]string // by hash; a file that is still arriving is here too
	arriving string            // the hash of that file
	writes   int               // grows with it
	final    bool              // nothing more will come
}

// newServer returns a server, and the invitation to it. That is empty if it cannot listen.
func newServer(ctx context.Context, setup *wire.Setup, key dialback.Key) (_ *server, invitation string) {
	s := &server{listing: map[string]string{}, paths: map[string]string{}}
	s.changed.L = &s.mu
	ctx, s.stop = context.WithCancel(ctx)
	context.AfterFunc(ctx, s.finish)
	addresses, err := hostnet.Addresses(setup.Interfaces)
	if err == nil {
		s.listener, err = dialback.ListenAt(setup.Ports, addresses)
	}
	if err != nil {
		return s, ""
	}
	context.AfterFunc(ctx, s.stopListening)
	go func() {
		defer s.stopListening() // the launcher sends only one host here
		if stream, err := s.listener.Await(ctx, key.ID()); err == nil {
			go s.serve(ctx, stream)
		}
	}()
	return s, s.listener.Invitation()
}

func (s *server) stopListening() {
	if s != nil && s.listener != nil {
		_ = s.listener.Close()
	}
}

func (s *server) serve(ctx context.Context, stream *tls.Conn) {
	conn := wire.NewLauncherEnd(stream, stream)
	ctx, hangUp := watchPeer(ctx, stream, conn)
	defer hangUp()
	for {
		envelope, _ := conn.Receive()
		want, ok := envelope.Message.(wire.WantBlobs)
		if !ok {
			return
		}
		send(ctx, conn, want, s.open)
	}
}

// watchPeer closes a connection to another agent when that falls silent, or when the returned context ends.
func watchPeer[In, Out any](ctx context.Context, stream *tls.Conn, conn *wire.Conn[In, Out]) (_ context.Context, hangUp func()) {
	ctx, hangUp = context.WithCancel(ctx)
	conn.KeepAlive(peerTimeout, hangUp)
	context.AfterFunc(ctx, func() {
		_ = stream.NetConn().Close()
		conn.Close()
	})
	return ctx, hangUp
}

// update changes what the server has. It does nothing on a host that has not joined a chain, whose server is nil.
func (s *server) update(change func()) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}

func (s *server) finish() { s.update(func() { s.final = true }) }

// open waits until a blob has at least begun to arrive.
func (s *server) open(hash string) (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case s.listing[hash] != "":
			return io.NopCloser(strings.NewReader(s.listing[hash])), nil
		case s.paths[hash] != "":
			file, err := os.Open(s.paths[hash])
			return growingFile{file, s, hash}, err
		case s.final:
			return nil, fs.ErrNotExist
		}
		s.changed.Wait()
	}
}

// A growingFile reads a file that may still be arriving.
type growingFile struct {
	io.ReadCloser
	server *server
	hash   string
}

func (f growingFile) Read(p []byte) (int, error) {
	s := f.server
	for {
		s.mu.Lock()
		writes, grows := s.writes, s.arriving == f.hash && !s.final
		s.mu.Unlock()
		n, err := f.ReadCloser.Read(p)
		if err != io.EOF || !grows {
			return n, err
		}
		s.mu.Lock()
		for s.writes == writes && s.arriving == f.hash && !s.final {
			s.changed.Wait()
		}
		s.mu.Unlock()
	}
}

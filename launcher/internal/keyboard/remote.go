package keyboard

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// writeTimeout is how long a Server waits for a client that has been suspended, before it drops that client.
const writeTimeout = 100 * time.Millisecond

// A Server is the Keyboard of a detached job. It sends each Turn to all its clients, and takes Events from any, both as JSON.
type Server struct {
	listener *net.UnixListener
	path     string
	events   chan Event
	closed   chan struct{}

	mu      sync.Mutex
	turn    Turn
	clients map[net.Conn]bool // nil once closed
}

// Listen starts a Server on a socket, in a directory that must be private to the user.
func Listen(path string) (*Server, error) {
	listener, err := withAddress(path, func(address *net.UnixAddr) (*net.UnixListener, error) { return net.ListenUnix("unix", address) })
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false) // its address is not valid for long
	s := &Server{listener: listener, path: path, events: make(chan Event), closed: make(chan struct{}), clients: map[net.Conn]bool{}}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go s.serve(conn)
		}
	}()
	return s, nil
}

// withAddress calls use with a short address for a path, which may itself be too long to be a socket's.
func withAddress[T any](path string, use func(*net.UnixAddr) (*T, error)) (*T, error) {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return use(&net.UnixAddr{Name: fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))})
}

func (s *Server) serve(conn net.Conn) {
	defer conn.Close()
	s.mu.Lock()
	if s.clients != nil {
		s.clients[conn] = true
		s.tell(conn)
	}
	s.mu.Unlock()
	for decoder := json.NewDecoder(conn); ; {
		var e Event
		if err := decoder.Decode(&e); err != nil {
			return
		}
		select {
		case s.events <- e:
		case <-s.closed:
			return
		}
	}
}

// tell sends the turn to a client, or drops the client. The caller holds s.mu.
func (s *Server) tell(conn net.Conn) {
	_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if err := json.NewEncoder(conn).Encode(s.turn); err != nil {
		_ = conn.Close()
		delete(s.clients, conn)
	}
}

// Set implements Keyboard.
func (s *Server) Set(turn Turn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.turn = turn
	for conn := range s.clients {
		s.tell(conn)
	}
}

// Events implements Keyboard.
func (s *Server) Events() <-chan Event { return s.events }

// Close implements Keyboard.
func (s *Server) Close() {
	_ = s.listener.Close()
	_ = os.Remove(s.path)
	close(s.closed)
	s.mu.Lock()
	defer s.mu.Unlock()
	for conn := range s.clients {
		_ = conn.Close()
	}
	s.clients = nil
}

// Lend makes a Terminal the keyboard of the Server at path, until either is closed. It calls onTurn with each new Turn,
// and leave if Ctrl-D is typed while no rank has the keyboard.
func Lend(t *Terminal, path string, onTurn func(Turn), leave func()) error {
	conn, err := withAddress(path, func(address *net.UnixAddr) (*net.UnixConn, error) { return net.DialUnix("unix", nil, address) })
	if err != nil {
		return err
	}
	decoder, encoder := json.NewDecoder(conn), json.NewEncoder(conn)
	follow := func() error {
		var turn Turn
		err := decoder.Decode(&turn) // after an error, no rank has the keyboard
		t.Set(turn)
		onTurn(turn)
		return err
	}
	// Ctrl-C must go where it belongs by the time that a prompt is shown. A job that is suspended does not answer.
	first := make(chan struct{})
	go func() {
		err := follow()
		close(first)
		for err == nil {
			err = follow()
		}
	}()
	select {
	case <-first:
	case <-time.After(time.Second):
	}
	go func() {
		defer conn.Close()
		_ = encoder.Encode(Event{Resized: t.Size()})
		for {
			select {
			case <-t.closed:
				return
			case e := <-t.events:
				if e.Pending && t.takeEnd() {
					leave()
				}
				e.Ended = false // the job's input outlasts this terminal
				_ = encoder.Encode(e)
			}
		}
	}()
	return nil
}

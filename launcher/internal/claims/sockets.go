package claims

import (
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// A socketSet is the sockets that show one claim, or one place in the queue.
type socketSet struct {
	onNotice func() // called when another job notifies the listener

	opened       time.Time
	bound        map[string]int // by name
	listener     *net.UnixConn
	listenerName string
}

// since returns the first time that it was called after the set was last closed.
func (s *socketSet) since() time.Time {
	if s.opened.IsZero() {
		s.opened = time.Now()
	}
	return s.opened
}

// replace makes the set consist of sockets with these names, and of a listener unless that name is empty.
func (s *socketSet) replace(names []string, listenerName string) error {
	if s.bound == nil {
		s.bound = map[string]int{}
	}
	for name, socket := range s.bound {
		if !slices.Contains(names, name) {
			_ = unix.Close(socket)
			delete(s.bound, name)
		}
	}
	for _, name := range names {
		if _, held := s.bound[name]; !held {
			socket, err := bind(name)
			if err != nil {
				return err
			}
			s.bound[name] = socket
		}
	}
	return s.listen(listenerName)
}

func (s *socketSet) listen(name string) error {
	if name == s.listenerName {
		return nil
	}
	if s.listener != nil {
		_ = s.listener.Close()
	}
	s.listener, s.listenerName = nil, ""
	if name == "" {
		return nil
	}
	listener, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: name, Net: "unixgram"})
	if err != nil {
		return err
	}
	s.listener, s.listenerName = listener, name
	go func() {
		for {
			if _, err := listener.Read(make([]byte, 1)); err != nil {
				return
			}
			s.onNotice()
		}
	}()
	return nil
}

func (s *socketSet) close() {
	_ = s.replace(nil, "") // only making a socket can fail
	s.opened = time.Time{}
}

// bind returns a socket that has a name and takes no traffic.
func bind(name string) (int, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	if err := unix.Bind(socket, &unix.SockaddrUnix{Name: name}); err != nil {
		_ = unix.Close(socket)
		return -1, os.NewSyscallError("bind", err)
	}
	return socket, nil
}

// Notify tells a waiter, or a job that has borrowed CPUs, to list the other jobs again. It does not wait, since that
// job may have been stopped.
func (j Job) Notify() {
	if j.listenerName == "" {
		return
	}
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return
	}
	_ = unix.Sendto(socket, []byte{0}, 0, &unix.SockaddrUnix{Name: j.listenerName})
	_ = unix.Close(socket)
}

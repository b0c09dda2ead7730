package sshclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
)

// A Session is a command on a host, with a connection of its own. It reads the command's stdout and writes its stdin.
type Session struct {
	writing sync.Mutex // stdin's Write and Close must not overlap
	link    *link
	stdin   io.WriteCloser
	stdout  io.Reader
	exit    string        // set before done is closed
	done    chan struct{} // closed once stderr is drained and the channel is gone
}

// Start logs in to a target and runs a command. ctx bounds only the start.
// stderr also gets the server's banner, which often says why a login is refused.
func (c *Client) Start(ctx context.Context, t *sshconfig.Target, command string, stderr io.Writer) (*Session, error) {
	l, err := c.connect(ctx, t, stderr)
	if err != nil {
		return nil, err
	}
	s := &Session{link: l, done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { _ = s.Close() })
	err = s.start(command, stderr)
	if !stop() {
		return nil, Errorf(Down, "the login succeeds but no session starts")
	}
	if err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("the login succeeds but the server starts no session (%w); see its log", err)
	}
	return s, nil
}

func (s *Session) start(command string, stderr io.Writer) error {
	session, err := s.link.NewSession()
	if err != nil {
		return err
	}
	// These fail only on a session that has started.
	s.stdin, _ = session.StdinPipe()
	s.stdout, _ = session.StdoutPipe()
	diagnostics, _ := session.StderrPipe()
	if err := session.Start(command); err != nil {
		if strings.HasPrefix(err.Error(), "ssh: command ") {
			return errors.New("the command was refused")
		}
		return err
	}
	go func() {
		_, _ = io.CopyBuffer(stderr, diagnostics, make([]byte, 512))
		s.exit = describeExit(session.Wait())
		close(s.done)
	}()
	return nil
}

// describeExit says how a command ended, given the result of Wait.
func describeExit(err error) string {
	exit, reported := errors.AsType[*ssh.ExitError](err)
	switch {
	case err == nil:
		return ""
	case !reported:
		return "the SSH connection closed"
	case exit.Signal() != "":
		return "ended by SIG" + exit.Signal()
	}
	return fmt.Sprintf("exit status %d", exit.ExitStatus())
}

// String gives the accounts that the session goes through and ends at, and the address that was connected to.
func (s *Session) String() string {
	if address, ok := s.link.socket.RemoteAddr().(*net.TCPAddr); ok {
		return fmt.Sprintf("%s, at address %s", s.link.route, address.IP)
	}
	return strings.ReplaceAll(s.link.route, ",", ", and then ")
}

func (s *Session) Read(p []byte) (int, error) { return s.stdout.Read(p) }

func (s *Session) Write(p []byte) (int, error) {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.stdin.Write(p)
}

// CloseWrite ends the command's stdin.
func (s *Session) CloseWrite() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.stdin.Close()
}

// Close drops the connection without waiting for the host.
func (s *Session) Close() error {
	_ = s.link.socket.Close()
	return nil
}

// Exit waits up to timeout for the command to end, and says how. It returns "" for success, or if it still runs.
func (s *Session) Exit(timeout time.Duration) string {
	select {
	case <-s.done:
		return s.exit
	case <-time.After(max(timeout, time.Millisecond)):
		return ""
	}
}

package remote

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/hostnet"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/dialback"
)

// keyVariable holds a key that the launcher made, for an agent that has no stdout on which to announce its own.
const keyVariable = "GORUN_CALLBACK_KEY"

// listen returns the listener that agents call back, which the first call opens on a port of the range.
func (s *starter) listen(within hostnet.PortRange) (listener *dialback.Listener, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener == nil {
		s.listener, err = dialback.Listen(within)
	}
	return s.listener, err
}

// agentFlag returns the argument that makes a program an agent, which calls a listener if there is one.
func agentFlag(listener *dialback.Listener) string {
	if listener == nil {
		return agentArg
	}
	return agentArg + "=" + listener.Invitation()
}

// awaitCall returns the stream from the agent that holds a key, once it has greeted. parent is the process that
// started the agent, whose stderr and exit status explain a failure. If the call fails, parent is closed.
func (s *starter) awaitCall(ctx context.Context, listener *dialback.Listener, id string, parent *Conn) (*Conn, error) {
	remedy := fmt.Sprintf("let the host reach port %d of %s, or choose open ports with --ports", listener.Port(), s.hostname)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer jobclock.AfterFunc(s.opts.ConnectTimeout, func() {
		cancel(fmt.Errorf("the agent did not call back within %v; %s", s.opts.ConnectTimeout, remedy))
	}).Stop()
	go func() {
		_, _ = io.Copy(io.Discard, parent)
		cancel(fmt.Errorf("the agent ended before it called back; see why below, or %s", remedy))
	}()
	stream, err := listener.Await(ctx, id)
	if err == nil {
		conn := newConn(&call{stream, parent.process}, parent.stderr)
		stop := context.AfterFunc(ctx, func() { _ = stream.NetConn().Close() })
		_, _, err = conn.next()
		if stop() && err == nil {
			return conn, nil
		}
		_ = stream.NetConn().Close()
		err = fmt.Errorf("the agent called back and hung up; %s", remedy)
	}
	defer parent.Close()
	return nil, fmt.Errorf("%w%s", err, quoted(parent.transcript()))
}

// A call is an agent that has called back.
type call struct {
	*tls.Conn
	parent process
}

func (c *call) Close() error {
	_ = c.NetConn().Close() // TLS's own Close would wait for the network
	return c.parent.Close()
}

func (c *call) Exit(timeout time.Duration) string { return c.parent.Exit(timeout) }

// flushTimeout is how long an agent that is done waits for the launcher to take the rest of its output.
const flushTimeout = 2 * time.Second

// flush is set in an agent that has called back.
var flush = func() {}

// FlushOutput sends what is left of stdout. The process that called Greet calls it before it exits.
func FlushOutput() { flush() }

// callBack calls the launcher, and puts pipes to that stream in place of stdin and stdout.
func callBack(invitation string) error {
	key := dialback.NewKey()
	if secret := os.Getenv(keyVariable); secret != "" {
		var err error
		if key, err = dialback.ParseKey(secret); err != nil {
			return err
		}
		_ = os.Unsetenv(keyVariable)
	}
	fmt.Println(marker+"key", key.ID())
	drainStdin()
	stream, err := dialback.Call(context.Background(), invitation, key)
	if err != nil {
		return fmt.Errorf("gorun's agent can't call back: %w", err)
	}
	// The original stdout stays open, as its end tells the launcher that the agent is gone.
	_, _ = unix.FcntlInt(1, unix.F_DUPFD_CLOEXEC, 3)
	stdin, err := pipeOver(0)
	if err != nil {
		return err
	}
	stdout, err := pipeOver(1)
	if err != nil {
		return err
	}
	sent, received := make(chan struct{}), make(chan struct{})
	go func() {
		_, _ = io.Copy(stdin, stream)
		_ = stdin.Close()
		close(received)
	}()
	go func() {
		_, _ = io.Copy(stream, stdout)
		_ = stdout.Close()
		_ = stream.CloseWrite()
		close(sent)
	}()
	flush = func() {
		_ = os.Stdout.Close()
		// To exit with input unread would reset the connection, and lose output that is on its way.
		limit, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		for _, done := range []chan struct{}{sent, received} {
			select {
			case <-done:
			case <-limit.Done():
			}
		}
	}
	return nil
}

// drainStdin keeps reading the original stdin, on which srun may be sending the agent to other nodes.
func drainStdin() {
	if info, err := os.Stdin.Stat(); err != nil || info.Mode().IsRegular() || info.Mode()&os.ModeDevice != 0 {
		return
	}
	if fd, err := unix.FcntlInt(0, unix.F_DUPFD_CLOEXEC, 3); err == nil {
		go func() { _, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "stdin")) }()
	}
}

// pipeOver makes stdin or stdout one end of a new pipe, and returns the other.
func pipeOver(fd int) (*os.File, error) {
	var ends [2]int // for reading and for writing, as are descriptors 0 and 1
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		return nil, err
	}
	defer syscall.Close(ends[fd])
	if err := syscall.Dup3(ends[fd], fd, 0); err != nil {
		return nil, err
	}
	_ = syscall.SetNonblock(ends[1-fd], true)
	return os.NewFile(uintptr(ends[1-fd]), "pipe to the launcher"), nil
}

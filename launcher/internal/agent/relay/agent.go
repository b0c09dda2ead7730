package relay

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/bootstrap"
	"github.com/gorun-hpc/gorun/launcher/internal/rawio"
	"github.com/gorun-hpc/gorun/launcher/internal/remote"
)

// An agent is the relay's handle on one agent and its guard.
type agent struct {
	guard   *exec.Cmd
	control *net.UnixConn // the other end is its standard input
	stderr  remote.Tail
	exited  chan struct{}
}

func startAgent() (*agent, error) {
	control, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	a := &agent{control: control, exited: make(chan struct{})}
	a.guard = &exec.Cmd{Path: "/proc/self/exe", Args: []string{os.Args[0], AgentFlag}, Stdin: theirs, Stderr: &a.stderr}
	if err := a.guard.Start(); err != nil {
		a.dismiss()
		return nil, err
	}
	return a, nil
}

// wait returns once the guard and the agent have both exited, since both hold the pipe of standard error.
func (a *agent) wait() {
	_ = a.guard.Wait()
	a.dismiss()
	close(a.exited)
}

// connect gives the agent the connection of its next job, and returns the relay's end.
func (a *agent) connect() (*net.UnixConn, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	a.stderr.Reset()
	if _, _, err := a.control.WriteMsgUnix([]byte{0}, unix.UnixRights(int(theirs.Fd())), nil); err != nil {
		_ = ours.Close()
		return nil, err
	}
	return ours, nil
}

// awaitIdle waits for the end of the agent's job, and reports whether it can take another.
func (a *agent) awaitIdle() bool {
	_, err := a.control.Read(make([]byte, 1))
	return err == nil
}

// dismiss makes the agent exit once it has no job.
func (a *agent) dismiss() { _ = a.control.Close() }

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "socket")
	ours, err = unixConn(os.NewFile(uintptr(fds[0]), "socket"))
	if err != nil {
		_ = theirs.Close()
	}
	return ours, theirs, err
}

// unixConn turns a Unix socket into a connection, and closes the file.
func unixConn(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}

// ServeJobs is the agent's side. It calls serve with the connection of each job in turn, until serve reports that the
// agent is unfit for another, the relay dismisses the agent, or ctx ends.
func ServeJobs(ctx context.Context, serve func(conn io.ReadWriter) (fit bool)) error {
	control, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = control.Close() })()
	for {
		files, _ := bootstrap.ReceiveFiles(control.(*net.UnixConn))
		if len(files) == 0 {
			return nil
		}
		conn, err := unixConn(files[0])
		if err != nil {
			return err
		}
		fit := serve(rawio.NewStream(conn))
		_ = conn.Close()
		if !fit {
			return nil
		}
		_, _ = control.Write([]byte{0}) // if this fails, so does the next read
	}
}

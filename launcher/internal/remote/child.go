package remote

import (
	"cmp"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/rawio"
)

const (
	// closeTimeout is how long Close waits for a child.
	closeTimeout = 2 * time.Second
	// cleanupTime is how much longer an agent, or the srun that runs one, may take to end its ranks before it is killed.
	cleanupTime = 5 * time.Minute
)

// A child is a process on this machine: an agent, or a client that reaches one.
type child struct {
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	stdout  *os.File
	reader  io.Reader // of stdout
	stderr  io.ReadCloser
	linger  time.Duration // how long it may outlive Close
	done    chan struct{} // closed once it is reaped
	closing sync.Once
}

// startChild runs cmd in a session of its own, where the terminal's signals and prompts can't reach it.
func startChild(cmd *exec.Cmd, linger time.Duration) (*Conn, error) {
	stdout, theirs, err := os.Pipe() // Wait would close a StdoutPipe before all of it has been read
	if err != nil {
		return nil, err
	}
	return startChildWith(cmd, linger, stdout, theirs)
}

// startLocalAgent is startChild for an agent, whose standard output is a socket. That carries the ranks' output
// faster than a pipe, at which the reader and the writer take turns.
func startLocalAgent(path string) (*Conn, error) {
	const bufferSize = 1 << 20
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	_ = syscall.SetNonblock(ends[0], true)                                                // this cannot fail on a new socket
	_ = syscall.SetsockoptInt(ends[1], syscall.SOL_SOCKET, syscall.SO_SNDBUF, bufferSize) // the kernel may give less
	return startChildWith(exec.Command(path, agentArg), cleanupTime, os.NewFile(uintptr(ends[0]), "agent"), os.NewFile(uintptr(ends[1]), "launcher"))
}

// startChildWith takes over both ends of the child's standard output.
func startChildWith(cmd *exec.Cmd, linger time.Duration, stdout, theirs *os.File) (*Conn, error) {
	defer theirs.Close()
	cmd.Stdout, cmd.SysProcAttr = theirs, &syscall.SysProcAttr{Setsid: true}
	c := &child{cmd: cmd, stdout: stdout, reader: rawio.NewStream(stdout), linger: linger, done: make(chan struct{})}
	var errStdin, errStderr error
	c.stdin, errStdin = cmd.StdinPipe()
	c.stderr, errStderr = cmd.StderrPipe()
	cmd.Err = cmp.Or(cmd.Err, errStdin, errStderr) // Start then fails, and closes the pipes that it has
	if err := cmd.Start(); err != nil {
		_ = stdout.Close()
		return nil, err
	}
	stderr := new(Tail)
	go func() {
		// Wait holds a thread and reading a pipe does not, so wait only once the end is near.
		_, _ = io.CopyBuffer(stderr, struct{ io.Reader }{c.stderr}, make([]byte, 512))
		_ = cmd.Wait()
		close(c.done)
	}()
	return newConn(c, stderr), nil
}

func (c *child) Read(p []byte) (int, error)  { return c.reader.Read(p) }
func (c *child) Write(p []byte) (int, error) { return c.stdin.Write(p) }
func (c *child) CloseWrite() error           { return c.stdin.Close() }

func (c *child) Close() error {
	c.closing.Do(func() {
		_ = c.stdin.Close()
		_ = c.stdout.Close()
		if c.linger == 0 && !c.wait(closeTimeout/4) {
			c.kill()
		}
		if !c.wait(closeTimeout) {
			time.AfterFunc(c.linger, c.kill)
		}
	})
	return nil
}

// kill ends the child and the helpers it started, such as a ProxyCommand.
func (c *child) kill() {
	if !c.wait(0) {
		_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL)
		_ = c.stderr.Close()
	}
}

func (c *child) wait(timeout time.Duration) bool {
	select {
	case <-c.done:
		return true
	default:
	}
	select {
	case <-c.done:
		return true
	case <-time.After(timeout):
		return false
	}
}

func (c *child) Exit(timeout time.Duration) string {
	if !c.wait(timeout) || c.cmd.ProcessState == nil || c.cmd.ProcessState.Success() {
		return ""
	}
	return c.cmd.ProcessState.String()
}

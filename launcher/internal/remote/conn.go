package remote

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A process is a running command, here or on another host, seen through its stdin and stdout.
type process interface {
	io.ReadWriter
	CloseWrite() error
	// Close ends stdin and unblocks Read and Write. It waits a bounded time, and may be called again.
	Close() error
	// Exit waits up to timeout for the command's end and the last of its stderr, and says how it
	// ended. It returns "" for success, or if the command still runs.
	Exit(timeout time.Duration) string
}

// exitTimeout is how long an exit status may lag behind the end of stdout.
const exitTimeout = 2 * time.Second

// A Conn is a clean byte stream to an agent's stdin and from its stdout.
// One goroutine may read while another writes; any may call Close.
type Conn struct {
	process  process
	stdout   *bufio.Reader
	stderr   *Tail
	banner   Tail        // what stdout held before the greeting
	key      string      // the ID that an agent announced before it called back
	origin   string      // where the agent lies on the host, and how it got there
	inherits bool        // the agent has this process's environment, though it may be on another host
	ended    atomic.Bool // stdout has ended
}

func newConn(p process, stderr *Tail) *Conn {
	return &Conn{process: p, stdout: bufio.NewReader(p), stderr: stderr}
}

func (c *Conn) Read(p []byte) (int, error) {
	n, err := c.stdout.Read(p)
	if err != nil {
		c.ended.Store(true)
	}
	return n, err
}

func (c *Conn) Write(p []byte) (int, error) { return c.process.Write(p) }

// CloseWrite gives the agent the end of its stdin.
func (c *Conn) CloseWrite() error { return c.process.CloseWrite() }

// Close ends the stream and unblocks Read and Write. It waits up to two seconds for a child process to
// leave, and never for the network. An agent that needs longer to clean up is left to do so.
func (c *Conn) Close() error { return c.process.Close() }

// Inherits reports whether the agent has this process's environment, and not a login's.
func (c *Conn) Inherits() bool { return c.inherits }

// Diagnostics returns the last lines that the agent or its client wrote to stderr, and how it ended
// if it failed. It may be empty.
func (c *Conn) Diagnostics() string {
	var timeout time.Duration
	if c.ended.Load() {
		timeout = exitTimeout
	}
	exit := c.process.Exit(timeout)
	return joinLines(c.stderr.String(), exit)
}

// next skips what a login prints and returns the next message of the start-up script or the agent.
func (c *Conn) next() (kind, detail string, err error) {
	for {
		line, err := c.stdout.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			// The marker may straddle the end of the buffer.
			whole := bytes.Clone(line)
			for errors.Is(err, bufio.ErrBufferFull) {
				line, err = c.stdout.ReadSlice('\n')
				whole = append(whole[max(0, len(whole)-tailBytes):], line...)
			}
			line = whole
		}
		noise, message, found := bytes.Cut(line, []byte(marker))
		_, _ = c.banner.Write(noise)
		if err != nil {
			c.ended.Store(true)
			return "", "", err
		}
		if found {
			kind, detail, _ = strings.Cut(strings.TrimSpace(string(message)), " ")
			return kind, detail, nil
		}
	}
}

// transcript returns everything that a failed start printed, and its exit status.
func (c *Conn) transcript() string { return joinLines(c.banner.String(), c.Diagnostics()) }

func joinLines(a, b string) string { return strings.Trim(a+"\n"+b, "\n") }

const (
	tailBytes = 4096
	tailLines = 12
)

// A Tail keeps the end of an agent's diagnostics. It also keeps the start of a crash, which gives the cause.
// It is safe for concurrent use.
type Tail struct {
	mu    sync.Mutex
	text  []byte
	crash []byte // nil unless there has been one
}

// crashMarks start the line in which Go's runtime gives the cause of a crash.
var crashMarks = []string{"panic: ", "fatal error: ", "runtime: ", "runtime/cgo: ", "SIGABRT: ", "SIGBUS: ", "SIGILL: ", "SIGSEGV: "}

func (t *Tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	if _, after, greeted := bytes.Cut(t.text, []byte(greeting)); greeted {
		t.text, t.crash = after, nil
	} else if t.crash != nil {
		t.crash = append(t.crash, p...)
	}
	for rest := t.text; len(rest) > 0 && t.crash == nil; _, rest, _ = bytes.Cut(rest, []byte("\n")) {
		if slices.ContainsFunc(crashMarks, func(mark string) bool { return bytes.HasPrefix(rest, []byte(mark)) }) {
			t.crash = bytes.Clone(rest)
		}
	}
	t.text, t.crash = t.text[max(0, len(t.text)-tailBytes):], t.crash[:min(len(t.crash), tailBytes)]
	return len(p), nil
}

// Reset forgets what has been written.
func (t *Tail) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text, t.crash = nil, nil
}

// String returns the lines that were kept, with nothing in them that would act on a terminal.
func (t *Tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	end := strings.TrimSpace(printable(string(t.text)))
	if t.crash == nil {
		return lastLines(end, tailLines)
	}
	lines := strings.Split(strings.TrimSpace(printable(string(t.crash))), "\n")
	lines = lines[:min(len(lines), tailLines)]
	if containsAny(strings.Join(lines, "\n"), "pthread_create failed", "failed to create new OS thread", "out of memory", "failed to reserve") {
		lines = append(lines, "(raise the host's limit on address space, ulimit -v, or on processes, ulimit -u)")
	}
	// The last line is the guard's, which says whether the ranks have been ended.
	if last := lastLines(end, 1); !slices.Contains(lines, last) {
		lines = append(lines, last)
	}
	return strings.Join(lines, "\n")
}

package slurm

import (
	"bytes"
	"io"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// maxUnread bounds what is kept of a shell's output until it is read.
const maxUnread = 64 << 10

// stallTimeout is how long stdin may stand still, as it does once a node has hung or its shell has failed.
const stallTimeout = 5 * time.Second

// A Shell is a step's script on one node, seen as if it had streams of its own.
type Shell struct {
	step      *Step
	node      *Node
	begun     atomic.Bool
	lacksGPUs atomic.Bool
	written   int64 // the offset in the common stdin; only Write uses it
	ended     chan struct{}
	closing   chan struct{}
	stalled   atomic.Bool
	finishing sync.Once

	mu      sync.Mutex
	changed sync.Cond
	unread  bytes.Buffer
	early   bytes.Buffer // stderr, until there is somewhere to put it
	stderr  io.Writer
	status  string
	over    bool
	closed  bool
}

func newShell(step *Step, node *Node) *Shell {
	s := &Shell{step: step, node: node, ended: make(chan struct{}), closing: make(chan struct{})}
	s.changed.L = &s.mu
	return s
}

// LacksGPUs reports whether Slurm gave the shell fewer GPUs than the job has on its node.
func (s *Shell) LacksGPUs() bool { return s.lacksGPUs.Load() }

func (s *Shell) attach(stderr io.Writer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stderr = stderr
	_, _ = s.early.WriteTo(stderr)
}

func (s *Shell) begin(gpus string) {
	s.lacksGPUs.Store(len(strings.FieldsFunc(gpus, func(r rune) bool { return r == ',' })) < len(s.node.gpus))
	s.begun.Store(true)
}

// addLine takes a line of the shell's output. Read returns the marked ones, and the others go to stderr.
func (s *Shell) addLine(line string, marked bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.over || s.unread.Len()+s.early.Len() > maxUnread:
	case marked:
		s.unread.WriteString(line + "\n")
		s.changed.Broadcast()
	case s.stderr == nil:
		s.early.WriteString(line + "\n")
	default:
		_, _ = io.WriteString(s.stderr, line+"\n")
	}
}

func (s *Shell) end(status string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.over {
		s.over, s.status = true, status
		close(s.ended)
		s.changed.Broadcast()
	}
}

func (s *Shell) Read(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.unread.Len() == 0 && !s.over && !s.closed {
		s.changed.Wait()
	}
	return s.unread.Read(p)
}

// Stalled reports whether the shell was given up because another node held up the common stdin.
func (s *Shell) Stalled() bool { return s.stalled.Load() }

// Write sends to the step's common stdin. It gives up on the shell if another node blocks that for stallTimeout.
func (s *Shell) Write(p []byte) (int, error) {
	sent, offset, own := make(chan error, 1), s.written, bytes.Clone(p)
	s.written += int64(len(p))
	if !s.step.stalled.Load() {
		go func() { sent <- s.step.send(own, offset) }()
		var stall <-chan time.Time
		if len(s.step.nodes) > 1 {
			stall = time.After(stallTimeout)
		}
		select {
		case err := <-sent:
			if err != nil {
				return 0, err
			}
			return len(p), nil
		case <-s.closing:
			if s.step.readers.Load() == 0 { // what is left unsent may be stuck
				s.step.stalled.Store(true)
			}
			return 0, os.ErrClosed
		case <-stall:
			s.step.stalled.Store(true)
		}
	}
	s.stalled.Store(true)
	s.end("another node holds up srun's input")
	return 0, io.ErrClosedPipe
}

// CloseWrite ends the common stdin once no other shell needs it.
func (s *Shell) CloseWrite() error {
	s.finishing.Do(func() {
		if s.step.readers.Add(-1) == 0 {
			_ = s.step.stdin.Close()
		}
	})
	return nil
}

// Close unblocks Read and Write. The step goes on.
func (s *Shell) Close() error {
	_ = s.CloseWrite()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.closed = true
		close(s.closing)
	}
	s.changed.Broadcast()
	return nil
}

// Exit waits up to timeout for the shell's end, and says how it ended if it failed.
// srun does not report a task's success, so that shows only when srun itself ends.
func (s *Shell) Exit(timeout time.Duration) string {
	select {
	case <-s.ended:
	case <-time.After(timeout):
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.status
}

package stackreader

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

var reads = flag.Int("reads", 40, "how often some tests read a changing stack")

const testTimeout = 2 * time.Minute

// A subject is a process whose stacks a test reads.
type subject struct {
	*exec.Cmd
	t      *testing.T
	output *bufio.Reader
	input  io.Closer
}

func compile(t *testing.T, compiler, source string, flags ...string) string {
	t.Helper()
	dir := t.TempDir()
	source, _ = filepath.Abs(filepath.Join("testdata", source))
	command := exec.Command(testenv.Program(t, compiler), append(flags, "-o", "stuck", source)...)
	command.Dir = dir
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return filepath.Join(dir, "stuck")
}

// start runs a command until it has printed its first line.
func start(t *testing.T, program string, args ...string) *subject {
	t.Helper()
	s := &subject{Cmd: exec.Command(program, args...), t: t}
	output, _ := s.StdoutPipe()
	s.input, _ = s.StdinPipe()
	if err := s.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = s.Process.Kill()
		_ = s.Wait()
	})
	s.output = bufio.NewReader(output)
	if line, err := s.output.ReadString('\n'); line != "ready\n" {
		t.Fatalf("%s printed %q: %v", s.Cmd, line, err)
	}
	return s
}

func (s *subject) read(depth stack.Depth) stack.Process {
	ctx, cancel := context.WithTimeout(s.t.Context(), testTimeout)
	defer cancel()
	return Read(ctx, s.Process.Pid, depth)
}

// readUntil reads the stacks until the main thread's innermost named function is one of these.
func (s *subject) readUntil(innermost ...string) (p stack.Process) {
	s.t.Helper()
	if !eventually(func() bool {
		p = s.read(stack.Full)
		// On an overloaded machine a sample may not come in time, and then the stack is not exact.
		return len(functions(p)) > 0 && p.Threads[0].Missing != errNoSample.Error() && slices.Contains(innermost, functions(p)[0])
	}) {
		s.t.Fatalf("never in %v: %+v", innermost, p)
	}
	return p
}

func (s *subject) task() task { return readTask(s.Process.Pid, s.Process.Pid) }

func (s *subject) await(state stack.State) {
	s.t.Helper()
	if !eventually(func() bool { return s.task().state == state }) {
		s.t.Fatalf("it is %s, and never %s", s.task().state, state)
	}
}

func (s *subject) signal(signal syscall.Signal) {
	if err := s.Process.Signal(signal); err != nil {
		s.t.Error(err)
	}
}

func eventually(holds func() bool) bool {
	for end := time.Now().Add(testTimeout / 4); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// functions returns the main thread's named functions.
func functions(p stack.Process) (names []string) {
	for _, t := range p.Threads[:min(len(p.Threads), 1)] {
		for _, frame := range t.Frames {
			if frame.Function != "" {
				names = append(names, frame.Function)
			}
		}
	}
	return names
}

// wantCalls checks that the main thread has these functions in this order, among others.
func wantCalls(t *testing.T, p stack.Process, want ...string) {
	t.Helper()
	got := slices.DeleteFunc(functions(p), func(name string) bool { return !slices.Contains(want, name) })
	if !slices.Equal(got, want) {
		t.Fatalf("no %v in %+v", want, p)
	}
}

// needSampler is for tests that need the exact stack of a running thread.
func needSampler(t *testing.T) {
	t.Helper()
	s, err := startSampler(os.Getpid())
	if errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.ENOSYS) {
		testenv.Missing(t, "permission to call perf_event_open")
	}
	if err != nil {
		t.Fatal(err)
	}
	s.close()
}

// forbidSamplers refuses perf_event_open as Debian's and Ubuntu's kernels do. The test must not be parallel.
func forbidSamplers(t *testing.T) {
	perfEventOpen = func(*unix.PerfEventAttr, int, int, int, int) (int, error) { return -1, unix.EACCES }
	t.Cleanup(func() { perfEventOpen = unix.PerfEventOpen })
}

package torch_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// waitTimeout turns a hang into a failure.
const waitTimeout = 3 * time.Minute

func TestMain(m *testing.M) { testenv.Main(m) }

func example(name string) string { return filepath.Join(testenv.Root(), "examples", "torch", name) }

// A run is a command whose two streams go to one file.
type run struct {
	t      testing.TB
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func start(t testing.TB, cmd *testcluster.Cmd) *run {
	t.Helper()
	r := &run{t: t, cmd: cmd.Cmd, log: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(r.log)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = cmd.Wait()
		close(r.exited)
	}()
	return r
}

func (r *run) String() string {
	text, _ := os.ReadFile(r.log)
	return string(text)
}

func (r *run) isOver() bool {
	select {
	case <-r.exited:
		return true
	default:
		return false
	}
}

// await returns the nth match of a pattern's group in the output, counting from 1, once there is one.
func (r *run) await(pattern string, n int) string {
	r.t.Helper()
	wanted := regexp.MustCompile(pattern)
	for deadline := time.Now().Add(waitTimeout); ; time.Sleep(20 * time.Millisecond) {
		over := r.isOver()
		if matches := wanted.FindAllStringSubmatch(r.String(), n); len(matches) == n {
			return matches[n-1][wanted.NumSubexp()]
		}
		if over || time.Now().After(deadline) {
			r.t.Fatalf("%q did not come %d times:\n%s", pattern, n, r)
		}
	}
}

func (r *run) exits(status int) *run {
	r.t.Helper()
	select {
	case <-r.exited:
	case <-time.After(waitTimeout):
		r.t.Fatalf("the job hangs:\n%s", r)
	}
	if r.cmd.ProcessState.ExitCode() != status {
		r.t.Fatalf("the job ended with %v, want status %d:\n%s", r.cmd.ProcessState, status, r)
	}
	return r
}

// kill sends SIGKILL to a host's processes that match, in one command.
func kill(t testing.TB, c *testcluster.Cluster, host string, match func(testcluster.Process) bool) {
	t.Helper()
	// They are stopped first, so that none can act on another's death. One may fork before it stops, so the search is repeated.
	var pids []string
	for {
		stopped := len(pids)
		for _, p := range c.Processes() {
			if pid := strconv.Itoa(p.PID); p.Host == host && match(p) && !slices.Contains(pids, pid) {
				pids = append(pids, pid)
			}
		}
		if len(pids) == stopped {
			break
		}
		c.Shell(t, testcluster.Head, `kill -STOP "$@" || true`, pids[stopped:]...)
	}
	if pids == nil {
		t.Fatalf("nothing to kill on %s: %v", host, c.Processes())
	}
	c.Shell(t, testcluster.Head, `kill -KILL "$@" || true`, pids...)
}

// runs matches the interpreters whose script has a name.
func runs(script string) func(testcluster.Process) bool {
	return func(p testcluster.Process) bool {
		args := slices.DeleteFunc(slices.Clone(p.Args), func(arg string) bool { return arg == "-u" })
		return len(args) > 1 && strings.HasSuffix(args[1], script)
	}
}

func crash(t testing.TB, c *testcluster.Cluster, host string) {
	t.Helper()
	c.StopSSH(t, host)
	kill(t, c, host, func(testcluster.Process) bool { return true })
}

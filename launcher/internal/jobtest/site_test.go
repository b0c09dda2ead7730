package jobtest

import (
	"bytes"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// waitTimeout bounds every wait. It is there to turn a hang into a failure, not to measure speed.
const waitTimeout = 90 * time.Second

// sixRanks puts two ranks on each host of a site.
const sixRanks = "--host=node1:2,node2:2,node3:2"

func TestMain(m *testing.M) { testenv.Main(m) }

// A site is where a test's jobs run: three hosts, which are either all this machine or are reached over SSH.
type site struct {
	*testing.T
	cluster *testcluster.Cluster // nil on a local site
	env     []string             // for the launcher and the agents; the first entry marks the site's processes
	dir     string
	temp    string // the jobs' TMPDIR
}

// localSite returns a site whose hosts are all this machine, as with --launcher=local.
func localSite(t *testing.T) *site {
	s := &site{T: t, dir: t.TempDir(), temp: t.TempDir()}
	s.env = []string{"JOBTEST=" + rand.Text(), "TMPDIR=" + s.temp}
	t.Cleanup(func() { // the directories can be removed only once no process writes to them
		eventually(func() bool {
			left := s.processes()
			for _, p := range left {
				_ = syscall.Kill(p.pid, syscall.SIGKILL)
			}
			return len(left) == 0
		})
	})
	return s
}

// sshSite returns a site whose hosts are namespaces, each with its own SSH server.
func sshSite(t *testing.T, env ...string) *site {
	s := localSite(t)
	s.env = append(s.env, env...)
	s.cluster = testcluster.Start(t, testcluster.Names(3)...)
	for _, host := range s.cluster.Hosts {
		s.cluster.Setenv(t, host, s.env...)
	}
	return s
}

// onBothSites runs a test on a local site, which needs nothing installed, and on an SSH site.
func onBothSites(t *testing.T, test func(*site)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { t.Parallel(); test(localSite(t)) })
	t.Run("ssh", func(t *testing.T) { t.Parallel(); test(sshSite(t)) })
}

// A job is one gorun command.
type job struct {
	*exec.Cmd
	site   *site
	start  func() error
	stdout syncBuffer
	stderr errorBuffer
	exited chan struct{}
}

// gorun prepares a command that reaches the site's hosts.
func (s *site) gorun(args ...string) *job {
	if s.cluster == nil {
		at := 0
		if args[0] == "check" {
			at = 1
		}
		args = slices.Insert(args, at, "--launcher=local")
	}
	return s.command(testenv.Build(s, "cmd/gorun"), args...)
}

func (s *site) command(program string, args ...string) *job {
	j := &job{site: s, exited: make(chan struct{})}
	if s.cluster == nil {
		j.Cmd = exec.Command(program, args...)
		j.Env, j.start = os.Environ(), j.Start
	} else {
		inside := s.cluster.Command(testcluster.Head, program, args...)
		j.Cmd, j.start = inside.Cmd, inside.Start
	}
	j.Env = append(j.Env, s.env...)
	j.Dir, j.Stdout, j.Stderr = s.dir, &j.stdout, &j.stderr
	return j
}

// script prepares six ranks of a shell script.
func (s *site) script(text string, flags ...string) *job {
	return s.gorun(append(flags, sixRanks, "sh", "-c", text)...)
}

func (s *site) testRank() string { return testenv.Build(s, "launcher/internal/jobtest/testrank") }

func (j *job) begin() *job {
	j.site.Helper()
	if err := j.start(); err != nil {
		j.site.Fatal(err)
	}
	go func() {
		_ = j.Wait()
		close(j.exited)
	}()
	return j
}

// status waits for the command, and returns its status as a shell would.
func (j *job) status() int {
	j.site.Helper()
	select {
	case <-j.exited:
	case <-time.After(waitTimeout):
		j.site.Fatalf("gorun hangs; left: %v\n%s", j.site.processes(), j)
	}
	status := j.ProcessState.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

// wantExit checks the command's status, and that its standard error holds each of the messages.
func (j *job) wantExit(status int, messages ...string) *job {
	j.site.Helper()
	if got := j.status(); got != status {
		j.site.Errorf("status %d, want %d\n%s", got, status, j)
	}
	wantAll(j.site.T, j.stderr.withDelayNotes(), messages...)
	return j
}

// wantCleanExit is like wantExit, and checks that the job left nothing behind.
func (j *job) wantCleanExit(status int, messages ...string) *job {
	j.site.Helper()
	j.wantExit(status, messages...)
	j.site.wantNothingLeft()
	return j
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func (j *job) String() string {
	out := j.stdout.String()
	return "stdout:\n" + out[max(len(out)-2000, 0):] + "\nstderr:\n" + j.stderr.withDelayNotes()
}

// startProgress matches what a terminal shows during a slow start. Its "ready" must not be taken for a rank's.
var startProgress = regexp.MustCompile(`gorun: \d+ of \d+ hosts ready[^\r\n]*`)

// await waits until the job has printed text at least this many times. Notes on delays do not count.
func (j *job) await(text string, times int) *job {
	j.site.Helper()
	return j.awaitIn(func() string { return startProgress.ReplaceAllString(j.stdout.String(), "") + j.stderr.String() }, text, times)
}

// awaitDelayNote waits until gorun has said that a step is slow.
func (j *job) awaitDelayNote(text string) *job {
	j.site.Helper()
	return j.awaitIn(func() string { return j.stdout.String() + j.stderr.withDelayNotes() }, text, 1)
}

func (j *job) awaitIn(output func() string, text string, times int) *job {
	j.site.Helper()
	came := func() bool { return strings.Count(output(), text) >= times }
	if !eventually(func() bool { return came() || j.isOver() }) || !came() {
		j.site.Fatalf("%q did not come %d times\n%s", text, times, j)
	}
	return j
}

// isOver reports whether all output has arrived. It is never true on a terminal, which may still hold some.
func (j *job) isOver() bool {
	select {
	case <-j.exited:
		return j.Stdout == &j.stdout
	default:
		return false
	}
}

func (j *job) signal(signal syscall.Signal) *job {
	_ = j.Process.Signal(signal)
	return j
}

// peakMemory returns the most bytes that the running command has had resident.
func (j *job) peakMemory() int {
	kib, _ := strconv.Atoi(procField(j.Process.Pid, "VmHWM"))
	return kib << 10
}

// eventually polls until a condition holds, and reports whether it did so within waitTimeout.
func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(waitTimeout); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *syncBuffer) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *syncBuffer) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// An errorBuffer holds a job's standard error.
type errorBuffer struct{ syncBuffer }

// String leaves out the notes on a slow start or ending, which any job may print on a busy machine.
func (b *errorBuffer) String() string { return testenv.WithoutDelayNotes(b.withDelayNotes()) }

func (b *errorBuffer) withDelayNotes() string { return b.syncBuffer.String() }

type process struct {
	pid  int
	args string
	env  []string
}

func (p process) String() string { return strconv.Itoa(p.pid) + " " + p.args }

func procFile(pid int, name string) string {
	text, _ := os.ReadFile(filepath.Join("/proc", strconv.Itoa(pid), name))
	return string(text)
}

// procField returns the first word of a field of a process's status.
func procField(pid int, name string) string {
	_, rest, _ := strings.Cut(procFile(pid, "status"), "\n"+name+":")
	return append(strings.Fields(rest), "")[0]
}

func parentOf(pid int) int {
	parent, _ := strconv.Atoi(procField(pid, "PPid"))
	return parent
}

// processes lists the live processes that carry the site's mark.
func (s *site) processes() []process {
	var found []process
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if env := strings.Split(procFile(pid, "environ"), "\x00"); slices.Contains(env, s.env[0]) {
				found = append(found, process{pid, strings.ReplaceAll(procFile(pid, "cmdline"), "\x00", " "), env})
			}
		}
	}
	return found
}

// agentOf returns the agent of a running rank. The agent's parent is its guard.
func (s *site) agentOf(rank int) int {
	s.Helper()
	agent := 0
	found := eventually(func() bool { // a process shows no variables while it is in exec
		return slices.ContainsFunc(s.processes(), func(p process) bool {
			agent = parentOf(p.pid)
			return slices.Contains(p.env, "GORUN_RANK="+strconv.Itoa(rank)) && isAgent(procFile(agent, "cmdline"))
		})
	})
	if !found {
		s.Fatalf("rank %d is not among %v", rank, s.processes())
	}
	return agent
}

func isAgent(args string) bool { return strings.Contains(args, "--gorun-worker") }

func (s *site) kill(pid int, signal syscall.Signal) {
	s.Helper()
	if err := syscall.Kill(pid, signal); err != nil {
		s.Fatal(err)
	}
}

// freeze stops a process. Its threads may run on after SIGSTOP has been sent, until one of them takes the signal.
func (s *site) freeze(pid int) {
	s.Helper()
	s.kill(pid, syscall.SIGSTOP)
	s.awaitState(pid, "T")
}

func (s *site) wantNothingLeft() {
	s.Helper()
	if !eventually(func() bool { return len(s.processes()) == 0 }) {
		s.Fatalf("left running: %v", s.processes())
	}
	if files, _ := os.ReadDir(s.temp); len(files) > 0 {
		s.Errorf("left in TMPDIR: %v", files)
	}
	if s.cluster == nil {
		return
	}
	for _, host := range append(slices.Clone(s.cluster.Hosts), testcluster.Head) {
		left := ""
		isClean := func() bool { // a process that exits loses its variables before it closes its sockets
			left = s.cluster.Shell(s, host, "ls -A /dev/shm; grep @gorun /proc/net/unix || true")
			return left == ""
		}
		if !eventually(isClean) {
			s.Errorf("left on %s: %s", host, left)
		}
	}
}

func (s *site) write(name, content string, mode os.FileMode) string {
	s.Helper()
	path := filepath.Join(s.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		s.Fatal(err)
	}
	// While a test that is forking holds the file open, it cannot be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(path, []byte(content), mode); err != nil {
		s.Fatal(err)
	}
	return path
}

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n"))
}

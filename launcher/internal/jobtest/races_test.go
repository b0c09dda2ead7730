package jobtest

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// awaitState waits until a process is in a state, as ps shows it.
func (s *site) awaitState(pid int, state string) {
	s.Helper()
	if !eventually(func() bool { return procField(pid, "State") == state }) {
		s.Fatalf("process %d is in state %q, not %s", pid, procField(pid, "State"), state)
	}
}

// endRanksWhileAgentIsStopped ends ranks 2 and then 0 of a host while its agent cannot run, as on a very busy one.
func endRanksWhileAgentIsStopped(s *site, first, second syscall.Signal) *job {
	j := s.gorun("-n", "3", "sh", "-c", `ulimit -c 0; trap 'exit 7' USR1; trap 'exit 1' USR2; echo $$ >$GORUN_RANK; echo ready; sleep 1000 & wait`).begin().await("ready", 3)
	j.askStatus() // once it has answered, the agent knows all of its ranks
	agent := s.agentOf(0)
	s.freeze(agent)
	for i, signal := range []syscall.Signal{first, second} {
		text, _ := os.ReadFile(s.dir + "/" + strconv.Itoa(2-2*i))
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			s.Fatal(err)
		}
		s.kill(pid, signal)
		s.awaitState(pid, "Z")
	}
	s.kill(agent, syscall.SIGCONT)
	return j
}

func TestBusyAgentBlamesTheFirstToEnd(t *testing.T) {
	t.Parallel()
	fd, err := unix.PidfdOpen(os.Getpid(), 0)
	if err != nil {
		t.Skip("this kernel cannot tell the order:", err)
	}
	_ = unix.Close(fd)
	endRanksWhileAgentIsStopped(localSite(t), syscall.SIGUSR1, syscall.SIGUSR2).wantCleanExit(7, "gorun: rank 2 on", "then rank 0 failed too")
}

func TestCrashOutranksItsVictims(t *testing.T) {
	t.Parallel()
	endRanksWhileAgentIsStopped(localSite(t), syscall.SIGUSR2, syscall.SIGSEGV).wantCleanExit(139, "gorun: rank 0 on", "then rank 2 failed too")
}

func TestSignalDoesNotWaitForAFrozenHost(t *testing.T) {
	t.Parallel()
	for timeout, message := range map[string]string{forever: "no answer from node3", "5s": "node3"} {
		t.Run(timeout, func(t *testing.T) {
			t.Parallel()
			s := localSite(t)
			j := s.script("echo ready; sleep 1000", "--heartbeat-timeout", timeout, "--grace", "1s").begin().await("ready", 6)
			s.freeze(s.agentOf(4))
			j.signal(syscall.SIGTERM).wantCleanExit(143, "gorun: ended by SIGTERM\n", message)
		})
	}
}

func TestSuspendWhileRanksStart(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	// Rank 0 suspends gorun, whose pid the shell keeps across exec.
	const launch = `export PID=$$; exec "$0" -n 300 sh -c '[ $GORUN_RANK != 0 ] || kill -TSTP $PID; echo ready; exec sleep 1000'`
	j := s.command("sh", "-c", launch, testenv.Build(t, "cmd/gorun")).begin()
	s.awaitState(j.Process.Pid, "T")
	time.Sleep(time.Second) // gives the agent the chance to start more ranks wrongly
	sleeping := func(p process) bool { return procField(p.pid, "State") == "S" && strings.HasPrefix(p.args, "sleep") }
	if !eventually(func() bool { return !slices.ContainsFunc(s.processes(), sleeping) }) {
		t.Error("ranks were started in a suspended job")
	}
	j.signal(syscall.SIGCONT).await("ready", 300).signal(syscall.SIGTERM).wantCleanExit(143)
}

func TestStoppedRankIsNamed(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.script(`[ $GORUN_RANK != 3 ] || { echo $$; kill -STOP $$; }`).begin().await("rank 3 on node2 was stopped by SIGSTOP", 1)
	if !eventually(func() bool { return j.stdout.String() != "" }) {
		t.Fatal(j)
	}
	pid, _ := strconv.Atoi(strings.TrimSpace(j.stdout.String()))
	s.awaitState(pid, "T")
	s.kill(pid, syscall.SIGCONT)
	j.wantCleanExit(0, "kill -CONT "+strconv.Itoa(pid))
}

func TestAgentThatCannotBeginAnAttempt(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.gorun("-n", "1", "--max-restarts", "1", "sh", "-c", "echo ready; "+awaitGo+"exit 3").begin().await("ready", 1)
	if err := unix.Prlimit(s.agentOf(0), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: 3}, nil); err != nil {
		t.Fatal(err)
	}
	s.write("go", "", 0o644)
	j.wantCleanExit(255, "restart 1 of 1", "too many open files")
}

func TestInterruptWhileHashing(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	huge := s.write("huge", "", 0o755)
	if err := os.Truncate(huge, 1<<40); err != nil {
		t.Skip("this file system has no sparse files:", err)
	}
	j := s.gorun("--stage", "huge", "./huge").begin()
	reading := func() bool {
		fds, _ := filepath.Glob("/proc/" + strconv.Itoa(j.Process.Pid) + "/fd/*")
		return slices.ContainsFunc(fds, func(fd string) bool { target, _ := os.Readlink(fd); return filepath.Base(target) == "huge" })
	}
	if !eventually(reading) {
		t.Fatalf("gorun does not read the file\n%s", j)
	}
	j.signal(syscall.SIGINT).wantCleanExit(130, "interrupted")
}

func TestLongLinesFromManyHosts(t *testing.T) {
	testenv.SkipUnderRace(t)
	t.Parallel()
	const hosts, length = 24, 6_000_000
	j := localSite(t).gorun("--no-gpu", "-H", "n[1-24]", "sh", "-c", "head -c 6000000 /dev/zero; echo; touch $GORUN_RANK")
	reader := j.beginWithUnreadOutput()
	if !eventually(func() bool { files, _ := os.ReadDir(j.Dir); return len(files) == hosts }) {
		t.Fatal("the ranks did not finish their lines")
	}
	early, _ := io.CopyN(io.Discard, reader, (hosts-1)*length)
	if peak := j.peakMemory(); peak == 0 || peak > hosts*length {
		t.Errorf("gorun held %d bytes", peak)
	}
	if rest, _ := io.Copy(io.Discard, reader); early+rest != hosts*(length+1) {
		t.Errorf("read %d bytes\n%s", early+rest, j)
	}
	j.wantCleanExit(0)
}

func TestOutOfMemoryIsNamed(t *testing.T) {
	t.Parallel()
	s := sshSite(t)
	s.cluster.Shell(t, "node2", `mount --bind "$1" /proc/vmstat`, s.write("vmstat", "pgfault 1\noom_kill 4\n", 0o644))
	if j := s.script(`[ $GORUN_RANK != 3 ] || kill -KILL $$`).begin().wantCleanExit(137); strings.Contains(j.stderr.String(), "memory") {
		t.Errorf("memory was blamed for a plain kill\n%s", j)
	}
	s.script(`[ $GORUN_RANK != 3 ] || { printf 'pgfault 1\noom_kill 5\n' >vmstat; kill -KILL $$; }`).begin().wantCleanExit(137, "rank 3 on node2", "out-of-memory killer")

	const loaderFails = `printf 'Traceback (most recent call last):\nRuntimeError: DataLoader worker (pid 7) is killed by signal: Killed. \n' >&2; exit 1`
	if j := s.script(`[ $GORUN_RANK != 3 ] || { ` + loaderFails + `; }`).begin().wantCleanExit(1); strings.Contains(j.stderr.String(), "memory") {
		t.Errorf("memory was blamed for a plain kill of a worker\n%s", j)
	}
	s.script(`[ $GORUN_RANK != 3 ] || { printf 'pgfault 1\noom_kill 6\n' >vmstat; `+loaderFails+`; }`).begin().
		wantCleanExit(1, "rank 3 on node2 exited with status 1 after one of its workers was killed, probably by the kernel's out-of-memory killer")
}

package jobtest

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func (j *job) wantPrinted(text string, times int) *job {
	j.site.Helper()
	if n := strings.Count(j.stdout.String(), text); n != times {
		j.site.Errorf("%q came %d times, want %d\n%s", text, n, times, j)
	}
	return j
}

// release lets ranks that wait for the file "go" go on.
func (j *job) release() *job {
	j.site.write("go", "", 0o644)
	return j
}

func TestSignalsReachTheProgramOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ needs, script string }{
		"none":         {"sh", `exec "$@"`},
		"script":       {"sh", `"$@"; echo went on`},
		"nested":       {"timeout", `timeout 1000 bash -c '"$@"; echo went on' bash "$@"; echo went on`},
		"pipeline":     {"tee", `sleep 1000 & "$@" | tee /dev/null; echo went on`},
		"exit trap":    {"sh", `trap 'echo bye' EXIT; "$@"; echo went on`},
		"forwarder":    {"sh", `"$@" & for s in USR1 TERM; do trap "kill -$s $!" $s; done; while kill -0 $! 2>/dev/null; do wait $!; done`},
		"late trap":    {"sh", `trap : USR1 TERM; "$@"; exit`},
		"inner script": {"sh", `trap : USR1 TERM; bash -c '"$@"; echo went on' bash "$@"; exit`},
		"python":       {"python3", `exec python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:]); print("went on")' "$@"`},
		"micromamba":   {"micromamba", `mkdir -p env/conda-meta; XDG_CACHE_HOME=$PWD exec micromamba run -p "$PWD/env" "$@"`},
		"bwrap":        {"bwrap", `exec bwrap --dev-bind / / --unshare-pid --die-with-parent "$@"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.Program(t, c.needs)
			if name == "bwrap" {
				needBubblewrap(t)
			}
			s := localSite(t)
			j := s.gorun("--host=node1:2", "--stop-signal=TERM", "--grace", forever, testenv.Program(t, "bash"), "-c", c.script, "bash", s.testRank(), "train", "0")
			j.begin().await("ready", 2)
			eventually(func() bool { // gorun recognises an unknown wrapper only once it waits for its child
				return !slices.ContainsFunc(s.processes(), func(p process) bool {
					return strings.HasPrefix(procField(p.pid, "Name"), "python") && procFile(p.pid, "wchan") != "do_wait"
				})
			})
			j.signal(syscall.SIGUSR1).await("got SIGUSR1", 2).signal(syscall.SIGTERM).await("got SIGTERM", 2).release()
			j.wantCleanExit(143, "ranks 0-1 exited").wantPrinted("got SIGUSR1", 2).wantPrinted("got SIGTERM", 2).wantPrinted("saved", 2).wantPrinted("worker died", 0)
			j.wantPrinted("went on", 0)
		})
	}
}

func TestStopSignalEndsScriptsToo(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	for _, script := range []string{"sleep 1000; sleep 1000", `trap 'exit 5' USR2; while :; do sleep 1000; done`} {
		j := s.script(startDaemons+script, "--stop-signal=sigusr2", "--grace", forever).begin().await("ready", 6)
		eventually(func() bool {
			return len(slices.DeleteFunc(s.processes(), func(p process) bool { return p.args != "sleep 1000 " })) == 6*4
		})
		j.signal(syscall.SIGINT).wantCleanExit(130)
	}
	s.gorun("--stop-signal=STOP", "true").begin().wantCleanExit(2, "--stop-signal")
	s.gorun("--stop-signal=TREM", "true").begin().wantCleanExit(2, "such as TERM")
}

func TestReportSaysWhoWasKilled(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.script(`case $GORUN_RANK in 3) trap '' TERM; sleep 1000 & ;; 4) sleep 1000 & ;; *) sleep 1000 & trap 'echo saved; exit 0' TERM; esac
		echo ready; wait`, "--grace", forever)
	j.begin().await("ready", 6)
	leavers := slices.DeleteFunc(s.processes(), func(p process) bool {
		return !strings.HasPrefix(p.args, "sh ") || slices.Contains(p.env, "GORUN_RANK=3")
	})
	j.signal(syscall.SIGTERM).await("saved", 4)
	for _, p := range leavers {
		s.awaitState(p.pid, "") // it has been reaped
	}
	j.signal(syscall.SIGINT).wantCleanExit(143, "ranks 0-2,5 exited with status 0\n", "rank 3 had not exited, and got killed", "rank 4 died of SIGTERM")
}

func TestGoRanksSaveTogether(t *testing.T) {
	onBothSites(t, func(s *site) {
		for leaver, saved := range map[string]int{"-1": 6, "3": 0} {
			_ = os.Remove(s.dir + "/go")
			j := s.gorun(sixRanks, "--grace", forever, s.testRank(), "save", leaver).begin().await("ready", 6)
			j.signal(syscall.SIGTERM).await("got SIGTERM", 6).release().wantCleanExit(143).wantPrinted("saved", saved)
		}
	})
}

func TestHeavyTimeoutLetsRanksSave(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	for _, mode := range []string{"save -1", "train 0"} {
		s := localSite(t)
		j := s.script(s.testRank()+" "+mode+"; exit", "--timeout=6s", "--stop-signal=TERM", "--grace", forever).begin()
		j.await("got SIGTERM", 6).release().wantCleanExit(124, "ranks 0-5 exited").wantPrinted("saved", 6).wantPrinted("worker died", 0)
	}
}

func TestRankThatClosedFirstIsBlamed(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.gorun(sixRanks, s.testRank(), "close-and-fail", "3").begin().wantCleanExit(7, "gorun: rank 3 on node2 exited with status 7", "  | the mesh is corrupt")
}

func TestCauseOfACrashIsQuoted(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.gorun("-n=1", s.testRank(), "panic", "90").begin().wantCleanExit(2, "its error:\n  | panic: out of cheese\n  | main.panicDeep", "testrank/ending.go:")
	t.Run("python", func(t *testing.T) {
		const script = "import atexit, sys\natexit.register(lambda: print('closing\\n' * 20, file=sys.stderr))\n{}['lr']"
		s.gorun("-n=1", testenv.Program(t, "python3"), "-c", script).begin().wantCleanExit(1, "line 3, in <module>\n", "  | KeyError: 'lr'\n  its last lines")
	})
}

func TestOutputDirKeepsEveryAttempt(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.gorun("-n=1", "--output-dir=logs", "--max-restarts=1", "sh", "-c", `echo try $GORUN_ATTEMPT; [ $GORUN_ATTEMPT = 1 ] || exit 9`).begin().wantCleanExit(0)
	for name, want := range map[string]string{
		"rank.0.log":            "try 0\ntry 1\n",
		"attempt.0/rank.0.log":  "try 0\n",
		"attempt.1/rank.0.log":  "try 1\n",
		"attempt.0/verdict.txt": "status 9, exit\nrank 0 on ",
		"attempt.1/verdict.txt": "status 0, success\n",
		"verdict.txt":           "status 0, success\n",
		"gorun.log":             "restart 1 of 1",
	} {
		got, _ := os.ReadFile(filepath.Join(s.dir, "logs", name))
		if !strings.Contains(string(got), want) || strings.Contains(name, "rank") && string(got) != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}

func TestManyLogsWithFewDescriptors(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	launch := s.gorun("--host=node[1-6]:10", "--output-dir=logs", "sh", "-c", "echo $GORUN_RANK")
	s.command("sh", append([]string{"-c", `ulimit -n 80; exec "$@"`, "sh"}, launch.Args...)...).begin().wantCleanExit(0)
	if logs, _ := filepath.Glob(s.dir + "/logs/rank.*"); len(logs) != 60 {
		t.Errorf("%d logs", len(logs))
	}
}

func TestSuspensionThatNobodyWouldEnd(t *testing.T) {
	t.Parallel()
	t.Run("no shell", func(t *testing.T) {
		t.Parallel()
		j := localSite(t).script("echo ready; " + awaitGo)
		keyboard := j.onTerminal()
		j.await("ready", 6)
		_, _ = io.WriteString(keyboard, "\x1a")
		j.await("the job goes on", 1).release().wantCleanExit(0)
	})
	t.Run("CONT at once", func(t *testing.T) {
		t.Parallel()
		s := localSite(t)
		j := s.script(`trap 'echo alive' USR1; echo ready; `+awaitGo).begin().await("ready", 6)
		// The gaps are the input: they lie on both sides of the 100 ms for which gorun waits for a late SIGCONT.
		// The job must be running after each, however the signals were timed.
		for i, gap := range []time.Duration{0, time.Millisecond, 100 * time.Millisecond, 102 * time.Millisecond} {
			j.signal(syscall.SIGTSTP)
			time.Sleep(gap)
			j.signal(syscall.SIGCONT)
			time.Sleep(150 * time.Millisecond) // gives gorun the chance to suspend itself wrongly
			j.signal(syscall.SIGUSR1).await("alive", 6*(i+1))
		}
		j.release().wantCleanExit(0)
	})
	t.Run("tostop", func(t *testing.T) {
		t.Parallel()
		s := localSite(t)
		const shell = `stty tostop; set -m; "$@" & wait $!`
		j := s.command(testenv.Program(s, "bash"), append([]string{"-c", shell, "bash"}, s.script("echo ready; exit 3").Args...)...)
		j.onTerminal()
		j.await("exited with status 3", 1).wantCleanExit(3)
	})
}

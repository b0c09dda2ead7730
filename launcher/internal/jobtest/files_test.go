package jobtest

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func (s *site) contentOf(name string) string {
	s.Helper()
	content, err := os.ReadFile(filepath.Join(s.dir, name))
	if err != nil {
		s.Fatal(err)
	}
	return string(content)
}

// afterShell prepares the same gorun command, to run after some shell commands.
func (j *job) afterShell(commands string) *job {
	return j.site.command("sh", append([]string{"-c", commands + `; exec "$@"`, "sh"}, j.Args...)...)
}

func TestResultFilesReplaceOnlyTheirOwnKind(t *testing.T) {
	t.Parallel()
	for flag, content := range map[string]string{"--report": `"cause": "success"`, "--profile": `"traceEvents"`} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			s := localSite(t)
			for _, precious := range []string{"print('training')\n", `{"version": 1, "accuracy": 0.9}`} {
				s.write("train.py", precious, 0o755)
				s.gorun("-n=1", flag, "train.py").begin().wantExit(2)
				s.gorun("-n=1", flag, "train.py", "touch", "started").begin().wantExit(2, flag, "train.py")
				if got := s.contentOf("train.py"); got != precious {
					t.Fatalf("the file has become %q", got)
				}
			}
			if _, err := os.Stat(filepath.Join(s.dir, "started")); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("a rank was started (%v)", err)
			}

			// The first job finds an empty file behind the link, and the second finds the first one's result.
			target := s.write("results/target", "", 0o600)
			if err := errors.Join(os.Chmod(target, 0o662), os.Symlink("results/target", filepath.Join(s.dir, "link"))); err != nil {
				t.Fatal(err)
			}
			for range 2 {
				s.gorun("-n=1", flag, "link", "true").begin().wantExit(0)
				wantAll(t, s.contentOf("results/target"), content)
				if info, err := os.Stat(target); err != nil || info.Mode() != 0o662 {
					t.Errorf("the file has lost its mode: %v (%v)", info.Mode(), err)
				}
			}

			s.gorun("-n=1", flag, "shared", "sh", "-c", "echo accuracy >shared").begin().wantExit(1, "shared")
			if got := s.contentOf("shared"); got != "accuracy\n" {
				t.Errorf("the rank's own file has become %q", got)
			}
		})
	}
}

func TestTwoJobsWithOneOutputDir(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	first := s.gorun("-n=1", "--output-dir=logs", "sh", "-c", "echo first; "+awaitGo+"echo again; exit 3").begin().await("first", 1)
	s.gorun("-n=1", "--output-dir=logs", "echo", "second").begin().wantExit(0, "logs/concurrent.1")
	s.write("go", "", 0o644)
	first.wantCleanExit(3)
	for name, want := range map[string]string{"logs/rank.0.log": "first\nagain\n", "logs/concurrent.1/rank.0.log": "second\n", "logs/concurrent.1/verdict.txt": "status 0, success\n"} {
		if got := s.contentOf(name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
	if got := s.contentOf("logs/verdict.txt"); !strings.HasPrefix(got, "status 3, exit\n") {
		t.Errorf("the first job's verdict is %q", got)
	}
}

func TestJobThatNeverStartsHasItsOwnVerdict(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"--hostfile=missing", "--wdir=/missing", "--stop-signal=CHLD"} {
		s := localSite(t)
		s.gorun("-n=1", "--output-dir=logs", "echo", "earlier").begin().wantExit(0)
		s.gorun("-n=1", "--output-dir=logs", fault, "true").begin().wantExit(2)
		if got := s.contentOf("logs/verdict.txt"); !strings.HasPrefix(got, "status 2, not-started\n") {
			t.Errorf("%s: the verdict is %q", fault, got)
		}
		wantAll(t, s.contentOf("logs/previous.1/rank.0.log"), "earlier")
	}
}

// smallDisk makes writes fail once a file has a few KiB, which leaves room for a report.
const smallDisk = "ulimit -f 16"

// overflow prints more than the pipes hold, so that it can only finish if gorun goes on reading.
const overflow = "seq 500000; touch finished"

func TestLostOutputFailsTheJobAfterItsRanksFinish(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ redirect, flag, lost string }{
		"hidden ranks":     {":", "--show-ranks=none", "logs/rank.0.log"},
		"discarded output": {"exec >/dev/null", "-q", "logs/rank.0.log"},
		"redirected":       {"exec >log", "-q", "standard output"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := localSite(t)
			s.gorun("-n=1", "--output-dir=logs", "--report=report.json", c.flag, "sh", "-c", overflow).
				afterShell(smallDisk+"; "+c.redirect).begin().wantCleanExit(1, c.lost)
			s.contentOf("finished")
			r := s.report()
			if r.Status != 1 || r.Cause != "output-lost" || len(r.Attempts) != 1 || r.Attempts[0].Status != 0 {
				t.Errorf("the report is %+v", r)
			}
			wantAll(t, r.Message, c.lost, "MiB", "file too large")
			wantAll(t, s.contentOf("logs/verdict.txt"), "status 1, output-lost\n", c.lost)
		})
	}
}

func TestVerdictIsWrittenToAFullDisk(t *testing.T) {
	t.Parallel()
	const mount = "mkdir logs && mount -t tmpfs -o size=128k none logs"
	needNamespace(t, mount)
	s := localSite(t)
	launch := s.gorun("-n=1", "--output-dir=logs", "--show-ranks=none", "sh", "-c", overflow)
	j := s.inNamespace(mount+` && "$@"; cat logs/verdict.txt`, launch).begin().wantCleanExit(0, "no space left")
	wantAll(t, j.stdout.String(), "status 1, output-lost\n", "did not reach the logs")
}

// needNamespace skips a test unless it can run a mount command in a namespace of its own.
func needNamespace(t *testing.T, mount string) {
	t.Helper()
	trial := exec.Command(testenv.Program(t, "unshare"), "-Urm", "sh", "-c", mount)
	trial.Dir = t.TempDir()
	if out, err := trial.CombinedOutput(); err != nil {
		testenv.Missing(t, "a namespace in which to mount: %v: %s", err, out)
	}
}

// inNamespace prepares a script with mounts of its own, whose arguments are a gorun command.
func (s *site) inNamespace(script string, launch *job) *job {
	return s.command("unshare", append([]string{"-Urm", "sh", "-c", script, "sh"}, launch.Args...)...)
}

func TestLostOutputKeepsTheStatusOfAFailedRank(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	s.gorun("-n=1", "--report=report.json", "sh", "-c", overflow+"; exit 7").afterShell("exec >/dev/full").begin().wantCleanExit(7)
	wantAll(t, s.report().Message, "exited with status 7", "standard output", "no space left")
}

func TestGapsInLogsOfOutputThatWasShownAreNoted(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.gorun("-n=1", "--output-dir=logs", "sh", "-c", overflow).afterShell(smallDisk).begin().wantCleanExit(0, "file too large")
	if lines := strings.Count(j.stdout.String(), "\n"); lines != 500000 {
		t.Errorf("%d lines were shown", lines)
	}
	wantAll(t, s.contentOf("logs/verdict.txt"), "status 0, success\n", "logs/rank.0.log")
}

func TestJobOutlivesItsTerminal(t *testing.T) {
	t.Parallel()
	for flag, status := range map[string]int{"-q": 1, "--output-dir=logs": 0} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			s := localSite(t)
			launch := s.gorun("-n=1", "--report=report.json", flag, "sh", "-c", "echo ready; "+awaitGo+overflow)
			j := s.command(testenv.Program(s, "bash"), append([]string{"-c", `set -m; "$@" & disown; read -r`, "bash"}, launch.Args...)...)
			terminal := j.onTerminal()
			j.await("ready", 1)
			// Closing takes effect only once the read that is under way has returned, which the echo of a key brings about.
			slave, err := os.Readlink("/proc/" + strconv.Itoa(j.Process.Pid) + "/fd/1")
			if err != nil {
				t.Fatal(err)
			}
			_ = terminal.Close()
			_ = os.WriteFile(slave, []byte("."), 0)
			j.status()
			s.write("go", "", 0o644)
			s.wantNothingLeft()
			s.contentOf("finished")
			if r := s.report(); r.Status != status || r.Attempts[0].Status != 0 {
				t.Errorf("the report is %+v", r)
			}
		})
	}
}

// deadServer mounts a FUSE file system that never answers. Every use of it waits until the process is killed, as on a hard NFS mount.
const deadServer = `mkdir dead && exec 9<>/dev/fuse && mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 dead dead`

// isWaitingForFileServer reports whether one of a process's threads sleeps in FUSE.
func isWaitingForFileServer(pid int) bool {
	threads, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/wchan")
	return slices.ContainsFunc(threads, func(path string) bool {
		function, _ := os.ReadFile(path)
		return strings.HasPrefix(string(function), "fuse_")
	})
}

func TestHeavyDeadFileServer(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	needNamespace(t, deadServer)
	start := func(s *site, flags ...string) *job {
		launch := s.gorun(append(flags, "-n=1")...)
		if flags[0] != "--app" {
			launch.Args = append(launch.Args, "true")
		}
		return s.inNamespace(deadServer+` && exec "$@"`, launch).begin()
	}
	for _, flag := range []string{"--output-dir", "--report", "--profile", "--hostfile", "--mapping", "--topology", "--app", "--ssh-config", "--stage"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			flags := []string{flag, "dead/file"}
			timedOut := start(localSite(t), append(flags, "--timeout=1")...)
			signalled := map[syscall.Signal]*job{}
			for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
				j := start(localSite(t), flags...)
				if !eventually(func() bool { return isWaitingForFileServer(j.Process.Pid) }) {
					t.Fatalf("gorun never used the file\n%s", j)
				}
				signalled[signal] = j
			}
			timedOut.wantCleanExit(124, "--timeout", "dead/file")
			for signal, j := range signalled {
				j.signal(signal).wantCleanExit(128+int(signal), "dead/file")
			}
		})
	}
}

// Opening a named pipe that nobody reads waits as a dead file server does.
func TestHeavyFileThatHangsOnceTheJobRuns(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	for flag, prepare := range map[string]string{
		"--output-dir": "rm stuck/rank.0.log; mkfifo stuck/rank.0.log",
		"--report":     "mkfifo stuck",
		"--profile":    "mkfifo stuck",
	} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			s := localSite(t)
			j := s.gorun("-n=1", flag, "stuck", "sh", "-c", prepare+"; echo line; touch running; sleep 1000").begin()
			if !eventually(func() bool { _, err := os.Stat(filepath.Join(s.dir, "running")); return err == nil }) {
				t.Fatal(j)
			}
			j.signal(syscall.SIGTERM).wantCleanExit(143, "stuck does not respond")
		})
	}
}

package jobtest

import (
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// wantSaveWithWorkers stops a script that runs a program of testdata/saver.py as "$@". The program goes on to use its
// workers only after a background process has ended, which shows that the signals have been sent.
func wantSaveWithWorkers(t *testing.T, script, python string, args ...string) {
	t.Helper()
	s := localSite(t)
	line := []string{"-n=1", "--grace", forever, testenv.Program(t, "bash"), "-c", "setsid sleep 1001 & " + script, "bash", python, testdata("saver.py")}
	j := s.gorun(append(line, args...)...).begin().await("ready", 1).signal(syscall.SIGTERM).await("saving", 1)
	if !eventually(func() bool {
		return !slices.ContainsFunc(s.processes(), func(p process) bool { return p.args == "sleep 1001 " })
	}) {
		t.Fatalf("a background process got no signal\n%s", j)
	}
	j.release().wantExit(143).wantPrinted("saved", 1).wantPrinted("went on", 0)
	if strings.Contains(j.stderr.String(), "SIGSTOP") {
		t.Errorf("gorun reports a suspension of its own making\n%s", j)
	}
	if !eventually(func() bool { return len(s.processes()) == 0 }) {
		t.Errorf("left running: %v", s.processes())
	}
}

func TestWorkersOutliveAProgramThatSaves(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ needs, script, program string }{
		"fork":       {"sh", `exec "$@"`, "worker fork"},
		"spawn":      {"sh", `exec "$@"`, "worker spawn"},
		"forkserver": {"sh", `exec "$@"`, "worker forkserver"},
		"spawner":    {"sh", `exec "$@"`, "spawns spawn"},
		"script":     {"sh", `"$@"; echo went on`, "worker fork"},
		"pipeline":   {"tee", `"$@" | tee /dev/null; echo went on`, "worker fork"},
		"exit trap":  {"sh", `trap 'echo bye' EXIT; "$@"; echo went on`, "worker fork"},
		"late trap":  {"sh", `trap exit TERM; "$@"; echo went on`, "worker fork"},
		"forwarder":  {"sh", `"$@" & trap 'kill $!; wait $!; exit' TERM; wait; echo went on`, "worker fork"},
		"timeout":    {"timeout", `timeout 1000 bash -c '"$@"; echo went on' bash "$@"; echo went on`, "worker fork"},
		"driver":     {"sh", `exec "$1" -c 'import subprocess, sys; subprocess.run(sys.argv[1:]); print("went on")' "$@"`, "worker fork"},
		"bwrap":      {"bwrap", `exec bwrap --dev-bind / / --unshare-pid --die-with-parent bash -c '"$@"; echo went on' bash "$@"`, "worker fork"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testenv.Program(t, c.needs)
			if name == "bwrap" {
				needBubblewrap(t)
			}
			wantSaveWithWorkers(t, c.script, testenv.Program(t, "python3"), strings.Fields(c.program)...)
		})
	}
}

// Once the subshell has died, nothing shows that the processes in timeout's group were the rank's.
func TestKeepGoingEndsAllThatAFailedRanksProgramNeededToSave(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	script := `("$0" 1000 bash -c '"$@"; echo went on' bash "$@"; true) & until [ -e fail ]; do sleep 0.02; done; exit 3`
	j := s.gorun("-n=1", "--keep-going", "--grace", forever, testenv.Program(t, "bash"), "-c", script,
		testenv.Program(t, "timeout"), testenv.Program(t, "python3"), testdata("saver.py"), "worker", "fork").begin().await("ready", 1)
	s.write("fail", "", 0o644)
	j.await("saving", 1).release().wantCleanExit(3).wantPrinted("saved", 1).wantPrinted("went on", 0)
}

func needBubblewrap(t *testing.T) {
	t.Helper()
	if exec.Command("bwrap", "--dev-bind", "/", "/", "--unshare-pid", "true").Run() != nil {
		testenv.Missing(t, "the right to create namespaces")
	}
}

func TestHeavyDataLoaderOutlivesAProgramThatSaves(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	for args, torch := range map[string]string{"fork files": "torch2", "fork unnamed": "torch2.14"} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			wantSaveWithWorkers(t, `exec "$@"`, testenv.Tool(t, torch, "bin", "python"), strings.Fields("loader "+args)...)
		})
	}
}

func TestDriversThatWaitForTheirChildrenSave(t *testing.T) {
	t.Parallel()
	for driver, saved := range map[string]int{"joins": 1, "trainers": 2, "reads": 2} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			j := localSite(t).gorun("-n=1", "--grace", forever, testenv.Program(t, "python3"), testdata("saver.py"), driver, "fork").begin()
			j.await("ready", 2).signal(syscall.SIGTERM).wantCleanExit(143, "exited with status 0").wantPrinted("saved", saved)
		})
	}
}

func TestHeavyDriverThatWaitsForAPoolHasHalfOfTheGrace(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	j := localSite(t).gorun("-n=1", "--grace=16s", testenv.Program(t, "python3"), testdata("saver.py"), "tasks", "fork").begin()
	j.await("ready", 2).signal(syscall.SIGTERM).wantCleanExit(143).wantPrinted("saved", 1)
}

package jobtest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const killedEarly = " could not act on the signal while waiting for other ranks, and got killed"

func blockedJob(t *testing.T, act string, flags ...string) *job {
	command := []string{"-n=3", "--oversubscribe", "--bind-to=none", debianPython(t, "mpi4py"), testdata("blocked.py"), act}
	s := localSite(t)
	s.env = append(s.env, "OMPI_MCA_mpi_yield_when_idle=1")
	return s.gorun(append(flags, command...)...).begin()
}

// The grace is longer than the test waits, so each job ends only if the blocked ranks are killed early.
func TestHeavyRanksThatCannotActOnTERMAreNotWaitedFor(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	blockedJob(t, "none", "--grace", forever).wantCleanExit(3, "ranks 1-2"+killedEarly)
	for _, saver := range []string{"handler", "thread"} {
		j := blockedJob(t, saver, "--grace", forever).wantCleanExit(3, "rank 2"+killedEarly)
		if !strings.Contains(j.stdout.String(), "saved") {
			t.Errorf("the save in a %s was cut short:\n%s", saver, j)
		}
	}
}

// gloo's default timeout of 30 minutes outlasts this grace, and the grace outlasts the test.
func TestHeavyPyTorchRanksAreKilledEarlyOnlyIfTheyCannotSave(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	const exitedByItself = "rank 0 exited with status 0"
	for _, c := range []struct {
		act, torch, ranks, want string
		hasGPUs, saves          bool
	}{
		{"backward", "torch2", "2", "rank 0" + killedEarly, false, false},
		{"all_reduce", "torch2.14", "2", "rank 0" + killedEarly, true, false},
		{"handler", "torch2.14", "3", "then gorun ended 2 ranks", false, true}, // rank 1 is blocked while rank 0 saves
		{"timeout", "torch2.14", "2", exitedByItself, false, true},             // the group's timeout ends the wait
		{"child", "torch2", "2", exitedByItself, false, true},                  // the dead rank's child exits, which closes the connections
	} {
		t.Run(c.act, func(t *testing.T) {
			t.Parallel()
			python := testenv.Tool(t, c.torch, "bin", "python")
			// The shell stands for a launch script.
			j := localSiteWithGPUs(t, c.hasGPUs).gorun("--torch", "--host=node1:"+c.ranks, "--trace-collectives", "--grace=20m", "-x", "TMPDIR="+t.TempDir(),
				"sh", "-c", `"$@"; exit $?`, "sh", python, testdata("crash.py"), c.act).begin().wantCleanExit(3, c.want)
			if saved := strings.Contains(j.stdout.String(), "saved"); saved != c.saves {
				t.Errorf("saved is %v:\n%s", saved, j)
			}
		})
	}
}

func TestHeavyRankThatWaitsForALongKernelGetsToSave(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	python, dir := testenv.Tool(t, "python3.13", "bin", "python"), t.TempDir()
	for _, library := range []string{"libcuda.so.1", "libnccl.so.2"} {
		gcc := exec.Command(testenv.Program(t, "gcc"), "-shared", "-fPIC", "-o", filepath.Join(dir, library), testdata("kernel.c"))
		if out, err := gcc.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", gcc, err, out)
		}
	}
	j := localSiteWithGPUs(t, true).gorun("--host=node1:2", "--grace", forever, python, testdata("kernel.py"), dir).begin()
	wantAll(t, j.wantCleanExit(3, "rank 0 exited with status 0").stdout.String(), "saved")
}

func TestHeavyExceptionUnderMpi4pyNamesTheRemedy(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	blockedJob(t, "raise", "--stall-warning=1", "--grace=0").await("an exception has ended rank 0, and would end the whole job under `python -m mpi4py`", 1).interrupt()
}

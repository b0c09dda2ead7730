package e2e

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// newSlurmSite has no SSH servers, and three nodes with 2, 1 and 1 GPUs for Slurm to hand out.
// NVML reports one more on each.
func newSlurmSite(t *testing.T, tracker string) *site {
	s := newSite(t, testcluster.Names(3)...)
	s.giveGPUs(3, 2, 2)
	s.StartSlurmWith(t, []string{"ProctrackType=proctrack/" + tracker}, testcluster.SlurmNode{CPUs: 4, GPUs: 2}, testcluster.SlurmNode{CPUs: 1, GPUs: 1}, testcluster.SlurmNode{CPUs: 2, GPUs: 1})
	for _, host := range s.Hosts {
		s.StopSSH(t, host)
	}
	return s
}

func (s *site) salloc(request string, args ...string) *testcluster.Cmd {
	return s.Command(head, "salloc", slices.Concat(strings.Fields(request), []string{s.gorun}, args)...)
}

// sbatch submits a job that runs gorun with a script for ranks. It returns the job's id and the file with its output.
func (s *site) sbatch(request, script string) (id, output string) {
	return s.submit(request, `gorun -q sh -c "$1"`, script)
}

// submit is like sbatch, for a whole batch script. Its status is the output's last line.
func (s *site) submit(request, script string, args ...string) (id, output string) {
	output = filepath.Join(s.t.TempDir(), "output")
	file := s.write("job.sh", "#!/bin/sh\n"+script+"\necho status $?\n")
	r := s.finish(s.withGorun(s.Command(head, "sbatch", slices.Concat(strings.Fields(request), []string{"--parsable", "--output", output, file}, args)...))).exits(0)
	return strings.TrimSpace(r.stdout), output
}

// awaitOutput returns a file's text once it holds a phrase count times. It leaves out gorun's notes on slow hosts.
func (s *site) awaitOutput(path, phrase string, count int) result {
	s.t.Helper()
	for deadline := time.Now().Add(hang); ; time.Sleep(20 * time.Millisecond) {
		text, _ := os.ReadFile(path)
		if shown := testenv.WithoutDelayNotes(string(text)); strings.Count("\n"+shown, phrase) >= count {
			return result{t: s.t, stdout: shown}
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("the job never printed %q:\n%s", phrase, text)
		}
	}
}

// bothTrackers runs a test with linuxproc, which signals all of a task's descendants, and pgid, which like cgroups does not.
func bothTrackers(t *testing.T, test func(t *testing.T, tracker string)) {
	t.Parallel()
	for _, tracker := range []string{"linuxproc", "pgid"} {
		t.Run(tracker, func(t *testing.T) { test(t, tracker) })
	}
}

// allocated runs a script under salloc. In it, gorun is the command and $show a rank's script, showGPU.
func (s *site) allocated(request, script string) result {
	s.t.Helper()
	return s.finish(s.withGorun(s.Command(head, "salloc", append(strings.Fields(request), "sh", "-ec", script)...)))
}

// batch is like allocated, but under sbatch. It returns stdout and stderr together, as stdout.
func (s *site) batch(request, script string) result {
	s.t.Helper()
	_, output := s.submit(request, script)
	return s.awaitOutput(output, statusLine, 1)
}

func (s *site) withGorun(cmd *testcluster.Cmd) *testcluster.Cmd {
	cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(s.gorun)+":"+os.Getenv("PATH"), "show="+showGPU)
	return cmd
}

// countSteps is a script's way to print how many steps its job has had.
const countSteps = `; echo "steps $(srun --overlap -N1 -n1 --gres=none printenv SLURM_STEP_ID)"`

func TestSlurmAllocations(t *testing.T) { testAllocations(t, "linuxproc") }

func TestNothingIsLeftAfterScancel(t *testing.T) { testScancel(t, "linuxproc") }

func TestHeavySlurmWithPgid(t *testing.T) {
	testenv.Heavy(t)
	t.Run("allocations", func(t *testing.T) { testAllocations(t, "pgid") })
	t.Run("scancel", func(t *testing.T) { testScancel(t, "pgid") })
}

func testAllocations(t *testing.T, tracker string) {
	s := newSlurmSite(t, tracker)
	all := slices.Concat(cards("node1", 0, 1), cards("node2", 0), cards("node3", 0))
	firsts := slices.Concat(cards("node1", 0), cards("node2", 0), cards("node3", 0))
	s.finish(s.salloc("-n4 --gpus-per-task=1", "sh", "-c", showGPU+`; exec "$0" >&2`, testenv.Build(t, "examples/allreduce"))).exits(0).prints(all...)
	s.finish(s.salloc("-N3 --gres=gpu:1 env SLURM_DEBUG=2", "sh", "-c", showGPU)).exits(0).prints(firsts...)
	s.allocated("-N3 --exclusive --gpus=4", `gorun -n 4 --map-by=node sh -c "$show"`+countSteps).exits(0).prints(append(all, "steps 1")...)
	s.finish(s.salloc("-N3", "sh", "-c", showGPU)).exits(0).prints("node1 ", "node2 ", "node3 ")
	s.finish(s.salloc("-N3 --gres=gpu:1 srun -N1 -n1", "-H", "node[1-3]", "sh", "-c", showGPU)).exits(0).prints(firsts...) // from a step
	s.finish(s.salloc("-w node1 -n2 --gres=gpu:1", "true")).exits(2, "--gpu-share")
	s.finish(s.salloc("-w node1", "--launcher=slurm", "-H", "node2", "true")).exits(255, "not a node of Slurm job")
	s.finish(s.salloc("-N3", "sh", "-c", `exit $((GORUN_RANK == 1 ? 7 : 0))`)).exits(7, "node2")

	_, output := s.sbatch("-n4 --gpus-per-task=1", showGPU)
	s.awaitOutput(output, statusLine, 1).prints(append(all, "status 0")...)
	s.WantIdle(t)

	// Another job holds node1's first GPU.
	_, output = s.sbatch("-w node1 --gres=gpu:1", "echo holding; sleep 600")
	s.awaitOutput(output, "holding", 1)
	s.finish(s.salloc("-N3 --gres=gpu:1", "sh", "-c", showGPU)).exits(0).prints(slices.Concat(cards("node1", 1), firsts[1:])...)
}

func testScancel(t *testing.T, tracker string) {
	s := newSlurmSite(t, tracker)
	// Slurm's own tracking of processes misses a double fork.
	const lurk = `setsid sleep 600 & (setsid sh -c 'trap "" TERM; sleep 600' &); echo "up $SLURM_JOB_ID"; sleep 600`

	id, output := s.sbatch("-N3", lurk)
	s.awaitOutput(output, "up", 3)
	s.Shell(t, head, `scancel "$1"`, id)
	s.WantIdle(t)

	// Above, Slurm's time limit ends first. Here gorun's does.
	cmd := s.salloc("-N3", "--grace=200ms", "sh", "-c", lurk)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	pipe, err := cmd.StdoutPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("salloc does not start")
	}
	lines := bufio.NewScanner(pipe)
	for range 3 {
		lines.Scan()
	}
	s.Shell(t, head, `scancel "$1"`, strings.TrimPrefix(lines.Text(), "up "))
	if r := s.await(cmd, &stderr, &stderr); r.state.Success() {
		t.Errorf("a cancelled job succeeded:\n%s", r.stderr)
	}
	s.WantIdle(t)
}

// statusLine starts what a batch script prints last. gorun's reports have the word too, but not at a line's start.
const statusLine = "\nstatus "

func TestHeavySlurmsGPUsNeedADriver(t *testing.T) {
	testenv.Heavy(t)
	s := newSite(t, "node1")
	s.StartSlurm(t, testcluster.SlurmNode{CPUs: 1, GPUs: 1})
	s.finish(s.salloc("--gres=gpu:1", "echo", "started")).exits(2, "finds none", "--no-gpu").prints()
	s.finish(s.salloc("--gres=gpu:1", "--no-gpu", "echo", "started")).exits(0).prints("started")
	s.finish(s.salloc("-N1", "echo", "started")).exits(0).prints("started")
	_, output := s.sbatch("--gres=gpu:1", "echo started")
	s.awaitOutput(output, "\nstatus 2", 1)
}

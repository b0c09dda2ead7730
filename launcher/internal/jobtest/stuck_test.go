package jobtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// threeRanks has the odd rank of the programs in testdata alone on node2.
const threeRanks = "--host=node1:2,node2:1"

func testdata(name string) string {
	return filepath.Join(testenv.Root(), "launcher/internal/jobtest/testdata", name)
}

// debianPython returns the interpreter that sees Debian's packages, if it has this one.
func debianPython(t *testing.T, pkg string) string {
	if _, err := os.Stat("/usr/lib/python3/dist-packages/" + pkg); err != nil {
		testenv.Missing(t, "Debian's python3-%s", pkg)
	}
	return "/usr/bin/python3"
}

func torch1(t *testing.T) []string {
	return []string{"--torch", debianPython(t, "torch"), testdata("stuck.py"), "torch"}
}

func torch2(t *testing.T) []string {
	return []string{"--torch", testenv.Tool(t, "torch2", "bin", "python"), testdata("stuck.py"), "torch"}
}

func mpi4py(t *testing.T) []string {
	return []string{debianPython(t, "mpi4py"), testdata("stuck.py"), "mpi4py"}
}

func stuckInC(t *testing.T, compiler string) []string {
	program := filepath.Join(t.TempDir(), "stuck")
	command := exec.Command(compiler, "-O2", "-o", program, testdata("stuck.c"), "-Wl,-rpath,"+filepath.Join(compiler, "../../lib"))
	command.Env = append(os.Environ(), "OMPI_CC=gcc", "MPICH_CC=gcc")
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return []string{program}
}

// withShard makes the pipe at which the odd rank's data loader sticks.
func withShard(s *site) (path string) {
	path = filepath.Join(s.dir, "shard")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		s.Fatal(err)
	}
	return path
}

// awaitStatus asks until the answer has a line that matches.
func (j *job) awaitStatus(pattern string, flags ...string) string {
	j.site.Helper()
	text, wanted := "", regexp.MustCompile("(?m)"+pattern)
	if !eventually(func() bool { text = j.askStatus(flags...); return wanted.MatchString(text) }) {
		j.site.Fatalf("no match for %q in:\n%s\n%s", pattern, text, j)
	}
	return text
}

func (j *job) interrupt() { j.signal(syscall.SIGTERM).wantExit(128 + int(syscall.SIGTERM)) }

func (s *site) signalRank(rank int, signal syscall.Signal) {
	agent := s.agentOf(rank)
	for _, p := range s.processes() {
		if parentOf(p.pid) == agent && slices.Contains(p.env, "GORUN_RANK="+strconv.Itoa(rank)) {
			s.kill(p.pid, signal)
		}
	}
}

// Starting a framework is what costs, so each job goes through all four faults.
func TestHeavyCulpritIsNamed(t *testing.T) {
	testenv.Heavy(t)
	for _, c := range []struct {
		name              string
		command           func(*testing.T) []string
		collective, other string
	}{
		{"PyTorch1", torch1, "all_reduce", "barrier"},
		{"PyTorch2", torch2, "all_reduce", "barrier"},
		{"JAX", func(t *testing.T) []string {
			return []string{"--jax", testenv.Tool(t, "jax", "bin", "python"), testdata("stuck.py"), "jax"}
		}, "process_allgather", "shutdown"},
		{"mpi4py", mpi4py, "Allreduce", "Barrier"},
		{"OpenMPI", func(t *testing.T) []string { return stuckInC(t, testenv.Program(t, "mpicc.openmpi")) }, "MPI_Allreduce", "MPI_Barrier"},
		{"MPICH", func(t *testing.T) []string { return stuckInC(t, testenv.Tool(t, "mpich5", "bin", "mpicc")) }, "MPI_Allreduce", "MPI_Barrier"},
	} {
		t.Run(c.name, func(t *testing.T) {
			command, s := c.command(t), sshSite(t)
			shard := withShard(s)
			j := s.gorun(slices.Concat([]string{threeRanks, "--grace=0"}, command, []string{"load", "crunch", "pause", "skip"})...).begin()
			expect := func(act, culprit string) {
				j.await("begins "+act, 3).awaitStatus(`^rank 2 on node2 `+culprit+` \(stuck[.py:\d]*\).*; ranks 0-1 wait in `+c.collective+`\b`, "--stacks")
			}
			expect("load", "is in read_shard")
			if err := os.WriteFile(shard, nil, 0o600); err != nil {
				t.Fatal(err)
			}
			expect("crunch", "is in crunch")
			s.signalRank(2, syscall.SIGUSR2)
			expect("pause", `is stopped in pause\w*`)
			s.signalRank(2, syscall.SIGCONT)
			expect("skip", "waits in "+c.other+", called from finish")
			j.interrupt()
		})
	}
}

type reportJSON struct {
	Status   int
	Cause    string
	Attempts []struct {
		Cause, Host string
		Rank        *int
	}
}

func (s *site) readReport() (report reportJSON) {
	text, _ := os.ReadFile(filepath.Join(s.dir, "report.json"))
	if err := json.Unmarshal(text, &report); err != nil {
		s.Fatal(err)
	}
	return report
}

func TestHeavyPeersTimeOutBlamesTheStuckRank(t *testing.T) {
	testenv.Heavy(t)
	command, s := torch2(t), sshSite(t)
	withShard(s)
	j := s.gorun(slices.Concat([]string{threeRanks, "--report=report.json"}, command, []string{"impatient"})...).begin()
	j.wantExit(1, "rank 2 on node2 held the others up until they timed out\n  rank 2 on node2 is in read_shard (stuck.py:")
	if a := s.readReport().Attempts[0]; a.Rank == nil || *a.Rank != 2 || a.Host != "node2" {
		t.Errorf("the report has %+v", a)
	}
}

func TestHeavyOnlyStallsAreWarnedOf(t *testing.T) {
	testenv.Heavy(t)
	for name, command := range map[string]func(*testing.T) []string{"PyTorch": torch1, "mpi4py": mpi4py} {
		t.Run(name, func(t *testing.T) {
			command, s := command(t), sshSite(t)
			shard := withShard(s)
			// Ranks start unevenly, and that is a wait like any other. So what counts is what follows their first line.
			j := s.gorun(slices.Concat([]string{threeRanks, "--stall-warning=1s"}, command, []string{"load", "compute", "talk"})...).begin()
			j.await("no progress for 1s: rank 2 on node2 is in read_shard (stuck.py:", 1)
			if err := os.WriteFile(shard, nil, 0o600); err != nil {
				t.Fatal(err)
			}
			before := len(j.await("begins compute", 3).stderr.String())
			j.await("begins talk", 3).askStatus("--sample", "3s")
			if since := j.stderr.String()[before:]; strings.Contains(since, "no progress") {
				t.Errorf("a healthy job got:\n%s", since)
			}
			j.interrupt()
		})
	}
}

func TestHeavySampleNamesTheStraggler(t *testing.T) {
	testenv.Heavy(t)
	command, s := mpi4py(t), sshSite(t)
	j := s.gorun(slices.Concat([]string{threeRanks}, command, []string{"straggle"})...).begin().await("begins", 3)
	text := j.awaitStatus(`^rank 2 on node2 (never waited in|waited in only \d+% of) \d+ inspections, being mostly in augment .*; ranks 0-1 waited`, "--sample", "2s")
	wantMatch(t, text, `^\d+% +rank 0 on node1 +Allreduce$`)
	wantMatch(t, j.askStatus("--sample", "0.2", "--format", "json"), `"waiting": [\d.]+`, `"looks": [1-9]`)
	j.interrupt()
}

func TestHangTimeoutRestarts(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	j := s.script(`exec sleep 1000`, "--hang-timeout=0.3", "--max-restarts=1", "--report=report.json").begin().
		wantCleanExit(124, "no rank has written output for the --hang-timeout of 300ms", "restart 1 of 1")
	// A rank that is still starting has another stack than the rest, and so a heading of its own.
	var shown topology.CPUSet // ranks are listed as CPUs are
	for _, heading := range regexp.MustCompile(`(?m)^ranks? (\S+) on node.*:$`).FindAllStringSubmatch(j.stderr.String(), -1) {
		ranks, _ := topology.ParseCPUSet(heading[1])
		shown = shown.Union(ranks)
	}
	if shown.String() != "0-5" {
		t.Errorf("the stacks of ranks %q are shown, want 0-5\n%s", shown, j)
	}
	if report := s.readReport(); report.Cause != "hang" || len(report.Attempts) != 2 || report.Attempts[0].Cause != "hang" {
		t.Errorf("the report has %+v", report)
	}
}

func TestHeavyHangTimeoutSparesAJobThatWrites(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := localSite(t)
	// A reader that takes nothing holds the rank up for ever, which is not the rank's silence. Only --timeout can end this.
	j := s.gorun("-n", "1", "--no-gpu", "--hang-timeout=2", "--timeout=4", "--report=report.json", "yes")
	unread, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Close()
	defer stdout.Close()
	j.Stdout = stdout
	j.begin().wantExit(124)
	if report := s.readReport(); report.Cause != "timeout" {
		t.Errorf("the report has %+v", report)
	}
}

func TestNCCLIsQuotedOnlyFromTheJobsOwnProcess(t *testing.T) {
	t.Parallel()
	python, s := testenv.Program(t, "python3"), sshSite(t)
	own := s.gorun("--host=node1", "-x", "NCCL_RAS_ADDR=localhost:28100", python, testdata("ras.py"), "28100").begin().await("listening", 1)
	other := s.gorun("--host=node1", "-x", "NCCL_RAS_ADDR=localhost:28100", "sh", "-c", "echo ready; exec sleep 1000").begin().await("ready", 1)
	text := own.awaitStatus(`^NCCL on node1 says:\n  \| #0-0 .* MISMATCH\n.*\n  \|   Rank 2 has launched`, "--stacks")
	if strings.Count(text, "job ") != 2 || strings.Count(text, "NCCL on") != 1 {
		t.Errorf("of two jobs, one has NCCL:\n%s", text)
	}
	own.interrupt()
	other.interrupt()
}

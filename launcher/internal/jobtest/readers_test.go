package jobtest

import (
	"encoding/json"
	"flag"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

var (
	inspections = flag.Int("inspections", 10, "how often a running job's stacks are read")
	stackHosts  = flag.Int("stack-hosts", 4, "hosts, of 8 Python ranks each, whose stacks are read at once")
)

const shardReader = "import time\ndef read_shard(): print('ready', flush=True); time.sleep(1000)\nread_shard()"

// ranksIn counts the ranks whose stack holds some text.
func (j *job) ranksIn(text string) (count int) {
	var status struct {
		Jobs []struct{ Ranks []struct{ Stack []string } }
	}
	if err := json.Unmarshal([]byte(j.askStatus("--stacks", "--format", "json")), &status); err != nil {
		j.site.Fatal(err)
	}
	for _, rank := range status.Jobs[0].Ranks {
		if strings.Contains(strings.Join(rank.Stack, "\n"), text) {
			count++
		}
	}
	return count
}

func TestStackIsReadInsideContainer(t *testing.T) {
	t.Parallel()
	s, python := localSite(t), testenv.Tool(t, "python3.12")
	// Only the container has the interpreter at this path, and its threads have other ids there.
	container := []string{testenv.Program(t, "bwrap"), "--unshare-pid", "--dev-bind", "/", "/", "--proc", "/proc", "--ro-bind", python, "/mnt"}
	if err := exec.Command(container[0], append(container[1:], "true")...).Run(); err != nil {
		testenv.Missing(t, "namespaces: %v", err)
	}
	args := append([]string{"-n", "1", "sh", "-c", `"$@"; exit`, "sh"}, container...)
	j := s.gorun(append(args, "/mnt/bin/python", "-c", shardReader)...).begin().await("ready", 1)
	if j.ranksIn("read_shard (<string>:2)") != 1 {
		t.Error(j.askStatus("--stacks"))
	}
	j.signal(syscall.SIGTERM).wantCleanExit(143)
}

func TestHeavyInspectionsChangeNoResult(t *testing.T) {
	testenv.Heavy(t)
	data := filepath.Join(testenv.Root(), "launcher/internal/jobtest/testdata")
	inspectOften := func(t *testing.T, frame string, command ...string) {
		s, seen := localSite(t), 0
		j := s.gorun(append([]string{"-H", "localhost:2", "--bind-to", "none"}, command...)...).begin().await("ready", 2)
		for range *inspections {
			seen += j.ranksIn(frame)
		}
		s.write("enough", "", 0o644)
		j.await("all rounds agree", 2).wantCleanExit(0)
		t.Logf("%d of %d stacks have %q", seen, 2**inspections, frame)
		if seen < *inspections || strings.Contains(j.stderr.String(), "stopped") {
			t.Error(j)
		}
	}
	for _, mpi := range []string{"openmpi", "mpich"} {
		t.Run(mpi, func(t *testing.T) {
			program := filepath.Join(t.TempDir(), "digest")
			if out, err := exec.Command(testenv.Program(t, "mpicc."+mpi), "-O2", "-o", program, data+"/digest.c").CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			inspectOften(t, "main (", program)
		})
	}
	t.Run("torch", func(t *testing.T) {
		inspectOften(t, "<module> (", "--torch", testenv.Tool(t, "torch2", "bin", "python"), data+"/digest.py")
	})
}

func TestHeavyStacksOfManyHosts(t *testing.T) {
	testenv.Heavy(t)
	s, hosts, ranks := localSite(t), testcluster.Names(*stackHosts), 8**stackHosts
	s.cluster = testcluster.Start(t, hosts...)
	for _, host := range hosts {
		s.cluster.Setenv(t, host, s.env...)
	}
	j := s.gorun("-H", strings.Join(hosts, ":8,")+":8", testenv.Program(t, "/usr/bin/python3"), "-S", "-c", shardReader).begin().await("ready", ranks)
	for range 3 {
		start := time.Now()
		if got := j.ranksIn("read_shard (<string>:2)"); got != ranks {
			t.Errorf("%d of %d ranks gave their stacks", got, ranks)
		}
		t.Logf("%d ranks took %v", ranks, time.Since(start))
	}
	j.signal(syscall.SIGTERM).wantCleanExit(143)
}

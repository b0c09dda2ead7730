package wireup_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// onASpare returns gorun's arguments for two ranks that run a program, lose rank 0's host, and run it again.
func onASpare(program ...string) []string {
	const script = `[ $GORUN_ATTEMPT = 0 ] || exec "$@"; "$@" >/dev/null; [ $GORUN_RANK != 0 ] || kill -KILL $PPID; exec sleep 600`
	return append([]string{"-n", "2", "--spares", "--max-restarts", "1", "sh", "-c", script, "sh"}, program...)
}

func TestHeavyMPIRestartsOnASpare(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, []mpi{openMPI4, openMPI5, mpich5}, func(t *testing.T, m mpi, s *site) {
		s.run(append([]string{"--host", "node1,node2,node3"}, onASpare(m.compile(t, sumSource))...)...).wantLines(sumLines("node3", "node2")...)
	})
}

func TestHeavyTorchRestartsOnASpare(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	needModule(t, "torch")
	args := onASpare(python, filepath.Join(testenv.Root(), "examples/torch/allreduce.py"))
	newSite(t).run(append([]string{"--torch", "--host", "node1,node2,node3"}, args...)...).wantLines("rank 0 of 2 on cpu: sum 1", "rank 1 of 2 on cpu: sum 1")
}

func TestHeavySparesInASlurmAllocation(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := newSite(t)
	s.StartSlurm(t, testcluster.SlurmNode{CPUs: 1}, testcluster.SlurmNode{CPUs: 1}, testcluster.SlurmNode{CPUs: 1})
	salloc := func(args ...string) *testcluster.Cmd {
		return s.Command(testcluster.Head, "salloc", append([]string{"-N3", "--no-kill", s.gorun, "--timeout", "180"}, args...)...)
	}
	s.finish(salloc(onASpare(openMPI4.compile(t, sumSource))...)).wantLines(sumLines("node3", "node2")...)
	s.finish(salloc(onASpare(testenv.Build(t, "examples/hello"))...)).wantLines("rank 0 of 2 on node3, no GPU", "rank 1 of 2 on node2, no GPU")
	t.Run("PyTorch", func(t *testing.T) {
		needModule(t, "torch")
		args := onASpare(python, filepath.Join(testenv.Root(), "examples/torch/allreduce.py"))
		s.finish(salloc(append([]string{"--torch"}, args...)...)).wantLines("rank 0 of 2 on cpu: sum 1", "rank 1 of 2 on cpu: sum 1")
	})

	// The node drops off the network, and comes back once the spare runs its rank, so that Slurm can end the job.
	dir := t.TempDir()
	const script = `cd "$0"; touch $GORUN_ATTEMPT-$GORUN_HOST; [ $GORUN_ATTEMPT = 1 ] || exec sleep 600; echo $GORUN_RANK $GORUN_HOST`
	ended := make(chan outcome)
	go func() {
		defer close(ended)
		ended <- s.finish(salloc("-n", "2", "--spares", "--max-restarts", "1", "--heartbeat-timeout", "4s", "--grace", "1s", "sh", "-c", script, dir))
	}()
	await := func(name string) {
		eventually(t, name, func() bool { found, _ := filepath.Glob(filepath.Join(dir, name)); return found != nil })
	}
	await("0-node1")
	s.Cut(t, "node1")
	await("1-node3")
	s.Restore(t, "node1")
	(<-ended).wantLines("0 node3", "1 node2")
}

func TestHeavySpawnOutlivesASilentSpare(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := newSite(t)
	const script = `touch "$0/ready"; until [ -e "$0/go" ]; do sleep 0.02; done; exec "$@"`
	job := s.command("--host", "node1:1,node2:1,node3:1", "-n", "1", "--spares", "--max-restarts", "1", "--heartbeat-timeout", "6s",
		"sh", "-c", script, s.Dir, openMPI4.compile(t, dynamicSource), "part", "1")
	var stdout, stderr strings.Builder
	job.Stdout, job.Stderr = &stdout, &stderr
	if err := job.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "rank 0", func() bool { _, err := os.Stat(filepath.Join(s.Dir, "ready")); return err == nil })
	s.Cut(t, "node3")
	s.Shell(t, testcluster.Head, `touch "$1/go"`, s.Dir)
	_ = job.Wait()
	end := outcome{t, job.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	end.wantLines(mergedLines("node1", "node2")...)
	end.wantEnd(0, "going on without node3")
}

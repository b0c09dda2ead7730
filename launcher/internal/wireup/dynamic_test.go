package wireup_test

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const dynamicSource = "launcher/internal/wireup/testdata/dynamic.c"

// spawning are the MPIs that can spawn. Debian's MPICH cannot.
var spawning = []mpi{openMPI4, openMPI5, mpich5}

const (
	threeSlots = "node1:2,node2:1"
	// Over UCX, MPICH 5 cannot open a port, nor reach a first spawned rank on another host.
	avoidUCX = "MPIR_CVAR_CH4_NETMOD=ofi"
)

// mergedLines returns what dynamic.c prints for merged ranks on these hosts.
func mergedLines(hostOf ...string) (lines []string) {
	size := len(hostOf)
	for rank, host := range hostOf {
		lines = append(lines, fmt.Sprintf("%d of %d on %s: sum %d", rank, size, host, size*(size-1)/2))
	}
	return lines
}

func TestSpawnMergeAndReduce(t *testing.T) {
	forEach(t, spawning, func(t *testing.T, m mpi, s *site) {
		// The second spawn fits only in the slots that the first gives back.
		s.run("--host", threeSlots, "-n", "1", m.compile(t, dynamicSource), "part", "2", "2").wantLines(slices.Repeat(mergedLines("node1", "node1", "node2"), 2)...)
	})
}

func TestHeavySpawnOnOtherHostsOnly(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, []mpi{openMPI4, openMPI5}, func(t *testing.T, m mpi, s *site) {
		s.run("--host", "node1:1,node2:1,node3:1", "-n", "2", m.compile(t, dynamicSource), "part", "1").wantLines(mergedLines("node1", "node2", "node3")...)
	})
}

// gorun has to ask all three hosts for their cores, and lets node3 go when the first ranks do not need it.
func TestHeavySpawnOnAHostThatWasLetGo(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s, hostfile := newSite(t), filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(hostfile, []byte("node1 max_slots=2\nnode2 max_slots=1\nnode3\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.run("--hostfile", hostfile, "-n", "3", openMPI4.compile(t, dynamicSource), "part", "1").wantLines(mergedLines("node1", "node1", "node2", "node3")...)
}

func TestHeavySpawnedRankIsBlamed(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, spawning, func(t *testing.T, m mpi, s *site) {
		dynamic := m.compile(t, dynamicSource)
		end := s.run("--host", threeSlots, "--tag-output", "-n", "1", dynamic, "crash", "2")
		end.wantEnd(137, fmt.Sprintf("rank 2 on node2 (spawned as rank 1 of %s) was killed", dynamic))
		if !strings.Contains(end.stdout, "2] 2 of 3") {
			t.Errorf("no line is tagged as rank 2's:\n%s", end.stdout)
		}
	})
}

func TestHeavySpawnThatCannotBeServedEndsTheJob(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, []mpi{openMPI4, mpich5}, func(t *testing.T, m mpi, s *site) {
		job := []string{"--host", "node1:2", "-n", "1", m.compile(t, dynamicSource)}
		s.run(append(job, "part", "2")...).wantEnd(2, "rank 0 on node1 cannot spawn 2 ranks of", "only 1 free slot", "--oversubscribe")
		s.run(append(job, "run", "absent")...).wantEnd(127, "rank 1 on node1", `"absent" not found`)
		s.run(append(job, "run", "true")...).wantEnd(1, "rank 1 on node1", "without calling MPI_Init, while rank 0 on node1 waits")
		s.run(append(job, "run", "true", "node3")...).wantEnd(2, "node3 is not one of the job's hosts")
		if m == mpich5 {
			s.run("--host", "node1:1,node2:1", "-n", "1", job[4], "run", "true").wantEnd(1, "not on its parent's host", avoidUCX)
		}
	})
}

func TestHeavySpawnedRankHasAGPUOfItsOwn(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s := newSite(t)
	env := fakenvml.Env(t, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(2), "node2": fakenvml.WithGPUs(2)})
	for _, host := range s.everyHost() {
		s.Setenv(t, host, append(env, "TMPDIR="+s.temp)...)
	}
	job, got := s.startWaiting(3, "--host", "node1:2,node2:2", "-n", "1", openMPI4.compile(t, dynamicSource), "wait", "2")
	want := mergedLines("node1", "node1", "node2")
	for rank, card := range []string{fakenvml.UUID("node1", 0), fakenvml.UUID("node1", 1), fakenvml.UUID("node2", 0)} {
		want[rank] += " " + card
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	status := s.Shell(t, testcluster.Head, `"$1" status --format json`, s.gorun)
	if !strings.Contains(status, fakenvml.UUID("node2", 0)) || !strings.Contains(status, `"rank": 2`) {
		t.Errorf("the status lacks rank 2:\n%s", status)
	}
	other := s.Shell(t, testcluster.Head, `"$1" --gpu-busy refuse --host node1:2,node2:2 -n 1 printenv CUDA_VISIBLE_DEVICES 2>/dev/null`, s.gorun)
	if strings.TrimSpace(other) != fakenvml.UUID("node2", 1) {
		t.Errorf("another job got %q, and not the only card that is free", other)
	}
	_ = job.Process.Signal(syscall.SIGTERM)
	_ = job.Wait()
	s.wantClean()
}

func TestHeavyPublishAndConnect(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, spawning, func(t *testing.T, m mpi, s *site) {
		s.run("--host", threeSlots, "-x", avoidUCX, m.compile(t, dynamicSource), "names").wantLines(append(mergedLines("node1", "node2", "node1"), "unpublished")...)
	})
}

func TestHeavyUnansweredConnectIsExplained(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, []mpi{openMPI4}, func(t *testing.T, m mpi, s *site) {
		job := s.command("--host", "node1", m.compile(t, dynamicSource), "unaccepted")
		stderr, err := job.StderrPipe()
		if err == nil {
			err = job.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		line := ""
		for lines := bufio.NewScanner(stderr); line == "" && lines.Scan(); {
			line = testenv.WithoutDelayNotes(lines.Text() + "\n")
		}
		if !strings.HasPrefix(line, "gorun: rank 0 on node1 is connecting to the port ") {
			t.Errorf("the job said %q", line)
		}
		_ = job.Process.Signal(syscall.SIGTERM)
		_ = job.Wait()
		s.wantClean()
	})
}

func TestHeavyPython(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, spawning, func(t *testing.T, m mpi, s *site) {
		interpreter := python
		if m.environment != "" {
			interpreter = testenv.Tool(t, "mpi4py-"+m.environment, "bin", "python3")
		}
		scripts := filepath.Join(testenv.Root(), "launcher/internal/wireup/testdata")
		s.run("--host", threeSlots, "-n", "1", interpreter, "-B", scripts+"/pool.py").wantLines("[2, 2, 2, 2]")
		s.run("--host", uneven, "-n", "1", "--wdir", "/usr", "-x", "HEIRLOOM=kept", "-x", avoidUCX, interpreter, scripts+"/family.py").wantLines(
			"first: program 0 on node3 in /usr, kept", "second: program 1 on node1 in /etc, kept", "grandchild: program 0 on node2 in /usr, kept")
	})
}

func TestHeavySpawnsLeakNoDescriptor(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, spawning, func(t *testing.T, m mpi, s *site) {
		// The rank's parent is its agent. The script waits for the last worker's end, and then prints the fewest descriptors
		// that it sees, since the agent opens some for a moment. It looks $3 times, or until they are at most $2.
		const script = `"$0" part $1 || exit
			until [ $(pgrep -cP $PPID) = 1 ]; do sleep 0.05; done
			for try in $(seq $3); do held=$(ls /proc/$PPID/fd | wc -l); echo $held; [ $held -gt $2 ] || break; sleep 0.05; done | sort -n | head -n 1 >&2`
		job := []string{"-q", "--host", "node1:2", "-n", "1", "-x", "OMPI_MCA_pml=ob1", "sh", "-c", script, m.compile(t, dynamicSource)}
		heldAfter := func(spawns, limit, looks int) int {
			end := s.run(append(job, strings.Repeat("1 ", spawns), strconv.Itoa(limit), strconv.Itoa(looks))...)
			held, err := strconv.Atoi(strings.TrimSpace(testenv.WithoutDelayNotes(end.stderr)))
			if err != nil {
				t.Fatalf("status %d:\n%s%s", end.status, end.stdout, end.stderr)
			}
			return held
		}
		first := heldAfter(1, 0, 8)
		if later := heldAfter(5, first, 600); later > first {
			t.Errorf("the agent holds %d descriptors after one spawn, and %d after five", first, later)
		}
	})
}

package wireup_test

import (
	"bufio"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func (m mpi) twoRanks() string {
	if m.oneHost {
		return "node2:2"
	}
	return "node1,node2"
}

func TestAbortSetsTheStatus(t *testing.T) {
	forEach(t, everyMPI, func(t *testing.T, m mpi, s *site) {
		act := m.compile(t, actSource)
		s.run("--host", m.hosts(), act, "abort", "7").wantEnd(7, "rank 3 on node", "aborted the MPI job with code 7")
		if m == openMPI4 {
			s.run("--host", m.twoRanks(), act, "abort", "256").wantEnd(1, "code 256")
		}
	})
}

func TestLibraryErrorsReachTheUser(t *testing.T) {
	forEach(t, []mpi{openMPI4, openMPI5}, func(t *testing.T, m mpi, s *site) {
		act := m.compile(t, actSource)
		s.run("--host", m.twoRanks(), act, "misuse").wantEnd(6, "MPI_ERR_RANK", "rank 1 on node2")
		// This setting earns only a warning. After a fatal error in MPI_Init, Open MPI 5 may exit before it has sent its message.
		end := s.run("-x", "OMPI_MCA_btl_tcp_port_min_v4=70000", "-n", "1", act, "report")
		if end.status != 0 || !strings.Contains(end.stderr, "An invalid value was given for the btl_tcp_port_min_v4") {
			t.Errorf("status %d:\n%s", end.status, end.stderr)
		}
	})
}

func TestLeavingWithoutFinalizeFailsTheJob(t *testing.T) {
	forEach(t, everyMPI, func(t *testing.T, m mpi, s *site) {
		s.run("--host", m.twoRanks(), m.compile(t, actSource), "vanish").wantEnd(1, "rank 1 on node2", "MPI_Finalize")
	})
}

func TestRankThatNeverJoinsFailsTheJob(t *testing.T) {
	forEach(t, []mpi{openMPI4, mpich4}, func(t *testing.T, m mpi, s *site) {
		s.run("--host", "node1,node2", "sh", "-c", `[ $GORUN_RANK = 1 ] || exec "$0"`, m.compile(t, sumSource)).wantEnd(1, "rank 1 on node2")
	})
}

func TestMixedLibrariesFailTheJob(t *testing.T) {
	t.Parallel()
	newSite(t).run("--host", "node1,node2", "sh", "-c", `shift $GORUN_RANK; exec "$1"`, "sh", openMPI4.compile(t, sumSource), mpich4.compile(t, sumSource)).
		wantEnd(1, "mixes MPI libraries")
}

func TestRestart(t *testing.T) {
	forEach(t, []mpi{openMPI4, openMPI5, mpich5}, func(t *testing.T, m mpi, s *site) {
		script := `if mkdir "$1/$GORUN_RANK" 2>/dev/null; then exec "$0" die; else exec "$0" report; fi`
		s.run("--host", "node1:2,node2:1", "--max-restarts", "1", "sh", "-c", script, m.compile(t, actSource), t.TempDir()).wantLines(
			"0: sum 3, program 0, universe 3", "1: sum 3, program 0, universe 3", "2: sum 3, program 0, universe 3")
	})
}

// startWaiting starts a job, and returns once each of its ranks has printed a line.
func (s *site) startWaiting(ranks int, args ...string) (*testcluster.Cmd, []string) {
	s.t.Helper()
	command := s.command(args...)
	stdout, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		s.t.Fatal(err)
	}
	var lines []string
	for scanner := bufio.NewScanner(stdout); len(lines) < ranks; lines = append(lines, scanner.Text()) {
		if !scanner.Scan() {
			s.t.Fatalf("the job ended early: %v", command.Wait())
		}
	}
	return command, lines
}

func TestKilledAgentLeavesNothing(t *testing.T) {
	forEach(t, []mpi{openMPI4, openMPI5, mpich5}, func(t *testing.T, m mpi, s *site) {
		act := m.compile(t, actSource)
		command, _ := s.startWaiting(3, "--host", "node1:2,node2:1", act, "wait")
		if s.Shell(t, "node1", "find /dev/shm -type f") == "" {
			t.Error("the job has no shared memory to leave")
		}
		processes := s.Processes()
		rank := slices.IndexFunc(processes, func(p testcluster.Process) bool { return p.Host == "node1" && p.Args[0] == act })
		s.Signal(t, processes[rank].Parent, syscall.SIGKILL)
		if command.Wait() == nil {
			t.Error("the job succeeded")
		}
		s.wantClean()
	})
}

func TestMissingLibraryIsAnError(t *testing.T) {
	t.Parallel()
	s, dir := newSite(t), t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "libpmix.so.2"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	s.Setenv(t, "node2", "TMPDIR="+s.temp, "LD_LIBRARY_PATH="+dir)
	// This rank stands for an Open MPI with its PMIx client built in, which maps no libpmix.
	s.run("--host", "node2", "bash", "-c", `exec 3<>/dev/tcp/127.0.0.1/${PMIX_SERVER_URI4##*:}; read -u 3; echo carried on >&2`).
		wantEnd(1, "node2", "libpmix cannot be loaded", "install it")
}

func TestPortRefusesOtherUsers(t *testing.T) {
	t.Parallel()
	s, setpriv := newSite(t), testenv.Program(t, "setpriv")
	command, lines := s.startWaiting(1, "--host", "node1", "bash", "-c", `echo ${PMIX_SERVER_URI4##*:} $PPID; exec sleep 1000`)
	port, agent, _ := strings.Cut(lines[0], " ")
	loaded := func() bool { return strings.Contains(s.Shell(t, "node1", `cat /proc/$1/maps`, agent), "libpmix") }

	connect := `exec 3<>/dev/tcp/127.0.0.1/$0; `
	s.Shell(t, "node1", `"$1" --reuid 65534 timeout 60 bash -c "$2" "$3"`, setpriv, connect+"cat <&3", port) // ends only if we hang up
	if loaded() {
		t.Error("libpmix was started before any rank asked")
	}
	own := s.Command("node1", "bash", "-c", connect+"read -u 3", port)
	if err := own.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "this user's connection to start libpmix", loaded)
	_ = command.Process.Signal(syscall.SIGTERM)
	_, _ = command.Wait(), own.Wait()
	s.wantClean()
}

// libpmix listens on a port of its own, behind the one that ranks are given.
func TestHeavyLibpmixsOwnPortTurnsOtherUsersAway(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, []mpi{openMPI4, openMPI5}, func(t *testing.T, m mpi, s *site) {
		// The library has started by the end of the first program, and must still serve the second.
		const script = `"$0" >/dev/null
			for port in $(ss -Hltnp | grep "pid=$PPID," | awk '{ sub(/.*:/, "", $4); print $4 }'); do
				"$1" --reuid 65534 timeout 20 bash -c 'exec 3<>/dev/tcp/127.0.0.1/$0 && cat <&3' $port
				echo "stranger's status $?"
			done
			exec "$0"`
		s.run("--host", "node1:1", "-x", "OMPI_MCA_pml=ob1", "sh", "-c", script, m.compile(t, sumSource), testenv.Program(t, "setpriv")).
			wantLines(append(sumLines("node1"), "stranger's status 0", "stranger's status 0")...)
	})
}

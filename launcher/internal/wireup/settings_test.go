package wireup_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// Both launchers bind the two ranks to cores, so a machine needs two.
func TestHeavyRanksLearnWhatMpirunTells(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, []mpi{openMPI4, openMPI5}, func(t *testing.T, m mpi, s *site) {
		job := []string{"--host", "node1:3", "--bind-to", "core:overload-allowed", "-n", "2", m.compile(t, actSource), "setting", "a", "b"}
		theirs, err := s.Command("node1", m.program(t, "mpirun"), append([]string{"--allow-run-as-root"}, job...)...).Output()
		if err != nil {
			t.Fatal(err)
		}
		t.Logf("mpirun's ranks say:\n%s", theirs)
		s.run(job...).wantLines(strings.Split(strings.TrimSpace(string(theirs)), "\n")...)
	})
}

func TestHeavyInterfaceReachesMPI(t *testing.T) {
	testenv.Heavy(t)
	forEach(t, []mpi{openMPI4, openMPI5, mpich5}, func(t *testing.T, m mpi, s *site) {
		for i, host := range s.Hosts[:2] { // on one subnet, but not joined
			s.Shell(t, host, `ip link add docker0 type veth peer name inside && ip addr add "$1" dev docker0 && ip link set docker0 up && ip link set inside up`,
				fmt.Sprintf("172.17.0.%d/16", i+1))
		}
		s.run("--host", "node1,node2", "-n", "2", "--map-by", "node", "--iface", "eth0", m.compile(t, sumSource)).wantLines(sumLines("node1", "node2")...)
	})
}

// Intel MPI's runtime comes with no header, and has the binary interface of MPICH.
func TestHeavyIntelMPI(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s, library, sum := newSite(t), testenv.Tool(t, "impi", "lib"), filepath.Join(t.TempDir(), "sum")
	headers, _ := filepath.Glob("/usr/include/*/mpich")
	if len(headers) == 0 {
		testenv.Missing(t, "MPICH's header")
	}
	if out, err := exec.Command("gcc", "-o", sum, "-I", headers[0], filepath.Join(testenv.Root(), sumSource), "-L", library, "-Wl,-rpath,"+library, "-lmpi").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	intel := []string{"-x", "I_MPI_ROOT=" + filepath.Dir(library), "-x", "FI_PROVIDER_PATH=" + library, "-x", "FI_PROVIDER=tcp"}
	s.run(append(intel, "-x", "I_MPI_FABRICS=shm", "--host", "node1:2", sum)...).wantLines(sumLines("node1", "node1")...)
	s.run(append(intel, "--host", "node1:2,node2:2", "--map-by", "node", sum)...).wantLines(sumLines("node1", "node2", "node1", "node2")...)
}

// Open MPI 5 chooses the nearest NIC only for a rank that it knows to be bound.
func TestHeavyOpenMPI5KnowsWhichRanksAreBound(t *testing.T) {
	testenv.Heavy(t)
	t.Parallel()
	s, act := newSite(t), openMPI5.compile(t, actSource)
	job := []string{"--host", "node1:2", "-x", "OMPI_MCA_pml=ob1", act, "binding"}
	s.run(append([]string{"--bind-to", "core:overload-allowed"}, job...)...).wantLines("0: bound", "1: bound")
	// Over libfabric, Open MPI goes on to ask for the rank's package and its distances from the devices.
	s.run("--bind-to", "core:overload-allowed", "--host", "node1:2,node2:1", "-x", "OMPI_MCA_pml=cm", "-x", "OMPI_MCA_mtl=ofi",
		"-x", "OMPI_MCA_mtl_ofi_provider_include=tcp;ofi_rxm", act, "binding").wantLines("0: bound", "1: bound", "2: bound")
	s.run(append([]string{"--bind-to", "none"}, job...)...).wantLines("0: unbound", "1: unbound")
}

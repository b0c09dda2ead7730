package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// binding returns the CPU binding for all libraries. Hosts that share a machine get none, because each would bind a rank
// to the same first core.
func binding(s setting) string {
	if s.hosts > 1 {
		return "none"
	}
	return "core"
}

// launchGorun returns the command that runs a build of the program in calls/.
func launchGorun(bin, program string, s setting) []string {
	words := []string{filepath.Join(bin, "gorun"), "-n", strconv.Itoa(s.ranks()), "--no-gpu", "--bind-to", binding(s)}
	if s.hosts > 1 {
		words = append(words, "--host", s.hostList())
	}
	if s.ucx {
		words = append(words, "--network=ucx", "-x", "UCX_TLS=tcp", "-x", "LD_LIBRARY_PATH="+ucxHome()+"/lib")
	} else {
		words = append(words, "--network=tcp")
	}
	if *algorithm != "" {
		words = append(words, "-x", "GORUN_ALGORITHM="+*algorithm)
	}
	if s.alloc {
		return append(words, program, "--alloc")
	}
	return append(words, program)
}

// An mpi is an installed MPI library.
type mpi struct {
	name, title string
	cc, run     string
	flags       []string // for cc
	launch      func(run string, s setting) []string
}

var tools = cmp.Or(os.Getenv("GORUN_TOOLS"), "/opt/gorun-tools")

// ucxHome holds the UCX that is compared on, and the Open MPI that uses it.
func ucxHome() string { return tools + "/openmpi5" }

func peers() []mpi {
	wrapped := func(name, title, cc, run string, launch func(string, setting) []string) mpi {
		return mpi{name: name, title: title, cc: cc, run: run, launch: launch, flags: []string{"-Wl,-rpath," + filepath.Join(cc, "../../lib")}}
	}
	intel := tools + "/impi"
	return []mpi{
		// Its package has no header and no compiler wrapper, but it keeps MPICH's binary interface.
		{name: "impi", title: "Intel MPI", cc: "gcc", run: intel + "/bin/mpiexec", launch: launchIntel,
			flags: []string{"-I/usr/include/x86_64-linux-gnu/mpich", "-L" + intel + "/lib", "-Wl,-rpath," + intel + "/lib", "-lmpi"}},
		wrapped("openmpi5", "Open MPI 5", tools+"/openmpi5/bin/mpicc", tools+"/openmpi5/bin/mpirun", launchOpenMPI),
		wrapped("mpich5", "MPICH 5", tools+"/mpich5/bin/mpicc", tools+"/mpich5/bin/mpiexec", launchMPICH),
		wrapped("openmpi4", "Open MPI 4", "/usr/bin/mpicc.openmpi", "/usr/bin/mpirun.openmpi", launchOpenMPI),
	}
}

func isOversubscribed(s setting) bool { return s.ranks() > runtime.NumCPU() }

func launchOpenMPI(run string, s setting) []string {
	words := []string{run, "--allow-run-as-root", "-n", strconv.Itoa(s.ranks()), "--bind-to", binding(s)}
	switch {
	case s.ucx && !strings.HasPrefix(run, ucxHome()):
		return nil
	case s.ucx: // left alone, it takes UCX only on RDMA devices
		words = append(words, "--host", s.hostList(), "-x", "UCX_TLS=tcp,self",
			"--mca", "pml", "ucx", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any")
	case s.hosts > 1:
		words = append(words, "--host", s.hostList(), "--mca", "pml", "ob1", "--mca", "btl", "tcp,vader,self")
	}
	if isOversubscribed(s) {
		words = append(words, "--mca", "mpi_yield_when_idle", "1")
	}
	return words
}

func launchMPICH(run string, s setting) []string {
	if isOversubscribed(s) {
		return nil // it spins, so every call takes whole time slices
	}
	words := []string{run, "-n", strconv.Itoa(s.ranks()), "-bind-to", binding(s)}
	if s.hosts > 1 {
		// Left alone, it finds that the hosts are one machine and uses shared memory.
		words = append(words, "-hosts", s.hostList(), "-genv", "FI_PROVIDER", "tcp", "-genv", "UCX_TLS", "tcp,self")
	}
	if s.ucx {
		words = append(words, "-genv", "MPIR_CVAR_CH4_NETMOD", "ucx")
	}
	return words
}

func launchIntel(run string, s setting) []string {
	if s.hosts > 1 {
		return nil
	}
	return []string{"env", "I_MPI_ROOT=" + filepath.Join(run, "../.."), "I_MPI_FABRICS=shm", "I_MPI_PIN_DOMAIN=core", run, "-n", strconv.Itoa(s.ranks())}
}

// twins is the folder of the programs that run on MPI.
const twins = "internal/rig/compare/mpi/"

// compile builds the twin in C against the library, and returns the program's path.
func (m mpi) compile(dir string) (string, error) {
	program := filepath.Join(dir, "calls-"+m.name)
	cc := exec.Command(m.cc, append([]string{"-O2", "-o", program, twins + "calls.c"}, m.flags...)...)
	cc.Env = append(os.Environ(), "OMPI_CC=gcc", "MPICH_CC=gcc")
	if out, err := cc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("compiling calls.c for %s: %w\n%s", m.title, err, out)
	}
	return program, nil
}

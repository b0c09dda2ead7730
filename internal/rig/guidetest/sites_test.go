package guidetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// shownHome is what the pages call the cluster's home directory.
const shownHome = "/home/alice"

// A site is a cluster that has what a page takes for granted.
type site struct {
	*testcluster.Cluster
	path string // the directory of the programs that the page needs
}

// sites prepares a site for each page.
var sites = map[string]func(*testing.T) site{
	"README.md":  readmeSite,
	"pytorch.md": func(t *testing.T) site { return site{twoHosts(t, 1), testenv.Tool(t, "torch2", "bin")} },
	"mpi.md": func(t *testing.T) site {
		return site{twoHosts(t, 2), filepath.Dir(testenv.Program(t, "mpicc.openmpi"))}
	},
	"go.md":      func(t *testing.T) site { return site{twoHosts(t, 2), filepath.Dir(testenv.Program(t, "go"))} },
	"lab.md":     func(t *testing.T) site { return site{sharedLab(t), testenv.Tool(t, "python3.13", "bin")} },
	"recipes.md": recipesSite,
}

// readerEnv returns the variables of the reader's shell. Go keeps this machine's caches, and stays off the network.
func readerEnv(t *testing.T, c *testcluster.Cluster, path string) []string {
	t.Helper()
	caches, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE").Output()
	must(t, err)
	build, modules, _ := strings.Cut(strings.TrimSpace(string(caches)), "\n")
	return []string{
		"PATH=" + c.Home + "/.local/bin:" + path + ":" + os.Getenv("PATH"), "MAKEFLAGS=", "MAKELEVEL=",
		"GOCACHE=" + build, "GOMODCACHE=" + modules, "GOPROXY=off", "GOSUMDB=off", "GOFLAGS=", "GOTOOLCHAIN=local",
		"APPTAINER_NO_PRIVS=1", // root's containers get no capabilities, like a user's
	}
}

// newCluster starts hosts node1 to nodeN, on which root is called alice.
func newCluster(t *testing.T, n int) *testcluster.Cluster {
	t.Helper()
	testenv.Program(t, "make")
	c := testcluster.Start(t, testcluster.Names(n)...)
	c.Shell(t, testcluster.Head, `users=$(cat /etc/passwd); printf '%s\n' "alice:*:0:0::$HOME:/bin/sh" "$users" >/etc/passwd`)
	return c
}

func giveGPUs(t *testing.T, c *testcluster.Cluster, hosts map[string]fakenvml.Host) {
	t.Helper()
	driver := fakenvml.Env(t, hosts)
	for _, host := range append([]string{testcluster.Head}, c.Hosts...) { // Slurm's jobs get the head's variables
		c.Setenv(t, host, driver...)
	}
}

func twoHosts(t *testing.T, gpusEach int) *testcluster.Cluster {
	t.Helper()
	c := newCluster(t, 2)
	giveGPUs(t, c, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(gpusEach), "node2": fakenvml.WithGPUs(gpusEach)})
	return c
}

// sharedLab has two GPUs on node1 and four on node2, of which bob uses two without gorun.
func sharedLab(t *testing.T) *testcluster.Cluster {
	t.Helper()
	c := newCluster(t, 2)
	c.AddUser(t, "bob", 2001, "/bin/sh")
	const start = `setpriv --reuid 2001 "$1" -c 'import signal; signal.pause()' >/dev/null 2>&1 & echo $!`
	pid, err := strconv.Atoi(strings.TrimSpace(c.Shell(t, "node2", start, testenv.Program(t, "/usr/bin/python3"))))
	must(t, err)
	busy := fakenvml.Card{Percent: 97, Processes: []fakenvml.Process{{PID: pid, Memory: 61 << 30}}}
	giveGPUs(t, c, map[string]fakenvml.Host{"node1": fakenvml.WithGPUs(2), "node2": {Cards: []fakenvml.Card{busy, busy, {}, {}}}})
	return c
}

func readmeSite(t *testing.T) site {
	t.Helper()
	c := sharedLab(t)
	c.Shell(t, testcluster.Head, `printf '%s\n' "$@" >~/lab.txt`, c.Hosts...)
	return site{c, testenv.Tool(t, "torch2", "bin")}
}

// prepareRecipes makes a venv, a conda environment that has only a Python, and an image of the MPI example and its libraries.
const prepareRecipes = `cd
PATH=$1:$PATH mpich=$2 example=$3
/usr/bin/python3 -m venv --without-pip venv
mkdir -p micromamba/envs/ml/bin micromamba/envs/ml/conda-meta
ln -s /usr/bin/python3 micromamba/envs/ml/bin/python

mkdir -p image/app image/etc image/lib
touch image/etc/passwd image/etc/group
gcc -o image/app/sum "$example" -I"$mpich/include" -L"$mpich/lib" -Wl,-rpath,"$mpich/lib" -lmpi
cp $(ldd image/app/sum | awk '$2 == "=>" { print $3 }') image/lib
cp --parents /bin/sh /lib*/ld-linux*.so.? image
apptainer --silent build --mksquashfs-args -no-compression app.sif image`

func recipesSite(t *testing.T) site {
	t.Helper()
	testenv.Program(t, "micromamba")
	testenv.Program(t, "/usr/bin/python3")
	c, apptainer := twoHosts(t, 2), testenv.Tool(t, "apptainer", "bin")
	c.Shell(t, testcluster.Head, prepareRecipes, apptainer, testenv.Tool(t, "mpich5"), filepath.Join(testenv.Root(), "examples", "mpi", "sum.c"))
	c.StartSlurm(t, testcluster.SlurmNode{CPUs: 2, GPUs: 2}, testcluster.SlurmNode{CPUs: 2, GPUs: 2})
	return site{c, apptainer}
}

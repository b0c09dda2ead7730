// Package testcluster gives tests a throwaway cluster: hosts made of namespaces, each with a real
// OpenSSH server, on a network with no route out. The script with-cluster beside this file builds it.
//
// Hosts share the file system, a home directory and one space of process ids, which differ from those
// that the test itself sees. Each has its own host name, network, mounts and /dev/shm. The i-th host
// has the address 10.77.0.i on eth0, counting from 1, and the head has 10.77.0.254.
package testcluster

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/internal/rig/testguest"
)

// Head is the name of the host that every cluster has besides the ones asked for.
const Head = "head"

// waitLimit bounds every wait. It is long because tests share the machine, and longer in a guest, which is emulated.
var waitLimit = func() time.Duration {
	if testguest.Inside() {
		return 5 * time.Minute
	}
	return time.Minute
}()

// A Cluster is a running cluster. Tests that run in parallel may share one, but then see each other's processes.
type Cluster struct {
	Hosts []string // without the head
	Dir   string   // scratch space, removed with the cluster
	Home  string   // root's home on every host; its .ssh holds id_ed25519 and known_hosts

	proc string // the cluster's /proc, as seen from outside
	stop func()

	mu      sync.Mutex
	env     map[string][]string // by host
	daemons map[int]bool        // processes that belong to the cluster itself
}

// Start builds a cluster that lasts until the test ends. It takes a few tenths of a second.
func Start(t testing.TB, hosts ...string) *Cluster {
	t.Helper()
	c := StartShared(t, hosts...)
	t.Cleanup(c.Close)
	return c
}

// StartShared builds a cluster that lasts until Close, or until this process ends in any way.
func StartShared(t testing.TB, hosts ...string) *Cluster {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, to build a cluster of namespaces")
	}
	for _, program := range []string{"ip", "unshare", "ssh-keygen", "/usr/sbin/sshd"} {
		testenv.Program(t, program)
	}
	if out, err := exec.Command("unshare", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true").CombinedOutput(); err != nil {
		testenv.Missing(t, "the right to create namespaces: %s", out)
	}

	script := filepath.Join(testenv.Root(), "internal", "rig", "testcluster", "with-cluster")
	cmd := exec.Command("bash", script, strconv.Itoa(len(hosts)), "sh", "-c", `echo "$CLUSTER_DIR"; exec cat`)
	cmd.Env = append(os.Environ(), "NAMES="+strings.Join(hosts, " "))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	lifeline, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	dir, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		t.Fatalf("building the cluster: %v\n%s", cmd.Wait(), &stderr)
	}

	c := &Cluster{Hosts: hosts, Dir: strings.TrimSpace(dir), env: map[string][]string{}, daemons: map[int]bool{}}
	c.Home = filepath.Join(c.Dir, "home")
	c.stop = sync.OnceFunc(func() {
		_ = lifeline.Close()
		ended := make(chan error, 1)
		go func() { ended <- cmd.Wait() }()
		select {
		case <-ended:
		case <-time.After(waitLimit / 10): // a command that nobody waited for holds the namespace, as a zombie
			_ = os.RemoveAll(c.Dir)
		}
	})
	unshare := onlyChild(t, cmd.Process.Pid)
	c.proc = fmt.Sprintf("/proc/%d/root/proc", onlyChild(t, unshare))
	c.adopt()
	return c
}

// Names returns the host names node1 to nodeN.
func Names(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = "node" + strconv.Itoa(i+1)
	}
	return names
}

// Close ends every process in the cluster and removes its files.
func (c *Cluster) Close() { c.stop() }

// onlyChild returns the one child of a process.
func onlyChild(t testing.TB, parent int) int {
	t.Helper()
	for _, p := range scan("/proc") {
		if p.Parent == parent {
			return p.PID
		}
	}
	t.Fatalf("process %d has no child", parent)
	return 0
}

func (c *Cluster) hostFile(host, name string) string {
	return filepath.Join(c.Dir, "hosts.d", host, name)
}

// pid returns the number in one of a host's pid files, or 0.
func (c *Cluster) pid(host, name string) int {
	text, _ := os.ReadFile(c.hostFile(host, name+".pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually reports whether done came true in time.
func eventually(limit time.Duration, done func() bool) bool {
	for deadline := time.Now().Add(limit); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

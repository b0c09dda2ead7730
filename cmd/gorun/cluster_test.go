package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func writeFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// clusterOutput runs a program on the head, and returns its stdout, its stderr and its status.
func clusterOutput(t *testing.T, c *testcluster.Cluster, program string, args ...string) (string, string, int) {
	t.Helper()
	var stderr strings.Builder
	cmd := c.Command(testcluster.Head, program, args...)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(stdout), stderr.String(), cmd.ProcessState.ExitCode()
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

func TestGPUsOnRealHosts(t *testing.T) {
	gorun, names := testenv.Build(t, "cmd/gorun"), testcluster.Names(10)
	c := testcluster.Start(t, names...)
	hosts := map[string]fakenvml.Host{
		"node8":  {Cards: []fakenvml.Card{{Slices: 3}, {}}},
		"node9":  {Cards: []fakenvml.Card{{}, {Lost: true}, {}}},
		"node10": {Cards: []fakenvml.Card{{}}, Mismatch: true},
	}
	var slots, all string
	for i, n := range []int{8, 8, 4, 4, 4, 4, 8} {
		hosts[names[i]] = fakenvml.WithGPUs(n)
		slots += names[i] + " slots=" + strconv.Itoa(n) + "\n"
		for gpu := range n {
			all += fmt.Sprintln(names[i], fakenvml.UUID(names[i], gpu))
		}
	}
	nvml := fakenvml.Env(t, hosts)
	for _, name := range names {
		c.Setenv(t, name, nvml...)
	}
	wantGPUs := func(want string, flags ...string) string {
		t.Helper()
		stdout, stderr, status := clusterOutput(t, c, gorun, append(flags, "sh", "-c", "echo $(uname -n) $CUDA_VISIBLE_DEVICES")...)
		if status != 0 || !slices.Equal(sortedLines(stdout), sortedLines(want)) {
			t.Errorf("%v: status %d, %s\ngot\n%swant\n%s", flags, status, stderr, stdout, want)
		}
		return stderr
	}
	wantRefusal := func(want string, flags ...string) {
		t.Helper()
		if stdout, stderr, status := clusterOutput(t, c, gorun, append(flags, "echo", "started")...); status != 2 || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%v: status %d, %q, %s; want a refusal with %q", flags, status, stdout, stderr, want)
		}
	}

	nodes, bare := writeFile(t, c.Dir, "nodes.txt", slots), writeFile(t, c.Dir, "bare.txt", "node[1-7]")
	wantGPUs(all, "-n", "40", "--hostfile", nodes)
	wantGPUs(all, "-n", "40", "--hostfile", nodes, "--map-by", "node")
	wantGPUs(all, "--hostfile", bare)
	toml, _, _ := clusterOutput(t, c, gorun, "map", "--format", "toml", "--hostfile", bare, "--map-by", "node")
	wantGPUs(all, "--mapping", writeFile(t, c.Dir, "map.toml", toml))
	wantRefusal("node3 needs 5 GPUs for 5 ranks, but has 4", "--host", "node3:5")
	wantRefusal("node3 is the same machine", "--host", "node3:3,10.77.0.3:2")

	sliced := "node8 " + fakenvml.UUID("node8", 1) + "\n"
	for slice := range 3 {
		sliced += "node8 " + fakenvml.SliceUUID("node8", 0, slice) + "\n"
	}
	wantGPUs(sliced, "--host", "node8:*")
	healthy := "node9 " + fakenvml.UUID("node9", 0) + "\nnode9 " + fakenvml.UUID("node9", 2) + "\n"
	if stderr := wantGPUs(healthy, "--host", "node9:*"); !strings.Contains(stderr, "node9: GPU 1") || !strings.Contains(stderr, "lost") {
		t.Errorf("the lost card is not named in: %s", stderr)
	}
	wantRefusal("mismatch", "--host", "node1,node10")

	// Both the exported list and the one that a host's own login has limit it.
	c.Setenv(t, testcluster.Head, "CUDA_VISIBLE_DEVICES=1")
	c.Setenv(t, "node3", append(nvml, "CUDA_VISIBLE_DEVICES=3,1")...)
	wantGPUs("node3 "+fakenvml.UUID("node3", 1)+"\nnode4 "+fakenvml.UUID("node4", 1)+"\n", "--host", "node3,node4")
}

func TestRanksFollowTheListWhoeverAnswersFirst(t *testing.T) {
	gorun, c := testenv.Build(t, "cmd/gorun"), testcluster.Start(t, "a", "b", "c")
	c.StopSSH(t, "c")
	var stdout strings.Builder
	cmd := c.Command("b", gorun, "--no-gpu", "-H", "c,b,a", "sh", "-c", "echo $GORUN_RANK $(uname -n)")
	cmd.Stdout = &stdout
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	awaited, _ := bufio.NewReader(stderr).ReadString('\n')
	c.StartSSH(t, "c")
	rest, _ := io.ReadAll(stderr)
	if err := cmd.Wait(); err != nil || !slices.Equal(sortedLines(stdout.String()), []string{"0 c\n", "1 b\n", "2 a\n"}) {
		t.Errorf("%v: %s%s%s", err, &stdout, awaited, rest)
	}
}

func TestPortsMakeHostsOfOneAddress(t *testing.T) {
	gorun, c := testenv.Build(t, "cmd/gorun"), testcluster.Start(t, "a")
	c.StartSSH(t, "a", "Port 22", "Port 2222")
	config := writeFile(t, c.Dir, "config", "StrictHostKeyChecking accept-new\n")
	hosts := writeFile(t, c.Dir, "ports.txt", "127.0.0.1 slots=1 port=22\n127.0.0.1 slots=1 port=2222\n")
	out, err := c.Command("a", gorun, "--no-gpu", "--ssh-config", config, "-f", hosts, "sh", "-c", "echo $GORUN_NODE_RANK").Output()
	logins := strings.Count(c.SSHLog(t, "a"), "Accepted publickey")
	if err != nil || !slices.Equal(sortedLines(string(out)), []string{"0\n", "1\n"}) || logins != 2 {
		t.Errorf("%v after %d logins: %s", err, logins, out)
	}
}

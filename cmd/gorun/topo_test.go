package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/fakenvml"
	"github.com/gorun-hpc/gorun/internal/rig/testcluster"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

const exampleServer = "../../mapping/topology/testdata/server.json"

func topoOutput(t *testing.T, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	topo := exec.Command(testenv.Build(t, "cmd/gorun"), append([]string{"topo"}, args...)...)
	topo.Stderr = &stderr
	out, err := topo.Output()
	if err != nil {
		t.Fatalf("gorun topo %q: %v\n%s", args, err, &stderr)
	}
	return string(out)
}

func TestTopoPictureInDocsIsCurrent(t *testing.T) {
	stored, err := os.ReadFile("../../docs/topology.svg")
	if err != nil {
		t.Fatal(err)
	}
	// Rounding differs between architectures, so only the words are compared.
	words := func(svg string) string { return regexp.MustCompile("<[^>]*>").ReplaceAllString(svg, " ") }
	if got := topoOutput(t, "--topology", exampleServer, "-n", "8", "--format", "svg"); words(got) != words(string(stored)) {
		t.Error("docs/topology.svg is stale: draw it again with the command in docs/reference/topology.md")
	}
}

func TestTopoJSONServesAsTopology(t *testing.T) {
	live, path := topoOutput(t, "--format", "json"), filepath.Join(t.TempDir(), "machine.json")
	if err := os.WriteFile(path, []byte(live), 0o644); err != nil {
		t.Fatal(err)
	}
	if again := topoOutput(t, "--topology", path, "--format", "json"); again != live {
		t.Errorf("this machine is\n%s\nbut reads back as\n%s", live, again)
	}
}

func TestTopoShowsOneHostsRanks(t *testing.T) {
	pins := filepath.Join(t.TempDir(), "pins.toml")
	const pinned = "[[host]]\nname = \"a.test\"\n[[rank]]\nrank = 0\nhost = \"a.test\"\ngpus = [7]\ncpus = \"40-41\"\n"
	if err := os.WriteFile(pins, []byte(pinned), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		args []string
		want string
	}{
		{[]string{"--host", "a.test:2,b.test:2", "-n", "4", "--show", "b.test"}, "2 0-11,48-59 0 mlx5_0 3 12-23,60-71 1 mlx5_0"},
		{[]string{"--host", "a.test", "-n", "2"}, "0 0-11,48-59 0 mlx5_0 1 12-23,60-71 1 mlx5_0"},
		{[]string{"--mapping", pins, "-n", "1"}, "0 40-41 7 mlx5_3"},
	} {
		out, _, _ := strings.Cut(topoOutput(t, append(c.args, "--topology", exampleServer)...), "\nAlgorithms")
		if _, got, _ := strings.Cut(strings.Join(strings.Fields(out), " "), "Rank CPUs GPUs NIC "); got != c.want {
			t.Errorf("%q shows the ranks %q, want %q", c.args, got, c.want)
		}
	}
}

func TestTopoQuotesTheLibrarysAlgorithms(t *testing.T) {
	for ranks, want := range map[string]string{
		"2": " allreduce window doubling reducescatter ",
		"8": " allreduce window doubling to 16 KiB; halving to 2048 KiB; ring ",
	} {
		if out := topoOutput(t, "--topology", exampleServer, "-n", ranks); !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
			t.Errorf("want %q in\n%s", want, out)
		}
	}
}

func TestTopoRefusals(t *testing.T) {
	for want, args := range map[string][]string{
		"name a file with --topology": {exampleServer},
		"not hwloc XML":               {"--topology", "topo.go"},
		"no such host is listed":      {"--topology", exampleServer, "--host", "a.test", "--show", "b.test"},
		"has no rank there":           {"--topology", exampleServer, "--host", "a.test", "-n", "1", "--show", "b.test"},
	} {
		topo := exec.Command(testenv.Build(t, "cmd/gorun"), append([]string{"topo"}, args...)...)
		if out, _ := topo.CombinedOutput(); topo.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), want) {
			t.Errorf("%q: status %d and %q, want 2 and %q", args, topo.ProcessState.ExitCode(), out, want)
		}
	}
}

func TestTopoGivesUpOnStuckDriver(t *testing.T) {
	topo := exec.Command(testenv.Build(t, "cmd/gorun"), "topo", "--connect-timeout", "2s")
	topo.Env = append(os.Environ(), fakenvml.Env(t, map[string]fakenvml.Host{fakenvml.AnyHost: {Stuck: true}})...)
	if out, _ := topo.CombinedOutput(); topo.ProcessState.ExitCode() != 255 || !strings.Contains(string(out), "--connect-timeout") {
		t.Errorf("status %d and %q, want 255 and the flag that allows more time", topo.ProcessState.ExitCode(), out)
	}
}

func TestTopoOfHostOverSSH(t *testing.T) {
	cluster := testcluster.Start(t, "node1")
	cluster.Setenv(t, "node1", fakenvml.Env(t, map[string]fakenvml.Host{"node1": {Cards: []fakenvml.Card{{Lost: true}, {}}}})...)
	out, err := cluster.Command(testcluster.Head, testenv.Build(t, "cmd/gorun"), "topo", "--host", "node1", "--format", "json").Output()
	var m topology.Machine
	if err == nil {
		err = json.Unmarshal(out, &m)
	}
	if err != nil {
		t.Fatal(err)
	}
	if m.Name != "node1" || fmt.Sprint(m.UsableGPUs()) != "[1]" || m.GPUs[1].UUID != fakenvml.UUID("node1", 1) {
		t.Errorf("got %s, want node1 with a lost card and a good one", out)
	}
}

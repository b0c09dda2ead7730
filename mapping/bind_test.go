package mapping_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// firstThreads shows the cores of a rank on twoSockets, and "torn" if they are not whole.
func firstThreads(p *Plan, rank int) string {
	all := p.Ranks[rank].CPUs
	first := all.Intersect(cpus("0-15"))
	switch {
	case all.IsEmpty():
		return "-"
	case all.Len() != 2*first.Len():
		return "torn"
	}
	return first.String()
}

func TestBinding(t *testing.T) {
	near := func(lists ...string) func(string) Node {
		return only(changed(live("a", len(lists)), func(m *topology.Machine) {
			for i, list := range lists {
				m.GPUs[i].CPUs = cpus(list)
			}
		}))
	}
	gpus, none := everywhere(4), everywhere(0)
	runScenarios(t, firstThreads, []scenario{
		{name: "auto", hosts: "a", nodes: gpus, want: "0-3 4-7 8-11 12-15"},
		{name: "auto, uneven", hosts: "a:4", nodes: everywhere(6), want: "0-2 3-5 6-7 8-15"},
		{name: "auto without GPUs", hosts: "a:2", nodes: none, want: "- -"},
		{name: "auto with too few cores", hosts: "a:17", policy: Policy{GPUShare: true}, nodes: gpus, want: "- - - - - - - - - - - - - - - - -"},
		{name: "one pool for two names", hosts: "a:1;b:1", nodes: only(live("m", 4)), want: "0-3 4-7"},
		{name: "two machines", hosts: "a:1;b:1", nodes: gpus, want: "0-7 0-7"},
		{name: "nested neighbourhoods", hosts: "a", nodes: near("0-3", "0-1"), want: "2-3 0-1"},
		{name: "a crowded one spills within its socket", hosts: "a", nodes: near("12", "12", "0-1"), want: "12 8 0-1"},
		{name: "no allowed CPU near", hosts: "a", nodes: near("0-7", ""), want: "0-7 8-15"},
		{name: "none", hosts: "a:1", policy: Policy{BindTo: BindNone}, nodes: gpus, want: "-"},
		{name: "core", hosts: "a", policy: Policy{BindTo: BindCore}, nodes: gpus, want: "0 1 8 9"},
		{name: "cores per rank", hosts: "a:3", policy: Policy{CPUsPerRank: 3}, nodes: none, want: "0-2 3-5 6-8"},
		{name: "too many", hosts: "a:3", policy: Policy{CPUsPerRank: 6}, nodes: none, fails: []string{"a needs 18 cores", "16", "overload-allowed"}},
		{name: "too many for one", hosts: "a:1", policy: Policy{CPUsPerRank: 17, Overload: true}, nodes: none, fails: []string{"a needs 17 cores", "lower --cpus-per-rank"}},
		{name: "overloaded", hosts: "a:3", policy: Policy{CPUsPerRank: 8, Overload: true}, nodes: none, want: "0-7 8-15 0-7"},
		{name: "oversubscribed", hosts: "a:3", policy: Policy{CPUsPerRank: 8, Oversubscribe: true}, nodes: none, want: "0-7 8-15 0-7", notes: []string{"share cores"}},
		{name: "two names that each fit", hosts: "a:2;b:1", policy: Policy{CPUsPerRank: 8}, nodes: only(live("m", 0)), want: "0-7 8-15 0-7", notes: []string{"share cores"}},
		{name: "socket", hosts: "a", policy: Policy{BindTo: BindSocket}, nodes: gpus, want: "0-7 0-7 8-15 8-15"},
		{name: "numa", hosts: "a", policy: Policy{BindTo: BindNUMA}, nodes: near("5", "12-15"), want: "4-7 12-15"},
		{name: "numa without GPUs", hosts: "a:4", policy: Policy{BindTo: BindNUMA}, nodes: none, want: "0-3 4-7 8-11 12-15"},
		{name: "map by socket", hosts: "a:3", policy: Policy{MapBy: MapBySocket}, nodes: none, want: "0-7 8-15 0-7"},
		{name: "ppr with PE", hosts: "a:4", policy: Policy{MapBy: MapBySocket, PerUnit: 2, CPUsPerRank: 2}, nodes: none, want: "0-1 2-3 8-9 10-11"},
		{name: "others avoid a pin", hosts: "a:2", toml: "[[rank]]\nrank=1\ncpus='0-1,16-17'", nodes: gpus, want: "2-7 0-1"},
		{name: "a flag unbinds a pin", hosts: "a:1", toml: "[[rank]]\nrank=0\ncpus='0'", policy: Policy{BindTo: BindNone}, nodes: gpus, want: "-"},
		{name: "a pin off the machine", hosts: "a:1", toml: "[[rank]]\nrank=0\ncpus='30-40'", nodes: gpus, fails: []string{"rank 0", "30-40", "0-31"}},
		{name: "offline", hosts: "n[1-2]:1", policy: Policy{BindTo: BindCore}, nodes: offline, want: "- -", notes: []string{"n[1-2]: ", "unknown"}},
	})
}

func TestNearNICsAreSharedEvenly(t *testing.T) {
	runScenarios(t, variables("GORUN_NIC"), []scenario{
		{name: "ties", hosts: "a", nodes: everywhere(8), want: "mlx5_0 mlx5_1 mlx5_0 mlx5_1 mlx5_2 mlx5_3 mlx5_2 mlx5_3"},
		{name: "a pin counts", hosts: "a:2", toml: "[[rank]]\nrank=1\nnic='mlx5_0'", nodes: everywhere(8), want: "mlx5_1 mlx5_0"},
	})
}

// unpack returns the directory, in an archive, that holds sys.
func unpack(t *testing.T, archive string) string {
	dir := t.TempDir()
	testenv.Program(t, "bzip2")
	if out, err := exec.Command("tar", "-C", dir, "-xf", archive).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if nested, _ := filepath.Glob(filepath.Join(dir, "*", "sys", "devices")); len(nested) == 1 {
		return filepath.Dir(filepath.Dir(nested[0]))
	}
	return dir
}

// On each published machine, ranks get disjoint CPUs that hwloc calls local to their GPUs.
func TestRealMachines(t *testing.T) {
	text, err := os.ReadFile(testenv.Shared(t, "topologies", "expected.json"))
	if err != nil {
		t.Fatal(err)
	}
	var machines []struct {
		File   string
		Format string
		GPUs   []struct {
			PCI  string
			CPUs topology.CPUSet
		}
	}
	if err := json.Unmarshal(text, &machines); err != nil {
		t.Fatal(err)
	}
	checked := 0
	for _, expected := range machines {
		if len(expected.GPUs) == 0 {
			continue
		}
		path := testenv.Shared(t, "topologies", expected.File)
		if expected.Format == "sysfs" {
			path = unpack(t, path)
		}
		m, err := topology.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		plan := scenario{hosts: "a", nodes: only(Node{Machine: m, Trusted: true, Described: true})}.mustPlace(t)
		if len(plan.Ranks) != len(expected.GPUs) {
			t.Fatalf("%s: %d ranks for %d GPUs", expected.File, len(plan.Ranks), len(expected.GPUs))
		}
		enough := len(m.Cores) >= len(plan.Ranks)
		var used topology.CPUSet
		for rank, r := range plan.Ranks {
			gpu := expected.GPUs[rank]
			if r.GPUs[0].PCI != gpu.PCI || r.CPUs.IsEmpty() == enough || r.CPUs.Overlaps(used) || !r.CPUs.SubsetOf(gpu.CPUs) {
				t.Errorf("%s: rank %d has %v and CPUs %s; want %s and unused CPUs among %s", expected.File, rank, r.GPUs, r.CPUs, gpu.PCI, gpu.CPUs)
			}
			if enough && !slices.Equal(r.NUMA, m.NUMANodesOf(r.CPUs)) {
				t.Errorf("%s: rank %d prefers memory %v", expected.File, rank, r.NUMA)
			}
			used = used.Union(r.CPUs)
		}
		checked++
	}
	if checked == 0 {
		t.Error("no machine was checked")
	}
}

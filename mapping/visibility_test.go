package mapping_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// altered is a live host after a change to each of its GPUs.
func altered(gpus int, env map[string]string, change func(g *topology.GPU)) func(string) Node {
	return func(name string) Node {
		node := live(name, gpus)
		for i := range node.Machine.GPUs {
			change(&node.Machine.GPUs[i])
		}
		node.Env = env
		return node
	}
}

// divided is a host whose first card is in slices with the given instances, beside one whole card.
func divided(driver string, env map[string]string, instances ...string) func(string) Node {
	return func(name string) Node {
		node := altered(len(instances)+1, env, func(g *topology.GPU) {
			if g.Index < len(instances) {
				g.MIG, g.Ordinal, g.UUID, g.CardUUID, g.DriverID = true, 0, fmt.Sprint("MIG-", g.Index), "GPU-card", instances[g.Index]
			}
		})(name)
		node.Machine.DriverVersion = driver
		return node
	}
}

func TestGPUIDs(t *testing.T) {
	index, node := Policy{GPUIDs: GPUIDsIndex}, Policy{Visibility: VisibilityNode}
	lost := altered(3, nil, func(g *topology.GPU) {
		if g.Index == 1 {
			g.Fault = "lost"
		}
	})
	runScenarios(t, variables(cudaVisible, "CUDA_DEVICE_ORDER"), []scenario{
		{name: "numbers", policy: index, nodes: everywhere(2), want: "0/PCI_BUS_ID 1/PCI_BUS_ID"},
		{name: "from a file", toml: `gpu_ids = "index"`, nodes: everywhere(1), want: "0/PCI_BUS_ID"},
		{
			name: "the host's numbers, not places in an inherited list", policy: Policy{GPUIDs: GPUIDsIndex, Torch: true},
			nodes: altered(4, map[string]string{cudaVisible: "GPU-here-3,1"}, func(*topology.GPU) {}), want: "3,1/PCI_BUS_ID 3,1/PCI_BUS_ID",
		},
		{name: "before a lost card", ranks: 1, policy: index, nodes: lost, want: "0/PCI_BUS_ID"},
		{name: "after a lost card", policy: index, nodes: lost, fails: []string{"GPU 1 (lost)", "--gpu-ids uuid"}},
		{name: "MIG", ranks: 1, policy: index, nodes: divided("580.1", nil, "1/0"), fails: []string{"MIG slice", "--gpu-ids uuid"}},
		{name: "unknown", policy: Policy{GPUIDs: "pci"}, nodes: everywhere(1), fails: []string{"want auto, uuid or index"}},
		{name: "MPICH can read the node's list", policy: node, nodes: everywhere(2), want: "0,1/PCI_BUS_ID 0,1/PCI_BUS_ID"},
		{name: "unless numbers are unsafe", policy: node, nodes: lost, want: "GPU-here-0-x,GPU-here-2-x/unset GPU-here-0-x,GPU-here-2-x/unset"},
		{name: "or UUIDs are asked for", policy: Policy{Visibility: VisibilityNode, GPUIDs: GPUIDsUUID}, nodes: everywhere(1), want: "GPU-here-0-x/unset"},
		{name: "after a prohibited card", policy: index, want: "1/PCI_BUS_ID", nodes: altered(2, nil, func(g *topology.GPU) {
			if g.Index == 0 {
				g.Fault, g.ComputeMode = "prohibited", topology.ComputeProhibited
			}
		})},
	})
	var file strings.Builder
	if err := planfmt.WriteTOML(&file, (scenario{policy: index, nodes: everywhere(1)}).mustPlace(t)); err != nil {
		t.Fatal(err)
	}
	wantParts(t, file.String(), []string{`gpu_ids = "index"`})
}

func TestWhatCUDAShowsOfMIG(t *testing.T) {
	old, recent := divided("565.57.01", nil, "1/0", "9/0"), divided("570.86.15", nil, "1/0", "11/0", "11/1")
	node, onlyOne := Policy{Visibility: VisibilityNode}, []string{"565.57.01", "only one MIG slice"}
	named := func(list string) func(string) Node {
		return divided("535.1", map[string]string{cudaVisible: list}, "1/0", "9/0")
	}
	runScenarios(t, variables(cudaVisible), []scenario{
		{name: "one each", nodes: old, want: "MIG-0 MIG-1 GPU-here-2-x"},
		{name: "torch with one rank", ranks: 1, policy: Policy{Torch: true}, nodes: old, want: "MIG-0"},
		{name: "torch", ranks: 2, policy: Policy{Torch: true}, nodes: old, fails: onlyOne},
		{name: "node", ranks: 2, policy: node, nodes: old, fails: onlyOne},
		{name: "two a rank", ranks: 1, policy: Policy{GPUsPerRank: 2}, nodes: old, fails: onlyOne},
		{name: "a recent driver", ranks: 2, policy: node, nodes: recent, want: "MIG-0,MIG-1 MIG-0,MIG-1"},
		{name: "one GPU instance", ranks: 3, policy: node, nodes: recent, fails: []string{"GPUs 1 and 2", "one MIG GPU instance"}},
		{name: "beside a card", policy: node, nodes: divided("580.1", nil, "1/0"), fails: []string{"no whole card"}},
		{name: "by instance", nodes: named("MIG-GPU-card/9/0,MIG-GPU-ca/1/0"), want: "MIG-1 MIG-0"},
		{name: "no such instance", nodes: named("MIG-GPU-card/1/0,MIG-GPU-card/9/1"), want: "MIG-0", notes: []string{"ends at"}},
	})
}

func TestDisplayCards(t *testing.T) {
	station := func(env map[string]string, more func(g *topology.GPU)) func(string) Node {
		return altered(5, env, func(g *topology.GPU) {
			g.Memory = 80 << 30
			if g.Index == 3 {
				g.Memory = 4 << 30
			}
			more(g)
		})
	}
	plain := station(nil, func(*topology.GPU) {})
	laptop := altered(1, nil, func(g *topology.GPU) { g.Vendor, g.Integrated = topology.AMD, true })
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "passed over", hosts: "a", nodes: plain, want: "a/0 a/1 a/2 a/4"},
		{name: "four declared", hosts: "a gpus=4", nodes: plain, want: "a/0 a/1 a/2 a/4"},
		{name: "five declared", hosts: "a gpus=5", nodes: plain, want: "a/0 a/1 a/2 a/4 a/3"},
		{name: "five ranks", hosts: "a slots=5", nodes: plain, fails: []string{"GPU 3 is for a display", "gpus=5"}},
		{name: "pinned", hosts: "a", ranks: 2, toml: "[[rank]]\nrank = 0\ngpus = [3]", nodes: plain, want: "a/3 a/0"},
		{name: "inherited", hosts: "a", nodes: station(map[string]string{cudaVisible: "4"}, func(*topology.GPU) {}), want: "a/3"},
		{name: "CUDA counts it last", hosts: "a", nodes: station(map[string]string{cudaVisible: "0,1,2,3"}, func(*topology.GPU) {}), want: "a/0 a/1 a/2 a/4"},
		{name: "unless told not to", hosts: "a", nodes: station(map[string]string{cudaVisible: "3", deviceOrder: pciOrder}, func(*topology.GPU) {}), want: "a/3"},
		{name: "beside another vendor's", hosts: "a", want: "a/0 a/1 a/2 a/4", nodes: station(nil, func(g *topology.GPU) {
			if g.Index != 3 {
				g.Vendor = topology.AMD
			}
		})},
		{name: "small cards alone", hosts: "a", nodes: altered(2, nil, func(g *topology.GPU) { g.Memory = 4 << 30 }), want: "a/0 a/1"},
		{name: "integrated", ranks: 2, nodes: laptop, want: "here here"},
		{name: "integrated and declared", hosts: "a gpus=1", nodes: laptop, want: "a/0"},
	})
}

func TestNumbersAmongSeveralModels(t *testing.T) {
	mixed := func(env map[string]string) func(string) Node {
		return altered(3, env, func(g *topology.GPU) { g.Name = []string{"NVIDIA A100", "NVIDIA H100", "NVIDIA A100"}[g.Index] })
	}
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "some cards", hosts: "a", nodes: mixed(map[string]string{cudaVisible: "0"}), fails: []string{"several models", pciOrder, "UUID"}},
		{name: "in PCI order", hosts: "a", nodes: mixed(map[string]string{cudaVisible: "1", deviceOrder: pciOrder}), want: "a/1"},
		{name: "by UUID", hosts: "a", nodes: mixed(map[string]string{cudaVisible: "GPU-a-1"}), want: "a/1"},
		{name: "all cards", hosts: "a", nodes: mixed(map[string]string{cudaVisible: "0,1,2"}), want: "a/0 a/1 a/2"},
		{name: "no list", hosts: "a", nodes: mixed(nil), want: "a/0 a/1 a/2"},
	})
}

func TestEnvironSurvivesEncodingJSON(t *testing.T) {
	amd := altered(2, map[string]string{hipVisible: "1,0"}, func(g *topology.GPU) { g.Vendor, g.UUID, g.Ordinal = topology.AMD, "", 1-g.Index })
	for name, s := range map[string]scenario{
		"own":     {nodes: everywhere(2)},
		"node":    {policy: Policy{Torch: true, GPUIDs: GPUIDsIndex}, nodes: everywhere(2)},
		"AMD":     {nodes: amd},
		"hidden":  {hosts: "a gpus=0 slots=1", nodes: everywhere(2)},
		"trusted": {hosts: "a gpus=2", nodes: offline},
	} {
		plan := s.mustPlace(t)
		data, err := json.Marshal(plan)
		var read Plan
		if err == nil {
			err = json.Unmarshal(data, &read)
		}
		if err != nil {
			t.Fatal(err)
		}
		for rank := range plan.Ranks {
			if got, want := read.Environ(rank), plan.Environ(rank); !slices.Equal(got, want) {
				t.Errorf("%s: rank %d has %q, want %q", name, rank, got, want)
			}
		}
	}
}

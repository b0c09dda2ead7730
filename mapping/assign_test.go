package mapping_test

import (
	"fmt"
	"slices"
	"testing"

	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func inheriting(node Node, pairs ...string) func(string) Node {
	node.Env = map[string]string{}
	for pair := range slices.Chunk(pairs, 2) {
		node.Env[pair[0]] = pair[1]
	}
	return only(node)
}

func changed(node Node, change func(m *topology.Machine)) Node {
	change(node.Machine)
	return node
}

// sliced has one card in three MIG slices, and then a whole card.
func sliced() Node {
	return changed(live("a", 4), func(m *topology.Machine) {
		for i := range 3 {
			g := &m.GPUs[i]
			g.Ordinal, g.MIG, g.CardUUID, g.UUID = 0, true, "GPU-parent", fmt.Sprintf("MIG-%d", i)
		}
		m.GPUs[3].Ordinal = 1
	})
}

func amd() Node {
	node := live("a", 4)
	for i := range node.Machine.GPUs {
		node.Machine.GPUs[i].Vendor, node.Machine.GPUs[i].UUID = topology.AMD, ""
	}
	return node
}

func TestGPUsAreAssigned(t *testing.T) {
	uneven := cluster(map[string]int{"a": 3, "b": 1, "c": 4})
	lost := changed(live("a", 3), func(m *topology.Machine) { m.GPUs[1].Fault = "lost" })
	mismatch := changed(live("a", 0), func(m *topology.Machine) { m.DriverFault = "version mismatch" })
	rehearsal := live("a", 1)
	rehearsal.Trusted = true
	granted := live("a", 0)
	granted.GPUsGranted = true
	visible := func(value string) func(string) Node { return inheriting(live("a", 4), cudaVisible, value) }
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "uneven by slot", hosts: "a;b;c", nodes: uneven, want: "a/0 a/1 a/2 b/0 c/0 c/1 c/2 c/3"},
		{name: "uneven by node", hosts: "a;b;c", policy: Policy{MapBy: MapByNode}, nodes: uneven, want: "a/0 b/0 c/0 a/1 c/1 a/2 c/2 c/3"},
		{name: "too few", hosts: "a:5", nodes: everywhere(4), fails: []string{"a needs 5 GPUs", "has 4", "--gpu-share", "--no-gpu"}},
		{name: "shared", hosts: "a:5", policy: Policy{GPUShare: true}, nodes: everywhere(2), want: "a/0 a/1 a/0 a/1 a/0"},
		{name: "never twice to one rank", hosts: "a:1", policy: Policy{GPUShare: true, GPUsPerRank: 3}, nodes: everywhere(2), fails: []string{"--gpus-per-rank"}},
		{name: "none wanted", hosts: "a:5", policy: Policy{NoGPU: true}, nodes: everywhere(4), want: "a a a a a"},
		{name: "wanted but none", hosts: "a:1", policy: Policy{GPUsPerRank: 1}, nodes: everywhere(0), fails: []string{"a needs 1 GPU", "has 0"}},
		{name: "some hosts lack one", hosts: "a:1;x:1", nodes: uneven, fails: []string{"x needs 1 GPU", "a has 3", "gpus=0"}},
		{name: "unless they say so", hosts: "a:1;x:1 gpus=0", nodes: uneven, want: "a/0 x"},
		{name: "two names for one machine", hosts: "a:2;b:2", nodes: only(live("m", 4)), want: "a/0 a/1 b/2 b/3"},
		{name: "have too few together", hosts: "a:3;b:2", nodes: only(live("m", 4)), fails: []string{"b needs 2 GPUs", "a is the same machine"}},
		{name: "or share evenly", hosts: "n[1-4]:1", policy: Policy{GPUShare: true}, nodes: only(live("m", 2)), want: "n1/0 n2/1 n3/0 n4/1"},
		{name: "with no UUIDs too", hosts: "a:1;b:1", nodes: only(amd()), want: "a/0 b/1"},
		{name: "declared", hosts: "a gpus=2", nodes: everywhere(4), want: "a/0 a/1"},
		{name: "declared by flag", hosts: "a gpus=1;b:1 gpus=0", policy: Policy{GPUsPerNode: 2}, nodes: everywhere(4), want: "a/0 a/1 b"},
		{name: "declared but absent", hosts: "a:1 gpus=8", nodes: everywhere(4), fails: []string{"a is declared to have 8 GPUs", "has 4"}},
		{name: "on trust", hosts: "n[1-2] gpus=2", nodes: only(rehearsal), want: "n1/0 n1/1 n2/0 n2/1", notes: []string{"n[1-2]: ", "trust"}},
		{name: "inherited order", hosts: "a", nodes: visible("3,1"), want: "a/3 a/1"},
		{name: "inherited prefixes", hosts: "a", nodes: visible("GPU-a-2,GPU-a-0-x"), want: "a/2 a/0"},
		{name: "inherited nothing", hosts: "a:1", nodes: visible(""), want: "a"},
		{name: "a bad entry ends the list", hosts: "a", nodes: visible("0,2,7,1"), want: "a/0 a/2", notes: []string{`ends at "7"`}},
		{name: "as does an ambiguous one", hosts: "a", nodes: visible("1,GPU-a,0"), want: "a/1"},
		{name: "never widened", hosts: "a:3", nodes: visible("3,1"), fails: []string{"has 2", `CUDA_VISIBLE_DEVICES="3,1"`}},
		{name: "nor by a pin", hosts: "a", toml: "[[rank]]\nrank=0\ngpus=[0]", nodes: visible("3,1"), fails: []string{"no GPU 0", "CUDA_VISIBLE_DEVICES"}},
		{name: "a lost card", hosts: "a", nodes: only(lost), want: "a/0 a/2", notes: []string{"GPU 1 GPU-a-1-x", "lost"}},
		{name: "a lost card is blamed", hosts: "a:3", nodes: only(lost), fails: []string{"has 2", "GPU 1", "lost"}},
		{name: "granted but not found", hosts: "a:1", nodes: only(granted), fails: []string{"a: the scheduler", "--no-gpu"}},
		{name: "granted but not wanted", hosts: "a:1", policy: Policy{NoGPU: true}, nodes: only(granted), want: "a"},
		{name: "granted but hidden", hosts: "a:1", nodes: inheriting(granted, cudaVisible, ""), want: "a"},
		{name: "a driver mismatch", hosts: "a:1", nodes: only(mismatch), fails: []string{"a: ", "version mismatch", "--no-gpu"}},
		{name: "unless no GPU is wanted", hosts: "a:1", policy: Policy{NoGPU: true}, nodes: only(mismatch), want: "a"},
		{name: "or the host is to use none", hosts: "a:1 gpus=0", nodes: only(mismatch), want: "a"},
		{name: "or all are hidden", hosts: "a:1", nodes: inheriting(mismatch, cudaVisible, ""), want: "a"},
		{name: "every card is lost", hosts: "a:1", nodes: altered(2, nil, func(g *topology.GPU) { g.Fault = "lost" }), fails: []string{"lost", "--no-gpu"}},
		{name: "cards that are not ours", hosts: "a:1", nodes: altered(2, nil, func(g *topology.GPU) { g.Fault, g.NoAccess = "denied", true }), want: "a"},
	})
}

func TestGPUsAreShown(t *testing.T) {
	node := Policy{Visibility: VisibilityNode}
	rehearsal := live("a", 1)
	rehearsal.Trusted = true
	runScenarios(t, variables(cudaVisible, "GORUN_DEVICE"), []scenario{
		{name: "own", hosts: "a:2", nodes: everywhere(4), want: "GPU-a-0-x/0 GPU-a-1-x/0"},
		{name: "node", hosts: "a:2", toml: "[[host]]\nname='a'\ngpu_order=[3,1]", policy: node, nodes: everywhere(4),
			want: "3,1/0 3,1/1"},
		{name: "node lists a shared GPU once", hosts: "a:2", policy: Policy{Visibility: VisibilityNode, GPUShare: true}, nodes: everywhere(1),
			want: "0/0 0/0"},
		{name: "torch", hosts: "a", policy: Policy{Torch: true}, nodes: everywhere(2), want: "GPU-a-0-x,GPU-a-1-x/0 GPU-a-0-x,GPU-a-1-x/1"},
		{name: "torch with sharing", hosts: "a:3", policy: Policy{Torch: true, GPUShare: true}, nodes: everywhere(2),
			want: "GPU-a-0-x,GPU-a-1-x/0 GPU-a-0-x,GPU-a-1-x/1 GPU-a-0-x,GPU-a-1-x/0"},
		{name: "torch with two each", hosts: "a:2", policy: Policy{Torch: true, GPUsPerRank: 2}, nodes: everywhere(4),
			want: "GPU-a-0-x,GPU-a-2-x,GPU-a-1-x,GPU-a-3-x/0 GPU-a-0-x,GPU-a-2-x,GPU-a-1-x,GPU-a-3-x/1"},
		{name: "torch seeing only its own", hosts: "a:2", policy: Policy{Torch: true, Visibility: VisibilityOwn}, nodes: everywhere(2),
			fails: []string{"--torch", "rank 1", "device 0"}},
		{name: "torch on CPUs", hosts: "a:2", policy: Policy{Torch: true}, nodes: everywhere(0), want: "unset/ unset/"},
		{name: "slices", hosts: "a", nodes: only(sliced()), want: "MIG-0/0 MIG-1/0 MIG-2/0 GPU-a-3-x/0"},
		{name: "slices of an inherited card", hosts: "a", nodes: inheriting(sliced(), cudaVisible, "GPU-par"), want: "MIG-0/0 MIG-1/0 MIG-2/0"},
		{name: "the card after slices", hosts: "a", nodes: inheriting(sliced(), cudaVisible, "1,MIG-2"), want: "GPU-a-3-x/0 MIG-2/0"},
		{name: "no-gpu leaves them alone", hosts: "a:1", policy: Policy{NoGPU: true}, nodes: everywhere(2), want: "unset/"},
		{name: "gpus=0 hides them", hosts: "a:1 gpus=0", nodes: everywhere(2), want: "/"},
		{name: "trust selects nothing", hosts: "a gpus=2", nodes: only(rehearsal), want: "unset/ unset/"},
	})
	runScenarios(t, variables(rocrVisible, hipVisible, cudaVisible), []scenario{
		{name: "AMD", hosts: "a:2", nodes: only(amd()), want: "0/unset/unset 1/unset/unset"},
		{name: "HIP counts within ROCR", hosts: "a", nodes: inheriting(amd(), rocrVisible, "3,2", hipVisible, "1"), want: "2/0/unset"},
		{name: "Slurm sets both", hosts: "a", nodes: inheriting(amd(), rocrVisible, "2,3", cudaVisible, "2,3"), want: "2/unset/0 3/unset/0"},
	})
}

func TestRankVariables(t *testing.T) {
	runScenarios(t, variables("GORUN_RANK", "GORUN_SIZE", "GORUN_LOCAL_RANK", "GORUN_LOCAL_SIZE", "GORUN_NODE_RANK", "GORUN_HOST"), []scenario{
		{name: "by node", hosts: "idle slots=0;a.x:2;a.y:1", policy: Policy{MapBy: MapByNode}, nodes: everywhere(2),
			want: "0/3/0/2/0/a.x 1/3/0/1/1/a.y 2/3/1/2/0/a.x"},
	})
}

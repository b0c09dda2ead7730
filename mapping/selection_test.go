package mapping_test

import (
	"strings"
	"testing"

	. "github.com/gorun-hpc/gorun/mapping"
)

// seeing is a program of so many ranks, with variables given as NAME=VALUE.
func seeing(ranks int, entries ...string) Program {
	return Program{Ranks: ranks, GPUEnv: GPUVariables(entries)}
}

func TestRanksKeepToTheGPUsThatTheirProgramNames(t *testing.T) {
	cuda := func(ranks int, list string) Program { return seeing(ranks, cudaVisible+"="+list) }
	four := everywhere(4)
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "on every host", hosts: "a;b", programs: []Program{cuda(0, "3,2")}, nodes: four, want: "a/3 a/2 b/3 b/2"},
		{name: "too few", hosts: "a:3", programs: []Program{cuda(3, "2,3")}, nodes: four, fails: []string{"has 2", `the job has CUDA_VISIBLE_DEVICES="2,3"`}},
		{name: "within the host's own", hosts: "a", programs: []Program{cuda(0, "2,3")}, nodes: inheriting(live("a", 4), cudaVisible, "1,2"), want: "a/2"},
		{name: "outside the host's own", hosts: "a", programs: []Program{cuda(1, "3")}, nodes: inheriting(live("a", 4), cudaVisible, "1"), fails: []string{"name none", "--no-gpu"}},
		{name: "another host's UUID", hosts: "b", programs: []Program{cuda(1, "GPU-a-1-x")}, nodes: four, fails: []string{"b: ", "name none"}},
		{name: "a host without GPUs", hosts: "a", programs: []Program{cuda(1, "0")}, nodes: everywhere(0), want: "a"},
		{name: "one for each program", hosts: "a", programs: []Program{cuda(1, "3"), cuda(2, "2,1")}, nodes: four, want: "a/3 a/2 a/1"},
		{name: "the narrowest is served first", hosts: "a", programs: []Program{{Ranks: 1}, cuda(1, "0,1"), cuda(1, "0")}, nodes: four, want: "a/2 a/1 a/0"},
		{name: "one card for two programs", hosts: "a:2", programs: []Program{cuda(1, "0"), cuda(1, "GPU-a-0")}, nodes: four, fails: []string{"--gpu-share"}},
		{name: "each on its own host", nodes: four, want: "a/1 b/2", programs: []Program{
			{Hosts: hostList("a"), GPUEnv: cuda(0, "1").GPUEnv}, {Hosts: hostList("b"), GPUEnv: cuda(0, "2").GPUEnv},
		}},
		{name: "no pin widens it", hosts: "a", toml: "[[rank]]\nrank=0\ngpus=[1]", programs: []Program{cuda(1, "0"), cuda(1, "1,2")}, nodes: four, fails: []string{"may not use GPU 1"}},
	})
	runScenarios(t, variables(cudaVisible, "GORUN_GPUS"), []scenario{
		{name: "empty", hosts: "a:2", programs: []Program{cuda(2, "")}, nodes: four, want: "/ /", notes: []string{"no GPU"}},
		{name: "empty for one program", hosts: "a:2", programs: []Program{cuda(1, ""), {Ranks: 1}}, policy: Policy{Visibility: VisibilityNode}, nodes: four, want: "/ 0/0"},
	})
	runScenarios(t, variables(rocrVisible, hipVisible), []scenario{
		{name: "HIP counts within the host's list", hosts: "a", programs: []Program{seeing(1, hipVisible+"=1")}, nodes: inheriting(amd(), rocrVisible, "3,2"), want: "2/0"},
	})
}

func TestSpawnedRanksKeepToTheNamedGPUs(t *testing.T) {
	r := Request{Hosts: hostList("a:4"), Programs: []Program{seeing(1, cudaVisible+"=0")}, GPUEnv: map[string]string{cudaVisible: "3"}}
	running, err := placeOn(r, everywhere(4))
	if err != nil {
		t.Fatal(err)
	}
	spawned, err := placeOn(r.Joining(running, []Program{{Ranks: 1}, seeing(1, cudaVisible+"=0,2")}), everywhere(4))
	if err != nil {
		t.Fatal(err)
	}
	if got := strings.Join([]string{showAll(running, hostAndGPUs), showAll(spawned, hostAndGPUs)}, "; "); got != "a/0; a/3 a/2" {
		t.Errorf("got %s", got)
	}
}

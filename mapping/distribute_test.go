package mapping_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/hostfile"
	. "github.com/gorun-hpc/gorun/mapping"
)

// The placements recorded from Open MPI and Hydra run through the command line, in cmd/gorun.
func TestRanksTakeSlots(t *testing.T) {
	cpuOnly := everywhere(0)
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "a bare name has a slot for each GPU", hosts: "a;b", nodes: cluster(map[string]int{"a": 2, "b": 1}), want: "a/0 a/1 b/0"},
		{name: "or for each core", hosts: "a", nodes: cpuOnly, want: strings.TrimSpace(strings.Repeat("a ", 16))},
		{name: "or for each set of GPUs", hosts: "a", policy: Policy{GPUsPerRank: 2}, nodes: everywhere(5), want: "a/0,1 a/2,3"},
		{name: "or for each set of cores", hosts: "a", policy: Policy{CPUsPerRank: 8}, nodes: cpuOnly, want: "a a"},
		{name: "max_slots alone is the slots of a CPU host", hosts: "a max_slots=3", nodes: cpuOnly, want: "a a a"},
		{name: "and caps those of a GPU host", hosts: "a max_slots=2;b max_slots=9", nodes: everywhere(3), want: "a/0 a/1 b/0 b/1 b/2"},
		{name: "slots=0 takes nothing", hosts: "a slots=0;b slots=1", ranks: 2, policy: Policy{Oversubscribe: true}, nodes: cpuOnly, want: "b b"},
		{name: "only slots=0", hosts: "a slots=0", nodes: cpuOnly, fails: []string{"no host has a free slot"}},
		{name: "any count fits this machine", ranks: 17, nodes: cpuOnly, want: strings.TrimSpace(strings.Repeat("here ", 17))},
		{name: "but not its GPUs", ranks: 3, nodes: everywhere(2), fails: []string{"here needs 3 GPUs", "has 2", "--gpu-share", "--no-gpu"}},
		{name: "too few slots", hosts: "a", ranks: 5, nodes: everywhere(4),
			fails: []string{"5 ranks", "a has 4 slots for its 4 GPUs", "--oversubscribe", "--gpu-share", "--no-gpu"}},
		{name: "per node past max_slots", hosts: "a slots=1 max_slots=2", policy: Policy{PerUnit: 3, Oversubscribe: true}, nodes: cpuOnly,
			fails: []string{"3 per node", "max_slots=2"}},
		{name: "per node counts all programs", hosts: "n[1-2] slots=4", programs: []Program{{Ranks: 1}, {Ranks: 2}}, policy: Policy{PerUnit: 2},
			nodes: cpuOnly, want: "n1 n1 n2"},
		{name: "per socket", hosts: "a;b", policy: Policy{MapBy: MapBySocket, PerUnit: 1}, nodes: everywhere(4), want: "a/0 a/2 b/0 b/2"},
		{name: "per socket offline", hosts: "a:4", policy: Policy{MapBy: MapBySocket, PerUnit: 1}, nodes: offline, fails: []string{"--topology"}},
		{name: "unknown slots offline", hosts: "a slots=1;b", nodes: offline, fails: []string{"b: the number of slots is unknown"}},
		{name: "this machine offline", ranks: 2, nodes: offline, want: "here here"},
		{name: "a later program fills what is left", hosts: "a:2;b:1", programs: []Program{{Ranks: 1}, {}}, nodes: cpuOnly, want: "a a b"},
		{name: "a later program uses the first one's list", programs: []Program{{Ranks: 1, Hosts: hostList("a:2,b")}, {Ranks: 2}}, nodes: cpuOnly, want: "a a b"},
		{name: "lists of one host add up", programs: []Program{{Hosts: hostList("a")}, {Hosts: hostList("a")}}, nodes: everywhere(2), want: "a/0 a/1"},
		{name: "a list beside the hostfile", hosts: "a:2;b:1", programs: []Program{{Hosts: hostList("b")}, {}}, nodes: cpuOnly, want: "b a a"},
		{name: "a list keeps the file's other keys", hosts: "a slots=4 gpus=1", programs: []Program{{Hosts: hostList("a:2")}}, nodes: everywhere(4),
			fails: []string{"a needs 2 GPUs", "has 1"}},
		{name: "too many ranks", ranks: MaxRanks + 1, nodes: cpuOnly, fails: []string{"limit", "1000000"}},
		{name: "too many slots to fill", hosts: "n[1-1000] slots=1000000", nodes: cpuOnly, fails: []string{"limit", "1000000"}},
	})
}

func TestContactsLeaveOutIdleHosts(t *testing.T) {
	for _, c := range []struct {
		hosts  string
		ranks  int
		policy Policy
		want   string
	}{
		{"n[1-512] slots=8", 2, Policy{}, "n1"},
		{"n[1-512] gpus=8", 9, Policy{}, "n[1-2]"},
		{"n[1-512]", 3, Policy{}, "n[1-3]"},
		{"n[1-512]", 0, Policy{}, "n[1-512]"},
		{"n[1-512]", 16, Policy{PerUnit: 8}, "n[1-2]"},
		{"n[1-512] slots=8", 4, Policy{MapBy: MapByNode}, "n[1-4]"},
		{"n[1-4]", 99, Policy{}, "n[1-4]"},
	} {
		hosts, err := hostfile.Parse(strings.NewReader(c.hosts), "hosts")
		if err != nil {
			t.Fatal(err)
		}
		r := Request{Hosts: hosts, Programs: []Program{{Ranks: c.ranks}}, Policy: c.policy}
		contacts, err := r.Contacts()
		if err != nil {
			t.Fatal(err)
		}
		var names []string
		for _, h := range contacts {
			names = append(names, h.Name)
		}
		if got := foldNames(names); got != c.want {
			t.Errorf("%d ranks on %q contact %s, want %s", c.ranks, c.hosts, got, c.want)
		}
		if all, err := r.AllHosts(); err != nil || !slices.Equal(all, hosts) {
			t.Errorf("AllHosts of %q gives %d hosts, %v", c.hosts, len(all), err)
		}
	}
}

func TestContactsFailWithoutDiscovery(t *testing.T) {
	_, err := Request{Hosts: hostList("a:2"), Programs: []Program{{Ranks: 3}}}.Contacts()
	if err == nil {
		t.Error("3 ranks on 2 slots passed")
	}
}

func TestPolicyText(t *testing.T) {
	for text, want := range map[string]Policy{
		"node":                          {MapBy: MapByNode},
		"core":                          {MapBy: MapBySlot},
		"ppr:2:package:PE=4":            {MapBy: MapBySocket, PerUnit: 2, CPUsPerRank: 4},
		"slot:pe=2,OVERSUBSCRIBE":       {MapBy: MapBySlot, CPUsPerRank: 2, Oversubscribe: true},
		":OVERSUBSCRIBE":                {Oversubscribe: true},
		"ppr:4:node:NOOVERSUBSCRIBE":    {MapBy: MapByNode, PerUnit: 4},
		"ppr:1:numa:oversubscribe:PE=1": {MapBy: MapByNUMA, PerUnit: 1, CPUsPerRank: 1, Oversubscribe: true},
	} {
		var got Policy
		if err := got.SetMapBy(text); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"nod", "ppr", "ppr:0:node", "ppr:x:node", "ppr:2", "ppr:2:slot", "slot:PE=0", "node:SPAN"} {
		if new(Policy).SetMapBy(text) == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func FuzzPolicyText(f *testing.F) {
	f.Add("ppr:2:socket:PE=4", "core:overload-allowed")
	f.Fuzz(func(t *testing.T, mapBy, bindTo string) {
		var p Policy
		if p.SetMapBy(mapBy) == nil && p.SetBindTo(bindTo) == nil {
			if err := CheckPolicy(p); err != nil && !strings.Contains(err.Error(), "limit") {
				t.Fatal(err)
			}
		}
	})
}

func TestPlanningManyProgramsTakesLinearMemory(t *testing.T) {
	allocated := func(n, slots int, policy Policy) uint64 {
		r := Request{Hosts: hostList(fmt.Sprintf("n[1-%d]:%d", n, slots)), Programs: slices.Repeat([]Program{{Ranks: 2}}, n), Policy: policy}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		if plan, err := PlaceOffline(r, nil); err != nil || len(plan.Ranks) != 2*n {
			t.Fatal(err)
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	for slots, policies := range map[int][]Policy{1: {{Oversubscribe: true}}, 2: {{}, {MapBy: MapByNode}, {PerUnit: 2}}} {
		for _, policy := range policies {
			if small, large := allocated(500, slots, policy), allocated(4000, slots, policy); large > 12*small {
				t.Errorf("%+v: 500 programs on as many hosts take %d bytes, and 4,000 take %d", policy, small, large)
			}
		}
	}
}

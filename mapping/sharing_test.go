package mapping_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// working makes hosts of four GPUs, on which alice is using those that busy lists.
func working(busy map[string][]int) func(string) Node {
	return func(name string) Node {
		node := live(name, 4)
		node.Use = make([]topology.Use, 4)
		for _, index := range busy[name] {
			node.Use[index] = topology.Use{Busy: true, MemoryUsed: int64(8-index) << 30, Processes: []topology.Process{{PID: 7, Name: "train", User: "alice"}}}
		}
		return node
	}
}

func TestBusyGPUs(t *testing.T) {
	first, all := working(map[string][]int{"a": {0}}), working(map[string][]int{"a": {0, 1, 2, 3}})
	avoid := Policy{GPUBusy: GPUBusyAvoid}
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "idle first", hosts: "a:2", nodes: first, want: "a/1 a/2"},
		{name: "a declared count takes idle ones", hosts: "a gpus=2", nodes: first, want: "a/1 a/2"},
		{name: "busy last, with a warning", hosts: "a", nodes: first, policy: avoid, want: "a/1 a/2 a/3 a/0", notes: []string{"a: ", "GPU 0", "alice", "--gpu-busy"}},
		{name: "the emptiest of the busy", hosts: "a:1", nodes: all, policy: avoid, want: "a/3", notes: []string{"GPU 3"}},
		{name: "refuse", hosts: "a", nodes: first, policy: Policy{GPUBusy: GPUBusyRefuse}, fails: []string{"needs are in use", "a: GPU 0", "alice"}},
		{name: "ignore", hosts: "a:2", nodes: first, policy: Policy{GPUBusy: GPUBusyIgnore}, want: "a/0 a/1"},
		{name: "ranks that share keep to idle ones", hosts: "a:4", nodes: first, policy: Policy{GPUShare: true}, want: "a/1 a/2 a/3 a/1"},
		{name: "a pin is obeyed", hosts: "a:2", toml: "[[rank]]\nrank=1\ngpus=[0]", nodes: first, policy: avoid, want: "a/1 a/0", notes: []string{"GPU 0"}},
		{name: "an order is obeyed", toml: "[[host]]\nname='a'\ngpu_order=[0,3]", ranks: 1, nodes: first, policy: avoid, want: "a/0", notes: []string{"GPU 0"}},
		{name: "another host", hosts: "a;b", ranks: 5, nodes: first, want: "a/1 b/0 b/1 b/2 b/3"},
		{name: "never a host without GPUs", hosts: "a;b gpus=0", ranks: 4, nodes: first, policy: avoid, want: "a/1 a/2 a/3 a/0"},
		{name: "whole hosts under -N", hosts: "a;b;c", ranks: 8, policy: Policy{PerUnit: 4}, nodes: first, contactAll: true, want: "b/0 b/1 b/2 b/3 c/0 c/1 c/2 c/3"},
		{name: "an unknown choice", hosts: "a", nodes: first, policy: Policy{GPUBusy: "share"}, fails: []string{"want auto, avoid"}},
	})
}

// occupied makes hosts with a GPU for each letter of their states: . idle, l lightly used, w working, c claimed.
// A capital, or E for an idle card, means that it is in exclusive mode, and M that it is also under MPS.
func occupied(states map[string]string) func(string) Node {
	return func(name string) Node {
		node := live(name, len(states[name]))
		for index, state := range states[name] {
			if unicode.IsUpper(state) {
				node.Machine.GPUs[index].ComputeMode = topology.ComputeExclusive
			}
			state = unicode.ToLower(state)
			node.Use = append(node.Use, topology.Use{Busy: state == 'l' || state == 'w', Light: state == 'l', MPS: state == 'm'})
			if state == 'c' {
				node.Claims = append(node.Claims, Claim{Holder: "bob's gorun", GPUs: []int{index}})
			}
		}
		return node
	}
}

func TestOthersGPUsAreRefusedByDefault(t *testing.T) {
	a := func(states string) func(string) Node { return occupied(map[string]string{"a": states}) }
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "claimed", hosts: "a", nodes: a("c.."), fails: []string{"a: GPU 0: bob's gorun", "2 idle GPUs", "--gpu-busy wait"}},
		{name: "claimed, with -n", hosts: "a", ranks: 2, nodes: a("c."), fails: []string{"bob's gorun", "1 idle GPU"}},
		{name: "working", hosts: "a", nodes: a("w"), fails: []string{"0 idle GPUs", "--gpu-busy avoid"}},
		{name: "pinned", hosts: "a:1", toml: "[[rank]]\nrank=0\ngpus=[0]", nodes: a("c."), fails: []string{"bob's gorun"}},
		{name: "idle before light", hosts: "a:1", nodes: a("l."), want: "a/1"},
		{name: "light, with a warning", hosts: "a:2", nodes: a("wlc."), want: "a/3 a/1", notes: []string{"a: GPU 1"}},
		{name: "light on another host", hosts: "a;b", ranks: 1, contactAll: true, nodes: occupied(map[string]string{"a": "c", "b": "l"}), want: "b/0"},
		{name: "refuse takes no light one", hosts: "a", policy: Policy{GPUBusy: GPUBusyRefuse}, nodes: a("l"), fails: []string{"in use"}},
	})
}

func TestExclusiveGPUsAreNotShared(t *testing.T) {
	a := func(states string) func(string) Node { return occupied(map[string]string{"a": states}) }
	share, avoid := Policy{GPUShare: true}, Policy{GPUBusy: GPUBusyAvoid}
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "one rank each", hosts: "a", policy: share, nodes: a("EE"), want: "a/0 a/1"},
		{name: "among ranks", hosts: "a:2", policy: share, nodes: a("E"), fails: []string{"GPU 0", "EXCLUSIVE_PROCESS", "MPS"}},
		{name: "under MPS", hosts: "a:2", policy: share, nodes: a("M"), want: "a/0 a/0"},
		{name: "under the job's own MPS", hosts: "a:2", programs: []Program{{GPUEnv: map[string]string{mpsDirectory: "/p"}}}, policy: share, nodes: a("E"), want: "a/0 a/0"},
		{name: "with an idle context", hosts: "a", nodes: a("L"), fails: []string{"EXCLUSIVE_PROCESS"}},
		{name: "with another job", hosts: "a", policy: avoid, nodes: a("C"), fails: []string{"EXCLUSIVE_PROCESS"}},
		{name: "a card that can be shared comes first", hosts: "a:1", policy: avoid, nodes: a("Lc"), want: "a/1"},
	})
}

func TestTablesShowWhoHoldsWhat(t *testing.T) {
	node := working(map[string][]int{"a": {0}})("a")
	node.Claims = []Claim{{Holder: "bob", GPUs: []int{1, 2}, CPUs: cpus("0-3")}}
	plan := scenario{hosts: "a:1", nodes: only(node)}.mustPlace(t)
	var table, summary strings.Builder
	if err := errors.Join(planfmt.WriteTable(&table, plan), planfmt.WriteSummary(&summary, plan)); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{table.String(), summary.String()} {
		wantParts(t, text, []string{"in use by others:\n  a: GPU 1-2, CPUs 0-3: bob\n  a: GPU 0: 8 GiB", "alice"})
	}
	var data bytes.Buffer
	if err := planfmt.WriteJSON(&data, plan); err != nil || !json.Valid(data.Bytes()) {
		t.Fatalf("%v: %s", err, &data)
	}
	wantParts(t, data.String(), []string{`"in_use":[{"host":"a","holder":"bob","gpus":[1,2],"cpus":"0-3"},`})
}

func TestJobsInTurnDivideAHost(t *testing.T) {
	for _, c := range []struct {
		policy Policy
		want   string
	}{
		{Policy{}, "0: 0-3,16-19 + 4-7,20-23; 1: 4-7,20-23 + ; 2: 8-11,24-27 + ; 3: 12-15,28-31 + ; "},
		{Policy{BindTo: BindCore}, "0: 0,16 + ; 1: 1,17 + ; 2: 8,24 + ; 3: 9,25 + ; "},
		{Policy{BindTo: BindSocket}, "0:  + ; 1:  + ; 2:  + ; 3:  + ; "},
	} {
		node, got := live("a", 4), ""
		for range 4 {
			plan := scenario{hosts: "a:1", policy: c.policy, nodes: only(node)}.mustPlace(t)
			claim := plan.Hosts[0].Claim()
			if bound := plan.Ranks[0].CPUs; c.policy.BindTo != BindSocket && !bound.Equal(claim.CPUs.Union(claim.Borrowed)) {
				t.Errorf("a rank on %s has the claim %+v", bound, claim)
			}
			node.Claims = append(node.Claims, claim)
			got += fmt.Sprintf("%s: %s + %s; ", text.Sequence(claim.GPUs), claim.CPUs, claim.Borrowed)
		}
		if got != c.want {
			t.Errorf("%+v: got %q, want %q", c.policy, got, c.want)
		}
	}
	full := live("a", 0)
	full.Claims = []Claim{{CPUs: cpus("0-14")}}
	plan := scenario{hosts: "a:2", policy: Policy{BindTo: BindCore}, nodes: only(full)}.mustPlace(t)
	wantParts(t, fmt.Sprint(plan.Notes), []string{"share cores with other jobs", "1 core free"})
}

func TestExclude(t *testing.T) {
	four := everywhere(4)
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "hosts", hosts: "n[1-4] slots=1", exclude: "n[2-3]", nodes: four, want: "n1/0 n4/0"},
		{name: "a GPU", hosts: "a", exclude: "a:gpu0", nodes: four, want: "a/1 a/2 a/3"},
		{name: "its slot goes with it", hosts: "a slots=4 gpus=4;b:4;c:4", ranks: 4, exclude: " a:GPU[0,2], ", nodes: four, want: "a/1 a/3 b/0 b/1"},
		{name: "declared", hosts: "a gpus=2", exclude: "a:gpu0", nodes: offline, want: "a/1"},
		{name: "under another name", hosts: "a:1;b:1", exclude: "a:gpu1", nodes: only(live("x", 4)), want: "a/0 b/2"},
		{name: "from an order", toml: "[[host]]\nname='a'\ngpu_order=[3,0]", exclude: "a:gpu3", nodes: four, want: "a/0"},
		{name: "too few are left", hosts: "a:4", ranks: 4, exclude: "a:gpu0", nodes: four, fails: []string{"3 slots", "GPU 0 is excluded"}},
		{name: "never on CPUs instead", ranks: 1, exclude: "here:gpu0-3", nodes: four, fails: []string{"GPU 0-3 is excluded"}},
		{name: "every host", hosts: "a", exclude: "a", nodes: four, fails: []string{"every host is excluded"}},
		{name: "a pinned host", hosts: "a;b", toml: "[[rank]]\nrank=0\nhost='a'", exclude: "a", nodes: four, fails: []string{"pinned to a, which is excluded"}},
		{name: "a pinned GPU", hosts: "a", toml: "[[rank]]\nrank=0\ngpus=[0]", exclude: "a:gpu0", nodes: four, fails: []string{"GPU 0 is excluded"}},
		{name: "what is not there", hosts: "a:1", exclude: "aa,a:gpu9", nodes: four, want: "a/0", notes: []string{"aa: --exclude", "GPU 9, but it has 4"}},
		{name: "a short name for a full one", hosts: "n3.cluster.test:1;n30.cluster.test:1", exclude: "n3", nodes: four, want: "n30.cluster.test/0"},
		{name: "a full name for a short one", hosts: "n3:1;n4:1", exclude: "n3.cluster.test.", nodes: four, want: "n4/0"},
		{name: "upper case in the list", hosts: "N3:1;n4:1", exclude: "n3", nodes: four, want: "n4/0"},
		{name: "upper case in the flag", hosts: "n3.lab:1", exclude: "N3:gpu0", nodes: four, want: "n3.lab/1"},
		{name: "a short name for several", hosts: "n3.a:1;n3.b:1;n4:1", exclude: "n3", nodes: four, want: "n4/0"},
		{name: "the exact name comes first", hosts: "n3:1;n3.b:1", exclude: "n3", nodes: four, want: "n3.b/0"},
		{name: "another domain", hosts: "n3.a:1", exclude: "n3.b", nodes: four, want: "n3.a/0", notes: []string{"n3.b: --exclude"}},
		{name: "localhost for this machine", ranks: 1, exclude: "localhost:gpu0", nodes: four, want: "here/1"},
		{name: "this machine for localhost", hosts: "localhost:1", exclude: "here:gpu0", nodes: four, want: "localhost/1"},
		{name: "one address in two forms", hosts: "[fd00::1]:1;b:1", exclude: "fd00:0::1", nodes: four, want: "b/0"},
		{name: "another address", hosts: "10.0.0.30:1", exclude: "10.0.0.3", nodes: four, want: "10.0.0.30/0", notes: []string{"--exclude"}},
		{name: "a name among addresses", hosts: "10.0.0.3:1", exclude: "n3", nodes: four, fails: []string{"--exclude n3", "10.0.0.3"}},
		{name: "an address among names", hosts: "n3:1", exclude: "10.0.0.3", nodes: four, fails: []string{"--exclude 10.0.0.3", "n3"}},
		{name: "slots", hosts: "a", exclude: "a:1", fails: []string{"a:gpu0"}},
		{name: "no index", hosts: "a", exclude: "a:gpu", fails: []string{"gpu[0-1,3]"}},
		{name: "an open bracket", hosts: "a", exclude: "a[1,", fails: []string{"does not name hosts"}},
	})
	got, err := ParseExclusions("[fd00::7]:gpu1,fd00::8,gpu1 port=22")
	if want := []Exclusion{{"fd00::7", 0, []int{1}}, {"fd00::8", 0, nil}, {"gpu1", 22, nil}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

// sharedHost is a host in a drawn state, with what a job may take there.
type sharedHost struct {
	node          Node
	slots         int
	allowed, busy []int
}

func drawSharedHost(t *rapid.T, name string, exclude *[]Exclusion) sharedHost {
	chance := func(label string, in int) bool { return rapid.IntRange(1, in).Draw(t, label) == in }
	count := rapid.IntRange(1, 8).Draw(t, "GPUs")
	h := sharedHost{node: live(name, count), slots: rapid.IntRange(0, count).Draw(t, "slots")}
	h.node.Use = make([]topology.Use, count)
	inherits, out := chance("inherits", 4), chance("host excluded", 8)
	if out {
		*exclude = append(*exclude, Exclusion{Host: name})
	}
	var visible []string
	for i := range count {
		allowed := !out
		if chance("lost", 10) {
			h.node.Machine.GPUs[i].Fault, allowed = "lost", false
		}
		if chance("excluded", 8) {
			*exclude, allowed = append(*exclude, Exclusion{Host: name, GPUs: []int{i}}), false
		}
		if inherits && chance("hidden", 3) {
			allowed = false
		} else {
			visible = slices.Insert(visible, 0, fmt.Sprint(i))
		}
		h.node.Use[i].Busy = chance("busy", 4)
		claimed := chance("claimed", 4)
		if claimed {
			h.node.Claims = append(h.node.Claims, Claim{Holder: "bob", GPUs: []int{i}, CPUs: topology.NewCPUSet(i, i+16)})
		}
		if claimed || h.node.Use[i].Busy {
			h.busy = append(h.busy, i)
		}
		if allowed {
			h.allowed = append(h.allowed, i)
		}
	}
	if inherits {
		h.node.Env = map[string]string{cudaVisible: strings.Join(visible, ",")}
	}
	return h
}

func TestPlansKeepToAllowedAndIdleGPUs(t *testing.T) {
	var planned, tookBusy, refused int
	checkSeeded(t, func(t *rapid.T) {
		r := Request{ContactAll: true, Programs: []Program{{Ranks: rapid.IntRange(0, 6).Draw(t, "ranks")}}, Policy: Policy{
			MapBy:       rapid.SampledFrom([]MapBy{MapBySlot, MapByNode, MapBySocket}).Draw(t, "map by"),
			GPUBusy:     rapid.SampledFrom([]GPUBusy{GPUBusyAvoid, GPUBusyAvoid, GPUBusyAuto, GPUBusyRefuse, GPUBusyIgnore}).Draw(t, "busy"),
			GPUsPerRank: rapid.IntRange(1, 2).Draw(t, "each"),
			GPUShare:    rapid.IntRange(0, 4).Draw(t, "share") == 4,
		}, Spares: rapid.Bool().Draw(t, "spares")}
		hosts := map[string]sharedHost{}
		for i := range rapid.IntRange(1, 4).Draw(t, "hosts") {
			name := fmt.Sprint("h", i)
			hosts[name] = drawSharedHost(t, name, &r.Exclude)
			r.Hosts = append(r.Hosts, hostfile.Host{Name: name, Slots: hosts[name].slots})
		}
		pinned := rapid.IntRange(0, 5).Draw(t, "pinned") == 5
		if pinned {
			r.File, _ = ParseFile(strings.NewReader(fmt.Sprintf("[[rank]]\nrank=0\ngpus=[%d]", rapid.IntRange(0, 3).Draw(t, "pin"))), "pins")
		}
		nodes := func(name string) Node { return hosts[name].node }
		plan, err := placeOn(r, nodes)
		if errors.Is(err, ErrGPUsBusy) {
			refused++
			r.Policy.GPUBusy = GPUBusyAvoid
			plan, err = placeOn(r, nodes)
			if err != nil || !strings.Contains(fmt.Sprint(plan.Notes), "in use") {
				t.Fatalf("a job was refused for busy GPUs that it does not need: %v", err)
			}
		}
		if err != nil {
			return
		}
		planned++
		checkNumbering(t, plan)
		busyAnywhere, roomElsewhere := false, false
		for _, host := range plan.Hosts {
			h := hosts[host.Name]
			var given []int
			tookBusyHere := false
			for _, rank := range host.Ranks {
				for _, index := range GPUIndexes(plan.Ranks[rank].GPUs) {
					if !slices.Contains(h.allowed, index) || slices.Contains(given, index) && !r.Policy.GPUShare {
						t.Fatalf("rank %d has GPU %d of %s, which allows %v and has given %v", rank, index, host.Name, h.allowed, given)
					}
					given = append(given, index)
					tookBusyHere = tookBusyHere || slices.Contains(h.busy, index) && (rank > 0 || !pinned)
				}
			}
			idle := slices.DeleteFunc(slices.Clone(h.allowed), func(i int) bool { return slices.Contains(h.busy, i) || slices.Contains(given, i) })
			if r.Policy.GPUBusy != GPUBusyIgnore && tookBusyHere && (len(idle) > 0 || r.Policy.GPUBusy != GPUBusyAvoid) {
				t.Fatalf("%s gives %v, although %v are busy and %v idle", host.Name, given, h.busy, idle)
			}
			busyAnywhere = busyAnywhere || tookBusyHere
			roomElsewhere = roomElsewhere || len(idle) >= r.Policy.GPUsPerRank && len(host.Ranks) < host.Slots
		}
		if busyAnywhere && r.Policy.GPUBusy != GPUBusyIgnore {
			tookBusy++
			if roomElsewhere && !pinned || !strings.Contains(fmt.Sprint(plan.Notes), "in use") {
				t.Fatalf("a busy GPU is taken in silence, or while a free slot has an idle one: %s %v", showAll(plan, hostAndGPUs), plan.Notes)
			}
		}
	})
	if planned < scaled(300) || tookBusy < scaled(30) || refused < scaled(10) {
		t.Errorf("of the drawn jobs only %d had a plan, %d took a busy GPU and %d were refused", planned, tookBusy, refused)
	}
}

package mapping_test

import (
	"fmt"
	"math/bits"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	. "github.com/gorun-hpc/gorun/mapping"
)

// lab makes hosts with a GPU for each letter: h is an H100, and l an L4. A capital means that another job has claimed it.
func lab(cards map[string]string) func(string) Node {
	return func(name string) Node {
		node := live(name, len(cards[name]))
		for index, letter := range cards[name] {
			g := &node.Machine.GPUs[index]
			g.Name, g.Memory = "NVIDIA H100 80GB HBM3", 81559<<20
			if unicode.ToLower(letter) == 'l' {
				g.Name, g.Memory = "NVIDIA L4", 23034<<20
			}
			if unicode.IsUpper(letter) {
				node.Claims = append(node.Claims, Claim{Holder: "bob's gorun", GPUs: []int{index}})
			}
		}
		return node
	}
}

func abc(a, b, c string) func(string) Node { return lab(map[string]string{"a": a, "b": b, "c": c}) }

func TestPacking(t *testing.T) {
	scenarios := []scenario{
		{name: "idle hosts keep their order", ranks: 4, nodes: abc("hl", "hhhh", "hh"), want: "a/0 a/1 b/0 b/1"},
		{name: "one host that fits", ranks: 4, nodes: abc("Hhhh", "HHhh", "hhhh"), want: "c/0 c/1 c/2 c/3"},
		{name: "the first that fits", ranks: 2, nodes: abc("HHHh", "HHhh", "hhhh"), want: "b/2 b/3"},
		{name: "two, in the list's order", ranks: 6, nodes: abc("HHHh", "Hhhh", "hhhh"), want: "b/1 b/2 c/0 c/1 c/2 c/3"},
		{name: "like cards across hosts", ranks: 4, nodes: abc("Hhh", "ll", "hh"), want: "a/1 a/2 c/0 c/1"},
		{name: "like cards on a host", ranks: 2, nodes: abc("Hhll", "", ""), want: "a/2 a/3"},
		{name: "a host of like cards", ranks: 2, nodes: abc("Hhl", "ll", ""), want: "b/0 b/1"},
		{name: "fewer hosts before like cards", ranks: 2, nodes: abc("Hh", "h", "hl"), want: "c/0 c/1"},
		{name: "like cards under -N", ranks: 4, policy: Policy{PerUnit: 2}, nodes: abc("Hhh", "ll", "hhh"), want: "a/1 a/2 c/0 c/1"},
		{name: "several each", ranks: 2, policy: Policy{GPUsPerRank: 2}, nodes: abc("Hhhh", "hhhh", ""), want: "b/0,1 b/2,3"},
		{name: "several programs", programs: []Program{{Ranks: 1}, {Ranks: 2}}, nodes: abc("Hhh", "hhh", ""), want: "b/0 b/1 b/2"},
		{name: "ranks that are dealt stay spread", ranks: 2, policy: Policy{MapBy: MapByNode}, nodes: abc("Hhh", "hh", "h"), want: "a/1 b/0"},
		{name: "slots bound a host", hosts: "a:2;b:2;c:3", ranks: 3, nodes: abc("Hhhh", "hhhh", "hhhh"), want: "c/0 c/1 c/2"},
	}
	for i := range scenarios {
		if scenarios[i].hosts == "" {
			scenarios[i].hosts = "a;b;c"
		}
		scenarios[i].contactAll = true
	}
	runScenarios(t, hostAndGPUs, scenarios)
}

// The plan is compared with every subset of the hosts.
func TestPackingIsOptimal(t *testing.T) {
	checkSeeded(t, func(t *rapid.T) {
		cards, names := map[string]string{}, []string{"a", "b", "c", "d", "e"}
		for _, name := range names {
			cards[name] = rapid.StringMatching(`[hlHL]{1,6}`).Draw(t, name)
		}
		cards["e"] += "H"
		size := rapid.IntRange(1, 10).Draw(t, "ranks")
		fewest := func(letters string) int {
			best := len(names) + 1
			for subset := range uint(1 << len(names)) {
				idle := 0
				for i, name := range names {
					for _, letter := range letters {
						idle += int(subset>>i&1) * strings.Count(cards[name], string(letter))
					}
				}
				if idle >= size {
					best = min(best, bits.OnesCount(subset))
				}
			}
			return best
		}
		plan, err := scenario{hosts: strings.Join(names, ";"), ranks: size, contactAll: true, nodes: lab(cards)}.place()
		if fits := fewest("hl") <= len(names); fits != (err == nil) {
			t.Fatalf("fits: %v, but the error is %v", fits, err)
		}
		if err != nil {
			return
		}
		hosts, models := map[int]bool{}, map[byte]bool{}
		for _, r := range plan.Ranks {
			hosts[r.Host], models[cards[names[r.Host]][r.GPUs[0].Index]] = true, true
		}
		canBeAlike := min(fewest("h"), fewest("l")) == fewest("hl")
		if len(hosts) != fewest("hl") || canBeAlike != (len(models) == 1) || models['H'] || models['L'] {
			t.Fatalf("got %s; %d hosts suffice, with like cards: %v", showAll(plan, hostAndGPUs), fewest("hl"), canBeAlike)
		}
	})
}

func TestGPUFilter(t *testing.T) {
	filter := func(memory, model string) Policy {
		p := Policy{GPUFilter: GPUFilter{Model: model}}
		if err := p.GPUFilter.SetMemory(memory); err != nil {
			t.Fatal(err)
		}
		return p
	}
	onCPUs := filter("1T", "")
	onCPUs.NoGPU = true
	mixed := abc("", "ll", "lhh")
	firstLost := func(name string) Node {
		node := mixed(name)
		g := &node.Machine.GPUs[0]
		g.Name, g.Memory, g.Fault = "", 0, "lost"
		return node
	}
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "by model", hosts: "a;b;c", policy: filter("0G", "h100"), nodes: mixed, want: "c/1 c/2"},
		{name: "on a later host", hosts: "a:4;b:2;c:3", ranks: 1, policy: filter("40G", ""), nodes: mixed, want: "c/1"},
		{name: "as advertised", hosts: "b", policy: filter("24GB", ""), nodes: mixed, want: "b/0 b/1"},
		{name: "as shown", hosts: "c", policy: filter("80 GiB", ""), nodes: mixed, want: "c/1 c/2"},
		{name: "both", hosts: "a;b;c", policy: filter("24GiB", "L4"), nodes: mixed, fails: []string{"no GPU matches", `"NVIDIA L4" with 22 GiB`}},
		{name: "a lost card is no model", hosts: "b", policy: filter("1T", ""), nodes: firstLost, fails: []string{`have "NVIDIA L4"`}},
		{name: "too few", hosts: "c", ranks: 3, policy: filter("40G", ""), nodes: mixed, fails: []string{"GPU 0 does not match --gpu-memory"}},
		{name: "never on CPUs", ranks: 1, policy: filter("1G", ""), nodes: mixed, fails: []string{"have none"}},
		{name: "no other kind when busy", hosts: "a", ranks: 1, policy: filter("40G", ""), nodes: abc("lH", "", ""), fails: []string{"in use"}},
		{name: "a pin", hosts: "c", toml: "[[rank]]\nrank=0\ngpus=[0]", policy: filter("40G", ""), nodes: mixed, fails: []string{"does not match"}},
		{name: "with no GPU", hosts: "b:1", policy: onCPUs, nodes: mixed, want: "b"},
	})
	for _, bad := range []string{"", "40", "G", "-1G", "1e9G", "40X"} {
		wantParts(t, fmt.Sprint(new(GPUFilter).SetMemory(bad)), []string{"such as 40G"})
	}
}

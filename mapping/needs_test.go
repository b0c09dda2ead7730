package mapping_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	. "github.com/gorun-hpc/gorun/mapping"
)

func TestNeeds(t *testing.T) {
	for _, s := range []scenario{
		{name: "any host", hosts: "a;b", ranks: 3, want: "3: 3 of [0 1 2 3], 3 of [0 1 2 3]"},
		{name: "more than a host", hosts: "a;b", ranks: 6, want: "6: 4 of [0 1 2 3], 4 of [0 1 2 3]"},
		{name: "every slot", hosts: "a:1;b:2", want: "3: 1 of [0 1 2 3], 2 of [0 1 2 3]"},
		{name: "a host that is too small", hosts: "a;b", ranks: 1, policy: Policy{GPUsPerRank: 4}, exclude: "b:gpu1", want: "4: 4 of [0 1 2 3], 0 of []"},
		{name: "all of -N or none", hosts: "a;b", ranks: 4, policy: Policy{PerUnit: 4}, exclude: "b:gpu1", want: "4: 4 of [0 1 2 3], 0 of []"},
		{name: "pins", hosts: "a:1", toml: "[[rank]]\nrank=0\ngpus=[2]", want: "1: 1 of [2]"},
		{name: "a pin among others", hosts: "a:2", toml: "[[rank]]\nrank=0\ngpus=[2]", want: "2: 4 of [0 1 2 3]"},
		{name: "an order", toml: "[[host]]\nname='a'\ngpu_order=[3,1,0]", ranks: 2, want: "2: 2 of [3 1]"},
		{name: "it can never fit", hosts: "a:5", want: "needs 5 GPUs"},
	} {
		s.contactAll = true
		request, err := s.request()
		if err != nil {
			t.Fatal(err)
		}
		var nodes []Node
		for _, name := range []string{"a", "b"}[:1+strings.Count(s.hosts, ";")] {
			nodes = append(nodes, working(map[string][]int{"a": {0, 1, 2, 3}})(name))
		}
		needs, total, err := Needs(request, nodes)
		var parts []string
		for _, need := range needs {
			parts = append(parts, fmt.Sprint(need.Count, " of ", need.GPUs))
		}
		got := fmt.Sprint(total, ": ", strings.Join(parts, ", "))
		if got != s.want && (err == nil || errors.Is(err, ErrGPUsBusy) || !strings.Contains(err.Error(), s.want)) {
			t.Errorf("%s: got %q (%v), want %q", s.name, got, err, s.want)
		}
	}
}

func TestReservedGPUs(t *testing.T) {
	nodes := func(name string) Node {
		node := live(name, 2)
		node.Claims = []Claim{{Holder: "reserved for bob", GPUs: []int{0}, Reserved: true}, {Holder: "alice", GPUs: []int{1}}}
		return node
	}
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "a refusal names them", hosts: "a:1", nodes: nodes, fails: []string{"GPU 1: alice", "GPU 0: reserved for bob"}},
		{name: "they are shared last", hosts: "a:1", nodes: nodes, policy: Policy{GPUBusy: GPUBusyAvoid}, want: "a/1", notes: []string{"alice"}},
	})
}

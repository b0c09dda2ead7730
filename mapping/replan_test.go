package mapping_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestPlanningAgain(t *testing.T) {
	two := everywhere(2)
	losing := func(host string, index int) func(string) Node {
		return func(name string) Node {
			node := two(name)
			if name == host {
				node.Machine.GPUs[index].Fault = "lost"
			}
			return node
		}
	}
	for _, c := range []struct {
		before, after scenario
		changes       string
	}{
		{scenario{name: "nothing is lost", hosts: "a;b;c", ranks: 4}, scenario{want: "a/0 a/1 b/0 b/1"}, ""},
		{scenario{name: "a spare replaces a host", hosts: "a;b;c;d", ranks: 5}, scenario{exclude: "a", want: "d/0 d/1 b/0 b/1 c/0"},
			"a: no ranks, where it had ranks 0-1 on GPU 0-1|d: ranks 0-1 on GPU 0-1, where it had none"},
		{scenario{name: "a GPU of the same host", hosts: "a:1;b:1", ranks: 1}, scenario{exclude: "a:gpu0", want: "a/1"},
			"a: rank 0 on GPU 1, where it had rank 0 on GPU 0"},
		{scenario{name: "a lost GPU", hosts: "n[1-3] slots=2 gpus=2", ranks: 4}, scenario{nodes: losing("n1", 0), want: "n3/0 n1/1 n2/0 n2/1"},
			"n1: rank 1 on GPU 1, where it had ranks 0-1 on GPU 0-1|n3: rank 0 on GPU 0, where it had none"},
		{scenario{name: "shrinking", hosts: "a;b;c"}, scenario{exclude: "a", minRanks: 4, want: "b/0 b/1 c/0 c/1"},
			"the job has 4 ranks, where it had 6|a: no ranks, where it had ranks 0-1 on GPU 0-1|b,c: ranks keep their places, under other numbers"},
		{scenario{name: "growing again", hosts: "a;b", ranks: 4, minRanks: 2, exclude: "a"}, scenario{want: "b/0 b/1 a/0 a/1"},
			"the job has 4 ranks, where it had 2|a: ranks 2-3 on GPU 0-1, where it had none"},
		{scenario{name: "its own work is not another's", hosts: "a:2;b:2", ranks: 2, nodes: everywhere(4), policy: Policy{GPUBusy: GPUBusyRefuse}},
			scenario{nodes: working(map[string][]int{"a": {0, 1}}), want: "a/0 a/1"}, ""},
		{scenario{name: "an idle spare first", hosts: "a:1;b:1;c:1", ranks: 1, nodes: everywhere(4)},
			scenario{exclude: "a", nodes: working(map[string][]int{"b": {0, 1, 2, 3}}), want: "c/0"},
			"a: no ranks, where it had rank 0 on GPU 0|c: rank 0 on GPU 0, where it had none"},
		{scenario{name: "on CPUs, oversubscribed", hosts: "a:1;b:1;c:1", ranks: 4, policy: Policy{NoGPU: true, Oversubscribe: true}},
			scenario{exclude: "a", want: "b c b c"}, "a: no ranks, where it had ranks 0-1|b: ranks 0,2, where it had rank 2|c: ranks 1,3, where it had rank 3"},
		{scenario{name: "no room", hosts: "a;b"}, scenario{exclude: "a", fails: []string{"room for 2 of 4 ranks", "--min-ranks"}}, ""},
		{scenario{name: "below the minimum", hosts: "a;b"}, scenario{exclude: "a", minRanks: 3, fails: []string{"--min-ranks is 3"}}, ""},
		{scenario{name: "the driver is gone", hosts: "a"}, scenario{nodes: everywhere(0), fails: []string{"room for 0 of 2"}}, ""},
	} {
		t.Run(c.before.name, func(t *testing.T) {
			s := c.before
			if s.nodes == nil {
				s.nodes = two
			}
			s.previous = s.mustPlace(t)
			s.exclude, s.minRanks = c.after.exclude, c.after.minRanks
			if c.after.nodes != nil {
				s.nodes = c.after.nodes
			}
			plan, err := s.place()
			if c.after.fails != nil || err != nil {
				wantParts(t, fmt.Sprint(err), append(c.after.fails, "room for"))
				return
			}
			if got, changes := showAll(plan, hostAndGPUs), strings.Join(planfmt.Changes(plan, s.previous), "|"); got != c.after.want || changes != c.changes {
				t.Errorf("got  %s: %s\nwant %s: %s", got, changes, c.after.want, c.changes)
			}
		})
	}
	before := scenario{hosts: "a:1", exclude: "a:gpu0", nodes: everywhere(3)}.mustPlace(t)
	renumbered := live("a", 2) // the first GPU has left the bus, and the job's own is still reported as busy
	renumbered.Machine.GPUs[0].UUID, renumbered.Machine.GPUs[1].UUID = "GPU-a-1-x", "GPU-a-2-x"
	renumbered.Use = []topology.Use{{Busy: true}, {}}
	runScenarios(t, hostAndGPUs, []scenario{
		{name: "starting small", hosts: "a:2;b:2;c:2", ranks: 6, minRanks: 3, exclude: "a", nodes: losing("b", 0), want: "b/1 c/0 c/1", notes: []string{"3 of 6 ranks", "b: it has only 1 slot"}},
		{name: "a GPU with another index", hosts: "a:1", previous: before, nodes: only(renumbered), want: "a/0"},
		{name: "a pin beyond the previous size", hosts: "a:2", toml: "[[rank]]\nrank=1\ngpus=[1]", previous: before, nodes: two, fails: []string{"beyond"}},
		{name: "too small to start", hosts: "a;b", minRanks: 3, exclude: "a", nodes: two, fails: []string{"2 ranks", "--min-ranks is 3"}},
	})
}

func TestSurvivorsKeepTheirPlaces(t *testing.T) {
	replanned := 0
	forEachPlan(t, func(t *rapid.T, s scenario, before *Plan) {
		s.previous, s.minRanks = before, 1
		victim := before.Ranks[rapid.IntRange(0, len(before.Ranks)-1).Draw(t, "victim")]
		name, lostGPU := before.Hosts[victim.Host].Name, ""
		s.exclude = name
		if len(victim.GPUs) > 0 && rapid.Bool().Draw(t, "only a GPU") {
			s.exclude, lostGPU = fmt.Sprintf("%s:gpu%d", name, victim.GPUs[0].Index), victim.GPUs[0].UUID
		}
		after, err := s.place()
		if err != nil {
			return
		}
		replanned++
		checkNumbering(t, after)
		hit := func(p *Plan, rank int) bool {
			r := p.Ranks[rank]
			return lostGPU == "" && p.Hosts[r.Host].Name == name || slices.ContainsFunc(r.GPUs, func(g GPU) bool { return g.UUID == lostGPU })
		}
		places := strings.Fields(showAll(after, hostAndGPUs))
		for rank := range after.Ranks {
			if hit(after, rank) {
				t.Fatalf("rank %d is on %s, which is excluded", rank, s.exclude)
			}
		}
		for rank := range before.Ranks {
			was := hostAndGPUs(before, rank)
			if !hit(before, rank) && s.toml == "" && (!slices.Contains(places, was) || len(places) == len(before.Ranks) && places[rank] != was) {
				t.Fatalf("without %s, rank %d of %s has moved: %v", s.exclude, rank, showAll(before, hostAndGPUs), places)
			}
		}
	})
	if replanned < scaled(200) {
		t.Errorf("only %d jobs had a second plan", replanned)
	}
}

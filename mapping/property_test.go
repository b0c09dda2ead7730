package mapping_test

import (
	"flag"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gorun-hpc/gorun/hostfile"
	. "github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/planfmt"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

func checkSeeded(t *testing.T, property func(*rapid.T)) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "1500", "rapid.nofailfile": "true"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			if err := f.Value.Set(value); err != nil {
				t.Fatal(err)
			}
		}
	}
	rapid.Check(t, property)
}

// scaled adjusts a number of cases to go test -short, under which rapid draws only a fifth as many.
func scaled(cases int) int {
	if testing.Short() {
		return cases / 5
	}
	return cases
}

// drawScenario makes a cluster in which several names may reach one machine, and a job for it.
func drawScenario(t *rapid.T) scenario {
	small := func(label string, most int) int { return rapid.IntRange(0, most).Draw(t, label) }
	rarely := func(label string) bool { return small(label, 5) == 5 }
	nodes, machines := map[string]Node{}, []Node{live("x", 8), live("y", 3), live("z", 4), live("w", 6)}
	var lines, names []string
	for i := range 1 + small("hosts", 4) {
		line := fmt.Sprintf("h%d", i)
		names, nodes[line] = append(names, line), machines[(i+small("machine", 1))%len(machines)]
		slots := small("slots", 3)
		if slots > 0 {
			line += fmt.Sprintf(" slots=%d", slots)
		}
		if small("capped", 1) == 1 {
			line += fmt.Sprintf(" max_slots=%d", max(slots, 1)+small("spare", 2))
		}
		if rarely("declared") {
			line += fmt.Sprintf(" gpus=%d", small("gpus", 3))
		}
		lines = append(lines, line)
	}
	s := scenario{hosts: strings.Join(lines, ";"), nodes: func(name string) Node { return nodes[name] }, policy: Policy{
		MapBy:         rapid.SampledFrom([]MapBy{MapBySlot, MapByNode, MapBySocket}).Draw(t, "map by"),
		BindTo:        rapid.SampledFrom([]BindTo{BindAuto, BindCore, BindNUMA, BindNone}).Draw(t, "bind to"),
		Visibility:    rapid.SampledFrom([]Visibility{VisibilityOwn, VisibilityNode}).Draw(t, "visibility"),
		Oversubscribe: small("oversubscribe", 1) == 1,
		GPUShare:      small("share", 2) == 2,
		NoGPU:         rarely("no GPU"),
		GPUsPerRank:   small("GPUs per rank", 2),
	}}
	if rarely("per unit") {
		s.policy.PerUnit = 1 + small("count", 1)
	}
	for range 1 + small("programs", 1) {
		p := Program{Ranks: small("ranks", 6)}
		if rarely("own hosts") {
			p.Hosts = hostList(fmt.Sprintf("%s:%d", rapid.SampledFrom(names).Draw(t, "own host"), 1+small("own slots", 3)))
		}
		s.programs = append(s.programs, p)
	}
	for rank := range 3 {
		if rarely("pinned") {
			s.toml += fmt.Sprintf("[[rank]]\nrank=%d\nhost=%q\n", rank, rapid.SampledFrom(names).Draw(t, "pin host"))
			if small("pins GPU", 1) == 1 {
				s.toml += fmt.Sprintf("gpus=[%d]\n", small("pin GPU", 2))
			}
		}
	}
	return s
}

func forEachPlan(t *testing.T, property func(*rapid.T, scenario, *Plan)) {
	planned := 0
	checkSeeded(t, func(t *rapid.T) {
		s := drawScenario(t)
		if plan, err := s.place(); err == nil {
			planned++
			property(t, s, plan)
		}
	})
	if planned < scaled(300) {
		t.Errorf("only %d of the drawn jobs had a plan", planned)
	}
}

func checkNumbering(t rapid.TB, plan *Plan) {
	total := 0
	for index, h := range plan.Hosts {
		total += len(h.Ranks)
		if !slices.IsSorted(h.Ranks) || (h.MaxSlots > 0 && len(h.Ranks) > h.MaxSlots) {
			t.Fatalf("%s with max_slots=%d has ranks %v", h.Name, h.MaxSlots, h.Ranks)
		}
		for local, rank := range h.Ranks {
			if r := plan.Ranks[rank]; r.Host != index || r.LocalRank != local {
				t.Fatalf("rank %d is local rank %d of host %d, but says %+v", rank, local, index, r)
			}
		}
	}
	if total != len(plan.Ranks) {
		t.Fatalf("hosts have %d of %d ranks", total, len(plan.Ranks))
	}
}

func TestPlansKeepTheirLimits(t *testing.T) {
	forEachPlan(t, func(t *rapid.T, s scenario, plan *Plan) {
		checkNumbering(t, plan)
		holders, bound, sizes := map[string]int{}, map[string]topology.CPUSet{}, make([]int, len(s.programs))
		ranksOn := map[string]int{}
		for _, host := range plan.Hosts {
			ranksOn[s.nodes(host.Name).ID] += len(host.Ranks)
		}
		for rank, r := range plan.Ranks {
			host := plan.Hosts[r.Host]
			sizes[r.Program]++
			if len(host.Ranks) > host.Slots && !s.policy.Oversubscribe {
				t.Fatalf("%s has %d ranks in %d slots", host.Name, len(host.Ranks), host.Slots)
			}
			if len(r.GPUs) == 0 && !s.policy.NoGPU && host.GPUs != hostfile.None {
				t.Fatalf("rank %d has no GPU", rank)
			}
			for _, g := range r.GPUs {
				if holder, held := holders[g.UUID]; held && (holder == rank || !s.policy.GPUShare) {
					t.Fatalf("ranks %d and %d both have %s", holder, rank, g.UUID)
				}
				holders[g.UUID] = rank
			}
			machine := s.nodes(host.Name).ID
			disjoint := s.policy.BindTo == BindCore || (s.policy.BindTo == BindAuto && plan.HasGPUs())
			if s.policy.BindTo == BindCore && r.CPUs.IsEmpty() {
				t.Fatalf("rank %d is not bound to a core", rank)
			}
			// Ranks that are bound to cores share them only if the machine has more ranks than cores.
			full := s.policy.BindTo == BindCore && ranksOn[machine] > len(s.nodes(host.Name).Machine.Cores)
			if disjoint && !full && r.CPUs.Overlaps(bound[machine]) {
				t.Fatalf("rank %d shares CPUs %s", rank, r.CPUs)
			}
			bound[machine] = bound[machine].Union(r.CPUs)
		}
		for i, p := range s.programs {
			if p.Ranks > 0 && sizes[i] != p.Ranks {
				t.Fatalf("program %d has %d ranks, want %d", i, sizes[i], p.Ranks)
			}
		}
	})
}

func everything(p *Plan, rank int) string {
	return fmt.Sprintln(p.Environ(rank)[:9], p.Ranks[rank].GPUs, p.Ranks[rank].CPUs, p.Ranks[rank].NUMA)
}

func TestTOMLReproducesThePlan(t *testing.T) {
	forEachPlan(t, func(t *rapid.T, s scenario, plan *Plan) {
		var text strings.Builder
		write := planfmt.WriteTOML
		if rapid.Bool().Draw(t, "fold") {
			write = planfmt.WriteFoldedTOML
		}
		if err := write(&text, plan); err != nil {
			t.Fatal(err)
		}
		again, err := scenario{toml: text.String(), nodes: s.nodes}.place()
		if err != nil {
			t.Fatalf("%v in\n%s", err, &text)
		}
		if got, want := showAll(again, everything), showAll(plan, everything); got != want {
			t.Fatalf("got\n%s\nwant\n%s\nfrom\n%s", got, want, &text)
		}
	})
}

func TestPlaceOfflineEqualsPlace(t *testing.T) {
	machine := twoSockets(8)
	request := Request{Hosts: hostList("a:2,b:*,c gpus=0"), Policy: Policy{MapBy: MapByNode}}
	want, err := placeOn(request, only(Node{Machine: machine, Described: true, Trusted: true}))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := PlaceOffline(request, machine); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

// Leaving hosts uncontacted must not change a plan: it equals the one made with every host's slots written out.
func TestSkippingHostsChangesNothing(t *testing.T) {
	forEachPlan(t, func(t *rapid.T, s scenario, plan *Plan) {
		lines := strings.Split(s.hosts, ";")
		for i, line := range lines {
			if !strings.Contains(line, " slots=") {
				alone, err := scenario{hosts: line, nodes: s.nodes, policy: Policy{NoGPU: s.policy.NoGPU, GPUsPerRank: s.policy.GPUsPerRank}}.place()
				if err != nil {
					return
				}
				lines[i] += fmt.Sprintf(" slots=%d", len(alone.Ranks))
			}
		}
		s.hosts = strings.Join(lines, ";")
		written, err := s.place()
		if err != nil {
			t.Fatal(err)
		}
		if got, want := showAll(plan, hostAndGPUs), showAll(written, hostAndGPUs); got != want {
			t.Fatalf("got %s, but %s on %s", got, want, s.hosts)
		}
	})
}

package topology

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gorun-hpc/gorun/internal/algotable"
)

func newRouter(t rapid.TB, m *Machine, gpus ...int) *Router {
	t.Helper()
	r, err := NewRouter(m, gpus)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// drawMachine makes up to 20 GPUs on two NUMA nodes, below nested switches or none, in an order that tells nothing.
func drawMachine(t *rapid.T) *Machine {
	m := &Machine{Bridges: []Bridge{{Device: Device{PCI: "host0", NUMA: []int{0}}}, {Device: Device{PCI: "host1", NUMA: []int{1}}}}}
	below := func(name string) Device {
		parent := rapid.SampledFrom(m.Bridges).Draw(t, "parent")
		return Device{PCI: name, Parent: parent.PCI, NUMA: parent.NUMA, Bandwidth: rapid.SampledFrom([]float64{0, 8, 32}).Draw(t, "bandwidth")}
	}
	for i := range rapid.IntRange(0, 5).Draw(t, "switches") {
		m.Bridges = append(m.Bridges, Bridge{below(fmt.Sprint("switch", i)), true})
	}
	for i := range rapid.IntRange(1, 20).Draw(t, "GPUs") {
		m.GPUs = append(m.GPUs, GPU{Index: i, Device: below(fmt.Sprint("gpu", i))})
	}
	return m
}

func drawRanks(t *rapid.T, m *Machine) []int {
	return rapid.SliceOfN(rapid.IntRange(0, len(m.GPUs)-1), 1, 30).Draw(t, "each rank's GPU")
}

// checkCrossings requires that a ring change labels as few times as any ring must.
func checkCrossings(t *rapid.T, what string, ring []int, label func(rank int) string) {
	labels, crossings := map[string]bool{}, 0
	for i, rank := range ring {
		labels[label(rank)] = true
		if label(rank) != label(ring[(i+1)%len(ring)]) {
			crossings++
		}
	}
	if crossings > len(labels) {
		t.Errorf("ring %v crosses %d times between %d %s", ring, crossings, len(labels), what)
	}
}

func TestRingCrossesAsFewTimesAsPossible(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawMachine(t)
		if rapid.Bool().Draw(t, "NVSwitch") { // even so, neighbours on PCIe stay together
			for i := range m.GPUs {
				m.GPUs[i].addLink(ToNVSwitch, 6, 150)
			}
		}
		gpus := drawRanks(t, m)
		ring := newRouter(t, m, gpus...).Ring()
		if !slices.Equal(slices.Sorted(slices.Values(ring)), upTo(len(gpus))) {
			t.Fatalf("ring %v is no permutation of %d ranks", ring, len(gpus))
		}
		checkCrossings(t, "GPUs", ring, func(rank int) string { return m.GPUs[gpus[rank]].PCI })
		checkCrossings(t, "NUMA nodes", ring, func(rank int) string { return fmt.Sprint(m.GPUs[gpus[rank]].NUMA) })
		checkCrossings(t, "switches", ring, func(rank int) string {
			if gpu := m.GPUs[gpus[rank]]; gpu.Parent == "host0" || gpu.Parent == "host1" {
				return gpu.PCI
			}
			return m.GPUs[gpus[rank]].Parent
		})
	})
}

func TestRoutesOverAnyLinks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawMachine(t)
		anyGPU := rapid.IntRange(0, len(m.GPUs)-1)
		for range rapid.IntRange(0, 12).Draw(t, "links") {
			m.GPUs[anyGPU.Draw(t, "from")].addLink(m.GPUs[anyGPU.Draw(t, "to")].PCI, 1, 25)
		}
		gpus := drawRanks(t, m)
		r := newRouter(t, m, gpus...)
		groups, groupOf := r.Groups(), map[int]int{}
		var inGroups []int
		for i, g := range groups {
			inGroups = append(inGroups, g.Ranks...)
			for _, rank := range g.Ranks {
				groupOf[rank] = i
			}
		}
		if !slices.Equal(inGroups, r.Ring()) || len(groupOf) != len(gpus) {
			t.Fatalf("groups %v do not make up the ring %v", groups, r.Ring())
		}
		for a := range gpus {
			for b := range gpus {
				if m.Between(gpus[a], gpus[b]).Class <= ClassNVLink && groupOf[a] != groupOf[b] {
					t.Errorf("ranks %d and %d are linked but in different groups", a, b)
				}
			}
		}
		checkCrossings(t, "groups", r.Ring(), func(rank int) string { return fmt.Sprint(groupOf[rank]) })

		root := rapid.IntRange(0, len(gpus)-1).Draw(t, "root")
		parents, entries := r.Tree(root), 0
		for rank, parent := range parents {
			top := rank
			for steps := 0; parents[top] >= 0 && steps < len(parents); steps++ {
				top = parents[top]
			}
			if top != root {
				t.Fatalf("in tree %v, rank %d is not below the root %d", parents, rank, root)
			}
			if rank != root && groupOf[rank] != groupOf[parent] {
				entries++
				if rank != groups[groupOf[rank]].Connector {
					t.Errorf("tree %v enters a group at %d, which is not its connector", parents, rank)
				}
			}
			path := r.Path(root, rank)
			if path[0] != root || path[len(path)-1] != rank || r.Bandwidth(path) < r.Between(root, rank).Bandwidth {
				t.Errorf("path %v from %d to %d has other ends or is slower than the direct way", path, root, rank)
			}
		}
		if entries != len(groups)-1 {
			t.Errorf("tree %v enters %d groups %d times", parents, len(groups), entries)
		}
	})
}

// meshMachine has eight GPUs in a hybrid cube mesh, whose double links form one cycle.
func meshMachine() *Machine {
	m := &Machine{}
	for i := range 8 {
		m.GPUs = append(m.GPUs, GPU{Index: i, Device: Device{PCI: fmt.Sprint("gpu", i), NUMA: []int{i / 4}}})
	}
	for count, pairs := range map[int][][2]int{
		1: {{0, 1}, {0, 2}, {1, 3}, {2, 6}, {3, 7}, {4, 5}, {4, 6}, {5, 7}},
		2: {{0, 3}, {0, 4}, {1, 2}, {1, 5}, {2, 3}, {4, 7}, {5, 6}, {6, 7}},
	} {
		for _, pair := range pairs {
			m.GPUs[pair[0]].addLink(m.GPUs[pair[1]].PCI, count, 25*float64(count))
		}
	}
	return m
}

func TestMeshUsesItsFastestLinks(t *testing.T) {
	r := newRouter(t, meshMachine(), upTo(8)...)
	same(t, "ring", []int{0, 3, 2, 1, 5, 6, 7, 4}, r.Ring())
	same(t, "groups", []Group{{Class: ClassNVLink, Ranks: r.Ring(), Bandwidth: 50}}, r.Groups())
	same(t, "path between GPUs with no link", []int{0, 4, 7}, r.Path(0, 7))
	for root := range 8 {
		for rank, parent := range r.Tree(root) {
			if parent >= 0 && r.Between(parent, rank).Class != ClassNVLink {
				t.Errorf("the tree from %d leaves NVLink between %d and %d", root, parent, rank)
			}
		}
	}
}

func TestPartOfMeshLeavesItsLinksLast(t *testing.T) {
	groups := newRouter(t, meshMachine(), upTo(5)...).Groups()
	same(t, "bandwidth of the island", 50.0, groups[0].Bandwidth)
}

func TestTreeGoesBothWaysRoundMesh(t *testing.T) {
	r := newRouter(t, meshMachine(), upTo(8)...)
	for root := range 8 {
		parents := r.Tree(root)
		for rank := range parents {
			path := []int{rank}
			for at := rank; at != root; at = parents[at] {
				path = append(path, parents[at])
			}
			if len(path) > 5 || r.Bandwidth(path) < 50 {
				t.Errorf("the tree from %d has the branch %v, want at most four steps on double links", root, path)
			}
		}
	}
}

func TestConnectorIsBestConnected(t *testing.T) {
	m := load(t, "testdata/server.json")
	m.GPUs[2].Bandwidth, m.GPUs[0].Bandwidth = 4, 4
	r := newRouter(t, m, 0, 1, 2, 3)
	same(t, "tree", []int{-1, 0, 3, 0}, r.Tree(0))
	same(t, "path", []int{0, 1, 3, 2}, r.Path(0, 2))
	same(t, "its bandwidth", 31.51, r.Bandwidth(r.Path(0, 2)))
}

func TestEqualLinksGiveShallowTree(t *testing.T) {
	parents := newRouter(t, meshMachine(), make([]int, 8)...).Tree(0)
	same(t, "tree", []int{-1, 0, 0, 1, 0, 1, 2, 3}, parents)
}

func TestSuggestFollowsTheLibrarysTable(t *testing.T) {
	server := load(t, "testdata/server.json")
	tableNames := map[Algorithm]string{Tree: "binomial", DoubleTree: "doubletree", Ring: "ring"}
	for _, ranks := range []int{1, 2, 3, 8, 32} {
		router := newRouter(t, server, make([]int, ranks)...)
		for bytes := 1; bytes <= 16<<20; bytes *= 2 {
			for _, c := range []algotable.Collective{algotable.Bcast, algotable.Reduce} {
				rule := algotable.Choose(c, algotable.FactsOfSize(ranks)|algotable.Commutes, bytes, "")
				same(t, fmt.Sprint(c, " of ", bytes, " bytes on ", ranks), algotable.Table[c][rule].Name, tableNames[router.Suggest(bytes)])
			}
		}
	}
}

func TestRouterRefusesUnknownGPUs(t *testing.T) {
	for _, gpus := range [][]int{nil, {-1}, {0, 8}} {
		if _, err := NewRouter(meshMachine(), gpus); err == nil {
			t.Errorf("NewRouter accepts the GPUs %v", gpus)
		}
	}
}

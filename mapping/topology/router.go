package topology

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/algotable"
)

// A Router finds the ways for ranks on one machine to pass data along its hardware.
// Ranks are numbered from 0 in the order given to NewRouter. Equal inputs give equal routes,
// so ranks can each work them out alone. A Router may be used from several goroutines.
type Router struct {
	cardOf      []int          // by rank; cards are the distinct GPUs in use, numbered in PCI order
	connections [][]Connection // between cards
	groupOf     []int          // by card
	groups      []Group
	ring        []int
}

// A Group is a set of ranks whose GPUs are close to each other.
type Group struct {
	// Class is ClassNVLink or ClassXGMI for an island of linked GPUs, ClassPIX for the other GPUs
	// of one PCIe switch, and ClassSame for a GPU on its own.
	Class     Class
	Ranks     []int   // in ring order
	Bandwidth float64 // of the slowest step between neighbours in Ranks; 0 for a GPU on its own
	Connector int     // the rank that is best connected to the other groups
}

// NewRouter returns the router for ranks that use m.GPUs[gpus[0]], m.GPUs[gpus[1]] and so on. Ranks may share a GPU.
func NewRouter(m *Machine, gpus []int) (*Router, error) {
	if len(gpus) == 0 {
		return nil, errors.New("topology: no GPUs to route between")
	}
	for rank, gpu := range gpus {
		if gpu < 0 || gpu >= len(m.GPUs) {
			return nil, fmt.Errorf("topology: rank %d uses GPU %d, but the machine has %d GPUs", rank, gpu, len(m.GPUs))
		}
	}
	used := slices.Compact(slices.Sorted(slices.Values(gpus)))
	cards := slices.CompactFunc(used, func(a, b int) bool { return m.Between(a, b).Class == ClassSame })

	r := &Router{cardOf: make([]int, len(gpus)), connections: make([][]Connection, len(cards))}
	ranksOn := make([][]int, len(cards))
	for rank, gpu := range gpus {
		next, _ := slices.BinarySearch(cards, gpu+1)
		r.cardOf[rank] = next - 1
		ranksOn[next-1] = append(ranksOn[next-1], rank)
	}
	for a := range cards {
		r.connections[a] = make([]Connection, len(cards))
		for b := range a + 1 {
			c := m.Between(cards[a], cards[b])
			r.connections[a][b], r.connections[b][a] = c, c
		}
	}
	r.findGroups()
	order := r.orderCards()
	for _, card := range order {
		r.ring = append(r.ring, ranksOn[card]...)
	}
	r.describeGroups(order, ranksOn)
	return r, nil
}

// findGroups joins cards into islands, and then those left alone by their PCIe switch.
func (r *Router) findGroups() {
	r.groupOf = slices.Repeat([]int{-1}, len(r.connections))
	for _, class := range []Class{ClassNVLink, ClassXGMI, ClassPIX, ClassSame} {
		for card := range r.groupOf {
			if r.groupOf[card] >= 0 {
				continue
			}
			members := []int{card}
			r.groupOf[card] = len(r.groups)
			for i := 0; i < len(members); i++ {
				for other, c := range r.connections[members[i]] {
					if c.Class == class && r.groupOf[other] < 0 {
						r.groupOf[other], members = len(r.groups), append(members, other)
					}
				}
			}
			if len(members) > 1 || class == ClassSame {
				r.groups = append(r.groups, Group{Class: class})
			} else {
				r.groupOf[card] = -1
			}
		}
	}
}

// describeGroups fills in the groups, and numbers them in the order of the ring.
func (r *Router) describeGroups(order []int, ranksOn [][]int) {
	var groups []Group
	groupOf := make([]int, len(order))
	bestOutward := 0.0
	for i, card := range order {
		if i == 0 || r.groupOf[card] != r.groupOf[order[i-1]] {
			groups, bestOutward = append(groups, r.groups[r.groupOf[card]]), -1
		}
		g := &groups[len(groups)-1]
		if len(g.Ranks) > 0 {
			step := r.connections[order[i-1]][card].Bandwidth
			g.Bandwidth = min(cmp.Or(g.Bandwidth, step), step)
		}
		g.Ranks, groupOf[card] = append(g.Ranks, ranksOn[card]...), len(groups)-1
		if outward := r.outwardBandwidth(card); outward > bestOutward {
			g.Connector, bestOutward = ranksOn[card][0], outward
		}
	}
	r.groups, r.groupOf = groups, groupOf
}

// outwardBandwidth sums a card's bandwidths to the cards of other groups.
func (r *Router) outwardBandwidth(card int) float64 {
	sum := 0.0
	for other, c := range r.connections[card] {
		if r.groupOf[other] != r.groupOf[card] {
			sum += c.Bandwidth
		}
	}
	return sum
}

// Groups returns the groups in the order of the ring. Each rank is in one.
func (r *Router) Groups() []Group {
	groups := slices.Clone(r.groups)
	for i := range groups {
		groups[i].Ranks = slices.Clone(groups[i].Ranks)
	}
	return groups
}

// Ring returns every rank once, in an order that finishes each group before leaving it and takes the fastest links.
func (r *Router) Ring() []int { return slices.Clone(r.ring) }

// Between returns the direct connection between two ranks' GPUs.
func (r *Router) Between(from, to int) Connection { return r.connections[r.cardOf[from]][r.cardOf[to]] }

func (r *Router) group(rank int) *Group { return &r.groups[r.groupOf[r.cardOf[rank]]] }

// Tree returns each rank's parent in a tree from root, whose own is -1.
// The tree enters each other group once, at its connector.
func (r *Router) Tree(root int) []int {
	parents := make([]int, len(r.cardOf))
	parents[root] = -1
	busyUntil := make([]int, len(r.cardOf)) // in sends, so that equal links give a binomial tree

	// grow gives each rank after the first an earlier one as its parent: the nearest, and of those the first to be free.
	grow := func(ranks []int) {
		for i := 1; i < len(ranks); i++ {
			child := ranks[i]
			parent := slices.MinFunc(ranks[:i], func(a, b int) int {
				costA, costB := r.cost(r.cardOf[a], r.cardOf[child]), r.cost(r.cardOf[b], r.cardOf[child])
				return cmp.Or(cmp.Compare(costA, costB), cmp.Compare(busyUntil[a], busyUntil[b]))
			})
			busyUntil[parent]++
			parents[child], busyUntil[child] = parent, busyUntil[parent]
		}
	}
	entries := make([]int, len(r.groups))
	for i, g := range r.groups {
		entries[i] = g.Connector
	}
	entries[r.groupOf[r.cardOf[root]]] = root
	grow(outwardFrom(root, entries))
	for i, g := range r.groups {
		grow(outwardFrom(entries[i], r.lineAround(entries[i], g)))
	}
	return parents
}

// lineAround returns a group's ranks with each beside its neighbours. Where a mesh closes them into a circle,
// it is cut opposite start, so that a tree goes both ways round and is half as deep.
func (r *Router) lineAround(start int, g Group) []int {
	n := len(g.Ranks)
	mesh := slices.ContainsFunc(g.Ranks, func(rank int) bool { return r.Between(start, rank).Bandwidth < g.Bandwidth })
	if closing := r.Between(g.Ranks[n-1], g.Ranks[0]); !mesh || closing.Links == 0 || closing.Bandwidth < g.Bandwidth {
		return g.Ranks
	}
	cut := (slices.Index(g.Ranks, start) + n/2) % n
	return slices.Concat(g.Ranks[cut:], g.Ranks[:cut])
}

// outwardFrom lists start, what follows it, and then what precedes it backwards, so that each item comes after a neighbour.
func outwardFrom(start int, items []int) []int {
	i := slices.Index(items, start)
	order := slices.Concat(items[i:], items[:i])
	slices.Reverse(order[len(items)-i:])
	return order
}

// Path returns the ranks that data passes, both ends included. Between groups it goes through their connectors
// when that is no slower than the direct way. Within a group it goes through a third GPU when that is faster.
func (r *Router) Path(from, to int) []int {
	best := slices.Compact([]int{from, to})
	if a, b := r.group(from), r.group(to); a != b {
		for _, via := range [][]int{{b.Connector}, {a.Connector}, {a.Connector, b.Connector}} {
			path := slices.Compact(slices.Concat([]int{from}, via, []int{to}))
			if len(path) > 2 && r.Bandwidth(path) >= r.Bandwidth(best) {
				best = path
			}
		}
		return best
	}
	for _, via := range r.group(from).Ranks {
		if path := []int{from, via, to}; r.Between(from, to).Class >= ClassPIX && r.Bandwidth(path) > r.Bandwidth(best) {
			best = path
		}
	}
	return best
}

// Bandwidth returns the bandwidth of the slowest step along a list of ranks, or +Inf if there is no step.
func (r *Router) Bandwidth(path []int) float64 {
	slowest := math.Inf(1)
	for i := 1; i < len(path); i++ {
		slowest = min(slowest, r.Between(path[i-1], path[i]).Bandwidth)
	}
	return slowest
}

// An Algorithm is a shape for a collective's traffic.
type Algorithm int

// The algorithms that a Router suggests.
const (
	Tree Algorithm = iota
	DoubleTree
	Ring
)

// String returns the algorithm's name.
func (a Algorithm) String() string {
	names := [...]string{"tree", "double tree", "ring"}
	if a < 0 || int(a) >= len(names) {
		return "Algorithm(" + strconv.Itoa(int(a)) + ")"
	}
	return names[a]
}

// Suggest returns the algorithm that gorun's library chooses to broadcast or reduce a message of the given size
// among this many ranks, when they share no memory.
func (r *Router) Suggest(bytes int) Algorithm {
	rule := algotable.Choose(algotable.Bcast, algotable.FactsOfSize(len(r.ring)), bytes, "")
	switch algotable.Table[algotable.Bcast][rule].Name {
	case "ring":
		return Ring
	case "doubletree":
		return DoubleTree
	}
	return Tree
}

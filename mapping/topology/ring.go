package topology

import (
	"math"
	"slices"
)

// maxExactRing is the most cards for which the exact search is used, as it takes 2ⁿn² steps.
// Machines with more cards join them all through switches, where the greedy search does as well.
const maxExactRing = 10

// cost rates the step between two cards. It packs four criteria, each of which outweighs a whole ring's sum of the later ones:
// leaving the group, the class, the time on NVLink, and the distance over PCIe.
func (r *Router) cost(a, b int) int64 {
	c := r.connections[a][b]
	cost := int64(c.distance())<<40 + int64(min(c.hops, 15))
	if r.groupOf[a] != r.groupOf[b] {
		cost += 1 << 52
	}
	if c.Links > 0 {
		cost += int64(10000/max(c.Bandwidth, 1))<<20 + int64(c.pcieDistance)<<10
	}
	return cost
}

// orderCards returns the cheapest ring that it finds through the cards, starting where a group does.
func (r *Router) orderCards() []int {
	order := r.greedyRing()
	if n := len(order); n > 3 && n <= maxExactRing {
		if exact := r.exactRing(); r.ringCost(exact) < r.ringCost(order) {
			order = exact
		}
	}
	start := len(order)
	for start > 0 && r.groupOf[order[start-1]] == r.groupOf[order[0]] {
		start--
	}
	// The cards in use may have no closed circle of links. The one step without a link then becomes the last.
	if start == 0 && r.connections[order[len(order)-1]][order[0]].Links > 0 {
		for i := 1; i < len(order); i++ {
			if r.connections[order[i-1]][order[i]].Links == 0 {
				start = i
			}
		}
	}
	return slices.Concat(order[start:], order[:start])
}

func (r *Router) ringCost(order []int) int64 {
	var sum int64
	for i, card := range order {
		sum += r.cost(card, order[(i+1)%len(order)])
	}
	return sum
}

// greedyRing always steps to the nearest card left, which is best when all links form a tree.
func (r *Router) greedyRing() []int {
	order := upTo(len(r.connections))
	for i := 1; i < len(order); i++ {
		nearest := i
		for j := i + 1; j < len(order); j++ {
			if r.cost(order[i-1], order[j]) < r.cost(order[i-1], order[nearest]) {
				nearest = j
			}
		}
		card := order[nearest]
		copy(order[i+1:], order[i:nearest])
		order[i] = card
	}
	return order
}

// exactRing finds the cheapest ring by the Held-Karp method, for meshes in which the greedy search ends up with only slow steps left.
func (r *Router) exactRing() []int {
	n := len(r.connections)
	all := 1<<n - 1
	// For each set of visited cards and the last of them: the cheapest way round the rest, and its first step.
	rest, next := make([]int64, n<<n), make([]uint8, n<<n)
	for last := range n {
		rest[all*n+last] = r.cost(last, 0)
	}
	for visited := all - 2; visited > 0; visited -= 2 { // card 0 is in every set
		for last := range n {
			if visited>>last&1 == 0 {
				continue
			}
			state := visited*n + last
			rest[state] = math.MaxInt64
			for card := range n {
				if visited>>card&1 != 0 {
					continue
				}
				if cost := r.cost(last, card) + rest[(visited|1<<card)*n+card]; cost < rest[state] {
					rest[state], next[state] = cost, uint8(card)
				}
			}
		}
	}
	order := []int{0}
	for visited := 1; visited != all; {
		card := int(next[visited*n+order[len(order)-1]])
		order, visited = append(order, card), visited|1<<card
	}
	return order
}

// upTo returns 0, 1, ..., n-1.
func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

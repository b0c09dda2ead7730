package collective

import "slices"

// factors returns count factors of n, largest first. The first is as small as it can be, then the second, and so on.
func factors(n, count int) []int { return factorsUpTo(n, count, divisors(n)) }

// factorsUpTo is factors with only the allowed ones, which are in ascending order. It returns nil if there is no way.
func factorsUpTo(n, count int, allowed []int) []int {
	if n == 1 {
		return slices.Repeat([]int{1}, count)
	}
	for i := 1; i < len(allowed) && count > 0; i++ {
		if n%allowed[i] == 0 {
			if rest := factorsUpTo(n/allowed[i], count-1, allowed[:i+1]); rest != nil {
				return slices.Insert(rest, 0, allowed[i])
			}
		}
	}
	return nil
}

func divisors(n int) (all []int) {
	for d := 1; d <= n/d; d++ {
		if n%d == 0 {
			all = append(all, d, n/d)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// A gridShape is a grid without its ranks. Its cells are numbered row by row, with the last dimension fastest.
type gridShape struct {
	dims     []int
	periodic []bool
}

// coords returns where a cell is.
func (s gridShape) coords(cell int) []int {
	coords := make([]int, len(s.dims))
	for d, length := range slices.Backward(s.dims) {
		coords[d], cell = cell%length, cell/length
	}
	return coords
}

// step returns the cell that lies by places along a dimension, and false if that is past an edge.
func (s gridShape) step(cell, dimension, by int) (int, bool) {
	stride, length := volume(s.dims[dimension+1:]), s.dims[dimension]
	at := cell / stride % length
	if !s.periodic[dimension] && (by < -at || by >= length-at) {
		return 0, false
	}
	return cell + ((at+by%length+length)%length-at)*stride, true
}

// volume returns the product of lengths.
func volume(lengths []int) int {
	product := 1
	for _, length := range lengths {
		product *= length
	}
	return product
}

// place returns the rank in each cell, given each rank's host. It tries every shape of tile that divides the grid
// and fits on a host, fills the grid tile by tile with the ranks in order of host, and keeps the result that leaves
// the fewest neighbours on different hosts. Ranks stay in their own order unless that is worse.
func (s gridShape) place(hostOf []int) []int {
	best := make([]int, len(hostOf))
	sizes, largest := map[int]int{}, 0
	for rank, host := range hostOf {
		best[rank] = rank
		sizes[host]++
		largest = max(largest, sizes[host])
	}
	if len(sizes) == 1 {
		return best
	}
	byHost := slices.Clone(best)
	slices.SortStableFunc(byHost, func(a, b int) int { return hostOf[a] - hostOf[b] })
	fewest := s.crossings(best, hostOf)
	s.eachTile(nil, largest, func(tile []int) {
		ranks := s.fillByTile(byHost, tile)
		if crossings := s.crossings(ranks, hostOf); crossings < fewest {
			best, fewest = ranks, crossings
		}
	})
	return best
}

// eachTile visits the tiles that begin with the given lengths, and whose others multiply to at most room.
func (s gridShape) eachTile(tile []int, room int, visit func([]int)) {
	if len(tile) == len(s.dims) {
		visit(tile)
		return
	}
	for _, length := range divisors(s.dims[len(tile)]) {
		if length <= room {
			s.eachTile(append(tile, length), room/length, visit)
		}
	}
}

// fillByTile returns the rank in each cell, when ranks in the given order fill one tile after another.
func (s gridShape) fillByTile(order, tile []int) []int {
	ranks := make([]int, len(order))
	for cell := range ranks {
		rest, which, within, tiles, cells := cell, 0, 0, 1, 1
		for d, length := range slices.Backward(s.dims) {
			at := rest % length
			which, within = which+at/tile[d]*tiles, within+at%tile[d]*cells
			rest, tiles, cells = rest/length, tiles*(length/tile[d]), cells*tile[d]
		}
		ranks[cell] = order[which*cells+within]
	}
	return ranks
}

// crossings counts the pairs of neighbours that are on different hosts.
func (s gridShape) crossings(ranks, hostOf []int) (count int) {
	for cell, rank := range ranks {
		for d := range s.dims {
			if next, ok := s.step(cell, d, 1); ok && hostOf[ranks[next]] != hostOf[rank] {
				count++
			}
		}
	}
	return count
}

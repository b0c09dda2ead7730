package collective

// PlaceInGrid returns the rank in each cell of a grid, and how many pairs of neighbours are on different hosts.
func PlaceInGrid(dims, hostOf []int) (ranks []int, crossings int) {
	shape := gridShape{dims: dims, periodic: make([]bool, len(dims))}
	ranks = shape.place(hostOf)
	return ranks, shape.crossings(ranks, hostOf)
}

// CoordsInGrid returns the coordinates of a cell.
func CoordsInGrid(dims []int, cell int) []int { return gridShape{dims: dims}.coords(cell) }

// Volume returns the product of lengths.
func Volume(lengths []int) int { return volume(lengths) }

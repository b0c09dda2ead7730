package collective

import (
	"fmt"
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/status"
)

// Dims returns the most even lengths, longest first, for a grid of so many ranks and dimensions.
// It returns nil unless both are at least 1.
func Dims(ranks, dimensions int) []int {
	if ranks < 1 || dimensions < 1 {
		return nil
	}
	return factors(ranks, dimensions)
}

// A Cart gives each rank of a communicator a place in a grid. It never changes, and needs no closing.
// As with a slice's index, its methods panic on a dimension or a rank that does not exist.
type Cart struct {
	comm   *Comm
	shape  gridShape
	rankAt []int // by cell
	cellOf []int // by rank
}

// Cart arranges the ranks in a grid, whose lengths must multiply to their number. periodic says which dimensions wrap
// round, and nil means none. Every rank must call it, with the same arguments.
//
// On one host the ranks fill the grid in order, the last dimension fastest. On several they are placed so that
// neighbours share a host where they can. They keep their numbers, so ask [Cart.Coords] where one is.
func (c *Comm) Cart(dims []int, periodic []bool) (*Cart, error) {
	if periodic == nil {
		periodic = make([]bool, len(dims))
	}
	shape := gridShape{dims: slices.Clone(dims), periodic: slices.Clone(periodic)}
	if err := checkGrid(shape, c.Size()); err != nil {
		return nil, c.core().ExplainAs("Cart", err)
	}
	own := fmt.Sprintf("Cart(%v, %v)", dims, periodic)
	first := own
	if err := BcastValue(c, &first, 0); err != nil {
		return nil, err
	}
	if own != first {
		return nil, c.Abort(status.WithKind(ErrMismatch, fmt.Sprintf("mismatched grids: rank 0 called %s, but rank %d called %s", first, c.Rank(), own)))
	}
	hostOf := make([]int, c.Size())
	for rank := range hostOf {
		hostOf[rank] = c.core().Host(rank)
	}
	return newCart(c, shape, shape.place(hostOf)), nil
}

func checkGrid(shape gridShape, ranks int) error {
	if len(shape.periodic) != len(shape.dims) {
		return call.Invalidf("the grid has %d dimensions, but periodic has %d", len(shape.dims), len(shape.periodic))
	}
	rest := ranks
	for _, length := range shape.dims {
		if length < 1 || rest%length != 0 {
			rest = 0
			break
		}
		rest /= length
	}
	if rest != 1 {
		return call.Invalidf("a grid of %v does not have one place for each of %d ranks; Dims finds lengths that do", shape.dims, ranks)
	}
	return nil
}

func newCart(c *Comm, shape gridShape, rankAt []int) *Cart {
	g := &Cart{comm: c, shape: shape, rankAt: rankAt, cellOf: make([]int, len(rankAt))}
	for cell, rank := range rankAt {
		g.cellOf[rank] = cell
	}
	return g
}

// Comm returns the communicator whose ranks the grid holds.
func (g *Cart) Comm() *Comm { return g.comm }

// Coords returns a rank's place along each dimension, from 0.
func (g *Cart) Coords(rank int) []int { return g.shape.coords(g.cellOf[rank]) }

// Rank returns the rank at the given coordinates, which wrap round in periodic dimensions. Past an edge it is [NoRank].
func (g *Cart) Rank(coords ...int) int {
	if len(coords) != len(g.shape.dims) {
		panic(fmt.Sprintf("collective: %d coordinates in a grid of %d dimensions", len(coords), len(g.shape.dims)))
	}
	cell := 0
	for dimension, at := range coords {
		next, inside := g.shape.step(cell, dimension, at)
		if !inside {
			return NoRank
		}
		cell = next
	}
	return g.rankAt[cell]
}

// Shift returns the ranks that this one receives from and sends to, when all pass data by so many places along
// a dimension. Past an edge they are [NoRank].
func (g *Cart) Shift(dimension, by int) (from, to int) {
	return g.neighbour(g.comm.Rank(), dimension, -by), g.neighbour(g.comm.Rank(), dimension, by)
}

func (g *Cart) neighbour(rank, dimension, by int) int {
	cell, inside := g.shape.step(g.cellOf[rank], dimension, by)
	if !inside {
		return NoRank
	}
	return g.rankAt[cell]
}

// Sub returns the grid of the ranks that differ from this one only along the given dimensions, such as its row.
// That has a new communicator, which the caller may close, with ranks in the order of their places. Every rank must call it.
func (g *Cart) Sub(dimensions ...int) (*Cart, error) {
	var shape gridShape
	coords, key := g.Coords(g.comm.Rank()), 0
	for i, d := range dimensions {
		if d < 0 || d >= len(coords) || slices.Contains(dimensions[:i], d) {
			return nil, g.comm.core().ExplainAs("Sub", call.Invalidf("%v must be different dimensions from 0 to %d", dimensions, len(coords)-1))
		}
		shape.dims, shape.periodic = append(shape.dims, g.shape.dims[d]), append(shape.periodic, g.shape.periodic[d])
		key, coords[d] = key*g.shape.dims[d]+coords[d], 0
	}
	part, err := g.comm.Split(g.Rank(coords...), key)
	if err != nil {
		return nil, err
	}
	return newCart(part, shape, group.InOrder(part.Size())), nil
}

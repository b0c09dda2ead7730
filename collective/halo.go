package collective

import (
	"math"
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/call"
)

// A Halo fills the borders of each rank's block of an array from the blocks of its neighbours in a grid.
// It serves any arrays of one shape, and one goroutine at a time.
type Halo[T any] struct {
	comm    *Comm
	length  int // of an array
	swaps   []swap
	in, out []T // buffers for faces that are not contiguous
}

// A swap sends one face of the block to a neighbour, and receives one face of the border from it.
// In the array, a face is a number of runs of each elements, whose starts are a stride apart.
type swap struct {
	peer               int
	faceAt, borderAt   int
	runs, each, stride int
}

// NewHalo prepares the exchange for arrays in which this rank's block, of the given shape, has a border of width cells on
// both sides of each of the grid's dimensions. shape may go on with dimensions that have none, such as a cell's components.
// An array lies row by row, the last dimension fastest: a shape of {8, 6} with a width of 1 takes 10×8 elements.
//
// Blocks may differ in shape, but neighbours' faces must fit. Every rank must call it, and all get the same error if not.
func NewHalo[T any](g *Cart, shape []int, width int) (*Halo[T], error) {
	c := g.comm
	if _, err := call.TypeOf[T](); err != nil {
		return nil, c.core().ExplainAs("NewHalo", err)
	}
	own := append([]int{width}, shape...)
	all := make([]int, len(own)*c.Size())
	if err := Allgather(c, all, own); err != nil {
		return nil, err
	}
	if err := g.checkBlocks(slices.Collect(slices.Chunk(all, len(own)))); err != nil {
		return nil, c.core().ExplainAs("NewHalo", err)
	}
	dup, err := c.Dup() // so that no receive of the program's can take a face
	if err != nil {
		return nil, err
	}

	lengths := slices.Clone(shape)
	for d := range g.shape.dims {
		lengths[d] += 2 * width
	}
	h, packed := &Halo[T]{comm: dup, length: volume(lengths)}, 0
	for d, at := range g.Coords(c.Rank()) {
		layer := volume(lengths[d+1:])
		below := swap{runs: volume(lengths[:d]), each: width * layer, stride: lengths[d] * layer}
		above := below
		below.faceAt, above.faceAt, above.borderAt = width*layer, shape[d]*layer, (shape[d]+width)*layer
		below.peer, above.peer = g.Shift(d, 1)
		if below.peer == c.Rank() { // each face comes back in on the other side
			below.borderAt, above.borderAt = above.borderAt, below.borderAt
		}
		if at%2 == 0 { // so that two neighbours exchange with each other in the same step
			h.swaps = append(h.swaps, above, below)
		} else {
			h.swaps = append(h.swaps, below, above)
		}
		if below.runs > 1 {
			packed = max(packed, below.runs*below.each)
		}
	}
	h.swaps = slices.DeleteFunc(h.swaps, func(s swap) bool { return s.peer == NoRank })
	h.in, h.out = make([]T, packed), make([]T, packed)
	return h, nil
}

// checkBlocks checks that the ranks' blocks fit together. Each is given as its border's width, followed by its shape.
func (g *Cart) checkBlocks(blocks [][]int) error {
	dimensions := len(g.shape.dims)
	for rank, block := range blocks {
		width, shape, room := block[0], block[1:], math.MaxInt
		switch {
		case len(shape) < dimensions:
			return call.Invalidf("the shape %v has fewer dimensions than the grid's %d", shape, dimensions)
		case width < 1 || width != blocks[0][0]:
			return call.Invalidf("the width must be at least 1 and the same on all ranks, but rank %d gave %d and rank 0 gave %d", rank, width, blocks[0][0])
		}
		for d, length := range shape {
			if length < 1 || d < dimensions && length < width {
				return call.Invalidf("rank %d's block of %v is too thin to fill a border of %d; use fewer ranks or a larger array", rank, shape, width)
			}
			room = room / 3 / length // with its border, a dimension is at most three times as long
			if room == 0 {
				return call.Invalidf("rank %d's block of %v is too large", rank, shape)
			}
		}
		for d := range dimensions {
			if next := g.neighbour(rank, d, 1); next != NoRank {
				if theirs := blocks[next][1:]; !slices.Equal(shape[:d], theirs[:d]) || !slices.Equal(shape[d+1:], theirs[d+1:]) {
					return call.Invalidf("rank %d's block of %v and rank %d's of %v are neighbours along dimension %d, but differ along another", rank, shape, next, theirs, d)
				}
			}
		}
	}
	return nil
}

// Exchange fills array's border, with its edges and corners. Where the grid ends, the border beside the block is left
// as it is, and its corners are taken from the neighbours' borders. Every rank must call it. It allocates nothing.
func (h *Halo[T]) Exchange(array []T) error {
	if len(array) != h.length {
		return h.comm.core().ExplainAs("Exchange", call.Invalidf("the array has %d elements, but the block and its border take %d", len(array), h.length))
	}
	for _, s := range h.swaps {
		face, border := array[s.faceAt:], array[s.borderAt:]
		if s.peer == h.comm.Rank() {
			copyRuns(s, border, s.stride, face, s.stride)
			continue
		}
		in, out := border, face
		if s.runs > 1 {
			in, out = h.in, h.out
			copyRuns(s, out, s.each, face, s.stride)
		}
		if _, err := Sendrecv(h.comm, in[:s.runs*s.each], s.peer, 0, out[:s.runs*s.each], s.peer, 0); err != nil {
			return err
		}
		if s.runs > 1 {
			copyRuns(s, border, s.stride, in, s.each)
		}
	}
	return nil
}

func copyRuns[T any](s swap, dst []T, dstStride int, src []T, srcStride int) {
	if s.each == 1 { // a call of copy would take several times as long
		for i := range s.runs {
			dst[i*dstStride] = src[i*srcStride]
		}
		return
	}
	for i := range s.runs {
		copy(dst[i*dstStride:][:s.each], src[i*srcStride:])
	}
}

// Close frees the halo's own communicator. Closing the one from [Init] does so too.
func (h *Halo[T]) Close() error { return h.comm.Close() }

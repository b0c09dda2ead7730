package main

import (
	"errors"

	"github.com/gorun-hpc/gorun/collective"
)

const (
	// Distances are computed in squares of tile × tile. kernels.cu and the assembly count on this number.
	tile = 4
	// maxPivots is the number of Floyd–Warshall's steps that one broadcast serves.
	maxPivots = 32
)

// A layout cuts the matrix of distances into a strip of rows for each rank. To make them equal, and whole tiles,
// the matrix is padded with points that have no edges.
type layout struct {
	points int // without the padding
	width  int // with it
	rows   int // of a strip
	first  int // this rank's first row
}

func newLayout(c *collective.Comm, points int) layout {
	rows := ((points-1)/(c.Size()*tile) + 1) * tile
	return layout{points: points, width: rows * c.Size(), rows: rows, first: rows * c.Rank()}
}

// An engine does the heavy loops, on the CPU or on a GPU. The matrices that it is given stay on the host.
type engine interface {
	// distances fills the half of the tiles that computesTile names, and sets the rest to infinity.
	distances(strip, tiles matrix, m metric) error
	// load starts Floyd–Warshall on a strip, and unload puts the result there.
	load(strip matrix) error
	unload(strip matrix) error
	// sharePivots relaxes the pivots' own rows on the rank that owns them, and broadcasts those rows.
	sharePivots(first, count, owner int) error
	// relax shortens the paths in every row of the strip through the pivots that were last shared.
	relax(first, count int) error
	close() error
}

// computesTile picks one of each tile and its mirror image, like the squares of a chessboard, so that the strips
// get equal work.
func computesTile(row, column int) bool { return (row <= column) == ((row+column)/tile%2 == 0) }

// solve computes the paths. Only rank 0 passes the points and gets the paths. where describes the devices that were used.
func solve(c *collective.Comm, points matrix, m metric, neighbors int) (paths matrix, where string, err error) {
	shape := []int{points.rows, points.columns}
	if err := collective.Bcast(c, shape, 0); err != nil {
		return paths, "", err
	}
	l := newLayout(c, shape[0])
	tiles := newMatrix((l.points+tile-1)/tile, tile*shape[1])
	interleave(tiles, points)
	if err := collective.Bcast(c, tiles.cells, 0); err != nil {
		return paths, "", err
	}

	e, where, err := newEngine(c, l)
	if err != nil {
		return paths, "", err
	}
	strip := newMatrix(l.rows, l.width)
	if err := e.distances(strip, tiles, m); err != nil {
		return paths, "", err
	}
	if err := mirror(c, strip); err != nil {
		return paths, "", err
	}
	if neighbors > 0 {
		keepNearest(strip, l, neighbors)
		if err := mirror(c, strip); err != nil {
			return paths, "", err
		}
	}
	if err := floydWarshall(e, strip, l); err != nil {
		return paths, "", err
	}
	paths, err = gather(c, strip, l)
	return paths, where, errors.Join(err, e.close())
}

// interleave puts a tile's worth of points in each row of tiles, feature by feature, so that one load serves them all.
func interleave(tiles, points matrix) {
	for i := range points.rows {
		row := tiles.row(i / tile)
		for f, value := range points.row(i) {
			row[f*tile+i%tile] = value
		}
	}
}

func floydWarshall(e engine, strip matrix, l layout) error {
	if err := e.load(strip); err != nil {
		return err
	}
	for first := 0; first < l.points; {
		owner := first / l.rows
		count := min(maxPivots, (owner+1)*l.rows-first, l.points-first)
		if err := e.sharePivots(first, count, owner); err != nil {
			return err
		}
		if err := e.relax(first, count); err != nil {
			return err
		}
		first += count
	}
	return e.unload(strip)
}

// gather joins the strips on rank 0, and drops the padding.
func gather(c *collective.Comm, strip matrix, l layout) (matrix, error) {
	if c.Rank() != 0 {
		return matrix{}, collective.Gather(c, nil, strip.cells, 0)
	}
	whole := newMatrix(l.width, l.width)
	if err := collective.Gather(c, whole.cells, strip.cells, 0); err != nil {
		return matrix{}, err
	}
	paths := matrix{l.points, l.points, whole.cells[:l.points*l.points]}
	for i := range paths.rows {
		copy(paths.row(i), whole.row(i))
	}
	return paths, nil
}

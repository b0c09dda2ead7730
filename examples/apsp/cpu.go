package main

import (
	"math"

	"github.com/gorun-hpc/gorun/collective"
)

// band is how many rows are compared with each tile of points while that tile is in the cache.
const band = 8 * tile

// A cpuEngine works on the strip in place, in host memory.
type cpuEngine struct {
	comm         *collective.Comm
	layout       layout
	strip, panel matrix // panel holds the pivots' rows
}

func (e *cpuEngine) distances(strip, tiles matrix, m metric) error {
	l := e.layout
	for i := range strip.cells {
		strip.cells[i] = math.Inf(1)
	}
	end := min(l.first+l.rows, l.points)
	for start := l.first; start < end; start += band {
		for column := 0; column < l.points; column += tile {
			for top := start; top < min(start+band, end); top += tile {
				if !computesTile(top, column) {
					continue
				}
				distances := m.betweenTiles(tiles.row(top/tile), tiles.row(column/tile))
				for i := top; i < min(top+tile, end); i++ {
					copy(strip.row(i - l.first)[column:l.points], distances[i-top][:])
				}
			}
		}
	}
	return nil
}

func (e *cpuEngine) load(strip matrix) error {
	e.strip, e.panel = strip, newMatrix(maxPivots, strip.columns)
	return nil
}

func (e *cpuEngine) sharePivots(first, count, owner int) error {
	panel := e.panel.slice(0, count)
	if owner == e.comm.Rank() {
		copy(panel.cells, e.strip.slice(first-e.layout.first, count).cells)
		for k := range count {
			relax(panel, panel.slice(k, 1), first+k)
		}
	}
	return collective.Bcast(e.comm, panel.cells, owner)
}

func (e *cpuEngine) relax(first, count int) error {
	relax(e.strip, e.panel.slice(0, count), first)
	return nil
}

// relax shortens the paths in rows through the pivots from first on, whose own rows are in panel.
func relax(rows, panel matrix, first int) {
	var toPivots [maxPivots]float64
	for i := range rows.rows {
		row := rows.row(i)
		copy(toPivots[:panel.rows], row[first:])
		for k, toPivot := range toPivots[:panel.rows] {
			if !math.IsInf(toPivot, 1) {
				shorten(row, panel.row(k), toPivot)
			}
		}
	}
}

func (*cpuEngine) unload(matrix) error { return nil }
func (*cpuEngine) close() error        { return nil }

package main

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// A traffic is the least that an operation must move between its two ranks.
type traffic int

const (
	local    traffic = iota // nothing, so it has no limit
	oneWay                  // a block from the root to the other rank
	bothWays                // a block from each rank to the other
)

// An operation is one that the program in calls/ and its twins know by name.
type operation struct {
	name    string
	traffic traffic
	blocks  float64    // how many blocks that traffic is
	most    bench.Size // its largest block, or 0 if it takes no size
	python  bool       // its peers are mpi4py's
}

const largestBlock = 16 << 20

var operations = slices.Concat(
	family(operation{traffic: oneWay, blocks: 1, most: largestBlock},
		"pingpong", "wildcards", "probe", "iprobe", "recvslice", "bcast", "reduce", "gather", "scatter", "scan", "exscan", "reducefunc", "scanfunc", "ibcast"),
	family(operation{traffic: bothWays, blocks: 1, most: largestBlock},
		"sendrecv", "replace", "waitall", "waitany", "test", "allreduce", "allgather", "alltoall", "reducescatter", "allreducefunc", "maxloc",
		"iallreduce", "iallgather", "ialltoall", "ireducescatter"),
	family(operation{traffic: oneWay, blocks: 0.75, most: largestBlock}, "gatherv", "scatterv"),
	family(operation{traffic: bothWays, blocks: 0.75, most: largestBlock}, "allgatherv", "alltoallv"),
	family(operation{traffic: oneWay, blocks: 32, most: 300 << 10}, "window"),
	family(operation{traffic: bothWays, blocks: 2, most: 4 << 20}, "halo"),
	family(operation{traffic: bothWays}, "barrier", "ibarrier", "allreduceone", "split", "splithost", "dup", "cart"),
	family(operation{traffic: local}, "cancel"),
	family(operation{traffic: oneWay, blocks: 1, most: 300 << 10, python: true}, "sendvalue", "bcastvalue", "scattervalues", "gathervalues"),
	family(operation{traffic: bothWays, blocks: 1, most: 300 << 10, python: true}, "allgathervalues", "alltoallslices"),
)

func family(like operation, names ...string) (all []operation) {
	for _, like.name = range names {
		all = append(all, like)
	}
	return all
}

// bands are the edges of the ranges of size. The wide set draws one size from each range for each operation.
var bands = []bench.Size{16, 1 << 10, 30 << 10, 300 << 10, 3 << 20}

// A cell is an operation at one size.
type cell struct {
	operation
	size    bench.Size
	rewrite bool // each rank writes its input again before each call
	seven   bool // it is one of the cells of the seven operations at their usual sizes, and not of the wide set
}

func (c cell) String() string {
	switch {
	case c.most == 0:
		return c.name
	case c.rewrite:
		return fmt.Sprintf("%s %v, rewritten", c.name, c.size)
	}
	return fmt.Sprintf("%s %v", c.name, c.size)
}

// fits reports whether the programs' buffers, which hold two of the largest blocks, are long enough for so many ranks.
func (c cell) fits(ranks int) bool {
	return c.name != "allgather" && c.name != "alltoall" || ranks*int(c.size) <= 2*largestBlock
}

// drawn returns an operation's cells in the wide set. They do not depend on which other operations are chosen.
func (op operation) drawn(seed uint64) (cells []cell) {
	if op.most == 0 {
		return []cell{{operation: op}}
	}
	random := rand.New(rand.NewPCG(seed, uint64(crc32.ChecksumIEEE([]byte(op.name)))))
	rewrite := random.IntN(2) == 0
	for i := 1; i < len(bands) && bands[i] <= op.most; i++ {
		size := float64(bands[i-1]) * math.Pow(float64(bands[i])/float64(bands[i-1]), random.Float64())
		rewrite = !rewrite
		cells = append(cells, cell{operation: op, size: bench.Size(size) &^ 3, rewrite: rewrite && !op.python})
	}
	return cells
}

// at returns an operation's cells at the sizes that it can take.
func (op operation) at(sizes []bench.Size, like cell) (cells []cell) {
	like.operation = op
	if op.most == 0 && !like.rewrite {
		return []cell{like}
	}
	for _, like.size = range sizes {
		if like.size > 0 && like.size <= op.most && (!like.rewrite || !op.python) {
			cells = append(cells, like)
		}
	}
	return cells
}

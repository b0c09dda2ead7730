package main

import "github.com/gorun-hpc/gorun/internal/bench"

// A position says where an element of a result lies: on which rank of how many, with n elements in a block.
type position struct {
	rank, ranks, root, n int
}

// An operation says what a call on float32s does, wherever its buffers are.
type operation struct {
	name string
	// inBlocks and outBlocks tell whether a buffer has a block for each rank, and not just one.
	inBlocks, outBlocks bool
	// bus scales bandwidth to what crosses one rank's link, as nccl-tests does. It is nil for 1.
	bus func(ranks float64) float64
	// want gives element i of the output, or unwritten. It is nil if the call moves no data.
	want func(p position, i int) float32
}

// unwritten fills the output before a check.
const unwritten = -1

// input is element i of a rank's input during a check. Its period is a prime, so that misplaced data
// shows, and its values are small whole numbers, so that their sums are exact in any order.
func input(rank, i int) float32 { return float32(i%251 + rank%13) }

func total(ranks, i int) float32 {
	whole, rest := ranks/13, ranks%13
	return float32(ranks*(i%251) + whole*13*12/2 + rest*(rest-1)/2)
}

func onlyIf(written bool, value float32) float32 {
	if !written {
		return unwritten
	}
	return value
}

func allButOwn(ranks float64) float64 { return (ranks - 1) / ranks }

var operations = []operation{
	{name: "pingpong", want: func(p position, i int) float32 { return onlyIf(p.rank < 2, input(1-p.rank, i)) }},
	{name: "barrier"},
	{name: "bcast", want: func(p position, i int) float32 { return input(p.root, i) }},
	{name: "reduce", want: func(p position, i int) float32 { return onlyIf(p.rank == p.root, total(p.ranks, i)) }},
	{
		name: "allreduce", bus: func(ranks float64) float64 { return 2 * allButOwn(ranks) },
		want: func(p position, i int) float32 { return total(p.ranks, i) },
	},
	{
		name: "allgather", outBlocks: true, bus: allButOwn,
		want: func(p position, i int) float32 { return input(i/p.n, i%p.n) },
	},
	{
		name: "alltoall", inBlocks: true, outBlocks: true, bus: allButOwn,
		want: func(p position, i int) float32 { return input(i/p.n, p.rank*p.n+i%p.n) },
	},
	{
		name: "reducescatter", inBlocks: true, bus: allButOwn,
		want: func(p position, i int) float32 { return total(p.ranks, p.rank*p.n+i) },
	},
	{
		name: "scatter", inBlocks: true, bus: allButOwn,
		want: func(p position, i int) float32 { return input(p.root, p.rank*p.n+i) },
	},
	{
		name: "gather", outBlocks: true, bus: allButOwn,
		want: func(p position, i int) float32 { return onlyIf(p.rank == p.root, input(i/p.n, i%p.n)) },
	},
}

// lengths returns the elements in the input and the output.
func (op *operation) lengths(n, ranks int) (in, out int) {
	in, out = n, n
	if op.inBlocks {
		in *= ranks
	}
	if op.outBlocks {
		out *= ranks
	}
	return in, out
}

// A benchCase is an operation with its buffers, ready to call.
type benchCase struct {
	call func(root int) error
	// visit lets f read and change the buffers. Bcast works on in alone.
	visit func(f func(in, out []float32)) error
	free  func() error
}

// A memory is a kind of buffer, and the calls that work on it.
type memory struct {
	name      string
	prepare   func(op *operation, in, out int) (benchCase, error) // in and out count elements
	baselines []baseline
}

// A baseline is a measurement for comparison, which is shown beside each result in a column of its own.
type baseline struct {
	name   string
	memory *memory    // nil if the main measurement already is this baseline
	op     *operation // nil for the operation of the main measurement
	field  func(*bench.Result) *float64
}

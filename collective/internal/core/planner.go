package core

import (
	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// algorithmsOf gives the row of the table of algorithms for each kind of collective.
var algorithmsOf = [...]algotable.Collective{
	status.Barrier: algotable.Barrier, status.Ibarrier: algotable.Barrier,
	status.Bcast: algotable.Bcast, status.Ibcast: algotable.Bcast,
	status.Scatter: algotable.Scatter, status.Scatterv: algotable.Scatter,
	status.Gather: algotable.Gather, status.Gatherv: algotable.Gather,
	status.Allgather: algotable.Allgather, status.Allgatherv: algotable.Allgather, status.Iallgather: algotable.Allgather,
	status.Alltoall: algotable.Alltoall, status.Alltoallv: algotable.Alltoall, status.Ialltoall: algotable.Alltoall,
	status.Reduce:    algotable.Reduce,
	status.Allreduce: algotable.Allreduce, status.Iallreduce: algotable.Allreduce,
	status.ReduceScatter: algotable.ReduceScatter, status.IreduceScatter: algotable.ReduceScatter,
	status.Scan: algotable.Scan, status.Exscan: algotable.Scan,
}

// A plan is a collective whose arguments have been checked, and whose algorithm has been chosen. Plans are kept and
// reused, because programs mostly repeat their calls, and a small call takes less time than its checks.
type plan struct {
	element            call.Element
	elementBytes       int
	op                 operator
	dstBytes, srcBytes int
	next               *plan // in its list of kept plans
	label              call.Label
	work               algorithm.Call
}

// An operator is a reduce.Op as the program gave it, or usersOperator.
type operator int

// usersOperator differs from every reduce.Op, so that a call which brings no kernel never gets the plan of one that did.
const usersOperator operator = -1

// serves reports whether p is also the plan of a call of its kind with these arguments, given a valid root and counts.
func (p *plan) serves(op operator, element call.Element, dst, src []byte) bool {
	to, from := call.SpanOf(dst).Address, call.SpanOf(src).Address
	// A difference that wraps round is larger than any buffer.
	return p.dstBytes == len(dst) && p.srcBytes == len(src) && p.op == op && p.element == element &&
		(to == from || from-to >= uintptr(len(dst)) && to-from >= uintptr(len(src)))
}

// A planner checks the arguments of a communicator's collectives, and turns them into plans.
type planner struct {
	layout  *group.Layout
	scratch *group.Scratch // lends the lists of blocks
	digest  uint16         // of the algorithms that are forced, on which all ranks must agree
}

// prepare checks op and makes p its plan. If p is that of an earlier call, that must have been of the same kind and
// runner, and this rank must be the root of both or of neither.
func (pl *planner) prepare(p *plan, op *Collective, runner *algorithm.Runner) (err error) {
	given, digest := op.operator(), pl.digest
	if !p.serves(given, op.Element, op.Dst, op.Src) || uint(op.Root) >= uint(pl.layout.Size) {
		if err := pl.replan(p, op, runner); err != nil {
			return err
		}
		p.op = given
	}
	if p.work.Irregular {
		err = pl.divideBuffers(op, p)
		if op.Kind == status.Allgatherv { // all ranks must give the same counts
			digest ^= digestOf(op.DstCounts)
		}
	}
	p.work.Kernel, p.label = op.Kernel, p.label.WithRoot(op.Root).WithDigest(digest)
	return err
}

// replan is the part of prepare that a repeated call skips. After an error, p serves no call.
func (pl *planner) replan(p *plan, op *Collective, runner *algorithm.Runner) error {
	p.dstBytes = -1
	code, size, err := op.Element.Describe()
	if err != nil {
		return err
	}
	work := &p.work
	*work = algorithm.Call{
		Collective: algorithmsOf[op.Kind], Block: len(op.Src), Exclusive: op.Kind == status.Exscan,
		Element: size, Op: op.Op, Type: code.Number(),
	}
	s := call.Signature{Kind: op.Kind, Device: op.Device, Op: op.Op, Type: code, Root: op.Root}
	switch op.Kind {
	case status.Barrier, status.Ibarrier:
		s.Type = 0
	case status.Gatherv, status.Scatterv, status.Allgatherv, status.Alltoallv:
		s.Count, work.Irregular, work.Block = status.Varies, true, 0
		if op.Kind == status.Allgatherv {
			work.Block = len(op.Dst) / pl.layout.Size
		}
		err = call.CheckRoot(op.Root, pl.layout.Size)
	default:
		err = pl.prepareRegular(op, work, &s)
	}
	if err != nil {
		return err
	}
	if op.Op == reduce.None {
		work.Element = 1 // data that is only moved may be cut anywhere
	}
	runner.Choose(work)
	p.element, p.elementBytes, p.dstBytes, p.srcBytes, p.label = op.Element, size, len(op.Dst), len(op.Src), s.Label(pl.digest)
	return nil
}

// prepareRegular checks a call whose blocks are all one size, and sets the count in s.
func (pl *planner) prepareRegular(op *Collective, work *algorithm.Call, s *call.Signature) error {
	switch op.Kind {
	case status.Bcast, status.Ibcast, status.Scatter, status.ReduceScatter, status.IreduceScatter:
		work.Block = len(op.Dst)
	case status.Alltoall, status.Ialltoall:
		work.Block /= pl.layout.Size
	}
	if op.Op == reduce.Custom && op.Kernel == nil {
		return call.Unsupported(op.Op, s.Type)
	}
	s.Count = work.Block / work.Element
	err := call.Check(*s, work.Element, pl.layout.Rank, pl.layout.Size, call.SpanOf(op.Dst), call.SpanOf(op.Src))
	if work.Type == reduce.Opaque {
		s.Count = work.Block
	}
	return err
}

// divideBuffers checks the counts of a call that takes one for each rank, and gives its plan the blocks.
func (pl *planner) divideBuffers(op *Collective, p *plan) (err error) {
	rank, work := pl.layout.Rank, &p.work
	if rank != op.Root && (op.Kind == status.Gatherv || op.Kind == status.Scatterv) {
		return nil
	}
	sent, received, own := op.Src, op.Dst, 0
	if op.Kind != status.Scatterv {
		if work.Dsts, own, err = pl.divide("dst", op.Dst, op.DstCounts, p.elementBytes); err != nil {
			return err
		}
		received = work.Dsts[rank]
	}
	if op.Kind == status.Scatterv || op.Kind == status.Alltoallv {
		if work.Srcs, own, err = pl.divide("src", op.Src, op.SrcCounts, p.elementBytes); err != nil {
			return err
		}
		sent = work.Srcs[rank]
	}
	if len(sent) != len(received) {
		return call.Invalidf("this rank's own block has %d elements in src but %d in dst", len(sent)/p.elementBytes, len(received)/p.elementBytes)
	}
	if op.Kind == status.Alltoallv {
		own = 0
	}
	return call.CheckOverlap(call.SpanOf(op.Dst), call.SpanOf(op.Src), own)
}

func digestOf(counts []int) uint16 {
	var hash uint64
	for _, count := range counts {
		hash = mix(hash, uint64(count))
	}
	return uint16(hash)
}

// mix is a step of a hash that every process computes alike.
func mix(hash, value uint64) uint64 {
	hash = (hash ^ value + 1) * 0x9e3779b97f4a7c15
	return hash ^ hash>>32
}

// divide cuts buf into a block for each rank, and also returns the offset of this rank's block.
func (pl *planner) divide(name string, buf []byte, counts []int, element int) (blocks [][]byte, own int, err error) {
	if err := call.CheckCounts(name, len(buf)/element, counts, pl.layout.Size); err != nil {
		return nil, 0, err
	}
	blocks = pl.scratch.Blocks(len(counts))
	at := 0
	for rank, count := range counts {
		if rank == pl.layout.Rank {
			own = at
		}
		blocks[rank] = buf[at:][:count*element]
		at += count * element
	}
	return blocks, own, nil
}

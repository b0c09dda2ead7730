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
	op                 reduce.Op
	dstBytes, srcBytes int
	label              call.Label
	work               algorithm.Call
}

// A planner checks the arguments of a communicator's collectives, and turns them into plans.
type planner struct {
	layout  *group.Layout
	scratch *group.Scratch // lends the lists of blocks
	digest  uint16         // of the algorithms that are forced, on which all ranks must agree
}

// prepare checks op and makes p its plan. After an error, p matches no call and so is not reused.
func (pl *planner) prepare(p *plan, op *Collective, runner *algorithm.Runner) error {
	p.dstBytes = -1
	code, size, err := op.Element.Describe()
	if err != nil {
		return err
	}
	work := &p.work
	*work = algorithm.Call{
		Collective: algorithmsOf[op.Kind], Block: len(op.Src), Exclusive: op.Kind == status.Exscan,
		Element: size, Op: op.Op, Type: code.Number(), Kernel: op.Kernel,
	}
	s, digest := call.Signature{Kind: op.Kind, Device: op.Device, Op: op.Op, Type: code, Root: op.Root}, uint16(0)
	switch op.Kind {
	case status.Barrier, status.Ibarrier:
		s.Type = 0
	case status.Gatherv, status.Scatterv, status.Allgatherv, status.Alltoallv:
		s.Count = status.Varies
		digest, err = pl.prepareIrregular(op, work)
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
	p.element, p.op, p.dstBytes, p.srcBytes, p.label = op.Element, op.Op, len(op.Dst), len(op.Src), s.Label(pl.digest^digest)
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

// prepareIrregular checks a call that takes a count for each rank. It returns a digest of the counts, if all ranks must give the same.
func (pl *planner) prepareIrregular(op *Collective, work *algorithm.Call) (digest uint16, err error) {
	rank, size := pl.layout.Rank, pl.layout.Size
	work.Irregular, work.Block = true, 0
	err = call.CheckRoot(op.Root, size)
	if err != nil || rank != op.Root && (op.Kind == status.Gatherv || op.Kind == status.Scatterv) {
		return 0, err
	}
	sent, received, own := op.Src, op.Dst, 0
	if op.Kind != status.Scatterv {
		if work.Dsts, own, err = pl.divide("dst", op.Dst, op.DstCounts, work.Element); err != nil {
			return 0, err
		}
		received = work.Dsts[rank]
	}
	if op.Kind == status.Scatterv || op.Kind == status.Alltoallv {
		if work.Srcs, own, err = pl.divide("src", op.Src, op.SrcCounts, work.Element); err != nil {
			return 0, err
		}
		sent = work.Srcs[rank]
	}
	if len(sent) != len(received) {
		return 0, call.Invalidf("this rank's own block has %d elements in src but %d in dst", len(sent)/work.Element, len(received)/work.Element)
	}
	switch op.Kind {
	case status.Alltoallv:
		own = 0
	case status.Allgatherv:
		work.Block = len(op.Dst) / size
		digest = digestOf(op.DstCounts)
	}
	return digest, call.CheckOverlap(call.SpanOf(op.Dst), call.SpanOf(op.Src), own)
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

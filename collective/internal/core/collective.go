package core

import (
	"fmt"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A Collective holds the arguments of a collective call, unchecked.
type Collective struct {
	Kind     status.Kind
	Dst, Src []byte // Bcast has only Dst
	Element  int    // bytes
	Type     call.Type
	Op       reduce.Op
	Kernel   algorithm.Kernel // if Op is Custom
	Root     int
	// DstCounts and SrcCounts divide their buffers among the ranks, in the calls that take counts.
	DstCounts, SrcCounts []int
}

var algorithmsOf = [...]algorithm.Collective{
	status.Barrier: algorithm.Barrier, status.Ibarrier: algorithm.Barrier,
	status.Bcast: algorithm.Bcast, status.Ibcast: algorithm.Bcast,
	status.Scatter: algorithm.Scatter, status.Scatterv: algorithm.Scatter,
	status.Gather: algorithm.Gather, status.Gatherv: algorithm.Gather,
	status.Allgather: algorithm.Allgather, status.Allgatherv: algorithm.Allgather,
	status.Alltoall: algorithm.Alltoall, status.Alltoallv: algorithm.Alltoall,
	status.Reduce:    algorithm.Reduce,
	status.Allreduce: algorithm.Allreduce, status.Iallreduce: algorithm.Allreduce,
	status.ReduceScatter: algorithm.ReduceScatter,
	status.Scan:          algorithm.Scan, status.Exscan: algorithm.Scan,
}

// Run carries out a blocking collective.
func (c *Comm) Run(op *Collective) error {
	err := c.enter()
	if err == nil {
		defer c.exit() // a user's operator may panic
		var work algorithm.Call
		var label call.Label
		if label, err = c.prepare(op, &work); err == nil {
			c.begin(label)
			c.runner.Run(&work)
		}
		if failure := c.runner.End(); failure != nil {
			err = failure
		}
	}
	if err != nil {
		return c.Explain(op.Kind, err)
	}
	return nil
}

// begin numbers a collective and shows it on the status page.
func (c *Comm) begin(label call.Label) {
	c.seq++
	current := label.Call(c.seq)
	c.slot.Enter(&current)
	c.runner.Begin(c.seq, label)
}

// prepare checks op and fills in work.
func (c *Comm) prepare(op *Collective, work *algorithm.Call) (call.Label, error) {
	rank, size := c.layout.Rank, c.layout.Size
	*work = algorithm.Call{
		Collective: algorithmsOf[op.Kind], Dst: op.Dst, Src: op.Src, Block: len(op.Src), Root: op.Root, Exclusive: op.Kind == status.Exscan,
		Element: op.Element, Op: op.Op, Type: op.Type.Number(), Kernel: op.Kernel,
	}
	s := call.Signature{Kind: op.Kind, Op: op.Op, Type: op.Type, Root: op.Root}
	switch op.Kind {
	case status.Barrier, status.Ibarrier:
		return s.Label(c.job.digest), nil
	case status.Gatherv, status.Scatterv, status.Allgatherv, status.Alltoallv:
		s.Count = status.Varies
		digest, err := c.prepareIrregular(op, work)
		return s.Label(c.job.digest ^ digest), err
	case status.Bcast, status.Ibcast, status.Scatter, status.ReduceScatter:
		work.Block = len(op.Dst)
	case status.Alltoall:
		work.Block /= size
	}
	if op.Op == reduce.Custom && op.Kernel == nil {
		return call.Label{}, call.Unsupported(op.Op, op.Type)
	}
	s.Count = work.Block / op.Element
	err := call.Check(s, op.Element, rank, size, call.SpanOf(op.Dst), call.SpanOf(op.Src))
	if op.Type.Number() == reduce.Opaque {
		s.Count = work.Block
	}
	return s.Label(c.job.digest), err
}

// prepareIrregular returns a digest of the counts that all ranks must share.
func (c *Comm) prepareIrregular(op *Collective, work *algorithm.Call) (digest uint16, err error) {
	rank, size := c.layout.Rank, c.layout.Size
	work.Irregular, work.Block = true, 0
	if err = call.CheckRoot(op.Root, size); err != nil || rank != op.Root && (op.Kind == status.Gatherv || op.Kind == status.Scatterv) {
		return 0, err
	}
	given, taken, own := op.Src, op.Dst, 0
	if op.Kind != status.Scatterv {
		if work.Dsts, own, err = c.divide("dst", op.Dst, op.DstCounts, op.Element); err != nil {
			return 0, err
		}
		taken = work.Dsts[rank]
	}
	if op.Kind == status.Scatterv || op.Kind == status.Alltoallv {
		if work.Srcs, own, err = c.divide("src", op.Src, op.SrcCounts, op.Element); err != nil {
			return 0, err
		}
		given = work.Srcs[rank]
	}
	if len(given) != len(taken) {
		return 0, fmt.Errorf("this rank's own block has %d elements in src but %d in dst", len(given)/op.Element, len(taken)/op.Element)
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

// divide cuts buf into a block for each rank, and also returns where this rank's starts.
func (c *Comm) divide(name string, buf []byte, counts []int, element int) (blocks [][]byte, own int, err error) {
	if err := call.CheckCounts(name, len(buf)/element, counts, c.layout.Size); err != nil {
		return nil, 0, err
	}
	blocks = c.runner.Blocks(len(counts))
	at := 0
	for rank, count := range counts {
		if rank == c.layout.Rank {
			own = at
		}
		blocks[rank] = buf[at:][:count*element]
		at += count * element
	}
	return blocks, own, nil
}

// Agree is a barrier that carries the caller's signature, so that ranks which differ in it end the job.
func (c *Comm) Agree(s call.Signature) error {
	if err := c.enter(); err != nil {
		return err
	}
	defer c.exit()
	c.begin(s.Label(c.job.digest))
	c.runner.Run(&algorithm.Call{Collective: algorithm.Barrier})
	return c.runner.End()
}

// Ring returns the order in which rings should visit the ranks. On several hosts all ranks must call it
// at the same point, because each host's order is known only there.
func (c *Comm) Ring() (*schedule.Ring, error) {
	if err := c.enter(); err != nil {
		return nil, err
	}
	defer c.exit()
	if len(c.layout.Hosts) > 1 {
		c.begin((&call.Signature{Kind: status.Allgather}).Label(c.job.digest))
	}
	ring := c.runner.Ring()
	return ring, c.runner.End()
}

// Tree returns this rank's place in the tree from root that follows the hardware. It must not be changed.
func (c *Comm) Tree(root int) schedule.Tree { return *c.runner.Tree(root) }

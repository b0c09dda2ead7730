// Package algorithm holds the collective algorithms, one to a file, and the table that chooses among them.
//
// In the costs that head each file, P is the number of ranks and n the bytes in a rank's block.
package algorithm

import (
	"encoding/binary"
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// Sizes holds the sizes in bytes at which algorithms cut their data. Tests shrink them, so that small inputs take every path.
type Sizes struct {
	Piece   int // of a pipelined message
	Segment int // that goes through all the stages of an algorithm together, while it is in the cache
	Chunk   int // that goes through the window in one step
	Whole   int // up to which every rank reduces all of a window's data, rather than one slice of it
	Direct  int // from which ranks check whether they can use each other's buffers
	Lane    int // from which another rank of each host takes a share of the traffic between hosts
}

// DefaultSizes are those that programs get.
var DefaultSizes = Sizes{Piece: 256 * kib, Segment: 1 * mib, Chunk: 64 * kib, Whole: 8 * kib, Direct: 16 * kib, Lane: 256 * kib}

// A Kernel is a user's operator. It sets dst to a op b, and dst may be a or b.
type Kernel interface{ Apply(dst, a, b []byte) }

// A Call is one collective, with arguments that have been checked.
type Call struct {
	Collective Collective
	Dst, Src   []byte // Bcast has only Dst
	// Dsts and Srcs divide their buffers among the ranks where the blocks are not all one size.
	Dsts, Srcs [][]byte
	Irregular  bool
	Block      int // bytes that stand for the size of the call, the same on all ranks
	Root       int
	Exclusive  bool // of a Scan

	Element int // bytes
	Op      reduce.Op
	Type    reduce.Type
	Kernel  Kernel // if Op is Custom
}

// A Runner runs a group's collectives.
type Runner struct {
	*group.Group
	sizes  Sizes
	forced Forced

	element int
	op      reduce.Op
	number  reduce.Type
	kernel  Kernel

	all    team
	lanes  []*team // by number; nil until used
	routes map[int]*schedule.Tree
}

// NewRunner returns the runner for a group.
func NewRunner(g *group.Group, sizes Sizes, forced Forced) *Runner {
	r := &Runner{Group: g, sizes: sizes, forced: forced, lanes: make([]*team, g.Most), routes: map[int]*schedule.Tree{}}
	r.all = team{Runner: r, rank: g.Rank, size: g.Size, facts: factsOfSize(g.Size)}
	switch {
	case g.Most == 1:
	case len(g.Hosts) == 1:
		r.all.facts |= oneHost
	default:
		r.all.facts |= stacked
	}
	return r
}

// Run carries out a call between the group's Begin and End.
func (r *Runner) Run(c *Call) {
	r.element, r.op, r.number, r.kernel = c.Element, c.Op, c.Type, c.Kernel
	t := &r.all
	f := t.facts
	if c.Op != reduce.Custom {
		f |= commutes
	} else if f&oneHost != 0 && c.Element*r.Size > r.Capacity() {
		f &^= oneHost
	}
	if !c.Irregular {
		f |= regular
	}
	if r.Most*r.Size*min(c.Block, mib) <= mib {
		f |= compact
	}
	a := args{dst: c.Dst, src: c.Src, dsts: c.Dsts, srcs: c.Srcs, block: c.Block, root: c.Root, exclusive: c.Exclusive}
	if c.Collective == Allgather || c.Collective == Gather && c.Root == r.Rank {
		a.makeRoomForOthers(r.Rank)
	}
	choose(c.Collective, f, c.Block, r.forced[c.Collective]).run(t, a)
	r.kernel = nil
}

// Ring returns the order for rings, which finishes each host before the next and follows the hardware within it.
// A host's routes are known only there, so on several hosts the first call must be part of a collective.
func (r *Runner) Ring() *schedule.Ring { return r.all.ring() }

func (r *Runner) routedOrder() []int {
	order := r.LocalRing()
	if len(r.Hosts) == 1 {
		return order
	}
	defer r.Release(r.Mark())
	places := r.Scratch(4 * r.Size)
	own := places[4*r.Rank:][:4]
	binary.LittleEndian.PutUint32(own, uint32(slices.Index(order, r.LocalRank)))
	bruckAllgather(&r.all, args{dst: places, src: own, block: 4})
	order = nil
	for _, ranks := range r.Hosts {
		start := len(order)
		order = append(order, ranks...)
		if !r.Failed() {
			for _, rank := range ranks {
				order[start+int(binary.LittleEndian.Uint32(places[4*rank:]))] = rank
			}
		}
	}
	return order
}

// Tree returns this rank's place in the routed tree from root.
func (r *Runner) Tree(root int) *schedule.Tree {
	if r.routes[root] == nil {
		r.routes[root] = r.Layout.Tree(root)
	}
	return r.routes[root]
}

// combine sets dst to a op b. dst may be a or b.
func (r *Runner) combine(dst, a, b []byte) {
	switch {
	case len(dst) == 0 || r.Failed():
	case r.kernel != nil:
		r.kernel.Apply(dst, a[:len(dst)], b[:len(dst)])
	default:
		reduce.Apply(r.op, r.number, dst, a, b)
	}
}

// whole rounds a size down to whole elements, but not to none.
func (r *Runner) whole(bytes int) int {
	if r.element&(r.element-1) == 0 {
		return max(bytes&-r.element, r.element)
	}
	return max(bytes-bytes%r.element, r.element)
}

// part returns the bounds in bytes of one of the nearly equal parts of a buffer.
func (r *Runner) part(bytes, parts, i int) (lo, hi int) {
	lo, hi = schedule.Block(bytes/r.element, parts, i)
	return lo * r.element, hi * r.element
}

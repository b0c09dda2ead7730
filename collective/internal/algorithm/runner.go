// Package algorithm holds the collective algorithms, one to a file, among which package algotable chooses.
// Those that send messages are written over Steps, and serve host and GPU alike. Each memory has its own window algorithms.
//
// In the costs that head each file, P is the number of ranks and n the bytes in a rank's block.
package algorithm

import (
	"encoding/binary"
	"slices"

	"github.com/gorun-hpc/gorun/collective/internal/group"
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// Sizes holds the sizes in bytes at which algorithms cut their data. Tests shrink them, so that small inputs take every path.
type Sizes struct {
	Piece   int // of a pipelined message
	Segment int // that goes through all the stages of an algorithm together, while it is in the cache
	Chunk   int // that goes through the window in one step
	Whole   int // up to which every rank reduces all of a window's data, rather than one slice of it
	Direct  int // from which ranks check whether they can use each other's buffers
	Stream  int // from which a result is written past the cache
	Rail    int // from which another rank of each host takes a share of the traffic between hosts
	Rooted  int // the same for a call with a root, to which that adds a pass over the data; 0 for never
}

// DefaultSizes are those that programs get.
var DefaultSizes = Sizes{Piece: 256 * kib, Segment: 1 * mib, Chunk: 64 * kib, Whole: 8 * kib, Direct: 24 * kib, Stream: 8 * mib, Rail: 256 * kib, Rooted: 2 * mib}

// A Kernel is a user's operator. It sets dst to a op b, and dst may be a or b.
type Kernel interface{ Apply(dst, a, b []byte) }

// A Call is the shape of a collective, which has been checked. Once chosen for, it can run on any buffers that fit.
type Call struct {
	Collective Collective
	Block      int  // bytes that stand for the size of the call, the same on all ranks
	Exclusive  bool // of a Scan
	// Irregular says that the blocks are not all one size. Dsts and Srcs then divide the buffers among the ranks.
	Irregular  bool
	Dsts, Srcs [][]byte

	Element int // bytes
	Op      reduce.Op
	Type    reduce.Type
	Kernel  Kernel // if Op is Custom

	Algorithm string // set by Choose

	run   func(*team, args)
	short shortcut
}

// A Runner runs a group's collectives.
type Runner struct {
	*group.Group
	forced Forced
	call   *Call
	onHost *Runner // with a device, the runner for what its algorithms say on the host

	all    team
	lanes  []*team // by number; nil until used
	routes map[int]*schedule.Tree
}

// NewRunner returns the runner for a group.
func NewRunner(g *group.Group, sizes Sizes, forced Forced) *Runner {
	r := &Runner{Group: g, forced: forced, lanes: make([]*team, g.MaxPerHost), routes: map[int]*schedule.Tree{}}
	r.all = team{runner: r, group: g, medium: medium{steps: hostSteps{g}, sizes: sizes}, rank: g.Rank, size: g.Size, facts: algotable.FactsOfSize(g.Size)}
	switch {
	case g.MaxPerHost == 1:
	case len(g.Hosts) == 1:
		r.all.facts |= algotable.OneHost
	default:
		r.all.facts |= algotable.Stacked
	}
	return r
}

// OnDevice returns a runner of the same group for buffers on a GPU, which cuts them by sizes. windows says that
// the ranks of every host share theirs. Like Ring, it must be part of a collective.
func (r *Runner) OnDevice(device Device, sizes Sizes, windows bool) *Runner {
	twin := NewRunner(r.Group, sizes, r.forced)
	twin.all.steps, twin.all.device, twin.onHost, twin.all.order = device, device, r, r.Ring()
	twin.all.facts |= algotable.OnDevice
	if !windows {
		twin.all.facts &^= algotable.OneHost | algotable.Stacked
	}
	return twin
}

// Choose picks the algorithm for a call.
func (r *Runner) Choose(c *Call) {
	f := r.all.facts
	if c.Op != reduce.Custom {
		f |= algotable.Commutes
	} else if f&algotable.OneHost != 0 && c.Element*r.Size > r.Window.Capacity() {
		f &^= algotable.OneHost
	}
	if !c.Irregular {
		f |= algotable.Regular
	}
	if r.MaxPerHost*r.Size*min(c.Block, mib) <= mib {
		f |= algotable.Compact
	}
	chosen := choose(c.Collective, f, c.Block, r.forced[c.Collective])
	c.Algorithm, c.run, c.short = chosen.Name, chosen.run, nil
	if chosen.Needs&(algotable.OneHost|algotable.OnDevice) == algotable.OneHost && !c.Irregular && c.Block*r.Size <= min(2*r.all.sizes.Whole, r.Window.Capacity()) {
		c.short = shortcuts[c.Collective]
	}
}

// Run carries out a call between the group's Begin and End. c must be on the heap, and Bcast has only dst.
func (r *Runner) Run(c *Call, root int, dst, src []byte) {
	r.call = c
	if c.short != nil {
		c.short(&r.all, root, dst, src)
	} else {
		r.runInFull(c, root, dst, src)
	}
}

func (r *Runner) runInFull(c *Call, root int, dst, src []byte) {
	r.Record()
	a := args{dst: dst, src: src, dsts: c.Dsts, srcs: c.Srcs, block: c.Block, root: root}
	if c.Collective == Allgather || c.Collective == Gather && root == r.Rank {
		r.all.makeRoomForOthers(&a)
	}
	c.run(&r.all, a)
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

// whole rounds a size down to whole elements, but not to none.
func (t *team) whole(bytes int) int {
	element := t.runner.call.Element
	if element&(element-1) == 0 {
		return max(bytes&-element, element)
	}
	return max(bytes-bytes%element, element)
}

// part returns the bounds in bytes of one of the nearly equal parts of a buffer.
func (t *team) part(bytes, parts, i int) (lo, hi int) {
	unit := t.runner.call.Element
	if t.device != nil {
		unit = VectorBytes
	}
	lo, hi = schedule.Block((bytes+unit-1)/unit, parts, i)
	return min(lo*unit, bytes), min(hi*unit, bytes)
}

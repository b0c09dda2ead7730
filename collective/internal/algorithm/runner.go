// Package algorithm holds the collective algorithms, one to a file, and runs the one that package algotable chooses.
// Those that send messages are written over Steps, and serve host and GPU alike. The window algorithms exist once for each.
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
	Piece   int // one message of a pipeline
	Segment int // the data that goes through all the stages of an algorithm together, while it is in the cache
	Chunk   int // the most data that goes through the window in one step
	Whole   int // up to this, every rank reduces all the data in a window; above it, each reduces one slice
	Direct  int // from this, ranks check whether they can use each other's buffers
	Stream  int // from this, a result is written past the cache; 0 for never
	Rail    int // each multiple of this adds a rail between hosts
	Rooted  int // like Rail, for a call with a root, where rails cost an extra pass over the data; 0 for never
}

// DefaultSizes are those that programs get.
var DefaultSizes = Sizes{Piece: 256 * kib, Segment: 1 * mib, Chunk: 256 * kib, Whole: 8 * kib, Direct: 24 * kib, Stream: 8 * mib, Rail: 256 * kib, Rooted: 2 * mib}

// A Kernel is a user's operator. It sets dst to a op b, and dst may be a or b.
type Kernel interface{ Apply(dst, a, b []byte) }

// A Call describes a collective whose arguments have been checked. After Choose, it can run on any buffers that fit.
type Call struct {
	Collective algotable.Collective
	Block      int  // the bytes in one rank's block; all ranks give the same, even if Irregular
	Exclusive  bool // makes a Scan an Exscan
	// Irregular says that the blocks are not all one size. Dsts and Srcs then divide the buffers among the ranks.
	Irregular  bool
	Dsts, Srcs [][]byte

	Element int // bytes
	Op      reduce.Op
	Type    reduce.Type
	Kernel  Kernel // if Op is Custom

	Algorithm string // set by Choose

	run       func(*team, args)
	inWindow  bool       // it runs in the host's window, and so starts with a barrier
	short     *shortcut  // nil unless it is one step of that window
	irregular windowFunc // nil unless it is one of irregulars
}

// OneStep reports whether the call can be carried out in two halves, with Runner.Post and Runner.Finish.
func (c *Call) OneStep() bool { return c.short != nil }

// wholeElements rounds a size in bytes down to whole elements, but to no less than one.
func (c *Call) wholeElements(bytes int) int {
	if c.Element&(c.Element-1) == 0 {
		return max(bytes&-c.Element, c.Element)
	}
	return max(bytes-bytes%c.Element, c.Element)
}

// A Runner chooses and runs the algorithms of a group's collectives, on either host or GPU memory.
type Runner struct {
	Group *group.Group

	forced       Forced
	mem          memory
	hostWindow   hostWindow
	deviceWindow deviceWindow // only in a runner from OnDevice

	all    team
	rails  []*team                // by number; nil until used
	routes map[int]*schedule.Tree // by root
}

// NewRunner returns a group's runner for host memory.
func NewRunner(g *group.Group, sizes Sizes, forced Forced) *Runner {
	r := &Runner{Group: g, forced: forced, rails: make([]*team, g.MaxPerHost), routes: map[int]*schedule.Tree{}}
	r.mem = memory{group: g, steps: hostSteps{&g.Messages, &g.Scratch}, sizes: sizes}
	r.hostWindow = hostWindow{group: g, window: &g.Window, mem: &r.mem}
	r.all = team{runner: r, group: g, mem: &r.mem, rank: g.Rank, size: g.Size, facts: algotable.FactsOfSize(g.Size)}
	switch {
	case g.MaxPerHost == 1:
	case len(g.Hosts) == 1:
		r.all.facts |= algotable.OneHost
	default:
		r.all.facts |= algotable.Stacked
	}
	return r
}

// OnDevice returns a runner of the same group for buffers on a GPU. windows says that on every host the ranks can
// read each other's windows. It calls Ring, and so must be part of a collective.
func (r *Runner) OnDevice(device Device, sizes Sizes, windows bool) *Runner {
	gpu := NewRunner(r.Group, sizes, r.forced)
	gpu.mem.steps, gpu.mem.alignment, gpu.mem.scarce, gpu.mem.fixedPieces = device, VectorBytes, true, true
	gpu.deviceWindow = deviceWindow{group: r.Group, device: device, mem: &gpu.mem, onHost: r}
	gpu.all.order = r.Ring()
	gpu.all.facts |= algotable.OnDevice
	if !windows {
		gpu.all.facts &^= algotable.OneHost | algotable.Stacked
	}
	return gpu
}

// Choose picks the algorithm for a call.
func (r *Runner) Choose(c *Call) {
	f := r.all.facts
	if c.Op != reduce.Custom {
		f |= algotable.Commutes
	} else if f&algotable.OneHost != 0 && c.Element*r.Group.Size > r.Group.Window.Capacity() {
		f &^= algotable.OneHost
	}
	if !c.Irregular {
		f |= algotable.Regular
	}
	if r.Group.MaxPerHost*r.Group.Size*min(c.Block, mib) <= mib {
		f |= algotable.Compact
	}
	chosen := choose(c.Collective, f, c.Block, r.forced[c.Collective])
	c.Algorithm, c.run, c.short, c.irregular = chosen.Name, chosen.run, nil, nil
	c.inWindow = chosen.Needs&(algotable.OneHost|algotable.OnDevice) == algotable.OneHost
	switch {
	case !c.inWindow:
	case c.Irregular:
		c.irregular = irregulars[c.Collective]
	case c.Block*r.Group.Size <= min(2*r.mem.sizes.Whole, r.Group.Window.Capacity()):
		c.short = &shortcuts[c.Collective]
	}
}

// Run carries out a call between the group's Begin and End. The runner keeps c, and a Bcast uses only dst.
func (r *Runner) Run(c *Call, root int, dst, src []byte) {
	r.mem.call = c
	switch {
	case c.short != nil:
		c.short.post(&r.hostWindow, root, dst, src)
		if r.Group.Window.Await() {
			c.short.read(&r.hostWindow, root, dst, src)
		}
	case c.irregular != nil:
		c.irregular(&r.hostWindow, root, dst, src)
	default:
		r.runInFull(c, root, dst, src)
	}
}

// Post is the first half of Run for a call of one step, and never waits. The other ranks can then finish the call
// whatever this one does. Call TryFinish at once, and run no other call until this one has finished.
func (r *Runner) Post(c *Call, root int, dst, src []byte) {
	r.mem.call = c
	c.short.post(&r.hostWindow, root, dst, src)
}

// Finish is the second half, with the same arguments.
func (r *Runner) Finish(c *Call, root int, dst, src []byte) {
	r.mem.call = c
	if r.Group.Window.Await() {
		c.short.read(&r.hostWindow, root, dst, src)
	}
}

// TryFinish is Finish if that needs no waiting and meets no error. Otherwise it does nothing, and reports false.
func (r *Runner) TryFinish(c *Call, root int, dst, src []byte) bool {
	if !r.Group.Window.TryAwait() {
		return false
	}
	r.mem.call = c
	c.short.read(&r.hostWindow, root, dst, src)
	return true
}

func (r *Runner) runInFull(c *Call, root int, dst, src []byte) {
	if !c.inWindow {
		r.Group.Record()
	}
	a := args{dst: dst, src: src, dsts: c.Dsts, srcs: c.Srcs, block: c.Block, root: root}
	if c.Collective == algotable.Allgather || c.Collective == algotable.Gather && root == r.Group.Rank {
		moveToOwnBlock(&r.all, &a)
	}
	c.run(&r.all, a)
}

// Ring returns the order for rings, which finishes each host before the next and follows the hardware within it.
// A host's routes are known only there, so on several hosts the first call must be part of a collective.
func (r *Runner) Ring() *schedule.Ring { return r.all.ring() }

// routedOrder works out the order for Ring. Each rank knows only its own place on its host, so the ranks exchange those.
func (r *Runner) routedOrder() []int {
	order := r.Group.LocalRing()
	if len(r.Group.Hosts) == 1 {
		return order
	}
	defer r.Group.Scratch.Release(r.Group.Scratch.Mark())
	places := r.Group.Scratch.Bytes(4 * r.Group.Size)
	own := places[4*r.Group.Rank:][:4]
	binary.LittleEndian.PutUint32(own, uint32(slices.Index(order, r.Group.LocalRank)))
	bruckAllgather(&r.all, args{dst: places, src: own, block: 4})
	order = nil
	for _, ranks := range r.Group.Hosts {
		start := len(order)
		order = append(order, ranks...)
		if !r.Group.Failed() {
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
		r.routes[root] = r.Group.Tree(root)
	}
	return r.routes[root]
}

package group

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/transport/shm"
)

// A Window lets the group's ranks on one host exchange data without messages. Each rank fills Out, all call Barrier,
// and each may then read any other's In. For large data they can instead use each other's buffers: see ShareBuffers.
//
// Ranks are numbered by their index in Layout.Local. A Window can be used only if Layout.HasWindow.
type Window struct {
	group  *Group
	shared *shm.Window
	remote *shm.Remote
	locals int // the number of ranks
	spins  int

	reachTested bool
	reachesAll  bool // this rank can copy to and from the private memory of all the others
}

func (w *Window) open(g *Group) (err error) {
	*w = Window{group: g, locals: len(g.Local), spins: g.engine.Waits.Spins()}
	if !g.HasWindow() {
		return nil
	}
	segment := g.engine.Segment()
	w.remote = segment.NewRemote()
	w.shared, err = segment.OpenWindow(g.windowOffset, int(g.context-blocking), g.segmentRanks, g.LocalRank)
	return err
}

func (w *Window) close() {
	if w.shared != nil {
		w.remote.Close()
		w.shared.Close()
	}
}

// Capacity returns the most bytes that a rank can publish in one Barrier.
func (w *Window) Capacity() int { return w.shared.Capacity() }

// Out returns the buffer that the next Barrier publishes. After an error it returns private memory: the last Barrier
// may have ended before all ranks had arrived, so some may still be reading the shared buffer.
func (w *Window) Out(size int) []byte {
	if w.group.err != nil {
		return make([]byte, size)
	}
	return w.shared.Out(size)
}

// In returns what a rank published in the last Barrier. size must be what that rank gave to Out.
func (w *Window) In(local, size int) []byte { return w.shared.In(local, size) }

// Published is In for a reader that does not know the size, and may return more. The rank must have called Out.
func (w *Window) Published(local int) []byte { return w.shared.Published(local) }

// Barrier waits until all local ranks have called it in the same collective. It reports false after an error.
func (w *Window) Barrier() bool {
	w.Post()
	return w.Await()
}

// Post is the first half of Barrier, and never waits. Until the second half, the rank must leave Out and In alone.
func (w *Window) Post() {
	g := w.group
	if g.err != nil {
		return
	}
	w.shared.Post(w.label())
	if g.unrecorded {
		g.Record()
	}
}

// Await is the second half of Barrier.
func (w *Window) Await() bool {
	if w.group.err != nil {
		return false
	}
	label := w.label()
	missing := w.shared.Await(label, 0, w.spins)
	return missing == w.locals || w.awaitRest(label, missing)
}

// TryAwait is Await if that would succeed at once. Otherwise it reports false, and the barrier is still to be passed.
// The last rank to post wakes those that sleep in one of the two, so call either right after Post.
func (w *Window) TryAwait() bool {
	return w.group.err == nil && w.shared.Await(w.label(), 0, 0) == w.locals
}

func (w *Window) label() shm.Label {
	g := w.group
	return shm.Label{Sequence: g.seq, First: g.label.First, Second: g.label.Second}
}

// awaitRest is the slow part of Await. missing is the first rank that has not arrived.
func (w *Window) awaitRest(label shm.Label, missing int) bool {
	g := w.group
	waiter := g.engine.Waits.Waiter(g.slot.Waiting(g.Call()))
	defer waiter.End()
	for ; missing < w.locals; missing = w.shared.Await(label, missing, 0) {
		peer := g.jobRanks[g.Local[missing]]
		g.recordWait(peer, w.spins+1+waiter.Pauses()) // the count only grows, so the last rank to arrive is the one kept
		if theirs, posted := w.shared.Posted(missing); posted && theirs != label {
			_ = g.Abort(g.mismatchError(peer, theirs.Sequence, call.Label{First: theirs.First, Second: theirs.Second}))
			return false
		}
		g.err = waiter.Pause(peer)
		if g.err == nil && waiter.WillSleep() {
			w.shared.RequestWake()
			g.err = g.CheckSiblings()
		}
		if g.err != nil {
			return false
		}
	}
	return true
}

// An Access says how the local ranks can get at each other's buffers.
type Access int

// Each Access also allows what the ones before it do.
const (
	Staged Access = iota // only by copying through Out and In
	Copied               // with Pull and Push
	Mapped               // with View
)

// A Side is one of a call's two buffers.
type Side int

// The sides.
const (
	Dst Side = iota
	Src
)

// sharedBuffers is what each rank publishes in ShareBuffers.
type sharedBuffers struct {
	locations  [2]shm.Location // by Side
	access     Access
	reachesAll bool
}

const sharedBuffersBytes = int(unsafe.Sizeof(sharedBuffers{}))

// maxReachTested is the most local ranks among which each tests whether it can reach all the others' private memory.
const maxReachTested = 32

// MayMap reports whether ShareBuffers could return Mapped, judging by the last Barrier. All local ranks get the same answer.
func (w *Window) MayMap() bool { return w.shared.AnyAllocated() }

// ShareBuffers tells the local ranks where this one's buffers are. Either may be empty. It returns the best access
// that all ranks allow, each up to its limit. A collective that goes on to use it must end with UnshareBuffers.
func (w *Window) ShareBuffers(dst, src []byte, limit Access) Access {
	if !w.reachTested && w.locals <= maxReachTested {
		w.testReach()
	}
	w.remote.Trim()
	own := sharedBuffers{access: limit, reachesAll: w.reachesAll}
	for side, buf := range [...][]byte{Dst: dst, Src: src} {
		if len(buf) > 0 {
			own.locations[side] = w.group.engine.Segment().Locate(buf)
			if !own.locations[side].Shared() {
				own.access = min(limit, Copied)
			}
		}
	}
	*(*sharedBuffers)(unsafe.Pointer(&w.Out(sharedBuffersBytes)[0])) = own
	if !w.Barrier() {
		return Staged
	}
	access, allReach := Mapped, true
	for local := range w.locals {
		theirs := w.buffersOf(local)
		access, allReach = min(access, theirs.access), allReach && theirs.reachesAll
	}
	if access == Copied && !allReach {
		return Staged
	}
	return access
}

func (w *Window) testReach() {
	if !w.Barrier() { // which ensures that all the local ranks have joined the job
		return
	}
	w.reachTested, w.reachesAll = true, true
	for local, rank := range w.group.segmentRanks {
		w.reachesAll = w.reachesAll && (local == w.group.LocalRank || w.remote.Reaches(rank))
	}
}

func (w *Window) buffersOf(local int) *sharedBuffers {
	return (*sharedBuffers)(unsafe.Pointer(&w.In(local, sharedBuffersBytes)[0]))
}

// View returns the first size bytes of a rank's shared buffer, or nil after an error.
func (w *Window) View(local int, side Side, size int) []byte {
	view, err := w.remote.View(&w.buffersOf(local).locations[side], size)
	w.checkCopy(local, err)
	return view
}

// Pull fills dst from a rank's shared buffer, starting offset bytes into it.
func (w *Window) Pull(dst []byte, local int, side Side, offset int) {
	if w.group.err == nil && len(dst) > 0 {
		w.checkCopy(local, w.remote.Pull(dst, w.group.segmentRanks[local], &w.buffersOf(local).locations[side], offset))
	}
}

// Push copies src into a rank's shared Dst, starting offset bytes into it.
func (w *Window) Push(local, offset int, src []byte) {
	if w.group.err == nil && len(src) > 0 {
		w.checkCopy(local, w.remote.Push(w.group.segmentRanks[local], &w.buffersOf(local).locations[Dst], offset, src))
	}
}

// UnshareBuffers waits until no rank is using another's buffers.
func (w *Window) UnshareBuffers() {
	// No rank can have finished this collective yet. So one that is gone has failed, and its program may have
	// changed its buffers while this rank was reading them.
	for local, rank := range w.group.segmentRanks {
		if w.group.engine.Segment().Gone(rank) {
			w.checkCopy(local, shm.ErrGone)
		}
	}
	w.Barrier()
}

func (w *Window) checkCopy(local int, err error) {
	if g := w.group; err != nil && g.err == nil {
		peer := g.jobRanks[g.Local[local]]
		g.err = g.engine.FailCallAfterDelay(g.Call(), peer, message.Lost(g.member, peer, err))
	}
}

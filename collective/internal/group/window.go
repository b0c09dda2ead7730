package group

import (
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/message"
	"github.com/gorun-hpc/gorun/transport/shm"
)

type Window struct {
	group         *Group
	shared        *shm.Window
	remote        *shm.Remote
	locals, spins int
	reach         reach
}

// Capacity returns the most bytes that a rank can publish in one Barrier.
func (w *Window) Capacity() int { return w.shared.Capacity() }

// Out returns the buffer that the next Barrier publishes.
func (w *Window) Out(size int) []byte { return w.shared.Out(size) }

// In returns what a rank published in the last Barrier. size must be what it gave to Out.
func (w *Window) In(local, size int) []byte { return w.shared.In(local, size) }

// Barrier waits until all local ranks have called it in the same collective, and reports whether they have.
func (w *Window) Barrier() bool {
	if w.group.err != nil {
		return false
	}
	label := shm.Label{Sequence: w.group.seq, First: w.group.label.First, Second: w.group.label.Second}
	w.shared.Post(label)
	if w.group.unrecorded {
		w.group.Record() // while the others are on their way
	}
	missing := w.shared.Await(label, 0, w.spins)
	return missing == w.locals || w.awaitRest(label, missing)
}

func (w *Window) awaitRest(label shm.Label, missing int) bool {
	waiter := w.group.engine.Waits.Waiter(w.group.slot.Waiting(w.group.Call()))
	for pauses := w.spins + 1; missing < w.locals; missing, pauses = w.shared.Await(label, missing, 0), pauses+1 {
		peer := w.group.jobRanks[w.group.Local[missing]]
		w.group.noteWait(peer, pauses) // which leaves the last to arrive
		if theirs, posted := w.shared.Posted(missing); posted && theirs != label {
			waiter.End()
			w.group.mismatch(peer, theirs.Sequence, call.Label{First: theirs.First, Second: theirs.Second})
			return false
		}
		if w.group.err = waiter.Pause(peer); w.group.err != nil {
			return false
		}
		if waiter.WillSleep() {
			w.shared.RequestWake()
			if w.group.CheckSiblings() != nil {
				waiter.End()
				return false
			}
		}
	}
	waiter.End()
	return true
}

// An Access says how the local ranks can get at each other's buffers.
type Access int

// Each Access allows what the ones before it do.
const (
	Staged Access = iota // only through the window
	Copied               // also with Pull and Push
	Mapped               // also with View
)

// A Side is one of a call's two buffers.
type Side int

// The sides.
const (
	Dst Side = iota
	Src
)

// An exposure is what ShareBuffers publishes.
type exposure struct {
	places [2]shm.Location
	access Access
	reach  bool // it can copy to and from the private memory of all the others
}

const exposureBytes = int(unsafe.Sizeof(exposure{}))

// mostCopiers bounds the local ranks for which each tests its reach to all the others.
const mostCopiers = 32

type reach struct{ tested, all bool }

// ShareBuffers tells the local ranks where this one's buffers are, of which either may be empty, and returns the access
// that all allow. Each allows at most limit. Unless the result is Staged, the collective must end with UnshareBuffers.
func (w *Window) ShareBuffers(dst, src []byte, limit Access) Access {
	if !w.reach.tested && len(w.group.Local) <= mostCopiers && w.Barrier() { // all have joined the job by now
		w.reach = reach{tested: true, all: true}
		for local, rank := range w.group.inHost {
			w.reach.all = w.reach.all && (local == w.group.LocalRank || w.remote.Reaches(rank))
		}
	}
	w.remote.Trim()
	own := exposure{access: limit, reach: w.reach.all}
	for side, buf := range [...][]byte{Dst: dst, Src: src} {
		if len(buf) > 0 {
			own.places[side] = w.group.engine.Segment().Locate(buf)
			if !own.places[side].Shared() {
				own.access = min(limit, Copied)
			}
		}
	}
	*(*exposure)(unsafe.Pointer(&w.Out(exposureBytes)[0])) = own
	if !w.Barrier() {
		return Staged
	}
	access, allReach := Mapped, true
	for local := range w.group.Local {
		theirs := w.exposure(local)
		access, allReach = min(access, theirs.access), allReach && theirs.reach
	}
	if access == Copied && !allReach {
		return Staged
	}
	return access
}

func (w *Window) exposure(local int) *exposure {
	return (*exposure)(unsafe.Pointer(&w.In(local, exposureBytes)[0]))
}

// View returns the first size bytes of a rank's exposed buffer, or nil after an error.
func (w *Window) View(local int, side Side, size int) []byte {
	view, err := w.remote.View(&w.exposure(local).places[side], size)
	w.checkCopy(local, err)
	return view
}

// Pull fills dst from a rank's exposed buffer, starting offset bytes into it.
func (w *Window) Pull(dst []byte, local int, side Side, offset int) {
	if w.group.err == nil && len(dst) > 0 {
		w.checkCopy(local, w.remote.Pull(dst, w.group.inHost[local], &w.exposure(local).places[side], offset))
	}
}

// Push copies src into a rank's exposed Dst, starting offset bytes into it.
func (w *Window) Push(local, offset int, src []byte) {
	if w.group.err == nil && len(src) > 0 {
		w.checkCopy(local, w.remote.Push(w.group.inHost[local], &w.exposure(local).places[Dst], offset, src))
	}
}

// UnshareBuffers waits until no rank is using another's buffers.
func (w *Window) UnshareBuffers() {
	// No rank can have finished yet, so one that is gone has failed, and its program may have changed its buffers.
	for local, rank := range w.group.inHost {
		if w.group.engine.Segment().Gone(rank) {
			w.checkCopy(local, shm.ErrGone)
		}
	}
	w.Barrier()
}

func (w *Window) checkCopy(local int, err error) {
	if err != nil && w.group.err == nil {
		peer := w.group.jobRanks[w.group.Local[local]]
		w.group.err = w.group.engine.FailCallAfterDelay(w.group.Call(), peer, message.Lost(w.group.member, peer, err))
	}
}

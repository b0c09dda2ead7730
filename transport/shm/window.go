package shm

import (
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/transport/internal/racesync"
)

const (
	postBytes = 2 * cacheLine
	// postInline is how much data fits in a post itself. The first 32 bytes share a cache line with its stamp.
	postInline = postBytes - 8 - int(unsafe.Sizeof(Label{}))
	// windowsPerOffset is how many windows an offset has room for.
	windowsPerOffset = 2
)

// The flags of a post.
const (
	inBuffer     = 1 << iota // its data is too long to be inline
	hasAllocated             // its owner has called Alloc
	flagBits     = iota
)

// A Label says what a step is part of, so that ranks can tell that they agree.
type Label struct{ Sequence, First, Second uint64 }

// A windowPost is what a member writes in one step. Only its owner writes it.
type windowPost struct {
	stamp  atomic.Uint64 // the step above flagBits, and the flags; written last
	label  Label
	inline [postInline]byte
}

type windowHead struct {
	sleepers atomic.Uint32 // nonzero if some member wants to be woken at the end of the step
	closed   atomic.Uint32 // members that have closed, plus keptMark if the window's memory is to stay
	second   atomic.Uint32 // in window 0: nonzero if some member has opened window 1
	_        [cacheLine - 12]byte
}

// A Window lets some of a host's ranks publish data to each other with no messages. It moves in steps. In each,
// every member fills its Out, posts, and waits until all have arrived; it may then read any member's In until
// it posts again. Two buffers a member are enough, as no member can be two steps ahead of another.
//
// In a window of two, a member's next Out may be the very buffer that is the other's In, because memory that a CPU has
// just read is twice as fast for it to write. So read each byte of In before writing that byte of Out, and never read your own In.
//
// Members are numbered by their index in the list given to OpenWindow. A Window serves one goroutine at a time.
type Window struct {
	segment    *Segment
	offset     int64
	memory     []byte
	head       *windowHead
	posts      []windowPost // two for each member
	buffers    []byte       // two for each member, for data that does not fit in a post
	capacity   int
	members    []int
	self       int
	step       uint64
	flags      uint64 // those of all the posts of the current step that have been seen
	usedBuffer uint64 // inBuffer if the latest Out since the last Post has returned one of the buffers
	swapped    int    // in a window of two: 1 if the members have swapped buffers for their next Outs
	inFrom     int    // what swapped was when the current step was posted
}

// bufferBytes returns the size of each of a window's buffers. Together they take at most 8 MiB,
// unless that would leave a buffer with less than 16 bytes for every member.
func bufferBytes(members int) int {
	return max(perRank(4<<20, members, 4<<10, 256<<10), roundUp(16*members, cacheLine))
}

func windowBytes(members int) int {
	return roundUp(cacheLine+2*members*(postBytes+bufferBytes(members)), pageSize)
}

// reservationBytes returns the room at each offset. That is enough for windowsPerOffset windows of up to so many members.
func reservationBytes(members int) int {
	return windowsPerOffset * (windowBytes(members) + 8<<20)
}

// OpenWindow maps window 0 or 1 at an offset from JobWindow or ReserveWindow, for the given ranks, of which this is members[self].
// Window 0 must be open before window 1.
func (s *Segment) OpenWindow(offset int64, index int, members []int, self int) (*Window, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first := s.pool.open[offset]; first != nil {
		first.head.second.Store(1)
	}
	offset += int64(index * reservationBytes(s.size) / windowsPerOffset)
	memory, err := s.mapWindow(offset, windowBytes(len(members)))
	if err != nil {
		return nil, err
	}
	w := &Window{
		segment:  s,
		offset:   offset,
		memory:   memory,
		head:     at[windowHead](memory, 0),
		posts:    unsafe.Slice(at[windowPost](memory, cacheLine), 2*len(members)),
		buffers:  memory[cacheLine+2*len(members)*postBytes:],
		capacity: bufferBytes(len(members)),
		members:  members,
		self:     self,
		flags:    hasAllocated, // as far as anybody knows
	}
	s.pool.open[offset] = w
	return w, nil
}

// Capacity returns the most bytes that a member can publish in one step.
func (w *Window) Capacity() int { return w.capacity }

// Out returns the buffer that this member's next Post publishes. Readers must ask In for the same size.
func (w *Window) Out(size int) []byte {
	if size <= postInline {
		w.usedBuffer = 0
		return w.post(w.self, w.step+1).inline[:size]
	}
	w.usedBuffer = inBuffer
	return w.buffer(w.self, w.step+1, w.swapped)[:size]
}

// In returns what a member published in the current step, once all have arrived.
func (w *Window) In(member, size int) []byte {
	if size <= postInline {
		return w.post(member, w.step).inline[:size]
	}
	return w.buffer(member, w.step, w.inFrom)[:size]
}

// Published is In for a reader that does not know the size, and may return more. The member must have called Out for this step.
func (w *Window) Published(member int) []byte {
	if p := w.post(member, w.step); p.stamp.Load()&inBuffer == 0 {
		return p.inline[:]
	}
	return w.buffer(member, w.step, w.inFrom)
}

func (w *Window) post(member int, step uint64) *windowPost { return &w.posts[2*member+int(step&1)] }

func (w *Window) buffer(member int, step uint64, swapped int) []byte {
	slot := 2*member + int(step&1)
	if len(w.members) == 2 {
		slot = member ^ swapped
	}
	return w.buffers[slot*w.capacity:][:w.capacity:w.capacity]
}

// Post begins the next step.
func (w *Window) Post(label Label) {
	step := w.step + 1
	own := w.post(w.self, step)
	own.label = label
	w.flags = w.usedBuffer | w.segment.heap.postFlag.Load()
	racesync.Release(uint64(w.offset) + step&1)
	own.stamp.Store(step<<flagBits | w.flags)
	w.step = step
}

// Await waits briefly for the members from first on to post the current step with the given label. It checks up to
// 1+spins times. It returns the first member that has not or, if all have, the number of members.
func (w *Window) Await(label Label, first, spins int) int {
	step := w.step
	for member := first; member < len(w.members); member++ {
		if member == w.self {
			continue
		}
		p := w.post(member, step)
		stamp := p.stamp.Load()
		for ; stamp>>flagBits != step; stamp = p.stamp.Load() {
			spins--
			if spins < 0 {
				return member
			}
			Relax()
		}
		if p.label.Sequence != label.Sequence || p.label.First != label.First || p.label.Second != label.Second {
			return member
		}
		w.flags |= stamp & (1<<flagBits - 1)
	}
	racesync.Acquire(uint64(w.offset) + step&1)
	w.inFrom, w.swapped, w.usedBuffer = w.swapped, w.swapped^int(w.flags&inBuffer), 0
	if w.head.sleepers.Load() != 0 {
		w.wakeSleepers()
	}
	return len(w.members)
}

// AnyAllocated reports whether some member had called Alloc by the last step, or there has been none. Once all have
// arrived, all get the same answer.
func (w *Window) AnyAllocated() bool { return w.flags&hasAllocated != 0 }

// Posted returns the label with which a member has posted the current step, if it has.
func (w *Window) Posted(member int) (Label, bool) {
	p := w.post(member, w.step)
	if p.stamp.Load()>>flagBits != w.step {
		return Label{}, false
	}
	return p.label, true
}

// Recent returns the label of either of a member's last two steps, if that has the given sequence number.
// Unlike the other methods, it may be called by any goroutine until Close.
func (w *Window) Recent(member int, sequence uint64) (Label, bool) {
	for step := range uint64(2) {
		if p := w.post(member, step); p.stamp.Load() != 0 && p.label.Sequence == sequence {
			return p.label, true
		}
	}
	return Label{}, false
}

// RequestWake asks to be woken when all have arrived. Call it after Segment.SetAsleep, and Await once more before sleeping.
func (w *Window) RequestWake() { w.head.sleepers.Store(1) }

func (w *Window) wakeSleepers() {
	if w.head.sleepers.Swap(0) != 0 {
		for _, rank := range w.members {
			if rank != w.segment.rank {
				w.segment.wake(w.segment.mailbox(rank))
			}
		}
	}
}

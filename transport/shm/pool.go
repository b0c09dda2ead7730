package shm

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Mapping a window, faulting its pages in and freeing them again take many times as long as the rest of a Split and its
// Close. So a rank keeps the memory of a few windows that it has reserved, and the mappings of a few that it has used.
const (
	maxKept   = 4
	maxMapped = 8
	// keptMark is added to a window's count of closed members. It is in the same word so that the last member need not
	// read the window again, which may be in use by then.
	keptMark = 1 << 31
	// reuseTries bounds the vacated offsets that one ReserveWindow tries.
	reuseTries = 4
)

// A windowPool holds what a rank knows of the offsets of windows.
type windowPool struct {
	open     map[int64]*Window
	reserved map[int64]bool // all the offsets that ReserveWindow has returned
	unused   []int64        // those that came back through UnreserveWindow
	kept     []*Window      // closed windows at those offsets whose memory stays
	vacated  []int64        // the offsets of the other closed windows, whose last member frees their memory
	mapped   []*Window      // closed windows of which only the mapping is of use, the oldest first
}

// ReserveWindow returns an offset with room for windows of any of the host's ranks. The offset is reused once
// this rank has opened window 0 there and all members have closed that window, so close window 1 first.
func (s *Segment) ReserveWindow() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := &s.pool
	if last := len(p.unused) - 1; last >= 0 {
		offset := p.unused[last]
		p.unused = p.unused[:last]
		return offset
	}
	for i, w := range p.kept {
		if w.reset() {
			p.kept = slices.Delete(p.kept, i, i+1)
			p.keepMapping(w)
			return w.offset
		}
	}
	for range min(len(p.vacated), reuseTries) {
		offset := p.vacated[0]
		p.vacated = p.vacated[1:]
		if s.reclaim(offset) {
			return offset
		}
		p.vacated = append(p.vacated, offset)
	}
	offset := s.reserve(reservationBytes(s.size))
	p.reserved[offset] = true
	return offset
}

// UnreserveWindow takes back an offset from ReserveWindow at which no window has been opened.
func (s *Segment) UnreserveWindow(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pool.unused = append(s.pool.unused, offset)
}

// reset makes the offset of a kept window ready for any members, and reports whether it could. It cannot until all of
// the last ones have closed the window. What they left in its buffers does no harm.
func (w *Window) reset() bool {
	if w.head.closed.Load() != keptMark+uint32(len(w.members)) {
		return false
	}
	if w.head.second.Load() != 0 {
		return w.segment.zero(w.offset)
	}
	clear(w.memory[:min(cacheLine+2*w.segment.size*postBytes, len(w.memory))])
	return true
}

// reclaim zeroes the room at a vacated offset, and reports whether it could. It must not until the last member has
// closed the window and zeroed it, which shows as a head that is all zero. If that member's zeroing is still going on,
// the kernel makes this one wait for it.
func (s *Segment) reclaim(offset int64) bool {
	var head [cacheLine]byte
	_, err := s.file.ReadAt(head[:], offset)
	return err == nil && head == [cacheLine]byte{} && s.zero(offset)
}

func (s *Segment) zero(offset int64) bool {
	return unix.Fallocate(int(s.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, int64(reservationBytes(s.size))) == nil
}

// mapWindow is mapRange, but takes the mapping of a closed window if one fits. The caller holds the lock.
func (s *Segment) mapWindow(offset int64, bytes int) ([]byte, error) {
	for i, w := range s.pool.mapped {
		if w.offset == offset && len(w.memory) == bytes {
			s.pool.mapped = slices.Delete(s.pool.mapped, i, i+1)
			return w.memory, nil
		}
	}
	return s.mapRange(offset, bytes)
}

func (p *windowPool) keepMapping(w *Window) {
	if len(p.mapped) == maxMapped {
		unmap(p.mapped[0].memory)
		p.mapped = slices.Delete(p.mapped, 0, 1)
	}
	p.mapped = append(p.mapped, w)
}

// Close gives the window up. The last member to close it frees its memory, unless the rank that reserved it keeps that.
func (w *Window) Close() {
	w.segment.mu.Lock()
	defer w.segment.mu.Unlock()
	p := &w.segment.pool
	delete(p.open, w.offset)
	if p.reserved[w.offset] && len(p.kept) < maxKept {
		w.head.closed.Add(keptMark + 1)
		p.kept = append(p.kept, w)
		return
	}
	if w.head.closed.Add(1) == uint32(len(w.members)) {
		_ = unix.Madvise(w.memory, unix.MADV_REMOVE) // failing that, it goes when the job ends
	}
	if p.reserved[w.offset] {
		p.vacated = append(p.vacated, w.offset)
	}
	p.keepMapping(w)
}

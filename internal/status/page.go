package status

import (
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CheckInterval is the longest that a waiting rank should sleep before it checks its condition again.
const CheckInterval = 100 * time.Millisecond

// keptClosed is how many closed communicators stay on the page, so that they can be named if a peer still waits on one.
const keptClosed = 4

// A Page is a rank's side of its status page. It is safe for concurrent use.
type Page struct {
	mu     sync.Mutex
	layout *pageLayout
	closed []*slotLayout // oldest first

	waits           uint64 // counts the waits that have ever been shown
	episode, checks uint64 // an episode is a run of reports that are all the same, and checks counts those
	finding         Finding
	moves           uint64
}

// Open maps a local rank's page of file, for the life of the process. With a nil file the page is private.
func Open(file *os.File, localRank int) (*Page, error) {
	if file == nil {
		return newPage(new(pageLayout)), nil
	}
	offset := localRank * PageSize
	info, err := file.Stat()
	if err != nil {
		return nil, fmt.Errorf("status page: %w", err)
	}
	if info.Size() < int64(offset+PageSize) {
		return nil, fmt.Errorf("status page: %d bytes hold no page for local rank %d", info.Size(), localRank)
	}
	lead := offset % os.Getpagesize()
	memory, err := unix.Mmap(int(file.Fd()), int64(offset-lead), lead+PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("mapping the status page: %w", err)
	}
	return newPage((*pageLayout)(unsafe.Pointer(&memory[lead]))), nil
}

func newPage(layout *pageLayout) *Page {
	layout.headerLayout = headerLayout{magic: pageMagic}
	return &Page{layout: layout}
}

// Slot starts the record of a communicator. id is World, or the same on all its members and on no other
// communicator of the job. If the page is full, the slot is in private memory, and only the
// communicator's long waits are shown.
func (p *Page) Slot(id uint64, size int) *Slot {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &Slot{page: p, id: id, size: uint64(size)}
	switch full := p.layout.usedSlots == slotCount; {
	case len(p.closed) >= keptClosed, full && len(p.closed) > 0:
		s.layout, p.closed = p.closed[0], p.closed[1:]
	case full:
		s.layout, s.page = new(slotLayout), nil
	default:
		s.layout = &p.layout.slots[p.layout.usedSlots]
		p.layout.usedSlots++
	}
	*s.layout = slotLayout{}
	s.layout.identity.set(0, id, s.size, slotOpen, 0)
	return s
}

// A Slot records one communicator's collectives. Like the collectives, it serves one goroutine at a time.
type Slot struct {
	layout   *slotLayout
	page     *Page // nil if the layout is private
	id, size uint64
	serial   uint64 // calls entered
	lastSeq  uint64
}

// Enter records that the program is now inside a call. Starting a non-blocking call is an Enter and an Exit,
// and waiting for it is another pair with the same Call.
func (s *Slot) Enter(c *Call) {
	index := uint64(historyLength)
	if c.Seq > s.lastSeq {
		s.lastSeq, index = c.Seq, c.Seq%historyLength
	}
	s.serial++
	s.layout.calls[index].setCall(s.id, c)
	s.layout.current = s.serial<<8 | index
}

// Exit records that the call has returned.
func (s *Slot) Exit() { s.layout.current = 0 }

// Waiting describes a wait in a call on this communicator. Any goroutine may ask.
func (s *Slot) Waiting(call Call) Waiting { return Waiting{Comm: s.id, Size: int(s.size), Call: call} }

// Close records that this rank will make no more calls on the communicator, and whether all that it sent has arrived.
func (s *Slot) Close(delivered bool) {
	state := uint64(slotClosing)
	if delivered {
		state = slotClosed
	}
	s.layout.current = 0
	s.layout.identity.set(0, s.id, s.size, state, s.lastSeq)
	if p := s.page; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.closed = append(p.closed, s.layout)
		s.layout, s.page = new(slotLayout), nil
	}
}

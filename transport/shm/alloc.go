package shm

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

type allocation struct {
	memory []byte
	size   int // as requested
	offset int64
}

func addressOf(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

// regionBytes rounds a size up by at most an eighth, so that a freed region suits later ones of about its size.
// A region never changes its size, because peers keep it mapped.
func regionBytes(size int) int {
	return roundUp(size, max(pageSize, 1<<max(bits.Len(uint(size))-4, 0)))
}

// A block is an aligned range of 1<<order addresses.
type block struct {
	order  int
	number uintptr
}

// A heap holds a rank's allocations.
type heap struct {
	orders   atomic.Uint64 // has a bit for each order that a block has ever had
	postFlag atomic.Uint64 // hasAllocated, once there has been an allocation

	mu sync.Mutex // guards what follows
	// live finds the allocation that holds an address. Each is listed under the one or two blocks that it touches, of the
	// smallest order that is longer than it. A block then holds few, so a search takes one lookup for each order in use.
	live  map[block][]*allocation
	freed map[int][]int64 // the offsets of regions that can be reused, by their size
}

func (a *allocation) blocks() []block {
	order, start := bits.Len(uint(len(a.memory))), addressOf(a.memory)
	return slices.Compact([]block{{order, start >> order}, {order, (start + uintptr(len(a.memory)) - 1) >> order}})
}

// find returns the allocation that holds an address, or nil.
func (h *heap) find(address uintptr) *allocation {
	for orders := h.orders.Load(); orders != 0; orders &= orders - 1 {
		order := bits.TrailingZeros64(orders)
		for _, a := range h.live[block{order, address >> order}] {
			if address-addressOf(a.memory) < uintptr(len(a.memory)) {
				return a
			}
		}
	}
	return nil
}

// Alloc returns size zeroed bytes that the host's other ranks can map. size must be positive.
func (s *Segment) Alloc(size int) ([]byte, error) {
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return nil, err
	}
	if total := (machine.Totalram + machine.Totalswap) * uint64(machine.Unit); uint64(size) > total {
		return nil, fmt.Errorf("%d bytes are more than this host's %d of memory", size, total)
	}
	h, bytes := &s.heap, regionBytes(size)
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.freed[bytes]) == 0 {
		h.freed[bytes] = append(h.freed[bytes], s.reserve(bytes))
	}
	last := len(h.freed[bytes]) - 1
	a := &allocation{size: size, offset: h.freed[bytes][last]}
	var err error
	if a.memory, err = s.mapRange(a.offset, bytes); err != nil {
		return nil, err
	}
	h.freed[bytes] = h.freed[bytes][:last]
	for _, b := range a.blocks() {
		h.live[b] = append(h.live[b], a)
		h.orders.Or(1 << b.order)
	}
	h.postFlag.Store(hasAllocated)
	return a.memory[:size:size], nil
}

// Free releases memory from Alloc. buf must have its start and its capacity. It works after Close too.
func (s *Segment) Free(buf []byte) error {
	h := &s.heap
	h.mu.Lock()
	defer h.mu.Unlock()
	a := h.find(addressOf(buf))
	if a == nil || addressOf(buf) != addressOf(a.memory) || cap(buf) != a.size {
		return errors.New("the buffer is not one that Alloc returned, or has been freed already")
	}
	for _, b := range a.blocks() {
		h.live[b] = slices.DeleteFunc(h.live[b], func(other *allocation) bool { return other == a })
		if len(h.live[b]) == 0 {
			delete(h.live, b)
		}
	}
	defer unmap(a.memory)
	if err := unix.Madvise(a.memory, unix.MADV_REMOVE); err != nil {
		return err
	}
	h.freed[len(a.memory)] = append(h.freed[len(a.memory)], a.offset)
	if s.head != nil {
		at[preamble](s.head, 0).freed.Add(int64(len(a.memory)))
	}
	return nil
}

// A Location tells another rank of the host where a buffer lies. It holds no pointers, and the zero Location means none.
type Location struct {
	address      uint64 // in its owner's memory
	region, size int64  // the part of the file that holds it; 0 for private memory
	offset       int64  // within the region
}

// Shared reports whether the buffer came from Alloc.
func (p *Location) Shared() bool { return p.region != 0 }

// Locate returns the location of buf, which must stay alive and off the stack while peers use it.
func (s *Segment) Locate(buf []byte) Location {
	h, address := &s.heap, addressOf(buf)
	if h.orders.Load() != 0 {
		h.mu.Lock()
		defer h.mu.Unlock()
		if a := h.find(address); a != nil {
			if offset := int(address - addressOf(a.memory)); offset+len(buf) <= a.size {
				return Location{uint64(address), a.offset, int64(len(a.memory)), int64(offset)}
			}
		}
	}
	if s.singleCopy {
		s.huge.recordUse(buf)
	}
	return Location{address: uint64(address)}
}

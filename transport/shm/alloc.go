package shm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

type allocation struct {
	memory []byte
	size   int // as requested
	offset int64
}

func addressOf(buf []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(buf))) }

func findAllocation(all []allocation, address uintptr) (int, bool) {
	return slices.BinarySearchFunc(all, address, func(a allocation, address uintptr) int {
		return cmp.Compare(addressOf(a.memory), address)
	})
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
	mapped := roundUp(size, pageSize)
	offset := s.reserve(mapped)
	memory, err := s.mapRange(offset, mapped)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	all := *s.allocations.Load()
	i, _ := findAllocation(all, addressOf(memory))
	s.allocations.Store(new(slices.Concat(all[:i], []allocation{{memory, size, offset}}, all[i:])))
	return memory[:size:size], nil
}

// Free releases memory from Alloc, of which buf must be the whole, up to its capacity. It works after Close too.
func (s *Segment) Free(buf []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := *s.allocations.Load()
	i, found := findAllocation(all, addressOf(buf))
	if !found || cap(buf) != all[i].size {
		return errors.New("the buffer is not one that Alloc returned, or has been freed already")
	}
	s.allocations.Store(new(slices.Concat(all[:i], all[i+1:])))
	defer unmap(all[i].memory)
	return unix.Madvise(all[i].memory, unix.MADV_REMOVE)
}

// A Place tells another rank of the host where a buffer lies. It holds no pointers, and the zero Place is nowhere.
type Place struct {
	address      uint64 // in its owner's memory
	region, size int64  // the part of the file that holds it; 0 for private memory
	offset       int64  // within the region
}

// Shared reports whether the buffer came from Alloc.
func (p *Place) Shared() bool { return p.region != 0 }

// Locate returns the place of buf, which must stay alive and off the stack while peers use it.
func (s *Segment) Locate(buf []byte) Place {
	address := addressOf(buf)
	all := *s.allocations.Load()
	i, found := findAllocation(all, address)
	if !found {
		i--
	}
	if i >= 0 {
		a := &all[i]
		if offset := int(address - addressOf(a.memory)); offset+len(buf) <= a.size {
			return Place{uint64(address), a.offset, int64(len(a.memory)), int64(offset)}
		}
	}
	return Place{address: uint64(address)}
}

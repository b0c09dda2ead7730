package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Pinned is host memory that the device copies to and from while the host does other work.
type Pinned []byte

// A HostAllocator provides memory that is outside Go's heap, in whole pages.
type HostAllocator interface {
	Alloc(bytes int) ([]byte, error)
	Free(memory []byte) error
}

type anonymousMemory struct{}

func (anonymousMemory) Alloc(bytes int) ([]byte, error) {
	return unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
}

func (anonymousMemory) Free(memory []byte) error { return unix.Munmap(memory) }

// AllocPinned returns page-locked memory, which the caller must pass whole to FreePinned.
func (d *Device) AllocPinned(bytes int) (Pinned, error) {
	return d.AllocPinnedFrom(anonymousMemory{}, bytes)
}

// AllocPinnedFrom is AllocPinned with the memory of an allocator. If the driver cannot lock that, it gives its own.
func (d *Device) AllocPinnedFrom(from HostAllocator, bytes int) (Pinned, error) {
	memory, err := d.allocRegistered(from, bytes)
	if errors.Is(err, ErrNotSupported) {
		memory, err = d.allocFromDriver(bytes)
	}
	if err != nil {
		return nil, fmt.Errorf("pinning %d bytes of host memory: %w", bytes, err)
	}
	return memory, nil
}

func (d *Device) allocRegistered(from HostAllocator, bytes int) (Pinned, error) {
	memory, err := from.Alloc(bytes)
	if err != nil {
		return nil, err
	}
	if err := d.call(cuMemHostRegister, uintptr(unsafe.Pointer(&memory[0])), uintptr(bytes), hostRegisterPortable); err != nil {
		return nil, errors.Join(err, from.Free(memory))
	}
	d.allocators.Store(&memory[0], from)
	return memory, nil
}

func (d *Device) allocFromDriver(bytes int) (Pinned, error) {
	var first *byte
	if err := d.call(cuMemHostAlloc, uintptr(unsafe.Pointer(&first)), uintptr(bytes), hostAllocPortable); err != nil {
		return nil, err
	}
	return unsafe.Slice(first, bytes), nil
}

// FreePinned releases what AllocPinned or AllocPinnedFrom returned.
func (d *Device) FreePinned(memory Pinned) error {
	stored, _ := d.allocators.LoadAndDelete(&memory[0])
	from, registered := stored.(HostAllocator)
	if !registered {
		return d.callExclusively(cuMemFreeHost, uintptr(unsafe.Pointer(&memory[0])))
	}
	if err := d.callExclusively(cuMemHostUnregister, uintptr(unsafe.Pointer(&memory[0]))); err != nil {
		return err
	}
	return from.Free(memory)
}

package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Pinned is host memory that the device copies to and from while the host does other work.
type Pinned []byte

// AllocPinned returns page-locked memory, which the caller must pass whole to FreePinned.
// It prefers ordinary anonymous memory, registered with the driver. Unlike memory that the driver maps
// itself, that is sure to work in every system call that the host transports make.
func (d *Device) AllocPinned(bytes int) (Pinned, error) {
	memory, err := d.allocRegistered(bytes)
	if errors.Is(err, ErrNotSupported) {
		memory, err = d.allocFromDriver(bytes)
	}
	if err != nil {
		return nil, fmt.Errorf("pinning %d bytes of host memory: %w", bytes, err)
	}
	return memory, nil
}

func (d *Device) allocRegistered(bytes int) (Pinned, error) {
	memory, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return nil, err
	}
	if err := d.call(cuMemHostRegister, uintptr(unsafe.Pointer(&memory[0])), uintptr(bytes), hostRegisterPortable); err != nil {
		return nil, errors.Join(err, unix.Munmap(memory))
	}
	return memory, nil
}

func (d *Device) allocFromDriver(bytes int) (Pinned, error) {
	var first *byte
	if err := d.call(cuMemHostAlloc, uintptr(unsafe.Pointer(&first)), uintptr(bytes), hostAllocPortable); err != nil {
		return nil, err
	}
	d.driverMapped.Store(first, true)
	return unsafe.Slice(first, bytes), nil
}

// FreePinned releases what AllocPinned returned.
func (d *Device) FreePinned(memory Pinned) error {
	if _, ok := d.driverMapped.LoadAndDelete(&memory[0]); ok {
		return d.callExclusively(cuMemFreeHost, uintptr(unsafe.Pointer(&memory[0])))
	}
	if err := d.callExclusively(cuMemHostUnregister, uintptr(unsafe.Pointer(&memory[0]))); err != nil {
		return err
	}
	return unix.Munmap(memory)
}

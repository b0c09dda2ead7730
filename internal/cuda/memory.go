package cuda

import (
	"fmt"
	"unsafe"
)

// A Pointer is an address in a GPU's memory.
type Pointer uint64

// Add returns the address that many bytes further on.
func (p Pointer) Add(bytes int) Pointer { return p + Pointer(bytes) }

// Alloc returns device memory with arbitrary contents. bytes must be above zero.
func (d *Device) Alloc(bytes int) (Pointer, error) {
	var p Pointer
	if err := d.call(cuMemAlloc, uintptr(unsafe.Pointer(&p)), uintptr(bytes)); err != nil {
		return 0, fmt.Errorf("allocating %d bytes on %s: %w", bytes, d.Name, err)
	}
	return p, nil
}

// Free releases what Alloc returned.
func (d *Device) Free(p Pointer) error { return d.callExclusively(cuMemFree, uintptr(p)) }

// Upload copies any host memory to the device, and waits until it is there.
func (d *Device) Upload(dst Pointer, src []byte) error {
	if len(src) == 0 {
		return nil
	}
	if err := d.call(cuMemcpyHtoD, uintptr(dst), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src))); err != nil {
		return err
	}
	// The copy returns once the driver has staged the bytes, which may be before they arrive.
	return d.DefaultStream().Wait()
}

// Download copies device memory to any host memory, and waits until it is there.
func (d *Device) Download(dst []byte, src Pointer) error {
	if len(dst) == 0 {
		return nil
	}
	return d.call(cuMemcpyDtoH, uintptr(unsafe.Pointer(&dst[0])), uintptr(src), uintptr(len(dst)))
}

// CheckRange returns an error unless the bytes at p lie in memory that is allocated on this device.
func (d *Device) CheckRange(p Pointer, bytes int) error {
	query := &struct {
		attributes [4]uint32
		answers    [4]unsafe.Pointer
		start      Pointer
		size       uint64
		memoryType uint32
		ordinal    int32
	}{attributes: [4]uint32{pointerMemoryType, pointerOrdinal, pointerRangeStart, pointerRangeSize}}
	query.answers = [4]unsafe.Pointer{
		unsafe.Pointer(&query.memoryType), unsafe.Pointer(&query.ordinal), unsafe.Pointer(&query.start), unsafe.Pointer(&query.size),
	}
	err := d.call(cuPointerGetAttributes, uintptr(len(query.attributes)),
		uintptr(unsafe.Pointer(&query.attributes)), uintptr(unsafe.Pointer(&query.answers)), uintptr(p))
	switch room := query.size - uint64(p-query.start); {
	case err != nil:
		return err
	case query.memoryType != memoryTypeDevice:
		return fmt.Errorf("%#x is not an address in GPU memory", p)
	case query.ordinal != d.ordinal:
		return fmt.Errorf("%#x is on device %d, but this rank uses device %d", p, query.ordinal, d.ordinal)
	case uint64(bytes) > room:
		return fmt.Errorf("%d bytes at %#x pass the end of their allocation, which leaves %d", bytes, p, room)
	}
	return nil
}

// A Handle lets another process of this host open an allocation. It is a struct because it is passed by value.
type Handle struct{ Bytes [64]byte }

// Export returns the handle of what Alloc returned. The memory must outlive every Import of it.
func (d *Device) Export(p Pointer) (Handle, error) {
	var h Handle
	err := d.call(cuIpcGetMemHandle, uintptr(unsafe.Pointer(&h)), uintptr(p))
	return h, err
}

// Import maps memory that another process exported. A process cannot import its own.
func (d *Device) Import(h Handle) (Pointer, error) {
	var p Pointer
	err := d.WithContext(func() error { return cuIpcOpenMemHandle.failure(openHandle(&p, h, ipcLazyEnablePeerAccess)) })
	return p, err
}

// CloseImport unmaps what Import returned.
func (d *Device) CloseImport(p Pointer) error {
	return d.callExclusively(cuIpcCloseMemHandle, uintptr(p))
}

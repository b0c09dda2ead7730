package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/collective/internal/device"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A Buffer is a sequence of elements in a GPU's memory. Like a slice it is a small value that refers to them.
// The zero Buffer is empty, and stands in for a buffer that only the root of a collective uses.
type Buffer[T any] struct{ region }

// A region is a Buffer without its type.
type region struct {
	start cuda.Pointer
	bytes int
	owner *allocation // nil in the zero Buffer
	err   error       // set by a Slice that was out of range
}

type allocation struct {
	device  *Device
	start   cuda.Pointer
	bytes   int
	wrapped bool
	freed   atomic.Bool
	uses    atomic.Int32 // counts the unfinished calls and queued work that the driver has not been given
}

func sizeOf[T any]() int {
	var element T
	return int(unsafe.Sizeof(element))
}

// bytesFor returns the size of a new buffer of n elements.
func bytesFor[T any](d *Device, n int) (int, error) {
	if _, err := call.TypeOf[T](); err != nil {
		return 0, err
	}
	if n < 0 || n > math.MaxInt/sizeOf[T]() {
		return 0, fmt.Errorf("a buffer cannot have %d elements", n)
	}
	return n * sizeOf[T](), d.usable()
}

func bufferOf[T any](a *allocation) Buffer[T] {
	return Buffer[T]{region{start: a.start, bytes: a.bytes, owner: a}}
}

// Alloc returns n zeroed elements on a device. T holds no pointers. Only Free, or the device's Close, releases them.
func Alloc[T any](d *Device, n int) (Buffer[T], error) {
	bytes, err := bytesFor[T](d, n)
	if err != nil || bytes == 0 {
		return Buffer[T]{}, withCallName("Alloc", err)
	}
	d.cuda.Reclaim()
	start, err := d.cuda.Alloc(bytes)
	if err != nil {
		return Buffer[T]{}, withCallName("Alloc", err)
	}
	stream := d.cuda.DefaultStream()
	stream.Zero(start, bytes)
	if err := stream.Wait(); err != nil {
		return Buffer[T]{}, withCallName("Alloc", errors.Join(err, d.cuda.Free(start)))
	}
	return bufferOf[T](&allocation{device: d, start: start, bytes: bytes}), nil
}

// Wrap returns the n elements at a device address that another CUDA library allocated, and still owns.
// That library's work on them must be complete before a call here uses them, unless the call is queued on its stream.
func Wrap[T any](d *Device, address uintptr, n int) (Buffer[T], error) {
	bytes, err := bytesFor[T](d, n)
	if err != nil || bytes == 0 {
		return Buffer[T]{}, withCallName("Wrap", err)
	}
	var element T
	if address%unsafe.Alignof(element) != 0 {
		return Buffer[T]{}, fmt.Errorf("gpu.Wrap: %#x is not aligned for %T", address, element)
	}
	if err := d.cuda.CheckRange(cuda.Pointer(address), bytes); err != nil {
		return Buffer[T]{}, withCallName("Wrap", err)
	}
	return bufferOf[T](&allocation{device: d, start: cuda.Pointer(address), bytes: bytes, wrapped: true}), nil
}

// Len returns the number of elements.
func (b Buffer[T]) Len() int { return b.bytes / max(sizeOf[T](), 1) }

// Address returns the device address of the first element, for another CUDA library. Go cannot read it.
func (b Buffer[T]) Address() uintptr { return uintptr(b.start) }

// Slice returns elements lo up to hi, which share b's memory. If they are out of range, each use of it is an error.
func (b Buffer[T]) Slice(lo, hi int) Buffer[T] {
	if lo < 0 || hi < lo || hi > b.Len() {
		return Buffer[T]{region{err: cmp.Or(b.err, fmt.Errorf("a buffer of %d elements has no slice [%d:%d]", b.Len(), lo, hi))}}
	}
	b.start, b.bytes = b.start.Add(lo*sizeOf[T]()), (hi-lo)*sizeOf[T]()
	return b
}

// CopyFrom fills the buffer from host memory of the same length.
func (b Buffer[T]) CopyFrom(src []T) error {
	if err := b.checkLength(len(src)); err != nil || b.bytes == 0 {
		return withCallName("CopyFrom", err)
	}
	return withCallName("CopyFrom", b.owner.device.cuda.Upload(b.start, reduce.Bytes(src)))
}

// CopyTo copies the buffer to host memory of the same length.
func (b Buffer[T]) CopyTo(dst []T) error {
	if err := b.checkLength(len(dst)); err != nil || b.bytes == 0 {
		return withCallName("CopyTo", err)
	}
	return withCallName("CopyTo", b.owner.device.cuda.Download(reduce.Bytes(dst), b.start))
}

// Copy copies between device buffers of the same length, which are the same or don't overlap.
func Copy[T any](dst, src Buffer[T]) error {
	if err := checkCopy(dst, src); err != nil || dst.bytes == 0 {
		return withCallName("Copy", err)
	}
	stream := dst.owner.device.cuda.DefaultStream()
	stream.Copy(dst.start, src.start, dst.bytes)
	return withCallName("Copy", stream.Wait())
}

func checkCopy[T any](dst, src Buffer[T]) error {
	err := cmp.Or(src.usable(), dst.checkLength(src.Len()))
	if err == nil && dst.start != src.start && dst.span().Overlaps(src.span()) {
		return errors.New("the buffers overlap")
	}
	return err
}

// Free releases a buffer that Alloc returned. Each later use of it, or of a slice of it, is an error.
func (b Buffer[T]) Free() error {
	switch a := b.owner; {
	case b.usable() != nil || a == nil:
		return withCallName("Free", b.usable())
	case a.wrapped:
		return errors.New("gpu.Free: wrapped memory is freed by the library that allocated it")
	case b.start != a.start || b.bytes != a.bytes:
		return errors.New("gpu.Free: this is only a slice of a buffer")
	case a.uses.Load() > 0:
		return errors.New("gpu.Free: a queued or non-blocking call still uses the buffer; Wait for it first")
	default:
		a.freed.Store(true)
		return withCallName("Free", a.device.cuda.Free(a.start))
	}
}

// checkLength returns an error unless the buffer is usable and has n elements.
func (b Buffer[T]) checkLength(n int) error {
	if err := b.usable(); err != nil {
		return err
	}
	if n != b.Len() {
		return fmt.Errorf("the lengths differ: %d and %d elements", b.Len(), n)
	}
	return nil
}

func (r region) usable() error {
	switch {
	case r.owner == nil:
		return r.err
	case r.owner.freed.Load():
		return errors.New("the buffer was freed")
	}
	return r.owner.device.usable()
}

func allUsable(buffers []region) error {
	for _, r := range buffers {
		if err := r.usable(); err != nil {
			return err
		}
	}
	return nil
}

// countUses adds delta to the uses of each buffer.
func countUses(buffers []region, delta int32) {
	for _, r := range buffers {
		if r.owner != nil {
			r.owner.uses.Add(delta)
		}
	}
}

func (r region) view() []byte { return device.View(r.start, r.bytes) }

func (r region) span() call.Span { return call.Span{Address: uintptr(r.start), Bytes: r.bytes} }

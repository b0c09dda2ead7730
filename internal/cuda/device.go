package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

var errClosed = errors.New("the device is closed")

// A Device is one GPU and its primary context, which other CUDA libraries in the process share.
// Any goroutine may use it: each call makes the context current on its own thread.
type Device struct {
	Name string
	UUID [16]byte // of the MIG slice, where the device is one

	ordinal int32
	handle  int32

	mu      sync.RWMutex // read-locked during each call, so that Close waits for them
	context uintptr      // zero once closed

	allocators sync.Map // the HostAllocator of each Pinned that has one, by its address
	guard      guard    // keeps calls that wait for the whole device apart from work that waits for something outside it
}

// Count returns how many devices this process sees, which is at least one.
func Count() (int, error) {
	if err := start(); err != nil {
		return 0, err
	}
	var count int32
	if err := cuDeviceGetCount.call(uintptr(unsafe.Pointer(&count))); err != nil {
		return 0, err
	}
	if count == 0 {
		return 0, ErrNoDevice
	}
	return int(count), nil
}

// Open returns the device with the given place among those that this process sees.
func Open(ordinal int) (*Device, error) {
	count, err := Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("there is no device %d: this process sees %d (check CUDA_VISIBLE_DEVICES)", ordinal, count)
	}
	d := &Device{ordinal: int32(ordinal)}
	if err := cuDeviceGet.call(uintptr(unsafe.Pointer(&d.handle)), uintptr(ordinal)); err != nil {
		return nil, err
	}
	var name [256]byte
	if err := cuDeviceGetName.call(uintptr(unsafe.Pointer(&name)), uintptr(len(name)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	d.Name = unix.ByteSliceToString(name[:])
	if err := cuDeviceGetUuid.call(uintptr(unsafe.Pointer(&d.UUID)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	if err := cuDevicePrimaryCtxRetain.call(uintptr(unsafe.Pointer(&d.context)), uintptr(d.handle)); err != nil {
		return nil, err
	}
	return d, nil
}

// Reopen returns another reference to the same context, which keeps the context alive until it too is closed.
func (d *Device) Reopen() (*Device, error) { return Open(int(d.ordinal)) }

// Close gives up the context. The driver frees all that it holds once no other library uses it.
func (d *Device) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.context == 0 {
		return errClosed
	}
	d.context = 0
	return cuDevicePrimaryCtxRelease.call(uintptr(d.handle))
}

// call runs a function in the device's context.
//
//go:uintptrescapes
func (d *Device) call(f function, args ...uintptr) error {
	return d.WithContext(func() error { return f.call(args...) })
}

// query runs a function that asks whether work is done.
func (d *Device) query(f function, handle uintptr) (bool, error) {
	var result uintptr
	err := d.WithContext(func() error {
		result = f.Call(handle) // f.call would format an error at each poll
		return nil
	})
	if err != nil || Result(result) == errNotReady {
		return false, err
	}
	return Result(result) == 0, f.failure(Result(result))
}

// WithContext makes the context current around work. A context belongs to the thread, so the goroutine must stay on it.
// Pushing and popping leaves in place whatever context another library had made current there.
func (d *Device) WithContext(work func() error) error {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.context == 0 {
		return errClosed
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cuCtxPushCurrent.call(d.context); err != nil {
		return err
	}
	err := work()
	var popped uintptr
	if popErr := cuCtxPopCurrent.call(uintptr(unsafe.Pointer(&popped))); err == nil {
		err = popErr
	}
	return err
}

package cuda

import (
	"slices"
	"sync"
)

// A guard keeps two kinds of activity on a device apart.
//
// An NCCL kernel waits for other ranks. Some driver calls wait for the whole device, and keep other threads from queuing
// work meanwhile: freeing memory, and loading or unloading code. If the two overlapped, the driver call could keep out the
// very work that would end the kernel's wait.
type guard struct {
	exclusive sync.Mutex // held during an external wait, and during each call that waits for the whole device

	mu       sync.Mutex // guards deferred; it may be taken while exclusive is held
	deferred []deferredRelease
}

type deferredRelease struct {
	ready   func() bool
	release func() error
}

func (g *guard) postpone(r deferredRelease) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deferred = append(g.deferred, r)
}

// BeginExternalWait must be called before queuing work that waits for something outside the GPU.
// Until EndExternalWait, nothing is freed or loaded on the device, and no other external wait begins.
func (d *Device) BeginExternalWait() { d.guard.exclusive.Lock() }

// EndExternalWait is called once that work no longer waits.
func (d *Device) EndExternalWait() { d.guard.exclusive.Unlock() }

// callExclusively is call for a function that may wait for the whole device.
//
//go:uintptrescapes
func (d *Device) callExclusively(f function, args ...uintptr) error {
	d.guard.exclusive.Lock()
	defer d.guard.exclusive.Unlock()
	return d.call(f, args...)
}

// ReleaseWhen runs release, which frees resources of the device, as soon as there is no external wait. If ready reports
// false at that moment, release is left for Reclaim. Both functions run under the guard's lock, so they must not call a
// method that frees or loads.
func (d *Device) ReleaseWhen(ready func() bool, release func() error) error {
	d.guard.exclusive.Lock()
	defer d.guard.exclusive.Unlock()
	if ready() {
		return release()
	}
	d.guard.postpone(deferredRelease{ready, release})
	return nil
}

// FreeWhen is Free for memory that must stay until ready reports true. See ReleaseWhen.
func (d *Device) FreeWhen(ready func() bool, p Pointer) error {
	return d.ReleaseWhen(ready, d.freer(p))
}

// FreeLater leaves memory for Reclaim to free. Unlike Free, it may be called during an external wait.
func (d *Device) FreeLater(p Pointer) {
	d.guard.postpone(deferredRelease{func() bool { return true }, d.freer(p)})
}

func (d *Device) freer(p Pointer) func() error {
	return func() error { return d.call(cuMemFree, uintptr(p)) }
}

// Reclaim runs the deferred releases that are ready, and reports whether none is left.
// During an external wait, or a call that waits for the whole device, it runs none and returns at once.
func (d *Device) Reclaim() bool {
	g := &d.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.deferred) > 0 && g.exclusive.TryLock() {
		defer g.exclusive.Unlock()
		g.deferred = slices.DeleteFunc(g.deferred, func(r deferredRelease) bool {
			if !r.ready() {
				return false
			}
			_ = r.release() // its owner has gone, and a broken context fails the next call too
			return true
		})
	}
	return len(g.deferred) == 0
}

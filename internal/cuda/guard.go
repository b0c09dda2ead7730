package cuda

import (
	"slices"
	"sync"
)

// A guard keeps two kinds of activity on a device apart.
//
// Some queued work waits for something outside the GPU: an NCCL kernel waits for other ranks.
// Some driver calls wait for the whole device, and may keep other threads from queuing work meanwhile:
// freeing memory, and loading or unloading code. If the two overlapped, the driver call could keep out the very work that
// would end the external wait.
//
// Unlike a sync.RWMutex, a guard lets further external waits begin while a driver call waits for its turn, because the
// earlier ones may depend on them.
type guard struct {
	mu            sync.Mutex // held during each call that waits for the whole device
	externalWaits int
	idle          sync.Cond // signals that externalWaits is 0
	deferred      []deferredRelease
}

type deferredRelease struct {
	ready   func() bool
	release func() error
}

// BeginExternalWait must be called before queuing work that waits for something outside the GPU.
// Until EndExternalWait, nothing is freed or loaded on the device.
func (d *Device) BeginExternalWait() {
	g := &d.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	g.externalWaits++
}

// EndExternalWait is called once that work no longer waits.
func (d *Device) EndExternalWait() {
	g := &d.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	g.externalWaits--
	if g.externalWaits == 0 {
		g.idle.Broadcast()
	}
}

// exclusively runs call at a moment when there is no external wait, and lets none begin meanwhile.
func (g *guard) exclusively(call func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.externalWaits > 0 {
		g.idle.Wait()
	}
	return call()
}

// callExclusively is call for a function that may wait for the whole device.
//
//go:uintptrescapes
func (d *Device) callExclusively(f function, args ...uintptr) error {
	return d.guard.exclusively(func() error { return d.call(f, args...) })
}

// ReleaseWhen runs release, which frees resources of the device, as soon as there is no external wait. If ready reports
// false at that moment, release is left for Reclaim. Both functions run under the guard's lock, so they must not call a
// method that frees or loads.
func (d *Device) ReleaseWhen(ready func() bool, release func() error) error {
	g := &d.guard
	return g.exclusively(func() error {
		if ready() {
			return release()
		}
		g.deferred = append(g.deferred, deferredRelease{ready, release})
		return nil
	})
}

// FreeWhen is Free for memory that must stay until ready reports true. See ReleaseWhen.
func (d *Device) FreeWhen(ready func() bool, p Pointer) error {
	return d.ReleaseWhen(ready, d.freer(p))
}

// FreeLater leaves memory for Reclaim to free. Unlike Free, it may be called during an external wait.
func (d *Device) FreeLater(p Pointer) {
	g := &d.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deferred = append(g.deferred, deferredRelease{func() bool { return true }, d.freer(p)})
}

func (d *Device) freer(p Pointer) func() error {
	return func() error { return d.call(cuMemFree, uintptr(p)) }
}

// Reclaim runs the deferred releases that are ready, and reports whether none is left.
// During an external wait it runs none, and returns at once.
func (d *Device) Reclaim() bool {
	g := &d.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deferred = slices.DeleteFunc(g.deferred, func(r deferredRelease) bool {
		if g.externalWaits > 0 || !r.ready() {
			return false
		}
		_ = r.release() // its owner has gone, and a broken context fails the next call too
		return true
	})
	return len(g.deferred) == 0
}

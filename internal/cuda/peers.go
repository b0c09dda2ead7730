package cuda

import "sync"

// Freeing memory waits for the whole device, and may keep other threads from queuing work meanwhile. If two ranks did
// that, each with a kernel that waits for one which the other has yet to queue, neither would go on.

// peerWork counts the calls whose kernels wait for other ranks. Unlike a sync.RWMutex, it lets more begin while a free waits.
type peerWork struct {
	mu    sync.Mutex
	count int
	over  sync.Cond // count is 0
}

// BeginPeerWork comes before work is queued that waits for other ranks. Until EndPeerWork, the device's memory is not freed.
func (d *Device) BeginPeerWork() {
	w := &d.peerWork
	w.mu.Lock()
	defer w.mu.Unlock()
	w.count++
}

// EndPeerWork comes once that work is complete or has failed.
func (d *Device) EndPeerWork() {
	w := &d.peerWork
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.count--; w.count == 0 {
		w.over.Broadcast()
	}
}

// WithoutPeerWork makes a call that may wait for the whole device, at a moment when that cannot be for other ranks.
func (d *Device) WithoutPeerWork(call func() error) error {
	w := &d.peerWork
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.count > 0 {
		w.over.Wait()
	}
	return call()
}

// release calls a function that frees what its argument names.
func (d *Device) release(f function, what uintptr) error {
	return d.WithoutPeerWork(func() error { return d.call(f, what) })
}

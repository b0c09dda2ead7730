package cuda

import (
	"errors"
	"sync/atomic"
	"unsafe"
)

// A Counter is a word of host memory that a stream can wait for. It starts at zero and
// may wrap around.
type Counter struct {
	device  *Device
	memory  Pinned
	address Pointer
}

// NewCounter fails with ErrNotSupported if the driver has no stream memory operations.
func (d *Device) NewCounter() (*Counter, error) {
	const flags = 0
	memory, err := d.allocFromDriver(4, hostAllocPortable|hostAllocDeviceMap)
	if err != nil {
		return nil, err
	}
	c := &Counter{device: d, memory: memory}
	c.Store(0)
	err = d.call(cuMemHostGetDevicePointer, uintptr(unsafe.Pointer(&c.address)), uintptr(unsafe.Pointer(&memory[0])), flags)
	if err == nil {
		err = c.probe()
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// probe finds out now, and not in the middle of a collective, whether a stream can wait for the counter.
func (c *Counter) probe() error {
	s, err := c.device.NewStream()
	if err != nil {
		return err
	}
	s.Await(c, 0)
	return errors.Join(s.Wait(), s.Close())
}

// Store sets the count. It makes no call to the driver, so it releases a held stream even if the driver is busy or has failed.
func (c *Counter) Store(n uint32) { (*atomic.Uint32)(unsafe.Pointer(&c.memory[0])).Store(n) }

// Close releases the counter, which no queued work may use.
func (c *Counter) Close() error { return c.device.FreePinned(c.memory) }

// Await holds the stream's later work until the counter has reached n. There is no time limit, and the driver cannot
// see what the stream waits for.
func (s *Stream) Await(c *Counter, n uint32) {
	s.queue(cuStreamWaitValue32, s.handle, uintptr(c.address), uintptr(n), streamWaitAtLeast)
}

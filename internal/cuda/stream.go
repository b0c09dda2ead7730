package cuda

import (
	"errors"
	"fmt"
	"unsafe"
)

// A Stream queues work, which the device carries out in order at some time before Wait returns.
//
// A failure to queue work is kept for Wait to report, and nothing more is queued after it. A Stream serves one
// goroutine at a time.
type Stream struct {
	device *Device
	handle uintptr
	err    error
	// private says that all the work on the stream is queued through this value. idle says that the stream is known to be
	// empty.
	private, idle bool
}

// DefaultStream returns a new view of the context's default stream, which needs no Close.
func (d *Device) DefaultStream() *Stream { return &Stream{device: d} }

// NewStream returns a stream that neither waits for any other nor holds one up.
func (d *Device) NewStream() (*Stream, error) { return d.newStream(0) }

// NewHighPriorityStream returns a stream like NewStream's, whose kernels go ahead of those that wait in ordinary streams.
func (d *Device) NewHighPriorityStream() (*Stream, error) { return d.newStream(highestPriority) }

// highestPriority is beyond any device's range, to which the driver clamps it.
const highestPriority = -100

func (d *Device) newStream(priority int32) (*Stream, error) {
	s := &Stream{device: d, private: true, idle: true}
	if err := d.call(cuStreamCreateWithPriority, uintptr(unsafe.Pointer(&s.handle)), streamNonBlocking, uintptr(priority)); err != nil {
		return nil, err
	}
	return s, nil
}

// queue calls a function that adds work to the stream, unless the stream has failed.
//
//go:uintptrescapes
func (s *Stream) queue(f function, args ...uintptr) {
	if s.err == nil {
		s.idle = false
		s.err = s.device.call(f, args...)
	}
}

// WrapStream returns a new view of a stream of this device, which its owner closes. Zero is the default stream.
// Goroutines can share a stream through a view each.
func (d *Device) WrapStream(handle uintptr) (*Stream, error) {
	if handle == streamPerThread {
		return nil, errors.New("the per-thread default stream cannot serve goroutines, which move between threads")
	}
	var context uintptr
	err := d.WithContext(func() error {
		if err := cuStreamGetCtx.call(handle, uintptr(unsafe.Pointer(&context))); err != nil {
			return err
		}
		if context != d.context {
			return fmt.Errorf("stream %#x is not in the primary context of device %d, which this rank uses", handle, d.ordinal)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &Stream{device: d, handle: handle}, nil
}

// Handle returns the CUstream, for another library.
func (s *Stream) Handle() uintptr {
	s.private, s.idle = false, false
	return s.handle
}

// Err returns the stream's first failure so far, without asking the driver.
func (s *Stream) Err() error { return s.err }

// Done reports whether all queued work is done, with the stream's first failure. It does not wait.
func (s *Stream) Done() (bool, error) {
	if s.idle {
		return true, s.err
	}
	done, err := s.device.query(cuStreamQuery, s.handle)
	s.idle = done && s.private
	if s.err == nil {
		s.err = err
	}
	return done, s.err
}

// Close releases a stream that NewStream returned.
func (s *Stream) Close() error { return s.device.call(cuStreamDestroy, s.handle) }

// Wait returns once all queued work is done, with the stream's first failure. It skips the driver if
// nothing can have been queued since the last Wait.
func (s *Stream) Wait() error {
	if s.idle {
		return s.err
	}
	s.idle = s.private
	// Even after a failure, earlier work must end before the caller reuses its memory.
	if err := s.device.call(cuStreamSynchronize, s.handle); s.err == nil {
		s.err = err
	}
	return s.err
}

// Copy queues a copy between ranges of device memory that are the same or don't overlap.
func (s *Stream) Copy(dst, src Pointer, bytes int) {
	if bytes > 0 && dst != src {
		s.queue(cuMemcpyDtoDAsync, uintptr(dst), uintptr(src), uintptr(bytes), s.handle)
	}
}

// Upload queues a copy to the device.
func (s *Stream) Upload(dst Pointer, src Pinned) {
	if len(src) > 0 {
		s.queue(cuMemcpyHtoDAsync, uintptr(dst), uintptr(unsafe.Pointer(&src[0])), uintptr(len(src)), s.handle)
	}
}

// Download queues a copy from the device.
func (s *Stream) Download(dst Pinned, src Pointer) {
	if len(dst) > 0 {
		s.queue(cuMemcpyDtoHAsync, uintptr(unsafe.Pointer(&dst[0])), uintptr(src), uintptr(len(dst)), s.handle)
	}
}

// Zero queues the clearing of device memory.
func (s *Stream) Zero(dst Pointer, bytes int) {
	if bytes > 0 {
		s.queue(cuMemsetD8Async, uintptr(dst), 0, uintptr(bytes), s.handle)
	}
}

// Launch queues a kernel. args points to the value of each parameter in turn; the driver copies them at once.
func (s *Stream) Launch(k Kernel, grid, block [3]uint32, args []unsafe.Pointer) {
	const extra = 0
	if k.sharedBytes > 0 && s.err == nil {
		s.err = k.allowSharedMemory()
	}
	s.queue(cuLaunchKernel, k.handle,
		uintptr(grid[0]), uintptr(grid[1]), uintptr(grid[2]), uintptr(block[0]), uintptr(block[1]), uintptr(block[2]),
		uintptr(k.sharedBytes), s.handle, uintptr(unsafe.Pointer(unsafe.SliceData(args))), extra)
}

package gpu

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/gorun-hpc/gorun/collective/internal/core"
	"github.com/gorun-hpc/gorun/collective/internal/device"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A Stream carries out copies, kernels and a Comm's calls in the order in which they are queued, while the program goes on.
// It is not ordered with other streams, nor with the calls that block. It serves one goroutine at a time.
type Stream struct {
	device  *Device
	cuda    *cuda.Stream
	closed  bool
	wrapped bool

	// A Comm's call needs the host, and the work queued after it must wait. On a stream of gorun's own, a goroutine makes
	// the call, and further goroutines give the later work to the driver. For a wrapped stream, see queueHostWork.
	last    chan struct{} // closed when the latest goroutine is done
	pending atomic.Int32  // goroutines that have work left
	failure error         // the first error since Wait; the goroutines run in turn, so it needs no lock
	copier  *device.Copier
}

// NewStream returns a stream of the device's own.
func (d *Device) NewStream() (*Stream, error) {
	if err := d.usable(); err != nil {
		return nil, withCallName("NewStream", err)
	}
	stream, err := d.cuda.NewStream()
	if err != nil {
		return nil, withCallName("NewStream", err)
	}
	return &Stream{device: d, cuda: stream}, nil
}

// WrapStream returns another library's CUstream or cudaStream_t, which that library still owns. Zero is the default stream.
// Work is in order whichever of the two libraries queues it.
//
// A Comm's calls, and copies to and from the host, block on such a stream until they are done. To overlap one with the
// other library's work, queue it on a stream from NewStream, and order the two with After.
func (d *Device) WrapStream(handle uintptr) (*Stream, error) {
	if err := d.usable(); err != nil {
		return nil, withCallName("WrapStream", err)
	}
	stream, err := d.cuda.WrapStream(handle)
	if err != nil {
		return nil, withCallName("WrapStream", err)
	}
	return &Stream{device: d, cuda: stream, wrapped: true}, nil
}

// Wait returns once all the queued work is done, with the first error that it has met since the last Wait.
// An error of CUDA's stays with the stream, and ends the job if a Comm's call is queued behind it.
func (s *Stream) Wait() error {
	if err := s.check(nil); err != nil {
		return withCallName("Wait", err)
	}
	await(s.last)
	err := cmp.Or(s.failure, withCallName("Wait", s.cuda.Wait()))
	s.failure = nil
	return err
}

// After makes the stream's later work wait for all that has been queued on another so far. It counts as a use of both streams.
// On a wrapped stream it blocks until the other has no unfinished call of a Comm.
func (s *Stream) After(other *Stream) error {
	if err := cmp.Or(s.check(nil), other.check(nil)); err != nil || s == other {
		return withCallName("After", err)
	}
	event, err := s.device.cuda.NewEvent()
	if err != nil {
		return withCallName("After", err)
	}
	var recordErr error
	recorded := make(chan struct{})
	other.submit(nil, func(stream *cuda.Stream) {
		stream.Record(event)
		recordErr = stream.Err()
		close(recorded)
	})
	if isDone(recorded) && recordErr == nil {
		s.submit(nil, func(stream *cuda.Stream) {
			stream.After(event)
			_ = event.Close() // this fails only if the context has failed, which Wait reports
		})
		return nil
	}
	s.queueHostWork(func(earlierErr error) error {
		<-recorded
		return withCallName("After", cmp.Or(earlierErr, recordErr, event.Wait(), event.Close()))
	})
	return nil
}

// Close releases the stream, or leaves a wrapped one to its owner. It fails if a Comm's call on it has not finished,
// and otherwise waits as Wait does. A second call does nothing.
func (s *Stream) Close() error {
	switch {
	case s == nil || s.device == nil || s.closed:
		return nil
	case s.pending.Load() > 0:
		return errors.New("gpu.Close: the stream has a call that has not finished; Wait for it first")
	}
	err := s.Wait()
	s.closed = true
	var closeErr error
	if !s.wrapped {
		closeErr = s.cuda.Close()
	}
	if s.copier != nil {
		closeErr = errors.Join(closeErr, s.copier.Close())
	}
	return cmp.Or(err, withCallName("Close", closeErr))
}

// CopyOn queues a [Copy].
func CopyOn[T any](s *Stream, dst, src Buffer[T]) error {
	if err := checkCopy(dst, src); err != nil {
		return withCallName("CopyOn", err)
	}
	return withCallName("CopyOn", s.checkAndSubmit([]region{dst.region, src.region}, func(stream *cuda.Stream) { stream.Copy(dst.start, src.start, dst.bytes) }))
}

// CopyFromOn queues a [Buffer.CopyFrom]. src must not change until the stream's Wait.
func (b Buffer[T]) CopyFromOn(s *Stream, src []T) error {
	return s.copyHost("CopyFromOn", b.region, b.checkLength(len(src)), func(c *device.Copier) { c.Upload(b.start, reduce.Bytes(src)) })
}

// CopyToOn queues a [Buffer.CopyTo]. dst must not be used until the stream's Wait.
func (b Buffer[T]) CopyToOn(s *Stream, dst []T) error {
	return s.copyHost("CopyToOn", b.region, b.checkLength(len(dst)), func(c *device.Copier) { c.Download(reduce.Bytes(dst), b.start) })
}

// hostCopyBytes is the size of the pinned memory through which a stream copies to and from Go's memory.
const hostCopyBytes = 2 << 20

func (s *Stream) copyHost(name string, buffer region, argumentErr error, transfer func(*device.Copier)) error {
	err := cmp.Or(argumentErr, s.check(nil))
	if err == nil && s.copier == nil {
		s.copier, err = device.NewCopier(s.device.cuda, hostCopyBytes)
	}
	if err != nil {
		return withCallName(name, err)
	}
	buffers := []region{buffer}
	countUses(buffers, 1)
	s.queueHostWork(func(earlierErr error) error {
		defer countUses(buffers, -1)
		if earlierErr == nil {
			transfer(s.copier)
		}
		return withCallName(name, cmp.Or(earlierErr, s.copier.Wait()))
	})
	return nil
}

func (s *Stream) check(buffers []region) error {
	switch {
	case s == nil || s.device == nil:
		return errors.New("the stream is nil, or did not come from NewStream or WrapStream")
	case s.closed:
		return errors.New("the stream is closed")
	}
	return cmp.Or(s.device.usable(), allUsable(buffers))
}

// checkAndSubmit is submit, after checking the stream and the buffers.
func (s *Stream) checkAndSubmit(uses []region, work func(*cuda.Stream)) error {
	err := s.check(uses)
	if err == nil {
		s.submit(uses, work)
	}
	return err
}

// submit runs work, which gives the driver something that uses the buffers. If earlier host work is unfinished, work runs
// after it, on another goroutine.
func (s *Stream) submit(uses []region, work func(*cuda.Stream)) {
	if isDone(s.last) {
		work(s.cuda)
		return
	}
	countUses(uses, 1)
	s.inBackground(func() error {
		defer countUses(uses, -1)
		work(s.cuda)
		return nil
	})
}

// queueHostWork runs work on the host when the earlier work of the stream is complete, and makes the later work wait for
// it. If the earlier work has failed on the device, earlierErr says how.
//
// Another library gives its work to the driver itself, so on a wrapped stream the caller waits. The stream could be made
// to wait instead, with cuStreamWaitValue32, but the driver cannot see what it then waits for. On an H100 that deadlocks as
// soon as the library frees memory or loads a kernel, and always with CUDA_DEVICE_MAX_CONNECTIONS=1.
func (s *Stream) queueHostWork(work func(earlierErr error) error) {
	if s.wrapped {
		s.failure = cmp.Or(s.failure, work(s.cuda.Wait()))
		return
	}
	s.inBackground(func() error { return work(s.cuda.Wait()) })
}

// inBackground runs work on a goroutine, after the stream's earlier goroutines.
func (s *Stream) inBackground(work func() error) {
	core.EnsureBackgroundThread()
	previous, done := s.last, make(chan struct{})
	s.last = done
	s.pending.Add(1)
	s.device.queued.add()
	go func() {
		defer close(done)
		await(previous)
		s.failure = cmp.Or(s.failure, work())
		s.device.queued.done()
		s.pending.Add(-1)
	}()
}

// await waits for a channel to be closed, unless it is nil.
func await(done <-chan struct{}) {
	if done != nil {
		<-done
	}
}

// isDone reports whether a channel is closed or nil.
func isDone(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return done == nil
	}
}

// A workCounter counts unfinished work.
type workCounter struct {
	count atomic.Int32
	group sync.WaitGroup
}

func (t *workCounter) add() {
	t.group.Add(1)
	t.count.Add(1)
}

func (t *workCounter) done() {
	t.count.Add(-1)
	t.group.Done()
}

func (t *workCounter) any() bool { return t.count.Load() > 0 }
func (t *workCounter) wait()     { t.group.Wait() }
